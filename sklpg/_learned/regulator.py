"""Linear quadratic regulation (Kalman, 1960) on a model that is fitted near the start."""

from typing import Any

import numpy as np

from .._experience import Log
from .._maths import reciprocal, ridge, standardize
from .._utils import Array
from .angles import find_angles

_ACTION_COST = 100.0  # of half the range, against a typical deviation: gentle gains forgive errors
_REWARD_COST = 30.0  # likewise, of the deviation that the reward minds most
_NEAR = 0.1  # the squared distance, in typical deviations, within which steps count alike
_NONLINEAR = 0.25  # the share of a step's change that the model may miss
_LOOKAHEAD = 200  # steps


def regulator_for(log: Log) -> tuple[Array, Array] | None:
    """The ``coef`` and ``intercept`` that hold the task at its mean start, if it is linear."""
    batch, actions = log.batch, log.actions
    following = np.roll(batch.obs, -1, axis=0)
    following[batch.ends] = batch.final_obs
    centre = batch.obs[batch.starts].mean(axis=0)
    factor = reciprocal(np.sqrt(np.mean((batch.obs - centre) ** 2, axis=0)))
    for pair in find_angles(batch.obs).T:  # the one near 1 follows from the other
        factor[pair[np.abs(centre[pair]).argmax()]] = 0
    u = (actions.flatten(actions.decode(batch.actions)) - actions.centre) / actions.scale
    for group in actions.groups:
        u[:, group] -= 1 / (group.stop - group.start)
    A, B, drift, error = _linearised(
        (batch.obs - centre) * factor, u, (following - centre) * factor
    )
    if not error < _NONLINEAR:
        return None
    Q = _state_cost((following - centre) * factor, batch.rewards, ~batch.terminated)
    coef = (
        -lqr_gain(A, B, Q, _ACTION_COST * np.eye(actions.size), _LOOKAHEAD)
        * factor
        * actions.scale[:, None]
    )
    holding = actions.centre - actions.scale * np.linalg.lstsq(B, drift, rcond=1e-3)[0]
    return (coef, holding - coef @ centre) if np.isfinite(coef).all() else None


def _linearised(x: Array, u: Array, following: Array) -> tuple[Any, ...]:
    """``following = A x + B u + drift``, and the share of the change that this misses.

    Its error grows as the square of the distance or faster, and the steps are weighted to match.
    """
    d, z = x.shape[1], np.column_stack([x, u, np.ones(len(x))])
    shares = (_NEAR + np.mean(np.hstack([x, following]) ** 2, axis=1, keepdims=True)) ** -2
    shares /= np.sqrt(np.mean(shares**2))
    z, change = z * shares, (following - x) * shares
    weights = ridge(z, change, 1e-6)
    error = np.abs(change - z @ weights).sum() / (np.abs(change).sum() or 1.0)
    return np.eye(d) + weights[:d].T, weights[d:-1].T, weights[-1], error


def _state_cost(x: Array, rewards: Array, rows: Array) -> Array:
    """The same for each component, and more along what the reward curves in, such as an error."""
    (i, j), Q = np.triu_indices(d := x.shape[1]), np.eye(d)
    if np.ptp(rewards[rows]) and rows.sum() > 2 * len(i):
        z, curvature = np.column_stack([x[:, i] * x[:, j], x, np.ones(len(x))]), np.zeros((d, d))
        curvature[i, j] = ridge(z[rows], -standardize(rewards[rows]), 1e-3)[: len(i)]
        values, vectors = np.linalg.eigh(curvature + curvature.T)
        values = np.maximum(values, 0)
        Q += _REWARD_COST * (vectors * values / (values.max() or 1.0)) @ vectors.T
    return Q


def lqr_gain(A: Array, B: Array, Q: Array, R: Array, n_steps: int) -> Array:
    """The first ``K`` of ``u = -K x``, for a cost of ``x @ Q @ x + u @ R @ u`` a step.

    A finite horizon has an answer even where some mode cannot be steered.
    """
    P = Q
    with np.errstate(all="ignore"):
        for _ in range(n_steps):
            K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
            closed = A - B @ K
            P = Q + K.T @ R @ K + closed.T @ P @ closed
    return K
