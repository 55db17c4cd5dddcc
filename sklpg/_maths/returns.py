"""Sums along episodes.

Steps lie in one flat array, an episode after another. ``ends`` marks the last step of each
segment, whether its episode terminated, was truncated, or goes on in the next batch.
"""

import numpy as np
from scipy.linalg.lapack import dtbtrs

from .._utils import Array


def _recur(x: Array, decay: float, ends: Array, transpose: str) -> Array:
    # The recurrence is a bidiagonal system, which LAPACK solves without a Python loop.
    band = np.zeros((2, len(x)), order="F")
    band[0, 1:] = -decay * ~ends[:-1]
    return dtbtrs(band, x.reshape(len(x), -1), trans=transpose, diag="U")[0].reshape(x.shape)


def sum_ahead(x: Array, decay: float, ends: Array) -> Array:
    """``y[t] = x[t] + decay * y[t + 1]`` within each segment."""
    return _recur(x, decay, ends, "N")


def sum_behind(x: Array, decay: float, ends: Array) -> Array:
    """``y[t] = x[t] + decay * y[t - 1]`` within each segment: an eligibility trace."""
    return _recur(x, decay, ends, "T")


def successors(x: Array, terminated: Array, ends: Array) -> Array:
    """A quantity at each step's next state, and 0 after termination.

    ``x`` holds it for each step's own state, then for the final state of each segment.
    """
    n = len(ends)
    following = x[1 : n + 1].copy()
    following[ends] = x[n:]
    following[terminated] = 0
    return following


def generalized_advantages(
    rewards: Array, values: Array, terminated: Array, ends: Array, gamma: float, gae_lambda: float
) -> Array:
    """``A[t] = delta[t] + gamma * lambda * A[t + 1]`` (Schulman et al., 2016).

    ``delta[t] = r[t] + gamma * V(s'[t]) - V(s[t])``, and ``values`` is laid out as in
    `successors`. So a time limit bootstraps and termination does not.
    """
    deltas = rewards + gamma * successors(values, terminated, ends) - values[: len(rewards)]
    return sum_ahead(deltas, gamma * gae_lambda, ends)


def standardize(x: Array) -> Array:
    """Zero mean and unit variance in any units. Equal values give 0; a lone one keeps its sign."""
    if len(x) == 1:
        return np.sign(x)
    centred = x - x.mean()
    std = np.sqrt(centred @ centred / len(x))
    return centred / std if std > 1e-12 * abs(x[0]) else np.zeros(len(x))


def leave_one_out_mean(values: Array, weights: Array) -> Array:
    """For each row, the weighted mean of the other rows; 0 where they have no weight."""

    def others(x: Array) -> Array:
        # Rows before plus rows after: the total minus this row would cancel badly.
        total = np.zeros(x.shape)
        total[1:] += np.cumsum(x[:-1], axis=0)
        total[:-1] += np.cumsum(x[:0:-1], axis=0)[::-1]
        return total

    mass = others(weights)
    return np.divide(others(weights * values), mass, out=np.zeros(mass.shape), where=mass > 0)
