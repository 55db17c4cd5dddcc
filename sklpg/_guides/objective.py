"""What the importance-sampled form of guided search maximises."""

import numpy as np
from scipy.optimize import minimize

from .._maths.importance import guided_objective
from .._policies import Distribution, Policy
from .._utils import Array
from .model import Paths


class GuidedObjective:
    """``sum_t (importance-weighted reward + pull * log Z_t)`` on a pool of paths."""

    def __init__(self, policy: Policy, pool: Paths, discounts: Array, pull: float) -> None:
        self.policy, self.pool, self.pull = policy, pool, pull
        self.rewards = pool.rewards.T * discounts
        self.pi = policy.distribution(pool.obs.reshape(pool.rewards.size, -1))
        self.taken = policy.actions.centre + policy.actions.scale * pool.actions.reshape(
            len(self.pi), -1
        )
        self.log_behaviour = np.zeros(pool.rewards.shape)

    def log_prob(self, theta: Array) -> tuple[Distribution, Array]:
        """Of each action, in the guides' units."""
        pi = self.pi.at(theta)
        log_prob = pi.log_prob(self.taken) + np.log(pi.actions.scale).sum()
        return pi, log_prob.reshape(self.pool.alive.shape) * self.pool.alive

    def __call__(self, theta: Array) -> tuple[float, Array]:
        pi, log_prob = self.log_prob(theta)
        log_weights = (log_prob.cumsum(axis=0) - self.log_behaviour).T
        value, credit = guided_objective(log_weights, self.rewards, self.pull)
        return value, pi.gradient(self.taken, (credit.T * self.pool.alive).ravel())

    def maximize(self, start: Array) -> Array:
        size, unit = self.rewards.std() or 1.0, 0.01 * self.policy.step_scale()

        def loss(x: Array) -> tuple[float, Array]:
            value, gradient = self(self.policy.within_bounds(start + unit * x))
            return -value / size, -unit * gradient / size

        options = {"maxiter": 10}
        return (
            start + unit * minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options=options).x
        )
