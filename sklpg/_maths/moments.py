"""Means and spreads for whitening."""

import numpy as np

from .._typing import Array


def mean_and_std(x: Array) -> tuple[Array, Array]:
    """Column statistics. A constant column has its exact value as mean, and a std of 0."""
    shifted = x - x[0]
    offset = np.ones(len(x)) @ shifted / len(x)
    shifted -= offset
    mean = x[0] + offset
    std = np.sqrt(np.einsum("ij,ij->j", shifted, shifted) / len(x))
    return mean, np.where(std > 1e-12 * np.abs(mean), std, 0.0)


def whiten(x: Array, mean: Array, std: Array) -> Array:
    """``(x - mean) / std``, and 0 in columns that have not varied."""
    return (x - mean) * reciprocal(std)


def reciprocal(std: Array) -> Array:
    return np.divide(1.0, std, out=np.zeros(std.shape), where=std > 0)
