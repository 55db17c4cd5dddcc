"""Finding what a reward tracks: the few errors whose sizes explain it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from .._experience import Budget
from .._maths import mean_and_std, reciprocal
from .._utils import Array
from .general_errors import with_general_errors
from .inputs import Inputs
from .reward import Reward
from .reward_fit import EXACT, Fit, Sample
from .simple_errors import SimpleErrors
from .structure import Tracked, set_points_among

_FEW, _MOST_ROWS = slice(1000), 3000  # the rows for simple errors, and for general ones
_OF_THE_MEAN, _WELL_EXPLAINED = 0.3, 0.05  # of the costs, and of their variance, for known errors
_NEARLY_EXACT = 1e-5  # of that variance
_CLEARLY = 0.8  # of the error of a sum of costs, which that of a product of scores must be below
# A reward's model is of use if it leaves at most this share of the rewards' spread, or, where the
# rewards are very noisy, if its ranks correlate with theirs by at least that.
_OF_SOME_USE, _RANK_CORRELATION = 0.9, 0.5
_LEAST_CORRELATION = 0.3  # of its rewards with the true ones, in either case
_BOTH_SIDES = 0.1  # of the good steps, that lie on each side of a constant set point
_ALIKE = 0.05  # the relative difference within which two signals have the same units
# An unusual error counts as tracked if it has this share of the cost, in a fit that leaves at most
# that share of the rewards' spread. Otherwise it is more likely a patch for a poor fit.
_MAJOR, _CLOSE = 0.1, 0.3


class Explanation(NamedTuple):
    reward: Reward
    tracked: list[Tracked]  # the costliest first


class _Scale(NamedTuple):
    """How rewards follow from costs; see `Reward`."""

    top: float
    unit: float
    levels_off: bool

    def sample(self, z: Array, rewards: Array, shares: Array) -> Sample:
        costs = (self.top - rewards) / self.unit
        if self.levels_off:
            costs, shares = -np.log1p(-costs), shares * (1 - costs)
        spread = (costs - np.average(costs, weights=shares**2)) * shares
        return Sample(z, costs, shares / (np.sqrt(np.mean(spread**2)) or 1.0))

    def rewards(self, costs: Array) -> Array:
        return self.top - self.unit * (-np.expm1(-costs.clip(-1)) if self.levels_off else costs)

    def reward(self, fit: Fit, mean: Array, std: Array) -> Reward:
        slopes = fit.forms[:-1] * reciprocal(std)[:, None]
        columns = np.flatnonzero(slopes.any(axis=1))
        weights = np.vstack([slopes[columns], fit.forms[-1] - mean @ slopes])
        # Errors that are never 0 together can leave a constant far below 0, which is no runaway.
        unit = self.unit * (np.exp(min(-fit.constant, 30)) if self.levels_off else 1)
        top = self.top + (unit - self.unit if self.levels_off else -unit * fit.constant)
        return Reward(columns, weights, fit.prices, self.levels_off, float(top), float(unit))


def explain_rewards(
    x: Array,
    rewards: Array,
    inputs: Inputs,
    given: Array,
    rng: np.random.Generator,
    budget: Budget,
    known: Sequence[Tracked] = (),
) -> Explanation | None:
    """Explain rewards by simple errors, and by general ones if those do clearly better.

    The ``known`` errors are tried first. Under one controller, the action would explain as much.
    """
    rows = rng.permutation(len(x))[:_MOST_ROWS]
    x, rewards, top = x[rows], rewards[rows], rewards[rows].max()
    if not np.ptp(rewards):
        return None
    (mean, std), shortfalls = mean_and_std(x), top - rewards
    z = np.column_stack([(x - mean) * reciprocal(std), np.ones(len(x))])
    errors = SimpleErrors(z[_FEW], mean, std, rewards[_FEW], inputs, given, known)
    # A good policy meets the small costs, so these must be right.
    low, high = np.quantile(shortfalls, [0.25, 0.5]) + 1e-6 * shortfalls.mean()
    if known:  # a few traces have little but noise among the smallest
        low, high = np.maximum([low, high], _OF_THE_MEAN * shortfalls.mean())
    shares = ((shortfalls + low) * (shortfalls + high)) ** -0.5

    def missed(fit: Fit, scale: _Scale) -> float:
        guesses = scale.rewards(fit(z)), np.median(rewards)
        left, spread = (shares @ np.abs(rewards - each) for each in guesses)
        return left / spread if spread else 1.0

    scale = _Scale(top, np.quantile(shortfalls, 0.75) or shortfalls.max(), False)
    fit = errors.select(scale.sample(z, rewards, shares).take(_FEW), budget)
    if fit.loss >= EXACT:
        # A product of scores has the errors that their sum would, so those tell whether to try it.
        other = _Scale(top, (1 + 1e-6) * shortfalls.max(), True)
        sample = other.sample(z, rewards, shares).take(_FEW)
        if missed(fit.with_forms(fit.forms, sample), other) < missed(fit, scale):
            product = errors.select(sample, budget)
            if missed(product, other) < _CLEARLY * missed(fit, scale):
                fit, scale = product, other
    tracked = _tracked(fit, z, mean, std, inputs, given, missed(fit, scale) < _CLOSE)
    if fit.loss >= (_WELL_EXPLAINED if known else EXACT):
        has_set_points = bool(set_points_among(tracked, given).any())
        sample = scale.sample(z, rewards, shares)
        fit = with_general_errors(fit, sample, inputs, given, has_set_points, budget)
    reward = scale.reward(fit.keeping(fit.prices.any(axis=1)), mean, std)
    reward.is_exact = bool(fit.loss < _NEARLY_EXACT)
    if not len(reward.columns) or not np.ptp(costs := fit(z)):
        return None
    is_useful = missed(fit, scale) < _OF_SOME_USE
    is_useful |= spearmanr(costs, shortfalls).statistic > _RANK_CORRELATION
    # The weights favour small costs, so a fit may have passed over the large ones altogether.
    is_useful &= np.corrcoef(scale.rewards(costs), rewards)[0, 1] > _LEAST_CORRELATION
    return Explanation(reward, tracked) if is_useful else None


def _tracked(
    fit: Fit, z: Array, mean: Array, std: Array, inputs: Inputs, given: Array, is_close: bool
) -> list[Tracked]:
    """Return the errors of observations alone, whose set point is given or has been reached."""
    errors, totals, found = z @ fit.forms, fit(z), dict[int, Tracked]()
    costs = np.array([np.mean(fit.keeping([i])(z)) for i in range(len(fit.prices))]) - fit.constant
    is_crossed = _crossed(errors, totals <= np.quantile(totals, 0.25))
    for i in np.argsort(costs)[::-1]:
        columns = np.flatnonzero(fit.forms[:-1, i])
        if inputs.is_action[columns].any() or not len(columns):
            continue
        columns = columns[np.argsort(given[inputs.signals[columns]], kind="stable")]
        signals, slopes = inputs.signals[columns].tolist(), fit.forms[columns, i] / std[columns]
        offset = float((slopes @ mean[columns] - fit.forms[-1, i]) / slopes[0])
        tolerance = _ALIKE * np.mean(np.abs(errors[:, i])) / abs(slopes[0])
        if len(columns) == 1:
            error = Tracked(None, signals[0], _rounded(offset, tolerance / 100))
        else:
            ratio = float(-slopes[1] / slopes[0])
            is_plain = abs(offset + (ratio - 1) * mean[columns[1]]) < tolerance
            is_plain &= abs(ratio - 1) < _ALIKE
            error = Tracked(signals[1], signals[0], *(() if is_plain else (offset, ratio)))
        has_set_point, is_plain = given[signals[-1]], error[2:] == (0, 1)
        is_usual = is_plain and (has_set_point or error.set_point is None)
        is_major = is_close and costs[i] > _MAJOR * costs.sum()
        is_possible = is_plain or has_set_point or error.set_point is None
        is_reached = has_set_point or is_crossed[i]
        if is_reached and (is_usual or (is_major and is_possible)):
            found.setdefault(error.measurement, error)
    return list(found.values())


def _crossed(errors: Array, is_good: Array) -> Array:
    """Tell which errors take both signs on the good steps.

    One that a controller holds almost at 0 may keep one sign there, so its larger values decide.
    """
    sizes = np.abs(errors)
    is_tiny = sizes <= _ALIKE * sizes.mean(axis=0)
    is_counted = ~is_tiny & (is_tiny[is_good].mean(axis=0) > 0.5)
    above = np.sum(is_counted & (errors > 0), axis=0) / np.maximum(is_counted.sum(axis=0), 1)
    shares = np.array([np.mean(errors[is_good] > 0, axis=0), above])
    return np.any((shares > _BOTH_SIDES) & (shares < 1 - _BOTH_SIDES), axis=0)


def _rounded(value: float, tolerance: float) -> float:
    """Drop the digits that are below the tolerance, so that a set point of 50 reads as 50."""
    return round(value, -int(np.floor(np.log10(tolerance)))) + 0.0
