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
    own, other = (
        starts[np.arange(n, _ENOUGH) % n],
        starts[rng.integers(n, size=max(_ENOUGH - n, 0))],
    )
    drawn = (starts.mean(axis=0) + (own - other) / 2**0.5).clip(starts.min(0), starts.max(0))
    drawn = changed(drawn, 0 * drawn, find_angles(seen))  # back onto their circles
    is_whole = ~(seen % 1).any(axis=0)
    return np.vstack([starts, np.where(is_whole, own, drawn)])
