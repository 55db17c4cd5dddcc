"""Where a model's episodes begin."""

import numpy as np

from .._utils import Array
from .angles import changed, find_angles

_ENOUGH = 48


def more_starts(starts: Array, seen: Array, rng: np.random.Generator) -> Array:
    """The logged starts and, if those are few, others with their mean and covariance.

    A policy that has met only a few starts fails from the next. Row ``i`` is a variant of start
    ``i % len(starts)``, and keeps its components that are flags or categories in ``seen``.
    """
    n = len(starts)
    # Each start is as often the other one, so that luck moves neither the mean nor the spread much.
    rounds, numbers = np.divmod(np.arange(n, _ENOUGH), n)
    shifts = 1 + rng.permutation(max(min(n, _ENOUGH) - 1, 1)).take(rounds, mode="wrap")
    own, other = starts[numbers], starts[(numbers + shifts) % n]
    drawn = (starts.mean(axis=0) + (own - other) / 2**0.5).clip(starts.min(0), starts.max(0))
    drawn = changed(drawn, 0 * drawn, find_angles(seen))  # back onto their circles
    is_whole = ~(seen % 1).any(axis=0)
    return np.vstack([starts, np.where(is_whole, own, drawn)])
