"""Finding what a reward tracks: the few errors whose sizes explain it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._experience import Budget
from .._maths import mean_and_std, reciprocal
from .._tune import T
from .._utils import Array
from .inputs import NEXT, Inputs
from .reward import N_SHAPES, SLOPE, Reward
from .reward_fit import Fit, Sample, quadratic_fit

_FEW_ROWS, _MOST_ROWS = 1000, 3000  # for errors of one or two signals, and for general ones
_MOST_ERRORS, _N_FINALISTS = 16, 3
_CLEARLY, _NOTICEABLY = 0.8, 0.97  # of the loss, to which a change must bring it
_EXACT = 1e-7  # of the costs' variance, as a rounded table leaves
_MOST_WEIGHTS = 400  # of general errors
_N_REWEIGHTINGS, _OUTLIER, _NEARLY_ALL = 5, 1e-3, 0.85
_NEAR, _EVIDENCE = 10, 20
_BOTH_SIDES, _CLOSE, _ROUGH = 0.1, 0.3, 0.5
_MAJOR, _WORST = 0.1, 10
_ALIKE = 0.05  # the relative difference within which two signals have the same units
_RISING = np.arange(N_SHAPES) != SLOPE


class Tracked(NamedTuple):
    """An error, which is 0 where the measurement is ``offset + ratio * set point``.

    A constant set point is None, and its value is the offset.
    """

    set_point: int | None
    measurement: int
    offset: float = 0.0
    ratio: float = 1.0


class Finding(NamedTuple):
    reward: Reward
    tracked: list[Tracked]  # the costliest first
    error: float  # the share of the rewards' spread that it leaves unexplained


def find_reward(
    x: Array, rewards: Array, inputs: Inputs, given: Array, rng: np.random.Generator, budget: Budget
) -> Finding:
    """Explain rewards by simple errors, and by general linear ones if those do clearly better."""
    rows = rng.permutation(len(x))[:_MOST_ROWS]
    x, rewards, top = x[rows], rewards[rows], rewards.max()
    (mean, std), shortfalls = mean_and_std(x), top - rewards
    z = np.column_stack([(x - mean) * reciprocal(std), np.ones(len(x))])
    candidates = _Candidates(z[:_FEW_ROWS], mean, std, rewards[:_FEW_ROWS], inputs, given)
    typical = np.quantile(shortfalls, 0.75) or shortfalls.max()
    shares = _shares(shortfalls)  # a good policy meets the small costs

    def error_of(fit: Fit, scale: _Scale) -> float:
        guesses = scale.rewards(fit(z)), np.median(rewards)
        missed, spread = (shares @ np.abs(rewards - each) for each in guesses)
        return missed / spread

    scale = _Scale(top, typical, False)
    fit = candidates.select(scale.sample(z, rewards, shares).take(slice(_FEW_ROWS)), budget)
    if (
        fit.loss >= _EXACT
        and (usual := _without_outliers(fit, scale.sample(z, rewards, shares))) is not None
    ):
        shares = shares * usual
        fit = candidates.select(scale.sample(z, rewards, shares).take(slice(_FEW_ROWS)), budget)
    # A product of scores has the same errors as their sum would, so those tell whether to try it.
    if fit.loss >= _EXACT:
        other = _Scale(top, 1.001 * shortfalls.max(), True)
        sample = other.sample(z, rewards, shares).take(slice(_FEW_ROWS))
        if error_of(fit.with_forms(fit.forms, sample), other) < error_of(fit, scale):
            product = candidates.select(sample, budget)
            if error_of(product, other) < _CLEARLY * error_of(fit, scale):
                fit, scale = product, other
    tracked = _tracked(fit, z, mean, std, inputs, given, error_of(fit, scale))
    if fit.loss >= _EXACT:
        has_set_points = any(x.set_point is not None and given[x.set_point] for x in tracked)
        sample = scale.sample(z, rewards, shares)
        fit = _general(fit, sample, inputs, given, has_set_points, budget)
    reward = scale.reward(fit.keeping(fit.prices.any(axis=1)), mean, std)
    return Finding(reward, tracked, error_of(fit, scale))


def _without_outliers(fit: Fit, sample: Sample) -> Array | None:
    """Return the rows on which the errors explain the costs exactly, if those are nearly all.

    The others may be steps at which a set point has changed before the observation shows it.
    """
    trusted, sizes = sample.take(slice(_FEW_ROWS)), np.ones(len(sample.x))
    for _ in range(_N_REWEIGHTINGS):
        sizes = np.abs(fit(sample.x) - sample.costs) * sample.shares
        trust = 1 / (1 + sizes[:_FEW_ROWS] / (np.median(sizes) + 1e-12))
        fit = fit.with_forms(fit.forms, replace(trusted, shares=sample.shares[:_FEW_ROWS] * trust))
    is_usual = sizes < _OUTLIER
    return is_usual if is_usual.mean() > _NEARLY_ALL else None


def _shares(costs: Array) -> Array:
    low, high = np.quantile(costs, [T("q1", 0.25), T("q2", 0.5)]) + 1e-6 * costs.mean()
    return ((costs + low) * (costs + high)) ** -0.5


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
        top = float(self.rewards(np.array(fit.constant)))
        unit = self.unit + (top - self.top) * self.levels_off
        return Reward(columns, weights, fit.prices, self.levels_off, top, unit)


class _Candidates:
    """Differences of two signals, and single signals less a constant, as forms on some rows.

    Which observation a reward is computed from, the one before its step or the one after, differs
    from task to task. It may also take the set point before the step and the measurement after it.
    The *plain* candidates have no number that comes from the data.
    """

    def __init__(
        self, z: Array, mean: Array, std: Array, rewards: Array, inputs: Inputs, given: Array
    ) -> None:
        d, eye = inputs.n_observed, np.eye(z.shape[1])
        raw = eye[:, :-1] * std + np.outer(eye[-1], mean)  # each input in its own units
        moved, acted = np.flatnonzero(~given), d + np.arange(inputs.n_outputs)
        singles = np.r_[inputs.columns(moved, NEXT), inputs.columns(np.r_[moved, acted], 0)]
        best = z[rewards >= np.quantile(rewards, 0.95)][:, singles]
        levels = np.median(best, axis=0), z[:, singles].min(axis=0), z[:, singles].max(axis=0)
        plain = [raw[:, singles]]
        loose = [eye[:, singles] - np.outer(eye[-1], level) for level in levels]
        if inputs.n_actions:
            plain.append(raw[:, inputs.columns(acted, 0)] - raw[:, inputs.columns(acted, 1)])
        i, j = np.nonzero(~given & (given[:, None] | np.tri(d, k=-1, dtype=bool)))
        for wanted, measured in (NEXT, NEXT), (0, NEXT), (0, 0):
            a, b = inputs.columns(i, wanted), inputs.columns(j, measured)
            differences = raw[:, a] - raw[:, b]
            # A set point is somewhere among the values of its measurement, or near them.
            is_near = np.abs(mean[a] - mean[b]) < _NEAR * (std[a] + std[b])
            is_alike = (std[a] < _NEAR * std[b]) & (std[b] < _NEAR * std[a])
            is_near &= given[i] | is_alike & (wanted == measured)
            plain.append(differences[:, is_near])
            loose.append((eye[:, a] - eye[:, b])[:, given[i] & (std[a] > 0)])  # for other units
        forms, n_plain = np.hstack(plain + loose), sum(x.shape[1] for x in plain)
        sizes = np.abs(forms.T @ z.T)
        typical = np.quantile(sizes[:, ::4], 0.8, axis=1)
        self.forms = forms[:, typical > 0] / typical[typical > 0]
        self.sizes = np.float32(np.minimum(sizes[typical > 0] / typical[typical > 0, None], 1e3))
        self.is_plain = np.flatnonzero(typical > 0) < n_plain
        self.needed = min(_NOTICEABLY, 1 - _EVIDENCE / len(z))

    def select(self, sample: Sample, budget: Budget) -> Fit:
        """Add the candidate that helps most, for as long as one does, and drop the needless."""
        probes = _probes(self.sizes) * np.float32(sample.shares / sample.shares.max())
        fit = Fit.of(self.forms[:, :0], np.empty((0, N_SHAPES), bool), sample)
        for _ in range(_MOST_ERRORS):
            budget.check_time()
            if fit.loss < _EXACT or (larger := self._with_one_more(fit, probes, sample)) is fit:
                break
            fit = self._without_needless(larger, sample)
        if fit.loss >= _EXACT and len(fit.prices):
            fit = fit.refined(_with_constants(fit.forms), sample, 10)
        for i in range(len(fit.prices)):
            fit = self._made_plain(fit, i, sample)
        return self._without_needless(fit.with_forms(fit.forms, sample), sample)

    def _with_one_more(self, fit: Fit, probes: Array, sample: Sample) -> Fit:
        """Only the candidates that correlate best with what is left are fitted in full."""
        known = np.vstack([sample.costs**0, _probes(np.abs(fit.forms.T @ sample.x.T))])
        basis = np.linalg.qr((known * sample.shares).T)[0].astype(np.float32)
        left = np.float32((sample.costs - fit(sample.x)) * sample.shares)
        totals = np.einsum("kn,kn->k", probes, probes)
        novelty = (totals - np.sum((probes @ basis) ** 2, axis=1)).clip(0) + 1e-4 * totals
        scores = probes @ (left - basis @ (basis.T @ left)) / np.sqrt(novelty + 1e-30)
        order, best = np.argsort(-scores.reshape(3, -1).max(axis=0), kind="stable"), fit
        for is_plain in True, False:
            finalists = np.sort(order[self.is_plain[order] == is_plain][:_N_FINALISTS])
            tried = [fit.joined_by(self.forms[:, [k]], _RISING, sample) for k in finalists]
            larger = min(tried, key=lambda each: each.loss, default=fit)
            if not is_plain and best.loss >= _EXACT and larger is not fit:
                is_new = np.arange(len(larger.prices)) == len(fit.prices)
                larger = larger.refined(_with_constants(larger.forms) & is_new, sample, 3)
            gain = fit.loss - best.loss  # a candidate with free numbers must gain clearly more
            if larger.loss + _EXACT * (best is not fit) < self.needed * best.loss - gain * (
                1 - _CLEARLY
            ):
                best = larger
        return best if best is fit else best.with_forms(best.forms, sample)

    def _is_as_good(self, other: Fit, fit: Fit) -> bool:
        return bool(self.needed * other.loss < fit.loss + _EXACT)

    def _without_needless(self, fit: Fit, sample: Sample) -> Fit:
        """Later errors may explain what an earlier one was taken for."""
        fit = fit.keeping(fit.prices.any(axis=1))
        for i in reversed(range(len(fit.prices) - 1)):
            rest = fit.keeping(np.arange(len(fit.prices)) != i)
            if self._is_as_good(
                other := Fit.of(rest.forms, rest.allowed, sample, rest.prices > 0), fit
            ):
                fit = other
        return fit

    def _made_plain(self, fit: Fit, i: int, sample: Sample) -> Fit:
        """Replace an error by the plain one of the same signals, if that does as well."""
        is_alike = np.all((self.forms[:-1] != 0).T == (fit.forms[:-1, i] != 0), axis=1)
        is_this = np.arange(len(fit.prices)) == i
        for k in np.flatnonzero(is_alike & self.is_plain):
            forms, tried = (
                np.where(is_this, self.forms[:, [k]], fit.forms),
                (fit.prices > 0) | np.outer(is_this, _RISING),
            )
            if self._is_as_good(other := Fit.of(forms, fit.allowed, sample, tried), fit):
                return other
        return fit


def _probes(sizes: Array) -> Array:
    return np.vstack([sizes, sizes**2, sizes / (sizes + 0.25)])


def _with_constants(forms: Array) -> Array:
    return (forms != 0) | (np.arange(len(forms)) == len(forms) - 1)[:, None]


def _general(
    simple: Fit, sample: Sample, inputs: Inputs, given: Array, has_set_points: bool, budget: Budget
) -> Fit:
    """Let errors mix many signals. Without set points, they may be those of a hidden state.

    Each version is fitted on three quarters of the rows, and judged on the others.
    """
    is_held_out = np.arange(len(sample.x)) % 4 == 0
    known, unknown = sample.take(~is_held_out), sample.take(is_held_out)
    floor = np.quantile(sample.costs, T("floor_q", 0.1)) + 1e-6 * np.median(sample.costs) + 1e-300

    def weighted_by(expected: Array) -> Sample:
        """The noise in a cost grows with it. Weights by the noisy cost would favour lucky steps."""
        shares = (known.shares > 0) / (expected.clip(0) + T("own", 0.1) * known.costs + floor)
        return replace(known, shares=shares / (np.std(known.costs * shares) or 1))

    def deviance(fit: Fit) -> float:
        """Return that of the gamma distribution, which measures errors relative to the cost."""
        ratios = ((unknown.costs + floor) / (fit(unknown.x).clip(0) + floor))[unknown.shares > 0]
        return float(np.mean(np.minimum(ratios - 1 - np.log(ratios), _WORST)))

    best = simple
    lags, is_simple = inputs.lags, simple.forms[:-1].any(axis=1)
    is_moved = np.append(~given, np.ones(inputs.n_outputs, bool))[inputs.signals]
    is_moved &= sample.x[:, :-1].any(axis=0)
    is_after = np.any(is_simple & is_moved & (lags == NEXT))
    now = np.where(inputs.is_action, lags == 0, lags == (NEXT if is_after else 0))
    least = deviance(simple)
    needed = T("general", 0.5) if has_set_points else T("general2", 0.97)

    def columns(is_used: Array) -> Array:
        return np.append(is_used & is_moved | is_simple, True)

    def versions() -> Iterator[Fit]:
        yield simple.with_slopes(known)
        if columns(now).sum() * len(simple.prices) <= _MOST_WEIGHTS:
            is_free = columns(now)[:, None] | (simple.forms != 0)
            yield simple.refined(is_free, known, 10)
        pasts = [
            now,
            lags <= 0,
            (lags <= 0) | inputs.is_action & (lags == 1),
            lags <= 1,
            lags <= 2,
            lags <= 4,
        ]
        for is_used in pasts[: 1 if has_set_points else None]:
            n = columns(is_used).sum()
            if n * (n + 1) / 2 <= min(_MOST_WEIGHTS, len(known.x) / 4):
                expected = known.costs if best is simple else best(known.x)
                if best is simple and not has_set_points:
                    expected = quadratic_fit(columns(is_used), weighted_by(expected))(known.x)
                yield quadratic_fit(columns(is_used), weighted_by(expected))

    for fit in versions():
        budget.check_time()
        if (loss := deviance(fit)) < (needed if best is simple else 0.99) * least:
            best, least = fit, loss
        if least < _EXACT:
            break
    return best


def _tracked(
    fit: Fit, z: Array, mean: Array, std: Array, inputs: Inputs, given: Array, error_share: float
) -> list[Tracked]:
    """Return the errors that are of observations alone, and that have been on both sides of 0."""
    errors, found = z @ fit.forms, dict[int, Tracked]()
    costs = np.array([np.mean(fit.keeping([i])(z)) for i in range(len(fit.prices))]) - fit.constant
    is_good = (totals := fit(z)) <= np.quantile(totals, 0.25)
    for i in np.argsort(costs)[::-1]:
        columns = np.flatnonzero(fit.forms[:-1, i])
        columns = columns[
            np.argsort(given.take(inputs.signals[columns], mode="clip"), kind="stable")
        ]
        has_set_point = given.take(inputs.signals[columns], mode="clip").any()
        is_reached = (
            has_set_point or _BOTH_SIDES < np.mean(errors[is_good, i] > 0) < 1 - _BOTH_SIDES
        )
        if inputs.is_action[columns].any() or not is_reached:
            continue
        slopes, signals = fit.forms[columns, i] / std[columns], inputs.signals[columns].tolist()
        offset = (slopes @ mean[columns] - fit.forms[-1, i]) / slopes[0]
        size = _ALIKE * np.quantile(np.abs(errors[:, i]), 0.8) / abs(slopes[0])
        if len(columns) == 1:
            error = Tracked(None, signals[0], _rounded(offset, size / 100))
        else:
            ratio = -slopes[1] / slopes[0]
            is_plain = (
                abs(ratio - 1) < _ALIKE and abs(offset + (ratio - 1) * mean[columns[1]]) < size
            )
            if not is_plain and not (has_set_point and error_share < _CLOSE):
                continue
            error = Tracked(
                signals[1], signals[0], *(() if is_plain else (float(offset), float(ratio)))
            )
        # Other errors are often only parts of some general error, or patches for a poor fit.
        is_expected = error[2:] == (0, 1) and (has_set_point or error.set_point is None)
        if is_expected or (costs[i] > _MAJOR * costs.sum() and error_share < _ROUGH):
            found.setdefault(error.measurement, error)
    return list(found.values())


def _rounded(value: float, tolerance: float) -> float:
    """Drop the digits that are below the tolerance, so that a set point of 50 reads as 50."""
    return round(float(value), -int(np.floor(np.log10(tolerance)))) + 0.0
