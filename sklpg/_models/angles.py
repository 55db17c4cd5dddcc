"""Angles that are observed as a cosine and a sine."""

import numpy as np

from .._utils import Array

_TOLERANCE = 1e-2  # of the spread of the squares


def find_angles(obs: Array) -> Array:
    """Two rows of columns, whose squares sum to 1 in pairs. Indicators are no such pairs."""
    squares = obs[:: 1 + len(obs) // 500] ** 2
    free = np.flatnonzero((squares.max(axis=0) <= 1) & (squares % 1).any(axis=0))
    pairs, left = [], list(free)
    while len(left) > 1:
        i = left.pop(0)
        errors = np.abs(squares[:, [i]] + squares[:, left] - 1).max(axis=0)
        if errors.min() < _TOLERANCE * squares[:, i].std():
            pairs.append((i, left.pop(errors.argmin())))
    return np.array(pairs, int).reshape(-1, 2).T


def changes(obs: Array, following: Array, angles: Array) -> Array:
    """``following - obs``, with the turn of an angle in its first column and 0 in its second.

    A turn is far simpler to predict, and the pair then stays on its circle.
    """
    (i, j), change = angles, following - obs
    turn = (following[:, i] + 1j * following[:, j]) * (obs[:, i] - 1j * obs[:, j])
    change[:, i], change[:, j] = np.angle(turn), 0
    return change


def changed(obs: Array, change: Array, angles: Array) -> Array:
    """Undo `changes`."""
    following = obs + change
    for i, j in angles.T.tolist():
        angle = np.arctan2(obs[:, j], obs[:, i]) + change[:, i]
        following[:, i], following[:, j] = np.cos(angle), np.sin(angle)
    return following
