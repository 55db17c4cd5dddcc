"""Whether single precision is enough for a program."""

import numpy as np
from scipy.spatial.distance import cdist

from .._maths import reciprocal
from .._utils import Array
from ._program import Beside, Bumps, Linear, OneHot, Products, Program, Remember, Scale, Stage

_ROUNDING = float(np.finfo(np.float32).eps) / 2


def float_error(program: Program) -> float:
    """Estimate the rounding error of the worst output, as a share of that output's size.

    It follows each number's typical size and relative error from the observation, which is exact.
    """
    n = program.observations.size
    size, error = _follow(program.stages, np.ones(n), np.zeros(n))
    # Large terms that cancel, or are clipped, leave their error in a small action.
    bound = np.maximum(np.abs(program.actions.low), np.abs(program.actions.high))
    return float((error * size * reciprocal(np.minimum(size, bound))).max())


def _follow(stages: list[Stage], size: Array, error: Array) -> tuple[Array, Array]:
    for stage in stages:
        if isinstance(stage, OneHot):
            size = np.bincount(stage.source)[stage.source] ** -0.5
        elif isinstance(stage, Scale):
            # Taking the mean off leaves a smaller number with the same absolute error.
            offset = stage.mean * stage.factor * reciprocal(stage.spread)
            size, error = stage.spread, np.hypot(error * np.hypot(1, offset), _ROUNDING)
        elif isinstance(stage, Products):
            size = np.append(size, 1)[stage.factors].prod(axis=1)
            error = _norm(np.append(np.hypot(error, _ROUNDING), 0)[stage.factors])
        elif isinstance(stage, Bumps):
            # The numbers lie near the centres, and the bumps that count are about a width away.
            centres = stage.centres * stage.factor
            size = np.sqrt(np.exp(-cdist(centres, centres[:256], "sqeuclidean")).mean(axis=1))
            error = np.hypot(_norm(centres * error), 2 * _ROUNDING)
        elif isinstance(stage, Remember):
            columns = stage.terms.signals.measured[stage.terms.column]
            size, error = size[columns], error[columns]
        elif isinstance(stage, Beside):
            size, error = np.hstack([(size, error), _follow(stage.stages, size, error)])
        elif isinstance(stage, Linear):
            terms = stage.coef * size
            size = np.hypot(_norm(terms), stage.intercept)
            sums = _ROUNDING * np.hypot(_norm(terms) * len(error) ** 0.5, size)  # each one rounds
            error = np.hypot(_norm(terms * error), sums)
            size = np.ones(len(size)) if stage.cosine else size
            error *= reciprocal(size)
    return size, error


def _norm(rows: Array) -> Array:
    return np.hypot.reduce(rows, axis=1, initial=0)
