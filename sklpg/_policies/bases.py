"""Basis functions of whitened observations."""

import numpy as np

from .._typing import Array


def radial(x: Array, slopes: Array, offsets: Array, mean: Array, factor: Array) -> Array:
    """``exp(-|u - c|**2 / 2)`` for ``u = (x - mean) * factor``; see `radial_terms`."""
    u = (x - mean) * factor
    exponent = np.concatenate([u, u * u], axis=1).dot(slopes)
    exponent += offsets
    return np.exp(np.maximum(exponent, -60.0, out=exponent), out=exponent)  # underflow is slow


def radial_terms(centres: Array) -> tuple[Array, Array]:
    """The slopes and offsets that `radial` takes, so that one product gives all the distances."""
    slopes = np.vstack([centres.T, np.full(centres.T.shape, -0.5)])
    return slopes, -0.5 * (centres**2).sum(axis=1)


def cosines(x: Array, frequencies: Array, phases: Array) -> Array:
    angles = x.dot(frequencies)
    angles += phases
    return np.cos(angles, out=angles)
