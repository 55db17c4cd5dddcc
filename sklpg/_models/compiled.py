"""The returns of linear policies on a learned model, and their gradient, by the compiled loop."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch
from .._kernels import LANES, Program, costs_and_gradient, costs_of, trace_of
from .._policies import LinearPolicy, Terms, TunedPID
from .._policies.loops import Loops
from .._utils import Array
from .compiled_pid import CompiledPID
from .compiled_plant import CompiledPlant
from .compiled_policy import CompiledPolicy, components_of
from .endings import Limits, Odds
from .learned import Learned
from .narx import N_MEMBERS, N_SCENARIOS
from .objective import Objective
from .reward import Reward

_N_VISITED = 3000  # steps, from which the sizes of a policy's terms are measured
_ROOM = 30  # times the logged range, within which a run that diverges still has a slope
_MARGIN = 0.05  # of a signal's range, before a limit, over which the penalty for it rises
_MARGIN_OF_ODDS = 0.2  # likewise, of the way from the usual log odds of an ending to even ones


class Variation(NamedTuple):
    """How the scenarios of a search differ from the model as it was fitted."""

    gain_spread: float = 0.0  # the gain of each action varies by up to this share
    is_smoothed: bool = False  # squares stand in for sharp costs, and shares for choices
    loads: Array | None = None  # a constant up to this, in half ranges, is added to each action


def can_compile(learned: Learned) -> bool:
    """Only the lagged regression has a reward that is made of errors, and the loop runs both."""
    return isinstance(learned.dynamics.pays, Reward)


class LinearForm(NamedTuple):
    """The linear policies that have these terms, and read only some of them."""

    terms: Terms
    reads: Array


def _read_by(form: LinearForm | Loops, learned: Learned) -> Array:
    if isinstance(form, Loops):
        return form.reads(learned.terms.source.size)
    return components_of(*form)


def _written(
    form: LinearForm | Loops, plant: CompiledPlant, turning: Any, is_smoothed: bool
) -> Any:
    rest = plant.narx.rest
    if isinstance(form, Loops):
        return CompiledPID(plant.writer, form, plant.obs, plant.learned.terms.actions, plant.narx)
    return CompiledPolicy(plant.writer, *form, plant.obs, rest, is_smoothed, turning)


class CompiledModel:
    """The model's scenarios, for all policies of one form.

    A policy is given by its gains; see `CompiledPolicy` and `Loops`. Episodes do not end early
    here, since it is the penalty for nearing a limit that gives a failure its slope.
    """

    def __init__(
        self,
        learned: Learned,
        form: LinearForm | Loops,
        n_steps: int,
        objective: Objective,
        variation: Variation,
    ) -> None:
        dynamics, actions = learned.dynamics, learned.terms.actions
        gains = np.ones((N_SCENARIOS, actions.size))
        gains[:, actions.numeric] += variation.gain_spread * _evenly_spread(actions.n_numeric)
        needed = _needed_for(learned, form)
        spread = _evenly_spread(2 * actions.size)[:, actions.size :]
        loads = None if variation.loads is None else variation.loads * spread
        plant = CompiledPlant(learned, needed, learned.starts, gains, n_steps, loads)
        frame = dynamics.moves.products.frame
        turning = (frame.angle, frame.period) if frame else None
        self.policy = _written(form, plant, turning, variation.is_smoothed)
        widths, self.unit = np.ptp(dynamics.obs_range, axis=0), dynamics.pays.unit
        plant.step(self.policy.applied, dynamics.obs_range + _ROOM * np.outer([-1, 1], widths))
        cost = plant.cost(self.policy.applied, variation.is_smoothed)
        penalties = [plant.beyond(dynamics.obs_range, widths)]
        if dynamics.ends is not None:
            penalties.append(
                plant.beyond(_safe_bounds(learned, _MARGIN * widths), _MARGIN * widths)
            )
        if isinstance(dynamics.ends, Odds):
            penalties.append(plant.near_an_ending(dynamics.ends, _MARGIN_OF_ODDS))
        prices = [objective.at_limit] * len(penalties)
        if objective.caution:
            penalties.append(plant.doubt())
            prices.append(objective.price_of_doubt(learned))
        plant.writer.linear(np.array([prices]) / self.unit, np.concatenate(penalties), cost)
        self.program, self._writer = plant.writer.program(self.policy.inputs), plant.writer

    def costs(self, gains: Array, n_steps: int, block: int | None = None) -> Array:
        """Return the mean cost of a step for each of some policies, in one block or in all."""
        costs = costs_of(self._part(block), self.policy.weights(gains), n_steps).mean(axis=1)
        return np.where(np.isfinite(costs), costs * self.unit / n_steps, np.inf)

    def cost_and_gradient(
        self, gains: Array, n_steps: int, block: int | None = None
    ) -> tuple[float, Array]:
        """Return the mean cost of a step under one policy, and its gradient by the gains."""
        weights, factor = self.policy.weights(gains[None])[0], self.unit / n_steps
        costs, gradient = costs_and_gradient(self._part(block), weights, n_steps)
        return costs.mean() * factor, gradient[-gains.size :].reshape(gains.shape) * factor

    def visited(self, gains: Array, n_steps: int) -> Array:
        """Return what the gains multiply, the constant last, in some of a policy's steps."""
        lanes = np.arange(min(_N_VISITED // n_steps + 1, LANES))
        trace = trace_of(self._part(0), self.policy.weights(gains[None])[0], n_steps, lanes)
        return np.nan_to_num(trace.reshape(-1, trace.shape[2])).clip(-1e6, 1e6)

    def final_sums(self, gains: Array, n_steps: int) -> Array:
        """Return the sums that the policy reads, at the end of each scenario."""
        weights = self.policy.weights(gains[None])[0]
        return trace_of(self._watching_sums, weights, n_steps, np.arange(N_SCENARIOS))[:, -1]

    @cached_property
    def _watching_sums(self) -> Program:
        return self._writer.program(self.policy.sums)

    def _part(self, block: int | None) -> Program:
        return self.program if block is None else self.program.of_block(block % N_MEMBERS)


def _evenly_spread(n: int) -> Array:
    """Return ``n`` numbers from -1 to 1 for each scenario, which any block spreads evenly over."""
    steps = (1 + 5**0.5) / 2 * np.sqrt(1 + np.arange(n))  # irrational, so that none repeats
    return np.outer(np.arange(N_SCENARIOS), steps) % 1 * 2 - 1


def _needed_for(learned: Learned, form: LinearForm | Loops) -> Array:
    """Tell which signals must be simulated. One that is not relevant is predicted from all."""
    structure, is_read = learned.dynamics.moves.structure, _read_by(form, learned)
    return structure.relevant | is_read | np.any(is_read & ~structure.relevant & ~structure.given)


def _safe_bounds(learned: Learned, margins: Array) -> Array:
    """Return where the penalty for nearing an ending begins.

    Where endings have no simple limits, that is at the edge of what is known to be safe.
    """
    if isinstance(ends := learned.dynamics.ends, Limits):
        return np.array([ends.low + margins, ends.high - margins])
    seen = learned.visited[:, : learned.terms.source.size]
    return learned.dynamics.moves.structure.with_set_points(np.array([seen.min(0), seen.max(0)]))


def play(learned: Learned, policy: LinearPolicy | TunedPID, starts: Array, n_steps: int) -> Batch:
    """Run an episode from each of the model's states, as the `LearnedSimulator` would."""
    if isinstance(policy, TunedPID):
        return Player(learned, policy.loops, starts, n_steps).episodes(policy.gains)
    form = LinearForm(policy.terms, np.abs(policy.slopes).sum(axis=(0, 1)) > 0)
    player = Player(learned, form, starts, n_steps, policy.turning)
    return player.episodes(player.policy.gains_of(policy))


class Player:
    """Runs policies of one form from some of the model's states, of which no two share a scenario.

    Signals that neither the policies nor the reward depend on stay at their middle.
    """

    def __init__(
        self,
        learned: Learned,
        form: LinearForm | Loops,
        starts: Array,
        n_steps: int,
        turning: Any = None,
    ) -> None:
        self.learned, self.dynamics, self.n_steps = learned, learned.dynamics, n_steps
        self.scenarios, every = np.rint(starts[:, -2]).astype(int), learned.starts.copy()
        every[self.scenarios], self.firsts = starts, starts[:, : learned.terms.source.size]
        gains = np.ones((N_SCENARIOS, learned.terms.actions.size))
        plant = CompiledPlant(learned, _needed_for(learned, form), every, gains, n_steps)
        self.policy = policy = _written(form, plant, turning, False)
        self.watched = plant.step(policy.applied, self.dynamics.obs_range).joined_by(policy.outputs)
        cost = plant.cost(policy.applied, False)
        self.program = plant.writer.program(np.r_[self.watched.columns, cost])

    def episodes(self, gains: Array) -> Batch:
        weights, pays = self.policy.weights(gains[None])[0], self.dynamics.pays
        trace = trace_of(self.program, weights, self.n_steps, self.scenarios)
        free, outputs = np.split(self.watched.raw(trace[..., :-1]), self.firsts.shape[1:], axis=2)
        rewards = pays.top - pays.unit * trace[..., -1]
        return _episodes(self.learned, self.firsts, free, outputs, rewards)


def _episodes(
    learned: Learned, firsts: Array, free: Array, outputs: Array, rewards: Array
) -> Batch:
    """End each run where the model's own episode would. The arrays have a row for each run."""
    dynamics, actions = learned.dynamics, learned.terms.actions
    following, (n, n_steps, d) = free.clip(*dynamics.obs_range), free.shape
    ended = np.zeros((n, n_steps), bool)
    for ends, obs in (dynamics.ends, following), (dynamics.fence, free):
        if ends is not None:
            ended |= ends(obs.reshape(-1, d), None).reshape(n, n_steps)
    rewards = rewards.clip(*dynamics.paid_range[:, 0]) + ended * dynamics.last_paid[0]
    t = np.broadcast_to(np.arange(n_steps), ended.shape)
    last = np.where(ended.any(axis=1), ended.argmax(axis=1), n_steps - 1)[:, None]
    obs = np.concatenate([firsts[:, None], following[:, :-1]], axis=1)
    columns = {"obs": obs, "actions": outputs, "rewards": rewards, "t": t, "terminated": ended}
    kept = {name: x[t <= last] for name, x in (columns | {"ends": t == last}).items()}
    batch = Batch(**kept, final_obs=following[t == last])
    if dynamics.costs:
        applied = actions.flatten(actions.decode(batch.actions))
        uniform = np.random.default_rng(0).random((*t.shape, 3))[t <= last]  # the same for all
        batch.costs = dynamics.costs(np.hstack([following[t <= last], batch.obs, applied]), uniform)
    return batch
