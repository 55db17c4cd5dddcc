"""The backward pass of iLQG (Todorov and Li, 2005), for many trajectories at once.

Arrays have time first, then trajectories. ``z`` is the state followed by the action.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from .._utils import Array


def stencil(size: int) -> Array:
    """The offsets at which `expand` evaluates: the centre, each axis both ways, and each pair."""
    axes = np.eye(size)
    pairs = np.reshape([a + b for a, b in combinations(axes, 2)], (-1, size))
    return np.vstack([np.zeros(size), axes, -axes, pairs])


def expand(
    model: Callable[[Array], tuple[Array, Array]], z: Array, h: Array
) -> tuple[Array, Array, Array]:
    """The dynamics' Jacobian, and the reward's gradient and Hessian, by differences of ``h``."""
    lead, size = z.shape[:-1], z.shape[-1]
    offsets = stencil(size)
    states, rewards = model((z + (offsets * h)[:, None, None]).reshape(-1, size))
    states, rewards = states.reshape(len(offsets), *lead, -1), rewards.reshape(len(offsets), *lead)
    up, down = slice(1, size + 1), slice(size + 1, 2 * size + 1)
    # Where the state jumps, as a wrapped angle does, the smaller one-sided difference is right.
    ahead, behind = states[up] - states[0], states[0] - states[down]
    smaller = np.where(np.abs(ahead) < np.abs(behind), ahead, behind)
    slopes = np.where(np.abs(ahead - behind) > 10 * np.abs(smaller), smaller, (ahead + behind) / 2)
    gradient = np.moveaxis(rewards[up] - rewards[down], 0, -1) / (2 * h)
    hessian, axis = np.empty((*lead, size, size)), np.arange(size)
    hessian[..., axis, axis] = np.moveaxis(rewards[up] + rewards[down] - 2 * rewards[0], 0, -1)
    for corner, (i, j) in zip(rewards[2 * size + 1 :], combinations(axis, 2)):
        hessian[..., i, j] = hessian[..., j, i] = (
            corner - rewards[1 + i] - rewards[1 + j] + rewards[0]
        )
    values, vectors = np.linalg.eigh(hessian)  # keep the concave part, so that Q_aa is negative
    hessian = (vectors * np.minimum(values, 0)[..., None, :]) @ vectors.swapaxes(-1, -2)
    return np.moveaxis(slopes, 0, -1) / h, gradient, hessian / np.outer(h, h)


def backward(
    jacobian: Array, gradient: Array, hessian: Array, gamma: float, low: Array, high: Array
) -> tuple[Array, Array, Array, Array]:
    """The steps ``k``, gains ``K``, curvatures ``Q_aa``, and the first state's ``V_ss``.

    ``k`` is kept from ``low`` to ``high``, and an action that is held at a bound gets no feedback.
    """
    n_steps, n, d, size = jacobian.shape
    m = size - d
    k, K = np.empty((n_steps, n, m)), np.empty((n_steps, n, m, d))
    curvature, V_s, V_ss = np.empty((n_steps, n, m, m)), np.zeros((n, d, 1)), np.zeros((n, d, d))
    for t in reversed(range(n_steps)):
        F_T = gamma * jacobian[t].swapaxes(1, 2)
        Q_z, Q_zz = gradient[t, :, :, None] + F_T @ V_s, hessian[t] + F_T @ V_ss @ jacobian[t]
        Q_a, Q_as, Q_aa = Q_z[:, d:], Q_zz[:, d:, :d], Q_zz[:, d:, d:]
        slack = 1e-9 * (np.abs(Q_aa).max(axis=(1, 2)) + np.abs(Q_a).max(axis=(1, 2))) + 1e-100
        curvature[t] = Q_aa - slack[:, None, None] * np.eye(m)
        solution = -np.linalg.solve(curvature[t], np.concatenate([Q_a, Q_as], axis=2))
        k[t] = np.minimum(np.maximum(solution[:, :, 0], low[t]), high[t])
        K[t] = solution[:, :, 1:] * (k[t] == solution[:, :, 0])[:, :, None]
        step, K_T, Q_sa = k[t, :, :, None], K[t].swapaxes(1, 2), Q_as.swapaxes(1, 2)
        V_s = Q_z[:, :d] + K_T @ (Q_aa @ step + Q_a) + Q_sa @ step
        V_ss = Q_zz[:, :d, :d] + K_T @ (Q_aa @ K[t] + Q_as) + Q_sa @ K[t]
        V_ss = (V_ss + V_ss.swapaxes(1, 2)) / 2
    return k, K, curvature, V_ss
