"""Bumpless transfer (Åström and Hägglund, 2006): a memory that continues a given action."""

import numpy as np

from .._maths import reciprocal
from .._spaces import Actions
from .._utils import Array
from .policy import Policy

# The exported C takes the same steps, so that both end with the same sums.
N_ROUNDS, DAMPING = 30, 1e-5  # of the Gauss-Newton method
# A sum has no known size. So its slope is measured by the least of some growing nudges that moves
# an action by a noticeable share of half its range.
FIRST_NUDGE, NUDGE_FACTOR, N_NUDGES, NOTICEABLE = 1e-6, 8.0, 20, 0.01


def weights_of_gaps(actions: Actions) -> Array:
    """Return the factor that turns each output's gap into half ranges. A category's is 0."""
    weights = np.zeros(actions.size)
    weights[actions.numeric] = 1 / actions.scale[actions.numeric]
    return weights


def state_for(policy: Policy, obs: Array, applied: Array) -> tuple[Array, Array]:
    """Return the previous terms and outputs, after which this observation leads to this action.

    The plant is taken to have rested there, and the sums make up the rest.
    """
    terms, actor = policy.terms, policy.actor()
    x = terms.first(obs)
    x[:, terms.size - terms.memory.n_actions * applied.size :] = np.tile(
        applied, terms.memory.n_actions
    )
    if len(terms.summed):
        x = _with_best_sums(policy, x, applied)
        following = terms.after(x, applied, obs, terms.anti_windup(actor))
        x[:, terms.sums] += (x - following)[:, terms.sums]  # which the next step adds again
    return x, applied


def _with_best_sums(policy: Policy, x: Array, applied: Array) -> Array:
    actor, sums, weights = policy.actor(), policy.terms.sums, weights_of_gaps(policy.actions)
    nudges, share = FIRST_NUDGE * NUDGE_FACTOR ** np.arange(N_NUDGES), 1.0

    def gaps(x: Array) -> Array:
        return (applied - actor.outputs(x)) * weights

    for _ in range(N_ROUNDS):
        gap, directions, units = gaps(x)[0], [], []
        for axis in np.eye(x.shape[1])[sums]:
            changes = gap - gaps(x + np.outer(nudges, axis))
            sizes = np.linalg.norm(changes, axis=1)
            i = np.argmax(sizes > NOTICEABLE)
            factor = reciprocal(sizes)[i] * (sizes[i] > NOTICEABLE)
            directions.append(factor * changes[i])
            units.append(factor * nudges[i])
        slopes, moved = np.array(directions), x.copy()
        pull = np.linalg.solve(slopes.T @ slopes + DAMPING * np.eye(len(gap)), gap)
        moved[:, sums] += share * np.array(units) * (slopes @ pull)
        x, share = (moved, 1.0) if np.sum(gaps(moved) ** 2) < gap @ gap else (x, share / 2)
    return x
