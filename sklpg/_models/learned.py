"""From a log to all that a learned simulator holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch, Budget, Log
from .._maths import mean_and_std
from .._policies import Memory, Terms
from .._policies.memory import as_memory
from .._storage import stored
from .._training.learner import is_real
from .._utils import Array, check_size, make_rng, one_thread
from ..simulators._simulator import ActuatorRanges
from .dynamics import Regressions, Table
from .endings import without_time_limit
from .excitation import telling_rows
from .inputs import Inputs
from .long_runs import STRETCH, is_one_long_run
from .loop_fit import Law
from .masks import NearestMasks
from .narx import N_SCENARIOS
from .narx_fit import fit_narx
from .networks import FEWEST_STEPS, Networks, n_updates_for
from .reward import Reward
from .runaways import without_runaways
from .selection import Choice, Options, choose_model
from .starts import more_starts
from .steps import Steps, applied_in

_MOST_ROWS = 20_000
_BETWEEN_CONTESTS = 3  # times the steps, until a `Narx` that has won is compared with others again


@stored("learned")
@dataclass(eq=False)
class Learned:
    """What a `LearnedSimulator` has learned."""

    terms: Terms
    dynamics: Any
    starts: Array  # a state is the terms, and then any hidden columns of its model
    visited: Array  # states from all over the episodes
    good: Array  # those of the better episodes
    masks: Any  # at the visited
    horizon: int
    reward_std: float
    gain_from_the_past: float = 1.0  # see `Narx`
    n_steps: int = 0  # in the log
    networks_tried_at: int = 0  # the steps that it had when they last lost to another model
    contested_at: int = 0  # and when the models were last compared

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """Return the middle and the typical deviation of each component, in the better episodes."""
        good, every = (x[:, : self.terms.source.size] for x in (self.good, self.visited))
        middle = np.median(good, axis=0)
        sizes = np.quantile(np.abs(good - middle), 0.7, axis=0)
        sizes = np.maximum(sizes, 0.01 * mean_and_std(every)[1])
        sizes[sizes == 0] = 1.0
        middle[self.dynamics.angles], sizes[self.dynamics.angles] = 0.0, 1.0
        return middle, sizes

    @cached_property
    def nearest_masks(self) -> NearestMasks:
        return NearestMasks(self.visited, self.masks)


def fits_a_table(observations: Any, actions: Any) -> bool:
    """Whether observations and actions are all categories."""
    return bool(observations.fixed_std.all() and not (observations.unit or actions.n_numeric))


class Hints(NamedTuple):
    """What a fit knows beside its log."""

    earlier: Learned | None = None  # a model of the first part of this log
    wants_networks: bool = True
    actuator_ranges: ActuatorRanges | None = None
    is_a_log: bool = False  # of a plant in service, and not of episodes that the fit has begun
    half: Any = None  # the rows to learn from, in a model of the same kind as the earlier one
    law: Law | None = None  # if the model is for tuning a few numbers
    is_of_a_campaign: bool = False  # and not a log that the user has brought


def learned_from(log: Log, simulator: Any, budget: Budget, hints: Hints) -> Learned:
    """With the parameters of a `LearnedSimulator`, unless the budget's deadline passes first.

    Networks take seconds to train. So those of an earlier model go on learning without a new
    contest, and those that have lost wait for twice the steps.
    """
    earlier, wants_networks, ranges, is_a_log, half, law, is_of_a_campaign = hints
    n_steps, tried_at = len(log.batch), earlier.networks_tried_at if earlier else 0
    contested_at = earlier.contested_at if earlier else 0
    is_smooth = is_real(log.actions.space) and not log.observations.fixed_std.any()
    is_smooth &= not (simulator.reward or simulator.terminated)  # those would give no gradients
    may_try_networks = wants_networks and is_smooth and n_steps >= max(FEWEST_STEPS, 2 * tried_at)
    known: Any = earlier and earlier.dynamics
    rng, d = make_rng(simulator.random_state), log.observations.size
    is_table = fits_a_table(log.observations, log.actions) and simulator.regressor is None
    horizon, log = int(log.batch.lengths.max()), without_runaways(log) if half is None else log
    log = replace(log, batch=without_time_limit(log.batch))
    applied, is_in_service = applied_in(log, log.transitions), is_a_log and is_one_long_run(log)

    def transitions(log: Log) -> Batch:  # where a terminal step led may not be known
        is_known = log.has_final_obs or is_table
        return log.transitions if is_known else _with_terminal_guesses(log.transitions)

    check_size("The number of inputs", 2 * d, "unknowns", "Use fewer components.")
    with one_thread():
        if simulator.memory != "auto":
            choice = Choice(as_memory(simulator.memory))
        elif is_table or simulator.regressor is not None:
            choice = Choice()
        elif earlier and half is not None:
            choice = _of_the_same_kind(earlier, log, transitions(log), half, rng, budget)
        elif known and isinstance(known.moves, Networks):
            choice = Choice(networks=known.moves)
        else:
            longest = (
                STRETCH if is_in_service and not law else simulator.max_episode_steps or horizon
            )
            reads_everything = bool(simulator.reward or simulator.terminated)
            reads_everything |= log.batch.costs is not None or log.batch.masks is not None
            has_won = bool(known and known.moves.structure)
            has_won &= n_steps < _BETWEEN_CONTESTS * contested_at
            options = Options(
                longest,
                may_try_networks,
                reads_everything,
                ranges,
                has_won,
                law,
                not is_of_a_campaign,
            )
            choice = choose_model(log, transitions(log), applied, options, rng, budget)
        terms = Terms(choice.memory or Memory(), log.observations, log.actions)
        check_size("The number of inputs", 2 * terms.size, "unknowns", "Use fewer components.")
        batch = transitions(log.remembered(terms))
        rows = rng.permutation(len(batch) if half is None else np.flatnonzero(half))
        rows = np.sort(rows[: None if is_table else _MOST_ROWS])
        steps, own = Steps.of(batch, applied, d, rows), simulator.regressor
        if is_table:
            dynamics: Any = Table.of(steps, rng)
        elif choice.networks:
            pays = known.pays if known and choice.networks is known.moves else None
            n_updates = n_updates_for(n_steps - (earlier.n_steps if earlier and pays else 0))
            start = choice.networks, pays
            dynamics = Regressions.of_networks(
                steps, log.observations, start, n_updates, rng, budget
            )
        else:
            parts = choice.narx, choice.reward, choice.ends
            dynamics = Regressions.of(steps, log.observations, own, rng, budget, *parts)
    if earlier and half is not None:  # the same starts, so that only the dynamics differ
        first = earlier.starts[:, : earlier.terms.size]
    elif choice.narx:
        first = choice.narx.firsts
    elif is_in_service:  # which may be taken up at any moment
        first = batch.obs[np.linspace(0, len(batch) - 1, N_SCENARIOS).astype(int)]
    else:
        seen = log.batch.obs[log.batch.starts], log.batch.obs[rows[:_MOST_ROWS]]
        first = terms.first(more_starts(*seen, rng))
    if choice.narx:  # it begins at rest
        first = terms.first(first[:, :d])
    starts = np.hstack([first, dynamics.moves.hidden_at_starts(len(first), len(batch.starts))])
    good = np.hstack([steps.states, dynamics.moves.hidden_at(steps, rng)])
    good, rows = (rng.permutation(x)[:_MOST_ROWS] for x in (good[steps.focus], rows))
    masks = None if batch.masks is None else batch.masks[rows]
    spread, gain = (
        float(steps.paid[steps.focus, 0].std()),
        choice.narx.gain_from_the_past if choice.narx else 1.0,
    )
    counts = (
        n_steps,
        n_steps if choice.networks_lost else tried_at,
        n_steps if choice.was_contested else contested_at,
    )
    states = starts, batch.obs[rows], good
    return Learned(terms, dynamics, *states, masks, horizon, spread, gain, *counts)


def _of_the_same_kind(
    model: Learned, log: Log, batch: Batch, half: Array, rng: np.random.Generator, budget: Budget
) -> Choice:
    """Fit only the weights of the dynamics again. A `Reward` has too few numbers to differ."""
    whole, pays = model.dynamics.moves, model.dynamics.pays
    if not whole.structure:
        return Choice(model.terms.memory)
    d, applied = log.observations.size, applied_in(log, batch)
    rows = telling_rows(batch, applied, _MOST_ROWS // 2)
    steps = Steps.of(batch, applied, d, rows[half[rows]])
    steps = steps.with_lags(Inputs.longest(d, log.actions.size).memory, batch, applied)
    narx = fit_narx(steps, log.actions, whole.structure, 1, rng, budget)
    narx.tracks = whole.tracks  # which belong to the starts, and those stay the same too
    if not isinstance(pays, Reward):
        return Choice(narx.memory, narx)
    reward = replace(pays, columns=whole.inputs.moved_to(narx.inputs, pays.columns))
    return Choice(narx.memory, narx, reward=reward)


def _with_terminal_guesses(batch: Batch) -> Batch:
    """Carry the last change on for one more step."""
    last = np.flatnonzero(batch.ends)
    change = (batch.obs[last] - batch.obs[last - 1]) * (batch.lengths > 1)[:, None]
    return replace(batch, final_obs=batch.final_obs + change * batch.terminated[last, None])
