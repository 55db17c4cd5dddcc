"""Whether policies stay bounded on the model, long after an episode would have ended."""

from typing import Any

import numpy as np

from .._experience import Batch, Log
from .._judge import Candidate
from .._judge.judge import LONG_RUN
from .._models.endings import ends_by_failing
from .._models.narx import N_MEMBERS, Narx
from .._models.runaways import without_runaways
from .._models.simulator import LearnedSimulator, learned_of, left_to_settle, structure_of
from .._models.steps import Steps
from .._utils import Array
from .campaign import Campaign
from .forecast import side_by_side, spread_starts

_MOST_STEPS = 5000  # of a long run. A stretch of it is as long as an episode.
_WORSE = 3  # times the cost of the first stretch, in the last
_GROWTH = 2  # times the movement of the second stretch, in a later one
_UNABATED = 0.8  # of the movement of the middle stretch, in the last
_FASTER = 1.1  # times that movement, for a drift that gathers speed
_FORESEEN = 100  # times its size so far, which such a drift will reach sooner or later
# Of a component's deviation in the logs, or of half its range in the first stretch.
_NOTICEABLE = 0.1
_CHATTER = 1.0  # the same, where choices keep a loop from ever coming to rest
_RESTING = 0.9  # of a stretch, for which an action stays at its limit
_BY_ITSELF = 0.99  # the correlation of a signal's changes with its size, in exponential growth


def long_run(campaign: Campaign, n_lengths: int = LONG_RUN) -> tuple[LearnedSimulator, int]:
    """The model for long runs, and their steps."""
    n_steps = min(n_lengths * campaign.horizon, _MOST_STEPS)
    return left_to_settle(campaign.model()), n_steps


def is_from_a_model(candidate: Candidate) -> bool:
    """Only then does the model know the states that it visits."""
    return candidate.origin.startswith("Dyna(")


def mark_divergence(campaign: Campaign, candidates: list[Candidate]) -> None:
    """Set ``diverges`` of each, by what most of its long runs do.

    Most of those at one corner of a range of plants are enough. It stays open for a policy that
    mostly ends within an episode's length, since that shows nothing.
    """
    (model, n_steps), horizon = long_run(campaign), campaign.horizon
    dynamics = learned_of(campaign.model()).dynamics
    if not candidates or n_steps < 2 * horizon or dynamics.moves is None:
        return
    starts, log = spread_starts(model), without_runaways(campaign.record.log_for_models())
    is_linear = isinstance(dynamics.moves, Narx) and not log.actions.groups
    n_plants = 1 if getattr(dynamics.moves, "nominal", None) is None else N_MEMBERS
    # The model does not follow the other signals in a closed loop; see `growing_by_themselves`.
    is_followed = (
        x.simulated if (x := structure_of(model)) else np.ones(log.observations.size, bool)
    )
    both_ways = _goes_both_ways(log.batch) & is_followed
    noticeable = (_CHATTER if log.actions.groups else _NOTICEABLE) * log.batch.obs.std(axis=0)
    runs = side_by_side(model, [(x, starts) for x in candidates], n_steps, *campaign.limits())
    for candidate, run in zip(candidates, runs):
        if np.mean(run.lengths <= horizon) > 0.5:
            continue
        is_late = run.t >= n_steps - horizon
        is_bad = _costs_more(run, run.t < horizon, is_late, log.batch)
        is_outside = _is_outside(run.obs, dynamics.obs_range, log.batch.obs)
        if is_linear:  # unless it saturates, a stable loop may simply settle beyond the logs
            is_outside &= _is_clipped(run, log).any(axis=1, keepdims=True)
            is_outside |= _is_outside(run.obs, learned_of(model).dynamics.obs_range, log.batch.obs)
        is_bad |= run.totals(1.0 * is_late * is_outside[:, both_ways].any(axis=1)) > 0
        stretches = [_stretches(run.obs[rows], horizon) for rows in run.segments]
        is_bad |= [_speeds_up(x[..., is_followed], noticeable[is_followed]) for x in stretches]
        if is_linear:  # on other models, a good policy may keep moving, as a gait does
            least = _NOTICEABLE * np.ptp(run.obs[run.t < horizon], axis=0) / 2
            is_bad |= [np.any(both_ways & (_steady_drift(x) > least)) for x in stretches]
            is_bad |= run.totals(1.0 * is_late * _hits_a_limit(run, log)) > 1
        is_bad &= ~_rests_at_a_limit(run, log, horizon)
        is_bad |= (run.lengths < n_steps) & ends_by_failing(log.batch)
        candidate.diverges = bool(is_bad.mean() > 0.5 / n_plants)


def growing_by_themselves(campaign: Campaign) -> list[Any]:
    """Name the signals that the model does not simulate, and that grow exponentially in the log.

    No long run can show that, since such a signal is replayed or left out.
    """
    log, model = campaign.record.log_for_models(), campaign.record.model
    if not (structure := model and structure_of(model)):
        return []
    batch, d = log.transitions, log.observations.size
    steps = Steps.of(batch, batch.actions, d, np.arange(len(batch)))
    # Each episode has its own means, or ramps of different slopes would pass for growth.
    both = np.hstack([steps.states, steps.obs - steps.states])
    means = np.add.reduceat(both, batch.starts) / batch.lengths[:, None]
    sizes, changes = np.hsplit(both - means.repeat(batch.lengths, axis=0), 2)
    most = np.linalg.norm(sizes, axis=0) * np.linalg.norm(changes, axis=0)
    grows = ~structure.simulated & (np.sum(sizes * changes, axis=0) > _BY_ITSELF * most)
    grows &= np.ptp(changes, axis=0) > 1e-6 * np.ptp(sizes, axis=0)  # which rounding is below
    return [name for name, is_growing in zip(log.observations.labels(), grows) if is_growing]


def _costs_more(runs: Batch, is_early: Array, is_late: Array, logged: Batch) -> Array:
    costs = (logged.rewards.max() - runs.rewards).clip(0)
    usual = runs.totals(costs * is_early).mean() + 1e-9 * np.ptp(logged.rewards)
    return runs.totals(costs * is_late) > _WORSE * usual


def _is_outside(obs: Array, obs_range: Array, logged: Array) -> Array:
    """Whether each number is well beyond the logged ones."""
    low, high = obs_range
    is_below = (obs <= low) & (low < logged.min(axis=0))
    is_above = (obs >= high) & (high > logged.max(axis=0))
    return is_below | is_above


def _goes_both_ways(logged: Batch) -> Array:
    """A component that only ever counts up or down, such as the time, is no divergence."""
    changes = np.diff(logged.obs, axis=0)[~logged.ends[:-1]]
    return (changes.max(axis=0, initial=0) > 0) & (changes.min(axis=0, initial=0) < 0)


def _stretches(obs: Array, horizon: int) -> Array:
    n = len(obs) // horizon
    return obs[: n * horizon].reshape(n, horizon, obs.shape[1])


def _speeds_up(stretches: Array, noticeable: Array) -> bool:
    """Whether some component moves more and more, although nothing disturbs it."""
    if len(stretches) < 3:
        return False
    _, second, *later = np.ptp(stretches, axis=1)
    return bool(np.any(later > np.maximum(_GROWTH * second, noticeable + 1e-9)))


def _steady_drift(stretches: Array) -> Array:
    """How far each component goes on in one direction, as under a sum with a wrong weight."""
    if len(stretches) < 4:
        return np.zeros(stretches.shape[2])
    changes = np.diff(stretches.mean(axis=1), axis=0)[len(stretches) // 2 - 1 :]
    is_steady = np.all(changes * changes[-1] > 0, axis=0)
    first, last = np.abs(changes[[0, -1]])
    is_steady &= last > _UNABATED * first
    gathers_speed = np.all(np.diff(np.abs(changes), axis=0) > 0, axis=0) & (last > _FASTER * first)
    return np.abs(changes.sum(axis=0)) * is_steady * np.where(gathers_speed, _FORESEEN, 1)


def _is_clipped(runs: Batch, log: Log) -> Array:
    return (runs.actions < log.actions.low) | (runs.actions > log.actions.high)


def _rests_at_a_limit(runs: Batch, log: Log, horizon: int) -> Array:
    """Tell for each run whether an action is at one limit from the first stretch's end onwards.

    Its goal is then out of reach, which an episode shows too. What follows is an open loop.
    """
    sides = np.hstack([runs.actions <= log.actions.low, runs.actions >= log.actions.high])
    parts = (sides[rows][3 * horizon // 4 :] for rows in runs.segments)
    stays = (np.all([x[:horizon], x[-horizon:]], axis=0) for x in parts)
    rests = [len(x) > 0 and x.mean(axis=0).max() > _RESTING for x in stays]
    return np.array(rests) & (not log.actions.groups)


def _hits_a_limit(runs: Batch, log: Log) -> Array:
    """Whether an action is clipped that was not a step before.

    An unstable linear loop grows until its actuator saturates, and then swings for ever.
    """
    is_clipped = _is_clipped(runs, log)
    return (is_clipped & ~np.roll(is_clipped, 1, axis=0)).sum(axis=1) > 0
