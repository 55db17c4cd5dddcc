"""The interval for a mean return, from few episodes and from what else a fit knows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, stdtrit

from .._utils import Array
from .statistics import ALPHA, unseen_chance

_WORTH_OF_A_MODEL = 4  # episodes, for which its spread of the returns counts beside the real one
_INCREDIBLE = 0.001  # the chance of so small a real spread, if the model's were true
_MARGIN = 2  # on how often a rare outcome has been seen


class Context(NamedTuple):
    """What is known beside a policy's own returns."""

    # The extreme returns that the policy may meet, although it has not yet.
    worst: float = math.inf
    best: float = -math.inf
    similar: Array = np.empty(0)  # the returns of policies that did about as well
    bounds: tuple[float, float] = -math.inf, math.inf  # that the rewards so far set on a return
    # The deviation of its returns on a model, as a share of their gap to the upper bound.
    spread: float = math.nan


def interval(returns: Array, context: Context) -> tuple[float, float]:
    """Return Student's 95% interval, widened for outcomes that the sample may have missed.

    Costs are skewed, and a few of them tend to look too good. So where there is a ceiling, the
    interval is that of the logarithm of the mean gap to it, and never reaches beyond it.
    """
    if (n := len(returns)) < 2:
        return -math.inf, math.inf
    mean, variance, n_free = returns.mean(), returns.var(ddof=1), n - 1
    floor, ceiling = context.bounds
    has_ceiling = 0 < (gap := ceiling - mean) < math.inf
    if has_ceiling and not math.isnan(context.spread):
        # A model may run wild where the plant does not, so it counts only as far as is credible.
        most = variance * n_free / chdtri(n_free, 1 - _INCREDIBLE)
        of_model = _WORTH_OF_A_MODEL * min((gap * context.spread) ** 2, most)
        variance = (n_free * variance + of_model) / (n_free + _WORTH_OF_A_MODEL)
        n_free += _WORTH_OF_A_MODEL
    radius = stdtrit(n_free, 1 - ALPHA / 2) * math.sqrt(variance / n)
    radii = gap * np.abs(np.expm1([radius / gap, -radius / gap])) if has_ceiling else radius
    similar, unseen = context.similar, unseen_chance(n)
    missed = unseen * np.maximum([mean - context.worst, context.best - mean], 0)
    for side, is_beyond in enumerate([similar < returns.min(), similar > returns.max()]):
        if is_beyond.any():
            chance = min(_MARGIN * is_beyond.mean(), unseen)
            missed[side] = max(missed[side], chance * abs(similar[is_beyond].mean() - mean))
    below, above = np.hypot(radii, missed)
    return float(max(mean - below, min(floor, mean))), float(min(mean + above, max(ceiling, mean)))
