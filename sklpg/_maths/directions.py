"""Random directions that cover all of a space before they repeat any part of it."""

import numpy as np
from scipy.linalg import hadamard

from .._utils import Array


def orthogonal_normals(size: int, rng: np.random.Generator) -> Array:
    """Rows that are each standard normal, and all orthogonal (Choromanski et al., 2018)."""
    normals = rng.standard_normal((size, size))
    q, r = np.linalg.qr(normals)
    return (q * np.sign(np.diag(r))).T * np.linalg.norm(normals, axis=0)[:, None]


def orthogonal_signs(size: int, rng: np.random.Generator) -> Array:
    """Rows of random signs whose columns are orthogonal (Bhatnagar et al., 2003)."""
    order = 1 << (size - 1).bit_length()
    signs = rng.permutation(hadamard(order))[:, rng.permutation(order)[:size]]
    return signs * rng.choice([-1.0, 1.0], size)
