"""Temporal-difference solves and traces."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lstsq

from .._utils import Array, check_size
from .returns import sum_behind


def lstd(
    x: Array, next_x: Array, rewards: Array, ends: Array, gamma: float, decay: float, alpha: float
) -> Array:
    """The fixed point of TD(``decay``) (Boyan, 1999). ``next_x`` is 0 after termination."""
    matrix, vector = lstd_sums(x, next_x, rewards, ends, gamma, decay)
    return lstd_solve(matrix / len(x), vector / len(x), alpha)


def lstd_sums(
    x: Array, next_x: Array, rewards: Array, ends: Array, gamma: float, decay: float
) -> tuple[Array, Array]:
    """Both sides of LSTD's equations, summed over the steps."""
    advice = "Use NPG with its default critic, which needs no such matrix."
    check_size("The number of unknowns in LSTD", x.shape[1], "unknowns", advice)
    traces = sum_behind(x, gamma * decay, ends)
    return traces.T @ (x - gamma * next_x), rewards @ traces


def lstd_solve(matrix: Array, vector: Array, alpha: float) -> Array:
    # The matrix is not symmetric, and may be singular.
    return lstsq(matrix + alpha * np.eye(len(vector)), vector, lapack_driver="gelsy", cond=1e-12)[0]


def lockstep(starts: Array, n_steps: int, n_lanes: int = 16) -> Iterator[tuple[Array, Array]]:
    """Deal segments out to lanes, and yield each step's rows and their places in a segment.

    The lanes are about equally long: if they thinned out as episodes end, late steps would weigh
    more than early ones, and move the fixed point.
    """
    place = np.arange(n_steps) - np.repeat(starts, np.diff(starts, append=n_steps))
    even = np.arange(n_lanes) * n_steps // n_lanes
    firsts = np.unique(even - place[even])
    lengths = np.diff(firsts, append=n_steps)
    order = np.argsort(-lengths, kind="stable")
    firsts, lengths = firsts[order], lengths[order]
    for k in range(lengths[0]):
        rows = firsts[lengths > k] + k
        yield rows, place[rows]


class Trace:
    """Eligibility traces, a row per lane. Lanes may drop out at the end."""

    def __init__(self) -> None:
        self.z: Array | None = None

    def add(self, x: Array, decay: Array | float, t: Array) -> Array:
        """``z = decay * z + x``, from zero in the lanes whose episode starts (``t <= 0``)."""
        self.z = x if self.z is None else (decay * (t > 0))[:, None] * self.z[: len(x)] + x
        return self.z


def step_size_for(x: Array, step_size: float, mean_square: float) -> float:
    """The factor for increments summed over the lanes of ``x``.

    The root keeps the noise of a step that of a single lane. Features far larger than usual
    shorten the step, which would otherwise overshoot.
    """
    return step_size / (max(mean_square, float(np.vdot(x, x)) / len(x) / 3) * len(x) ** 0.5)
