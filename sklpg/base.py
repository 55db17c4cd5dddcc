"""Base classes for your own algorithm. You write one update, on plain arrays.

A subclass gets all that the built-in estimators have: every form of environment and space,
features, budgets, validation, parallel sampling, warm starts and pickling. To add parameters,
decorate it with ``@dataclass(kw_only=True, eq=False, repr=False)``. Check it with
`sklpg.testing.check_estimator`.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ._base import AdvantageLearner, AdvantageSearch
from ._base.parameter_noise import Objective, ParameterLearner, ParameterSpaceSearch
from ._experience import Batch
from ._parameters import AutoFraction, AutoPositive, Positive
from ._policies import Distribution, Fisher, Policy
from ._training import Learner
from ._utils import Array

__all__ = ["BaseActionSearch", "BaseParameterSearch", "Sample"]


class _Custom:
    def start(self, theta: Array) -> None:
        """Set up your method's own state, as attributes. It is not called in a warm start.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The first parameters.
        """


class _Delegate(Learner):
    """A learner whose rule is the estimator's ``start`` and ``update``."""

    def start(self) -> None:
        super().start()
        self.estimator.start(self.policy.theta)

    def delegate(self, *args: Any) -> None:
        theta, shape = (
            self.estimator.update(self.policy.theta, *args, self.rng),
            self.policy.theta.shape,
        )
        if np.shape(theta) != shape:
            raise ValueError(
                f"{type(self.estimator).__name__}.update must return the new theta, of shape "
                f"{shape}; got {'None' if theta is None else np.shape(theta)}."
            )
        self.policy.theta = theta


class _ParameterDelegate(_Delegate, ParameterLearner):
    def update(self, policy: Policy, f: Objective) -> None:
        self.delegate(f, float(self.radius))


class _ActionDelegate(_Delegate, AdvantageLearner):
    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        self.delegate(Sample(pi, batch.actions, self.advantages(batch)))


class BaseParameterSearch(_Custom, ParameterSpaceSearch):
    """Base class for your own method that searches in parameter space.

    Such a method uses only the returns of deterministic policies. Subclass this class, and
    implement `update`.

    Parameters
    ----------
    step_size : float
        The size of an update. Your `update` decides what it means.
    """

    step_size: Positive = 1.0
    radius: AutoPositive = 0.5  # a number, since subclasses compute with it

    _learner = _ParameterDelegate

    @abstractmethod
    def update(
        self,
        theta: Array,
        objective: Callable[[Array], Array],
        radius: float,
        rng: np.random.Generator,
    ) -> Array:
        """Compute the next parameters.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The current weights, which act on whitened (standardised) features. They may differ a
            little from what the previous call returned, because they are adjusted whenever the
            whitening adapts to new observations.
        objective : callable
            A function that takes an array with one row of parameters per policy, and returns the
            mean return of each policy, or their ranks with ``use_ranks``. All rows of a call run
            together and on the same seeds, so pass many at once.
        radius : float
            A sensible size for noise in ``theta``; see ``adapt_radius``.
        rng : Generator
            The only source of randomness that you should use.

        Returns
        -------
        theta : ndarray of shape (n_parameters,)
            The new weights.
        """


class Sample:
    """A batch of steps, as `BaseActionSearch.update` gets it. You never make one yourself.

    Attributes
    ----------
    advantages : ndarray of shape (n_steps,)
        The advantage of each step's action, from generalised advantage estimation (GAE),
        standardised to zero mean and unit variance.
    """

    def __init__(self, pi: Distribution, actions: Array, advantages: Array) -> None:
        self._pi, self._actions, self.advantages = pi, actions, advantages

    def log_prob(self, theta: Array) -> Array:
        """Compute the log-probability of each step's action.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The policy.

        Returns
        -------
        log_prob : ndarray of shape (n_steps,)
            For ``Box`` actions, a log-density.
        """
        return self._pi.at(theta).log_prob(self._actions)

    def gradient(self, theta: Array, weights: Array) -> Array:
        """Compute the gradient of ``mean(weights * log_prob(theta))``.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The policy.
        weights : ndarray of shape (n_steps,)
            A weight for each step. Pass ``advantages`` to get the policy gradient.

        Returns
        -------
        gradient : ndarray of shape (n_parameters,)
            The direction of ascent.
        """
        return self._pi.at(theta).gradient(self._actions, weights / len(self._pi))

    def natural(self, gradient: Array, damping: float = 0.03) -> Array:
        """Solve ``(F + damping * I) x = gradient`` with the sampling policy's Fisher matrix.

        Parameters
        ----------
        gradient : ndarray of shape (n_parameters,)
            A plain gradient.
        damping : float, default=0.03
            Added to the diagonal.

        Returns
        -------
        x : ndarray of shape (n_parameters,)
            The natural gradient.
        """
        return Fisher(self._pi, damping).solve(gradient)

    def kl(self, theta: Array) -> float:
        """Compute the mean KL divergence from the sampling policy to another.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The other policy.

        Returns
        -------
        kl : float
            Averaged over the batch's states.
        """
        return self._pi.kl(self._pi.at(theta))


class BaseActionSearch(_Custom, AdvantageSearch):
    """Base class for your own method that explores with noise in the actions.

    Such a method learns from the sampled actions and their advantages. Subclass this class, and
    implement `update`.

    Parameters
    ----------
    step_size : float
        The size of an update. Your `update` decides what it means.
    """

    # Numbers, since subclasses compute with them.
    gamma: AutoFraction = 0.99
    gae_lambda: AutoFraction = 0.97
    initial_std: AutoPositive = 0.5

    _learner = _ActionDelegate

    @abstractmethod
    def update(self, theta: Array, sample: Sample, rng: np.random.Generator) -> Array:
        """Compute the next parameters.

        Parameters
        ----------
        theta : ndarray of shape (n_parameters,)
            The parameters of the policy that drew the sample: its weights on whitened
            (standardised) features, followed by the log standard deviations of any ``Box`` actions.
        sample : Sample
            The latest batch.
        rng : Generator
            The only source of randomness that you should use.

        Returns
        -------
        theta : ndarray of shape (n_parameters,)
            The new parameters.
        """
