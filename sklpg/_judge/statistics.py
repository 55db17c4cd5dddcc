"""Tests that stay valid however often they are repeated on a growing sample.

A test gives the logarithm of an e-value. While its null hypothesis holds, the chance that an
e-value ever reaches ``1 / alpha`` is at most ``alpha`` (Ville's inequality).
"""

import math

import numpy as np
from scipy.special import logsumexp

from .._maths import confidence_radius
from .._utils import Array

ALPHA = 0.05
_PRIOR_PRECISION = 0.25  # the t-test expects effects of about two standard deviations
_WEIGHTS = 0.5 ** np.arange(1, 9)
_STAKES = 1.98 * _WEIGHTS  # shares of the wealth that the worst outcome would cost


def t_test(gaps: Array) -> float:
    """The evidence that the mean is not 0, by the sequential t-test (Lai, 1976)."""
    if not gaps.any():
        return 0.0
    n, gaps = len(gaps), gaps / np.abs(gaps).max()
    explained = gaps.sum() ** 2 / (gaps @ gaps) / (n + _PRIOR_PRECISION)
    return -0.5 * math.log1p(n / _PRIOR_PRECISION) - n / 2 * math.log1p(-explained)


def betting_test(gaps: Array, worst: float) -> float:
    """The evidence that the mean is above 0, if no value can be below ``worst``.

    It is the wealth from betting on each value in turn (Waudby-Smith and Ramdas, 2024). Unlike a
    t-test, it allows for a rare failure that the sample does not hold yet.
    """
    return float(logsumexp(len(gaps) * _growth(gaps, worst), b=_WEIGHTS))


def sample_size(gaps: Array, worst: float, evidence: float) -> float:
    """The number of values like these at which `betting_test` would give that much evidence."""
    growth = _growth(gaps, worst)
    return float(
        np.min((evidence - np.log(_WEIGHTS))[growth > 0] / growth[growth > 0], initial=np.inf)
    )


def _growth(gaps: Array, worst: float) -> Array:
    """Of the logarithm of the wealth in one bet, for each stake."""
    if (loss := -min(worst, gaps.min())) <= 0:
        return np.full(len(_STAKES), np.inf)
    return np.log1p(np.outer(_STAKES, gaps / loss)).mean(axis=1)


def is_beyond(values: Array, others: Array) -> bool:
    """Whether the mean of ``values`` is above the 95% prediction interval that ``others`` give.

    It takes only the spread of the others, so that a single value can be enough.
    """
    if len(others) < 2:
        return False
    radius = confidence_radius(others) * (1 + len(others) / len(values)) ** 0.5
    return bool(values.mean() > others.mean() + radius)


def unseen_chance(n: int) -> float:
    """The largest chance of an outcome that a sample of ``n`` may well lack."""
    return 1 - ALPHA ** (1 / n)
