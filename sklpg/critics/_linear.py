"""Critics that are linear in features of their own."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from .._maths.linalg import damped_solver, single_precision_dot
from .._maths.returns import generalized_advantages
from .._parameters import Count, NonNegative, Seed, Size, check_parameters, make_rng
from .._policies.value_basis import ValueBasis
from .._sampling import Batch
from .._spaces import Observations
from .._storage import Stored
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class RidgeCritic(Stored, BaseEstimator):
    """Ridge regression on lambda-returns, refitted a few times on one factorisation.

    The features are the whitened observation, its quadratic terms, and random cosines.

    Parameters
    ----------
    n_components : int, default=64
        The number of cosines.
    alpha : float, default=0.03
        The penalty on each change of the weights. It smooths the values over batches, and does
        not bias where they settle.
    n_refits : int, default=4
        Regressions per batch. Each carries rewards further back.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the cosines.
    """

    n_components: Size = 64
    alpha: NonNegative = 0.03
    n_refits: Count = 4
    random_state: Seed = None

    def _start(self, observations: Observations) -> None:
        check_parameters(self)
        self._observations, self._reward_range = observations, (0.0, 0.0)
        self._basis: ValueBasis | None = None

    def _values(self, obs: Array) -> Array:
        if self._basis is None:
            return np.zeros(len(obs))
        return single_precision_dot(self._basis(obs), self._weights)

    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        """Learn from a batch, and give its advantages: the targets minus their fitted values."""
        obs, n = batch.all_obs, len(batch)
        if self._basis is None:
            rng, indicators = make_rng(self.random_state), self._observations.fixed_std > 0
            self._basis = ValueBasis.around(obs, indicators, self.n_components, rng)
            self._weights = np.zeros(self._basis.size)
        chi = self._basis(obs)
        fitted = values = single_precision_dot(chi, self._weights)
        moved = self._basis.moved_to(batch.obs)
        if moved is not self._basis:  # the old values live on in the first targets
            self._basis, chi = moved, moved(obs)
            self._weights, fitted = np.zeros(moved.size), np.zeros(len(obs))
        solve = damped_solver(chi[:n].T @ chi[:n] / n, self.alpha)

        # An unstable plant has no finite value, and bootstrapping would chase it. So values stay
        # within what the rewards allow, and within the range of their own targets.
        low, high = self._reward_range
        self._reward_range = (
            min(low, float(batch.rewards.min())),
            max(high, float(batch.rewards.max())),
        )
        low, high = np.array(self._reward_range) / max(1 - gamma, 1e-9)
        for _ in range(self.n_refits):
            values = np.minimum(np.maximum(values, low), high)
            targets = values[:n] + generalized_advantages(
                batch.rewards, values, batch.terminated, batch.ends, gamma, gae_lambda
            )
            errors = single_precision_dot(chi[:n].T, targets - fitted[:n]) / n
            self._weights = self._weights + solve(errors)
            fitted = single_precision_dot(chi, self._weights)
            values = np.minimum(np.maximum(fitted, targets.min()), targets.max())
        return targets - fitted[:n]
