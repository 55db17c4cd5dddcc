"""The proposer that tunes the user's own law on the model, within the region that it trusts."""

import math
from collections.abc import Callable, Iterator
from itertools import tee

import numpy as np

from .._judge import Candidate
from .._models.compiled import CompiledModel, Variation
from .._models.loop_fit import LONGEST_REPLAY
from .._models.loop_poles import LoopPoles
from .._policies import TunedLaw, TunedPID
from .._predictor import policy_of
from .._utils import Array
from .campaign import Campaign
from .designs import gain_spread_of
from .proposer import ModelProposer, Turn
from .recipes import candidate_of, holding_numbers, law_of
from .region import Coordinates, coordinates_of
from .safe_trials import SafetyCheck

_MARGINS = np.array(
    [1 / 1.2, 1, 1.3]
)  # factors on the plant's gain, at which a loop must be stable
_SLOW = 1e-5  # of growth in a step, below which a pole is that of an integrator
_N_ROUNDS, _N_POINTS, _N_ELITE = 4, 32, 6  # of the cross-entropy method (Rubinstein, 1999)
_N_DIGITS = 3  # of a number that is to be typed in
_ANOTHER = 0.1  # the distance from the numbers that have run, at which a trial shows something new


class Tuner(ModelProposer):
    """Under a cost limit, it proposes the best of the numbers that seem safe."""

    id, keeps_to_the_evidence = "tuning on the model", True

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        record, law = campaign.record, law_of(campaign)
        axes, known = (
            coordinates_of(law, record.log),
            law.numbers_like(policy_of(record.leader.policy)),
        )
        found = _search(_costs_on_the_model(campaign, law), axes, known, record.radius, record.rng)
        allowed = _with_margins(campaign, law, known, found[_are_new(campaign, axes, found)])
        if campaign.recipe.cost_limit is not None:
            allowed = _within_the_limit(campaign, law, allowed)
        estimator = holding_numbers(next(allowed, known), campaign)
        campaign.forecast([trial := candidate_of(estimator, self.id, from_a_model=True)])
        return trial


def _costs_on_the_model(campaign: Campaign, law: TunedLaw) -> Callable[[Array], Array]:
    """Return the function that gives a mean cost for each row of numbers."""
    model, n_steps = campaign.model(), min(campaign.horizon, LONGEST_REPLAY)
    objective = campaign.objective(n_steps)
    if model.compiles and isinstance(law, TunedPID):
        variation = Variation(gain_spread_of(model.learned))
        compiled = CompiledModel(model.learned, law.loops, n_steps, objective, variation)
        return lambda numbers: compiled.costs(law.gains_for(numbers), n_steps)

    def costs(numbers: Array) -> Array:
        runs = model.variants(law, iter(numbers), n_steps)
        return np.array([objective.failure * x.terminated.sum() - x.rewards.sum() for x in runs])

    return costs


def _search(
    costs_of: Callable[[Array], Array],
    axes: Coordinates,
    known: Array,
    radius: float,
    rng: np.random.Generator,
) -> Array:
    """Return all numbers that were tried within ``radius`` of the known ones, the best first."""
    centre, law = axes.of(known), axes.law
    size = math.ceil(_N_POINTS * max(len(centre) / 3, 1))
    # The best point is often in a corner, and a safe one often near the centre.
    shares = rng.uniform(-1.5, 1.5, (2 * size, len(centre))) * rng.uniform(0.1, 1, (2 * size, 1))
    tried, costs = np.empty((0, len(centre))), np.empty(0)
    for _ in range(_N_ROUNDS):
        numbers = _rounded(axes.numbers_at(centre + radius * shares.clip(-1, 1)))
        numbers = numbers.clip(law.low, law.high)
        tried, costs = np.vstack([tried, numbers]), np.append(costs, costs_of(numbers))
        order = np.argsort(costs, kind="stable")
        elite = (axes.of(tried[order[:_N_ELITE]]) - centre) / radius
        shares = elite[0] + rng.standard_normal((size, _N_ELITE)) @ (elite - elite[0]) / 2
        shares += 0.05 * rng.standard_normal(shares.shape)
    return tried[order]


def _rounded(numbers: Array) -> Array:
    return np.array([float(f"{x:.{_N_DIGITS}g}") for x in numbers.ravel()]).reshape(numbers.shape)


def _are_new(campaign: Campaign, axes: Coordinates, found: Array) -> Array:
    """Tell which numbers are well apart from those that have run, or have been refused."""
    record, is_new = campaign.record, np.ones(len(found), bool)
    have_run = [x for x in record.contenders if len(x.results)] * (not campaign.is_on_logs)
    for candidate in have_run + record.refused:
        numbers = axes.law.numbers_like(policy_of(candidate.policy))
        is_new &= axes.distances(found, numbers) > _ANOTHER * (1 + (candidate in record.refused))
    return is_new


def _with_margins(campaign: Campaign, law: TunedLaw, known: Array, found: Array) -> Iterator[Array]:
    """Give the gains of a PID that are stable at all margins, or no less so than the known ones."""
    model = campaign.model()
    if not (isinstance(law, TunedPID) and model.is_a_replay):
        return iter(found)
    poles = LoopPoles(model.learned.dynamics.moves, law.loops, _MARGINS)
    largest = np.maximum(poles.radii(law.gains_for(known)), 1 + _SLOW)
    return (x for x in found if np.all(poles.radii(law.gains_for(x)) <= largest))


def _within_the_limit(campaign: Campaign, law: TunedLaw, found: Iterator[Array]) -> Iterator[Array]:
    """Give the numbers that seem safe. If the start is not, those that cost least come first."""
    model, check = campaign.model(), SafetyCheck(campaign)
    numbers, again = tee(found)
    each = zip(numbers, model.variants(law, again, check.n_steps))
    if campaign.must_be_safe and not campaign.is_on_logs:
        return (x for x, run in each if check.passes(run))
    return (x for x, _ in sorted(((x, check.excess(run)) for x, run in each), key=lambda x: x[1]))
