"""Errors that mix many signals, as those of a hidden state or of coupled outputs do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._experience import Budget
from .._utils import Array
from .inputs import NEXT, Inputs
from .reward import N_SHAPES, SQUARE
from .reward_fit import EXACT, Fit, Sample

_MOST_WEIGHTS, _ROWS_PER_WEIGHT = 400, 4
_ONE_IN = 4  # rows is held out
# The share of the deviance to which general errors must bring it. With set points, a modest gain
# comes from filtering the sensors' noise, and does not change which policy is best.
_NEEDED, _NEEDED_WITH_SET_POINTS = 0.97, 0.5
_SMALL = (
    0.1  # the quantile of the costs below which all count alike, and their own part in a weight
)
_MOST_DEVIANCE = 10  # of one row
_COUPLING, _N_PROJECTIONS = 0.02, 60  # of ADMM


def with_general_errors(
    simple: Fit, sample: Sample, inputs: Inputs, given: Array, has_set_points: bool, budget: Budget
) -> Fit:
    """Return the fit of simple errors, or a more general one if that predicts other rows better."""
    is_held_out = np.arange(len(sample.x)) % _ONE_IN == 0
    known, unknown = sample.take(~is_held_out), sample.take(is_held_out)
    floor = np.quantile(sample.costs, _SMALL) + 1e-6 * sample.costs.mean()

    def deviance(fit: Fit) -> float:
        """Return that of the gamma distribution, which measures errors relative to the cost."""
        ratios = (unknown.costs + floor) / (fit(unknown.x).clip(0) + floor)
        return float(np.mean(np.minimum(ratios - 1 - np.log(ratios), _MOST_DEVIANCE)))

    def quadratic(is_used: Array, expected: Array) -> Fit:
        """The noise in a cost grows with it. Weights by the noisy cost would favour lucky steps."""
        shares = 1 / (expected.clip(0) + _SMALL * known.costs + floor)
        shares /= np.std(known.costs * shares) or 1.0
        return quadratic_fit(is_used, replace(known, shares=shares))

    def versions() -> Iterator[Fit]:
        yield simple.with_slopes(known)
        now, *longer = _choices_of_inputs(simple, sample, inputs, given)
        if now.sum() * len(simple.prices) <= _MOST_WEIGHTS:
            yield simple.refined(now[:, None] | (simple.forms != 0), known, 10)
        for is_used in [now] if has_set_points else [now, *longer]:
            n_weights = is_used.sum() * (is_used.sum() + 1) / 2
            if n_weights <= min(_MOST_WEIGHTS, len(known.x) / _ROWS_PER_WEIGHT):
                guess = quadratic(is_used, known.costs) if best is simple else best
                yield quadratic(is_used, guess(known.x))

    if not len(unknown.x):
        return simple
    best, least = simple, deviance(simple)
    least *= _NEEDED_WITH_SET_POINTS if has_set_points else _NEEDED
    for fit in versions():
        budget.check_time()
        if (loss := deviance(fit)) < least:
            best, least = fit, _NEEDED**0.5 * loss
        if least < EXACT:
            break
    return best


def _choices_of_inputs(simple: Fit, sample: Sample, inputs: Inputs, given: Array) -> list[Array]:
    """Return sets of inputs, with the constant, that reach ever further into the past."""
    lags, is_simple = inputs.lags, simple.forms[:-1].any(axis=1)
    is_moved = ~np.pad(given, (0, inputs.n_outputs))[inputs.signals] & sample.x[:, :-1].any(axis=0)
    is_after = np.any(is_simple & is_moved & (lags == NEXT))
    now = np.where(inputs.is_action, lags == 0, lags == (NEXT if is_after else 0))
    choices = now, lags <= 0, lags <= inputs.is_action, lags <= 1, lags <= 2, lags <= 4
    return [np.append(is_used & is_moved | is_simple, True) for is_used in choices]


def quadratic_fit(is_used: Array, sample: Sample) -> Fit:
    """Fit a convex quadratic function of some inputs, as the squares of its main axes.

    That is least squares over positive semi-definite matrices, solved by ADMM (Boyd et al., 2011).
    """
    x, shares = sample.x[:, is_used], sample.shares
    variances, axes = np.linalg.eigh((x.T * shares) @ x / shares.sum())
    axes = axes[:, variances > 1e-8] / variances[variances > 1e-8] ** 0.5
    white, (i, j) = axes.T @ x.T, np.triu_indices(axes.shape[1])
    lengths = np.where(i == j, 1, 2**0.5)  # so that a vector's length is that of its matrix
    phi = np.vstack([white[i] * white[j] * lengths[:, None], sample.costs])
    phi = (phi - (phi @ shares**2 / (shares @ shares))[:, None]) * shares
    gram, pull = (phi @ phi.T)[:-1, :-1], phi[:-1] @ phi[-1]
    damping = _COUPLING * gram.trace() / len(gram)
    inverse, matrix = np.linalg.inv(gram + damping * np.eye(len(gram))), np.zeros((len(white),) * 2)
    convex, gap = np.zeros((2, len(gram)))
    for _ in range(_N_PROJECTIONS):
        free = inverse @ (pull + damping * (convex - gap)) + gap
        matrix[j, i] = free / lengths
        values, vectors = np.linalg.eigh(matrix)
        convex = (vectors * values.clip(0) @ vectors.T)[i, j] * lengths
        gap = free - convex
    forms = np.zeros((len(is_used), np.sum(is_kept := values > 1e-6 * np.abs(values).max())))
    forms[is_used] = axes @ vectors[:, is_kept]
    return Fit.of(forms, np.tile(np.arange(N_SHAPES) == SQUARE, (is_kept.sum(), 1)), sample)
