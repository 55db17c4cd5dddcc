"""Bases of the methods that fit a new distribution to reweighted samples."""

from abc import abstractmethod

import numpy as np

from .._experience import Batch
from .._parameters import OptionalCount
from .._policies import Policy, fit_likelihood
from .._training import Diagnostics, Learner, Parameter, TaskTags
from .._utils import Array
from .action_noise import collect_episodes
from .objective import Objective
from .parameter_noise import ParameterLearner, ParameterSpaceSearch


def _population_size(given: int | None, policy: Policy) -> int:
    return given or min(max(3 * policy.weights.size, 32), 128)


class EpisodeReweighting(ParameterLearner):
    """Samples parameters from a diagonal Gaussian, and refits it."""

    population_size = Parameter()

    def update(self, policy: Policy, f: Objective) -> None:
        z = self.normal(_population_size(self.population_size, policy))
        returns = f(policy.theta + self.radius * z)
        if np.ptp(returns):
            mean, std = self.refit(z, returns)
            policy.theta += self.radius * mean
            self.radius = self.radius * np.maximum(std, 0.5)

    @abstractmethod
    def refit(self, z: Array, returns: Array) -> tuple[Array, Array]:
        """The new mean and deviations, in units where the samples ``z`` are standard normal."""


class StepReweighting(Learner):
    """Samples actions from the policy, and refits it."""

    tags, survey_steps = TaskTags(stochastic=True), 1024
    population_size, radius, gamma = Parameter(), Parameter(), Parameter()

    def start(self) -> None:
        self.policy.add_noise(self.radius)

    def iterate(self) -> Diagnostics:
        batch = collect_episodes(self, _population_size(self.population_size, self.policy))
        pi = self.policy.distribution(batch.obs, adapt=True)
        self.policy.theta = fit_likelihood(pi, batch.actions, self.weights(batch), 1e-4)
        return {"kl": pi.kl(pi.at(self.policy.theta)), "entropy": pi.entropy()}

    @abstractmethod
    def weights(self, batch: Batch) -> Array:
        """A weight for each step. They sum to 1."""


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
