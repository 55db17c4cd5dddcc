"""Means and spreads."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from .._utils import Array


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


def confidence_radius(samples: Array) -> Any:
    """Half the width of Student's 95% interval for the mean of two or more rows."""
    n = len(samples)
    return stdtrit(n - 1, 0.975) * samples.std(axis=0, ddof=1) / n**0.5
