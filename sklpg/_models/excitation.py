"""What a log shows of its controller, and whether the actions varied apart from that."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch, Log
from .._maths import mean_and_std, reciprocal, ridge, whiten
from .._policies import Memory, Terms
from .._utils import Array
from .steps import applied_in, episodes_of_rows

_MOST_ROWS, _MOST_LAGGED = 20_000, 100
_LEAST_NOISE = 0.01  # of an action's deviation. Less may come from rounding the observations.
_FEWEST_LEVELS = 8  # of an action that is rounded, where a step test has a few
_ROUNDING = 0.75  # of the gap between two levels: half of it, and the error of the fit
_EXACT = 1e-3  # of an action's deviation
_N_LAGS = 4
_A_STEP, _HELD = 0.25, 0.1  # of an action's deviation: its change in a step test, and between those
_GRADUAL = 0.9  # of a coarse sensor's changes, which are of one level
_SLOW_CHANGE = 8  # steps, over which a smooth test signal moves by more than rounding
_SLACK, _RARELY = 1.5, 0.01  # times rounding's effect, which so few steps exceed without a signal
_STRETCH, _TELLING = 1000, 0.25  # rows of a long log; and their excitation, beside that of the best
_OWN_CONSTANT = 0.99  # the share of a stretch's mean that is taken for an unknown sum


class LoggedLaw(NamedTuple):
    """A linear controller, in the form of ``coef_`` and ``intercept_``."""

    coef: Array
    intercept: Array
    error: float  # the deviation of what it leaves of the actions, over their own
    departures: Array  # the covariance of what it leaves
    is_exact: bool  # up to rounding


def lacks_excitation(log: Log) -> bool:
    """Whether some action is constant, or follows from the observations up to rounding.

    Then the plant's answer to that action cannot be told from the controller's to the plant.
    """
    n_lags = min(_N_LAGS, _MOST_LAGGED // log.observations.size)
    memory = Memory(sums=n_lags > 0, n_observations=n_lags, anti_windup=False)
    x, actions, stretches = _unsaturated(log, memory)
    if len(x) - len(np.unique(stretches)) <= 2 * x.shape[1]:  # too few steps to test a memory
        x, actions, stretches = _unsaturated(log, None)
        stretches = 0 * stretches
    if len(x) <= 3 * (log.observations.size + 1):
        return False
    (mean, std), moves = mean_and_std(x), _centred(actions, stretches, 1.0)
    x = _centred(whiten(x, mean, std), stretches, 1.0)
    left = moves - x @ (weights := ridge(x, moves, 1e-12))
    # An action that is held through each episode is a step test, unless it is always the same.
    is_held = moves.std(axis=0) < _LEAST_NOISE * actions.std(axis=0)
    is_exact = (left.std(axis=0) < _LEAST_NOISE * moves.std(axis=0)) & ~is_held
    is_exact |= np.ptp(actions, axis=0) == 0
    terms = Terms(memory, log.observations, log.actions)
    effects = (
        np.abs(weights)
        * (resolution_of(log.batch.obs)[terms.column[: len(std)]] * reciprocal(std))[:, None]
    )
    if effects.any():
        is_sum = np.isin(np.arange(len(std)), np.arange(terms.size)[terms.sums])
        is_rounding = _is_within(left, stretches, effects, is_sum, resolution_of(actions))
        is_exact |= is_rounding & ~is_held & ~_has_own_jumps(moves, left, stretches)
    return bool(is_exact.any() or any(map(_is_rounding, left.T, actions.T)))


def resolution_of(x: Array, is_measured: Any = False) -> Array:
    """Return the step to which each column was rounded, or 0.

    A few levels may as well be those of a set point or a step test, unless the column is known to
    be measured, or it nearly always moves from one level to the next.
    """
    steps = np.zeros(x.shape[1])
    for i, column in enumerate(x[-_MOST_ROWS:].T):
        if len(gaps := np.diff(np.unique(column))):
            ratios, moves = gaps / gaps.min(), np.abs(np.diff(column))
            is_gradual = len(gaps) > 1 and np.mean(moves[moves > 0] < 1.5 * gaps.min()) > _GRADUAL
            is_known = np.broadcast_to(is_measured, len(steps))[i]
            if len(gaps) >= _FEWEST_LEVELS or is_gradual or is_known:
                steps[i] = gaps.min() * (np.abs(ratios - ratios.round()).mean() < 0.05)
    return steps


def _is_within(left: Array, stretches: Array, effects: Array, is_sum: Array, own: Array) -> Array:
    """Tell for each action whether rounding could have caused what a law leaves of it.

    The ``effects`` are those of one step of each term. A sum's errors add up, so changes count.
    """
    is_within = np.ones(left.shape[1], bool)
    for n in 1, _SLOW_CHANGE:
        bound = own + effects[~is_sum].sum(axis=0) + n * effects[is_sum].sum(axis=0) / 2
        changes = np.abs(left[n:] - left[:-n])[stretches[n:] == stretches[:-n]]
        is_within &= np.sum(changes > _SLACK * bound, axis=0) <= _RARELY * len(changes)
    return is_within


def _has_own_jumps(actions: Array, left: Array, stretches: Array) -> Array:
    """Tell which actions move mostly by rare jumps that a law leaves, as in a step test."""
    changes, own = (np.diff(x, axis=0)[np.diff(stretches) == 0] for x in (actions, left))
    is_a_jump = changes**2 > np.mean(changes**2, axis=0) / (10 * _RARELY)
    return 2 * np.sum(is_a_jump * changes * own, axis=0) > np.sum(changes**2, axis=0)


def telling_rows(batch: Batch, applied: Array, most: int) -> Array:
    """Return so many rows, in stretches that are spread over those with the most excitation.

    That is the part of an action's change which the latest observations do not explain.
    """
    if len(batch) <= most:
        return np.arange(len(batch))
    n_lags = max(min(_N_LAGS, _MOST_LAGGED // batch.obs.shape[1]), 1)
    obs, changes = whiten(batch.obs, *mean_and_std(batch.obs)), np.diff(applied, axis=0, prepend=0)
    is_usable, rows = batch.t > n_lags, np.arange(len(batch))

    def lagged(rows: Array) -> Array:
        return np.hstack([np.ones((len(rows), 1)), *(obs[rows - i] for i in range(n_lags + 1))])

    some = rows[is_usable | ~is_usable.any()][:: 1 + len(batch) // _MOST_ROWS]
    weights, unit = ridge(lagged(some), changes[some], 1e-9), reciprocal(changes[some].std(axis=0))
    stretches = np.array_split(rows, math.ceil(len(rows) / _STRETCH))
    lefts = ((changes[x] - lagged(x) @ weights) * is_usable[x, None] * unit for x in stretches)
    sizes, n = np.array([np.mean(x**2) for x in lefts]), max(most // _STRETCH, 1)
    order = np.argsort(-sizes, kind="stable")
    telling = np.sort(order[: max(np.sum(sizes >= _TELLING * sizes[order[n // 2]]), n)])
    return np.concatenate(
        [stretches[i] for i in telling[np.linspace(0, len(telling) - 1, n, dtype=int)]]
    )


def _is_rounding(left: Array, actions: Array) -> bool:
    gaps = np.diff(np.unique(actions))
    return len(gaps) >= _FEWEST_LEVELS - 1 and 0.1 < np.abs(left).max() / gaps.min() <= _ROUNDING


def is_open_loop(log: Log) -> bool:
    """Whether observations say nothing of an action that earlier actions do not (Granger, 1969)."""
    n_lags = min(_N_LAGS, _MOST_LAGGED // log.actions.size)
    terms = Terms(Memory(differences=True, n_actions=n_lags), log.observations, log.actions)
    rows = np.flatnonzero(log.batch.t >= n_lags)[-_MOST_ROWS:]
    if len(rows) <= 3 * terms.size or not n_lags:
        return False
    x, y = log.remembered(terms).batch.obs[rows], applied_in(log, log.batch)[rows]
    x, y = (whiten(a, *mean_and_std(a)) for a in (x, y))
    if _is_held_between_steps(applied_in(log, log.batch)[rows]):
        return not lacks_excitation(log)
    n_seen = 2 * log.observations.size
    with_, without = (np.sum((y - a @ ridge(a, y, 1e-12)) ** 2) for a in (x, x[:, n_seen:]))
    is_programmed = without <= _LEAST_NOISE**2 * y.size  # a smooth signal, such as a sum of sines
    if not is_programmed and _is_worth(with_, without, n_seen, len(y)):
        return False
    # That test misses a timid controller under much noise, but a PID explains that one better.
    error = logged_law(log, Memory(sums=True, differences=True), True).error
    return error**2 > without / y.size and not lacks_excitation(log)


def _is_held_between_steps(actions: Array) -> bool:
    """Tell whether all actions stay at levels, up to the noise of a sensor that measures them.

    That noise is also in the plant's answer, so it would pass for feedback. Exact levels may be
    those of a relay.
    """
    sizes, spread = np.abs(np.diff(actions, axis=0, prepend=actions[:1])), actions.std(axis=0)
    steps = (sizes > _A_STEP * spread).any(axis=1)
    is_held = np.convolve(steps, np.ones(2 * _N_LAGS + 1), "same") == 0  # an actuator takes time
    if is_held.mean() < 0.5:
        return False
    noise = _centred(actions[is_held], steps.cumsum()[is_held], 1.0).std(axis=0)
    return bool(np.all(noise < _HELD * spread) and np.any(noise > _EXACT * spread))


def _is_worth(squares: float, of_fewer: float, n_more: int, n_rows: int) -> bool:
    """Whether more unknowns pay, by the Bayesian information criterion."""
    return bool(squares * n_rows ** (n_more / n_rows) + 1e-12 * n_rows < of_fewer)


def logged_law(log: Log, memory: Memory | None, has_intercept: bool) -> LoggedLaw:
    """By least squares, on the steps where no action is at a limit.

    A log may begin with unknown sums, and its controller may hold them by a rule of its own. So
    each stretch between limits gets its own constant, if that pays.
    """
    seen, actions, stretches = _unsaturated(log, memory)
    (mean, std), spread = mean_and_std(seen), reciprocal(actions.std(axis=0))
    scale = reciprocal(std if has_intercept else np.hypot(mean, std))

    def fit(share: float) -> tuple[Array, float]:
        x, y = (_centred(a, stretches, share, has_intercept) for a in (seen * scale, actions))
        weights = np.column_stack([_with_few_terms(x, column) for column in y.T])
        return weights * scale[:, None], float(np.sum(((y - x @ weights) * spread) ** 2))

    weights, squares = fit(0.0)
    if memory and memory.sums is not False:
        other, less = fit(_OWN_CONSTANT)
        n_more = len(np.unique(stretches))
        if 2 * n_more < len(seen) and _is_worth(less, squares, n_more, len(seen)):
            weights, squares = other, less
    # Sums are surest at the beginning of an episode.
    left, is_first = actions - seen @ weights, stretches < len(log.batch.starts)
    intercept = left[is_first | ~is_first.any()].mean(axis=0) * has_intercept
    error, left = (squares / actions.size) ** 0.5, left - intercept
    is_exact = error <= _EXACT or all(map(_is_rounding, left.T, actions.T))
    return LoggedLaw(weights.T, intercept, error, left.T @ left / len(left), is_exact)


def _with_few_terms(x: Array, y: Array) -> Array:
    """Least squares, less one term after another that does not pay. Most logged gains are 0."""
    gram, moments = x.T @ x + 1e-12 * len(x) * np.eye(x.shape[1]), x.T @ y
    if x.shape[1] > _MOST_LAGGED or len(x) <= 3 * x.shape[1]:
        return ridge(x, y, 1e-12)
    kept, weights = list(range(x.shape[1])), np.zeros(x.shape[1])
    while kept:
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        own = inverse @ moments[kept]
        rises, squares = own**2 / inverse.diagonal(), np.sum((y - x[:, kept] @ own) ** 2)
        if rises.min() > squares * np.log(len(x)) / len(x):
            weights[kept] = own
            break
        kept.pop(rises.argmin())
    return weights


def _unsaturated(log: Log, memory: Memory | None) -> tuple[Array, ...]:
    """The terms and the actions of the steps within the limits, and each one's stretch.

    A stretch before an episode's first limit has the number of that episode.
    """
    batch, actions = log.batch, applied_in(log, log.batch)
    seen = log.remembered(memory and Terms(memory, log.observations, log.actions)).batch.obs
    low, high = actions.min(axis=0), actions.max(axis=0)
    # A table has no bounds, but only a limit is hit more than once.
    at_limit: Any = ((actions <= log.actions.low) | (actions >= log.actions.high)).any(axis=1)
    for is_extreme in actions == low, actions == high:
        at_limit |= (is_extreme & (is_extreme.sum(axis=0) > 1) & (low < high)).any(axis=1)
    # Switches and step tests have a few levels, of which the outer ones are no limits.
    at_limit &= len(np.unique(actions[~at_limit], axis=0)) >= _FEWEST_LEVELS
    episodes, n_before = episodes_of_rows(batch), at_limit.cumsum()
    is_first = n_before == (n_before - at_limit)[batch.starts][episodes]
    stretches = episodes + ~is_first * (len(batch.starts) + n_before)
    rows = telling_rows(batch, actions, _MOST_ROWS)
    rows = rows[~at_limit[rows]]
    return seen[rows], actions[rows], stretches[rows]


def _centred(x: Array, stretches: Array, share: float, about_the_mean: bool = True) -> Array:
    """Less the mean of all, and a ``share`` of what is then the mean of its stretch."""
    x = x - x.mean(axis=0) * about_the_mean
    firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
    sizes = np.diff(firsts, append=len(x))
    return x - share * (np.add.reduceat(x, firsts) / sizes[:, None]).repeat(sizes, axis=0)
