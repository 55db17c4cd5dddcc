"""Choosing, among errors of one signal or two, those whose sizes explain the costs."""

from collections.abc import Sequence

import numpy as np

from .._experience import Budget
from .._utils import Array
from .inputs import NEXT, Inputs
from .reward import N_SHAPES, SLOPE
from .reward_fit import EXACT, Fit, Sample
from .structure import Tracked

_MOST_ERRORS, _N_FINALISTS = 16, 3
_NOTICEABLY, _EVIDENCE = 0.97, 20  # an error must bring the loss to this, and explain so many rows
_MARGIN = 0.2  # of a plain error's gain, by which one with fitted numbers must exceed it
_NEAR = 10  # deviations, within which a set point is of its measurement
_RISING = np.arange(N_SHAPES) != SLOPE
_TIMES = (NEXT, NEXT), (0, NEXT), (0, 0)  # the lags of a set point and of its measurement


class SimpleErrors:
    """Differences of two signals, and single signals less a constant, as forms on the rows ``z``.

    The *plain* candidates have no number that comes from the data, and are preferred.
    """

    def __init__(
        self,
        z: Array,
        mean: Array,
        std: Array,
        rewards: Array,
        inputs: Inputs,
        given: Array,
        known: Sequence[Tracked],
    ) -> None:
        plain, loose = _candidates(z, mean, std, rewards, inputs, given)
        own = [_forms_of(x, mean, std, inputs) for x in known]
        plain = np.hstack([*own, plain])
        forms = np.hstack([plain, loose])
        sizes = np.abs(forms.T @ z.T)
        typical = np.quantile(sizes[:, :: 1 + len(z) // 250], 0.8, axis=1)
        varies = np.flatnonzero(typical > 0)
        self.forms, self.is_plain = forms[:, varies] / typical[varies], varies < plain.shape[1]
        self.sizes = np.minimum(sizes[varies] / typical[varies, None], 1e3).astype(np.float32)
        self.known = [np.flatnonzero(varies // len(_TIMES) == i) for i in range(len(known))]
        self.needed = min(_NOTICEABLY, 1 - _EVIDENCE / len(z))

    def select(self, sample: Sample, budget: Budget) -> Fit:
        """Add the candidate that helps most, for as long as one does, and drop the needless."""
        probes = _probes(self.sizes) * (sample.shares / sample.shares.max()).astype(np.float32)
        fit = Fit.of(self.forms[:, :0], np.empty((0, N_SHAPES), bool), sample)
        for forms in filter(len, self.known):
            tried = (fit.joined_by(self.forms[:, [k]], _RISING, sample) for k in forms)
            fit = min(tried, key=lambda each: each.loss)
        for _ in range(_MOST_ERRORS):
            budget.check_time()
            if fit.loss < EXACT or (larger := self._with_one_more(fit, probes, sample)) is fit:
                break
            fit = self._without_needless(larger, sample)
        if fit.loss >= EXACT and len(fit.prices):
            fit = fit.refined(_own_numbers(fit.forms), sample, 10)
        for i in range(len(fit.prices)):
            fit = self._made_plain(fit, i, sample)
        return self._without_needless(fit.with_forms(fit.forms, sample), sample)

    def _with_one_more(self, fit: Fit, probes: Array, sample: Sample) -> Fit:
        """Return the fit with the best further error, or the fit itself if none helps."""
        order, best = _by_promise(fit, probes, sample), fit
        for is_plain in True, False:
            finalists = np.sort(order[self.is_plain[order] == is_plain][:_N_FINALISTS])
            if best.loss < EXACT or not len(finalists):
                continue
            tried = (fit.joined_by(self.forms[:, [k]], _RISING, sample) for k in finalists)
            larger = min(tried, key=lambda each: each.loss)
            if not is_plain:
                is_new = np.arange(len(larger.prices)) == len(fit.prices)
                larger = larger.refined(_own_numbers(larger.forms) & is_new, sample, 3)
            if larger.loss < self.needed * best.loss - _MARGIN * (fit.loss - best.loss):
                best = larger
        return best if best is fit else best.with_forms(best.forms, sample)

    def _is_as_good(self, other: Fit, fit: Fit) -> bool:
        return bool(self.needed * other.loss < fit.loss + EXACT)

    def _without_needless(self, fit: Fit, sample: Sample) -> Fit:
        """Later errors may explain what an earlier one was taken for."""
        fit = fit.keeping(fit.prices.any(axis=1))
        for i in reversed(range(len(fit.prices) - 1)):
            rest = fit.keeping(np.arange(len(fit.prices)) != i)
            other = Fit.of(rest.forms, rest.allowed, sample, rest.prices > 0)
            fit = other if self._is_as_good(other, fit) else fit
        return fit

    def _made_plain(self, fit: Fit, i: int, sample: Sample) -> Fit:
        """Replace an error by the plain one of the same signals, if that does as well."""
        is_alike = np.all((fit.forms[:-1, i] != 0) == (self.forms[:-1] != 0).T, axis=1)
        is_this = np.arange(len(fit.prices)) == i
        tried = (fit.prices > 0) | np.outer(is_this, _RISING)
        for k in np.flatnonzero(is_alike & self.is_plain):
            forms = np.where(is_this, self.forms[:, [k]], fit.forms)
            if self._is_as_good(other := Fit.of(forms, fit.allowed, sample, tried), fit):
                return other
        return fit


def _candidates(
    z: Array, mean: Array, std: Array, rewards: Array, inputs: Inputs, given: Array
) -> tuple[Array, Array]:
    """Return the plain forms, and those with a fitted constant or ratio.

    Which observation a reward is computed from, the one before its step or the one after, differs
    from task to task. It may also take the set point before the step and the measurement after it.
    """
    d, eye = inputs.n_observed, np.eye(z.shape[1])
    raw = eye[:, :-1] * std + np.outer(eye[-1], mean)  # each input in its own units
    moved, acted = np.flatnonzero(~given), d + np.arange(inputs.n_outputs)
    singles = np.r_[inputs.columns(moved, NEXT), inputs.columns(np.r_[moved, acted], 0)]
    best = z[rewards >= np.quantile(rewards, 0.95)][:, singles]
    levels = np.median(best, axis=0), z[:, singles].min(axis=0), z[:, singles].max(axis=0)
    plain, loose = [raw[:, singles]], [eye[:, singles] - np.outer(eye[-1], x) for x in levels]
    if inputs.n_actions:
        plain.append(raw[:, inputs.columns(acted, 0)] - raw[:, inputs.columns(acted, 1)])
    i, j = np.nonzero(~given & (given[:, None] | np.tri(d, k=-1, dtype=bool)))
    for wanted, measured in _TIMES:
        a, b = inputs.columns(i, wanted), inputs.columns(j, measured)
        is_near = np.abs(mean[a] - mean[b]) < _NEAR * (std[a] + std[b])
        is_alike = (std[a] < _NEAR * std[b]) & (std[b] < _NEAR * std[a]) & (wanted == measured)
        plain.append((raw[:, a] - raw[:, b])[:, is_near & (given[i] | is_alike)])
        loose.append((eye[:, a] - eye[:, b])[:, given[i] & (std[a] > 0)])  # in other units
    return np.hstack(plain), np.hstack(loose)


def _forms_of(error: Tracked, mean: Array, std: Array, inputs: Inputs) -> Array:
    """Return its form for each of the `_TIMES`."""
    raw, forms = np.vstack([np.diag(std), mean]), []
    for wanted, measured in _TIMES:
        forms.append(form := -raw[:, inputs.columns(error.measurement, measured)])
        form[-1] += error.offset
        if error.set_point is not None:
            form += raw[:, inputs.columns(error.set_point, wanted)]
    return np.column_stack(forms)


def _probes(sizes: Array) -> Array:
    """Return three shapes that stand in for all: an absolute, a quadratic and a sharp one."""
    return np.vstack([sizes, sizes**2, sizes / (sizes + 0.25)])


def _by_promise(fit: Fit, probes: Array, sample: Sample) -> Array:
    """Order the candidates by how their probes correlate with what the fit leaves."""
    known = np.vstack([sample.costs**0, _probes(np.abs(fit.forms.T @ sample.x.T))])
    basis = np.linalg.qr((known * sample.shares).T)[0].astype(np.float32)
    left = ((sample.costs - fit(sample.x)) * sample.shares).astype(np.float32)
    totals = np.einsum("kn,kn->k", probes, probes)
    novelty = (totals - np.sum((probes @ basis) ** 2, axis=1)).clip(0) + 1e-4 * totals
    scores = probes @ (left - basis @ (basis.T @ left)) / np.sqrt(novelty + 1e-30)
    return np.argsort(-scores.reshape(3, -1).max(axis=0), kind="stable")


def _own_numbers(forms: Array) -> Array:
    """Tell which entries of the forms are their own: those of their signals, and the constant."""
    return (forms != 0) | (np.arange(len(forms)) == len(forms) - 1)[:, None]
