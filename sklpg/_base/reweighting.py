"""Base of the methods that fit a new distribution to reweighted samples."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._parameters import OptionalCount
from .._policies import Policy
from .._policies.likelihood import fit_likelihood
from .._sampling import Batch, Sampler
from .._typing import Array
from .action_space import collect_episodes
from .estimator import Diagnostics
from .objective import Objective
from .parameter_space import ParameterSpaceSearch


@dataclass(kw_only=True, eq=False, repr=False)
class ReweightingSearch(ParameterSpaceSearch):
    """Samples parameters from a diagonal Gaussian or, with ``form="step"``, actions from a policy.

    Parameters
    ----------
    population_size : int or None
        Policies per update, or episodes with ``form="step"``. By default three times the number
        of weights, kept between 32 and 128.
    """

    form: str = "episodic"
    population_size: OptionalCount = None

    @property
    def _stochastic(self) -> Any:  # type: ignore[override]
        if self.__sklearn_is_fitted__():
            return self._policy.log_std is not None
        return self.form == "step"

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        if self.form == "step":
            policy.add_noise(self.radius)

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        if (self.form == "step") != (policy.log_std is not None):
            raise ValueError("A warm start cannot change to or from form='step'.")
        if self.form != "step":
            return super()._iterate(policy, sampler)
        batch = collect_episodes(policy, sampler, self._population_size(policy), self._rng)
        pi = policy.distribution(batch.obs, adapt=True)
        policy.theta = fit_likelihood(pi, batch.actions, self._step_weights(policy, batch), 1e-4)
        return {"kl": pi.kl(pi.at(policy.theta)), "entropy": pi.entropy()}

    def _update(self, policy: Policy, f: Objective) -> None:
        z = self._normal(self._population_size(policy), policy)
        returns = f(policy.theta + self._radius * z)
        if np.ptp(returns):
            mean, std = self._refit(z, returns)
            policy.theta += self._radius * mean
            self._radius = self._radius * np.maximum(std, 0.5)

    def _population_size(self, policy: Policy) -> int:
        return self.population_size or min(max(3 * policy.weights.size, 32), 128)

    @abstractmethod
    def _refit(self, z: Array, returns: Array) -> tuple[Array, Array]:
        """The new mean and deviations, in units where the samples ``z`` are standard normal."""

    @abstractmethod
    def _step_weights(self, policy: Policy, batch: Batch) -> Array:
        """A weight for each step. They sum to 1."""
