"""A model's own error, from fitting it again on halves of its log (McCarthy, 1969).

An estimate from a random half differs from that of the whole log by about as much as the whole
log's estimate differs from the truth.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from .._experience import Budget, Log
from .._utils import Array
from .learned import Hints
from .long_runs import STRETCH, is_one_long_run
from .narx import N_MEMBERS
from .runaways import without_runaways
from .simulator import LearnedSimulator, learn, learned_of, with_learned

N_HALVES = 8
LONGEST_RUN = 1000  # steps on a model. The return of a longer episode is scaled up from these.
_SHARED_ERROR = 0.4  # without it, the interval missed on one generated plant in three
_STRETCH, _FEWEST_STRETCHES = 20, 16  # neighbouring steps are alike, so they stay together


def is_too_short(log: Log) -> bool:
    """To be cut into stretches."""
    n_usable = len(without_runaways(log).batch) - len(log.batch.starts) * (not log.has_final_obs)
    return n_usable < _FEWEST_STRETCHES and not log.batch.terminated.sum() >= _FEWEST_STRETCHES


def half_models(
    model: LearnedSimulator, log: Log, rng: np.random.Generator, budget: Budget
) -> list[LearnedSimulator]:
    """Models of the same kind. Each pair has the two halves of a random split.

    The members of a model that replays its log are drawn from the posterior, and stand in for them.
    """
    learned = learned_of(model)
    if (moves := learned.dynamics.moves).structure and moves.is_a_replay:
        each = (replace(learned.dynamics, moves=moves.of_member(i)) for i in range(N_MEMBERS))
        return [with_learned(copy(model), replace(learned, dynamics=x)) for x in each]
    n_steps = len((log := without_runaways(log)).transitions)
    size = int(np.clip(n_steps // _FEWEST_STRETCHES, 1, _STRETCH))
    stretches, models = np.arange(n_steps) // size, []
    for _ in range(N_HALVES // 2):
        is_drawn = rng.permutation(stretches[-1] + 1)[stretches] % 2 == 0
        for half in is_drawn, ~is_drawn:
            hints = Hints(learned_of(model), wants_networks=False, is_a_log=True, half=half)
            models.append(learn(copy(model), log, budget, hints))
    return models


def radius_of_error(whole: Array, halves: Array) -> Array:
    """Of a 95% interval around an estimate. ``halves`` has a row for each half model's."""
    return stdtrit(N_HALVES, 0.975) * np.sqrt(np.mean((halves - whole) ** 2, axis=0))


def radius_of_return(
    model: LearnedSimulator,
    returns: Array,
    halves: Array,
    log: Log,
    horizon: int,
    gamma: float = 1.0,
) -> float:
    """For the mean of a model's ``returns``, in episodes of ``horizon`` steps.

    Beside the halves' disagreement, it covers the few starts that the log has, and errors that all
    halves share. Those grow with the distance from the logged return.
    """
    # One long run counts for the episodes that it could be cut into.
    # The regression repeats a stretch of such a run, so each of its returns stands for only that.
    moves = learned_of(model).dynamics.moves
    repeats = is_one_long_run(log) and moves.structure
    length = min(horizon, STRETCH) if repeats else horizon
    n = int(np.clip(max(len(log.batch.starts), len(log.batch) // length), 2, len(returns)))
    of_the_starts = stdtrit(n - 1, 0.975) * returns.std() / (n - 1) ** 0.5
    shared = _SHARED_ERROR * (returns.mean() - _logged_return(log, horizon, gamma))
    return float(np.linalg.norm([radius_of_error(returns.mean(), halves), of_the_starts, shared]))


def _logged_return(log: Log, horizon: int, gamma: float) -> float:
    """Unless episodes terminate, their lengths say nothing, so it goes by the mean reward."""
    batch = log.batch
    if batch.terminated.any():
        return float(batch.totals(gamma**batch.t * batch.rewards * (batch.t < horizon)).mean())
    return float(batch.rewards.mean() * np.sum(gamma ** np.arange(horizon)))
