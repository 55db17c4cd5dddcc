"""A linear model of the steps near a task's usual start, and the regulator for it."""

from typing import NamedTuple

import numpy as np

from .._experience import Log
from .._maths import reciprocal, ridge
from .._utils import Array
from .angles import find_angles
from .steps import applied_in

_NEAR = 0.1  # the squared distance, in typical deviations, within which steps count alike
_MOST_ERROR = 0.25  # of a step's change, that the model may miss
_ACTION_COST = 100.0  # of half the range, beside 1 for a deviation: gentle gains forgive errors
_LOOKAHEAD = 200  # steps


class Linearisation(NamedTuple):
    """``following = A x + B u + drift``, and the share of the change that this misses."""

    A: Array
    B: Array
    drift: Array
    error: float

    @classmethod
    def of(cls, x: Array, u: Array, following: Array) -> "Linearisation":
        """Its error grows as the square of the distance or faster, so far steps count little."""
        d, inputs = x.shape[1], np.column_stack([x, u, np.ones(len(x))])
        shares = (_NEAR + np.mean(np.hstack([x, following]) ** 2, axis=1, keepdims=True)) ** -2
        shares /= np.sqrt(np.mean(shares**2))
        inputs, change = inputs * shares, (following - x) * shares
        weights = ridge(inputs, change, 1e-6)
        error = np.abs(change - inputs @ weights).sum() / (np.abs(change).sum() or 1.0)
        return cls(np.eye(d) + weights[:d].T, weights[d:-1].T, weights[-1], float(error))


def regulator_for(log: Log) -> tuple[Array, Array] | None:
    """The ``coef`` and ``intercept`` that hold the task at its mean start, if linear there."""
    batch, actions = log.batch, log.actions
    following = np.roll(batch.obs, -1, axis=0)
    following[batch.ends] = batch.final_obs
    centre = batch.obs[batch.starts].mean(axis=0)
    factor = reciprocal(np.sqrt(np.mean((batch.obs - centre) ** 2, axis=0)))
    for pair in find_angles(batch.obs).T:  # the one near 1 follows from the other
        factor[pair[np.abs(centre[pair]).argmax()]] = 0
    u = (applied_in(log, batch) - actions.centre) / actions.scale
    for group in actions.groups:
        u[:, group] -= 1 / (group.stop - group.start)
    model = Linearisation.of((batch.obs - centre) * factor, u, (following - centre) * factor)
    if not model.error < _MOST_ERROR:
        return None
    costs = np.eye(len(centre)), _ACTION_COST * np.eye(actions.size)
    coef = -lqr_gain(model.A, model.B, *costs, _LOOKAHEAD) * factor * actions.scale[:, None]
    at_rest = actions.centre - actions.scale * np.linalg.lstsq(model.B, model.drift, rcond=1e-3)[0]
    return (coef, at_rest - coef @ centre) if np.isfinite(coef).all() else None


def lqr_gain(A: Array, B: Array, Q: Array, R: Array, n_steps: int) -> Array:
    """The first ``K`` of ``u = -K x``, for a cost of ``x @ Q @ x + u @ R @ u`` a step.

    Unlike the algebraic Riccati equation, this has an answer where some mode cannot be steered.
    """
    P = Q
    with np.errstate(all="ignore"):
        for _ in range(n_steps):
            K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
            closed = A - B @ K
            P = Q + K.T @ R @ K + closed.T @ P @ closed
    return K
