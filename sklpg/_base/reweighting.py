"""Bases of the methods that fit a new distribution to reweighted samples."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np

from .._experience import Batch
from .._parameters import OptionalCount
from .._policies import Policy, fit_likelihood
from .._training import Diagnostics, Learner, Parameter, State, TaskTags
from .._utils import Array, check_size
from .action_noise import collect_episodes
from .objective import Objective
from .parameter_noise import ParameterLearner, ParameterSpaceSearch, default_radius


def default_population(learner: Learner) -> int:
    return learner.affordable(20, 16, min(max(3 * learner.policy.weights.size, 32), 128))


class EpisodeReweighting(ParameterLearner):
    """Samples parameters from a Gaussian, and refits it."""

    population_size = Parameter(auto=default_population)
    covariance: Any = Parameter(auto=lambda self: "full" if self.published else "diagonal")
    root = State()  # of the full covariance, in units of the radius

    def update(self, policy: Policy, f: Objective) -> None:
        z = self.normal(self.population_size)
        if full := self.covariance == "full":
            check_size(
                "The number of weights", z.shape[1], "unknowns", "Use a diagonal covariance."
            )
            self.root = np.eye(z.shape[1]) if self.root is None else self.root
        returns = f(policy.theta + self.radius * (z @ self.root.T if full else z))
        if not np.ptp(returns):
            return
        mean, covariance = self.refit(z, returns)
        least = 0.0 if self.published else 0.25  # a few samples would collapse the search
        policy.theta += self.radius * (self.root @ mean if full else mean)
        if full:
            values, vectors = np.linalg.eigh(covariance)
            self.root = self.root @ (vectors * np.sqrt(np.maximum(values, least)))
        else:
            self.radius = self.radius * np.sqrt(np.maximum(covariance, least))

    def refit(self, z: Array, returns: Array) -> tuple[Array, Array]:
        """The new mean, and the covariance or its diagonal, where ``z`` is standard normal."""
        weights = self.weights(returns)
        mean = weights @ z
        full = self.covariance == "full"
        return mean, ((z - mean).T * weights) @ (z - mean) if full else weights @ (z - mean) ** 2

    @abstractmethod
    def weights(self, returns: Array) -> Array:
        """A weight for each sample. They sum to 1."""


class StepReweighting(Learner):
    """Samples actions from the policy, and refits it."""

    tags, survey_steps = TaskTags(stochastic=True), 1024
    population_size = Parameter(auto=default_population)
    radius, gamma = Parameter(auto=default_radius, first_only=True), Parameter()

    def start(self) -> None:
        self.policy.add_noise(self.radius)

    def iterate(self) -> Diagnostics:
        batch = collect_episodes(self, self.population_size)
        pi = self.policy.distribution(batch.obs, adapt=True, masks=batch.masks)
        self.policy.theta = fit_likelihood(pi, batch.actions, self.weights(batch), 1e-4)
        return {"kl": pi.kl(pi.at(self.policy.theta)), "entropy": pi.entropy()}

    @abstractmethod
    def weights(self, batch: Batch) -> Array:
        """A weight for each step. They sum to 1."""


class ReweightingSearch(ParameterSpaceSearch):
    """Samples parameters from a Gaussian or, with ``form="step"``, actions from a policy.

    Parameters
    ----------
    population_size : int or None
        The number of policies sampled per update, or of episodes with ``form="step"``. By default
        it is three times the number of weights, kept between 32 and 128, or fewer on a
        :ref:`small budget <budgets>`.
    covariance : {"auto", "diagonal", "full"}
        The form of the covariance matrix of the Gaussian from which the episodic form samples
        weights. ``"auto"`` means ``"diagonal"``, or ``"full"`` with ``published=True``.
    """

    form: str = "auto"
    population_size: OptionalCount = None
    covariance: Literal["auto", "diagonal", "full"] = "auto"
