"""What the critics share."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._declared import Declared
from .._experience import Batch, Experience, OutOfBudget, resolve
from .._logs.episodes import as_log, open_experience
from .._maths import generalized_advantages, mean_and_std, whiten
from .._parameters import Fraction, Seed, Size, Steps, check_parameters
from .._running import actor_for, extras_for, own_policy, spaces_of, unwrap
from .._spaces import Observations
from .._storage import Stored, stored
from .._utils import Array, make_rng, one_thread, seeded_clone
from ._values import ValueBasis, ValueFunction


def advantages(batch: Batch, values: Array, gamma: float, gae_lambda: float) -> Array:
    return generalized_advantages(
        batch.rewards, values, batch.terminated, batch.ends, gamma, gae_lambda
    )


class Critic(Stored, Declared, ABC):
    """Base of the critics that are linear in features of their own.

    Parameters
    ----------
    gamma : float
        The discount factor that ``fit`` uses. When the critic is part of an estimator, the
        estimator's ``gamma`` applies instead.
    trace_decay : float
        The decay rate lambda of the eligibility traces. At 0 the value estimates bootstrap after
        one step, and at 1 they use whole returns.
    n_components : int
        The number of random Fourier features. The critic's other features are a constant, the
        whitened observation and its quadratic terms.
    total_steps : int
        The steps that ``fit`` samples, or reads from logs.
    random_state : int, RandomState, Generator or None
        Seeds the cosines and the sampling.

    Attributes
    ----------
    n_features_in_ : int
        The size of a flattened observation.
    """

    gamma: Fraction = 0.99
    trace_decay: Fraction = 0.8
    n_components: Size = 64
    total_steps: Steps = 200_000
    random_state: Seed = None

    _kind = "critic"
    _own_fit_only: ClassVar[tuple[str, ...]] = "gamma", "total_steps"

    def fit(self, env: Any, policy: Any = None, *, deterministic: bool = True) -> Any:
        """Learn the value of each state under a policy.

        Parameters
        ----------
        env : environment or Episodes
            Anything that an estimator's ``fit`` accepts. From logs, the critic learns the values of
            the controller that produced them.
        policy : object with ``predict``, default=None
            The policy to evaluate, as for `sklpg.evaluate`. Pass None with logs. If the policy has
            ``memory``, the critic's inputs include the memory terms.
        deterministic : bool, default=True
            If True, act with the policy's ``predict``, and otherwise with its ``sample``.

        Returns
        -------
        self : object
            The fitted critic.
        """
        check_parameters(self)
        if (as_log(env) is None) == (policy is None):
            raise ValueError(
                "A critic fits on an environment and a policy, or on Episodes alone. Call "
                "fit(env, policy) or fit(episodes)."
            )
        own, like, extras = own_policy(policy), spaces_of(policy), extras_for(policy)
        if own and own.terms:  # then a state is all that the policy sees
            env, like = unwrap(policy, resolve(env))[1], own
        extras = replace(extras, memory=own and own.terms and own.terms.memory, costs=None)
        experience = open_experience(env, like, self.total_steps, extras=extras)
        with experience, one_thread():
            if own and own.terms:
                own.check_fits(experience.source, experience.actions)
                actor: Any = own.actor(noisy=not deterministic)
            else:
                actor = None if policy is None else actor_for(policy, experience, deterministic)
            self._start(experience.observations)
            self._evaluate(self._batches(experience, actor, make_rng(self.random_state)))
        return self

    def predict(self, obs: Any) -> Any:
        """Estimate the discounted return from a state.

        Parameters
        ----------
        obs : observation or batch of observations
            As for an estimator's ``predict``.

        Returns
        -------
        value : float or ndarray of shape (n_observations,)
            A number for one observation.
        """
        check_is_fitted(self)
        flat, single = self._observations.parse(obs)
        values = np.zeros(len(flat)) if self._function is None else self._function(flat)
        return float(values[0]) if single else values

    def _batches(
        self, experience: Experience, actor: Any, rng: np.random.Generator
    ) -> Iterator[Batch]:
        size = int(min(4096, self.total_steps // 20 + 1))
        with contextlib.suppress(OutOfBudget):
            while True:
                batch = experience.transitions(actor, size, rng)
                self._progress = experience.budget.spent / self.total_steps
                yield batch

    def _evaluate(self, batches: Iterator[Batch]) -> None:
        """Learn from batches that all follow one policy."""
        for batch in batches:
            self._learn(batch, self.gamma, self.trace_decay)

    def _start(self, observations: Observations) -> None:
        check_parameters(self)
        self._observations, self.n_features_in_ = observations, observations.size
        self._function: Any = None
        self._progress = 0.0  # through `fit`, which averages out the noise of single batches

    def _features(self, batch: Batch) -> Array:
        """The features of ``batch.all_obs``."""
        if self._function is None:
            self._function = ValueFunction(self._basis_around(batch.all_obs))
        return self._function.follow(batch.all_obs)

    def _basis_around(self, obs: Array) -> ValueBasis:
        indicators, rng = self._observations.fixed_std > 0, make_rng(self.random_state)
        return ValueBasis.around(obs, indicators, self.n_components, rng)

    def _move_towards(self, weights: Array) -> None:
        rate = 1.0 if self._progress < 0.5 else 0.1
        self._function.weights = self._function.weights + rate * (weights - self._function.weights)

    @abstractmethod
    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        """Learn from a batch, and estimate its advantages."""


@stored("regressor_critic")
@dataclass(eq=False)
class RegressorCritic:
    """A scikit-learn regressor as a critic. It sees whitened observations."""

    regressor: Any
    observations: Observations
    mean: Any = None
    std: Any = None

    def predict(self, obs: Any) -> Any:
        flat, single = self.observations.parse(obs)
        return float(self._values(flat)[0]) if single else self._values(flat)

    def _values(self, obs: Array) -> Array:
        if self.mean is None:
            return np.zeros(len(obs))
        return np.ravel(self.regressor.predict(whiten(obs, self.mean, self.std)))

    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        # From the values before the fit: a flexible regressor would fit the advantages away.
        values = self._values(batch.all_obs)
        estimates = advantages(batch, values, gamma, gae_lambda)
        mean, std = mean_and_std(batch.obs)
        self.regressor.fit(whiten(batch.obs, mean, std), values[: len(batch)] + estimates)
        self.mean, self.std = mean, std
        return estimates


def new_critic(critic: Any, observations: Observations, rng: np.random.Generator) -> Any:
    """A seeded clone of a critic or a regressor, ready for `learn_advantages`."""
    critic = seeded_clone(critic, rng)
    if not isinstance(critic, Critic):
        return RegressorCritic(critic, observations)
    critic._start(observations)
    return critic


def learn_advantages(critic: Any, batch: Batch, gamma: float, gae_lambda: float) -> Array:
    return critic._learn(batch, gamma, gae_lambda)


def unused_inside(critic: Critic) -> tuple[str, ...]:
    """The parameters that only its own ``fit`` reads."""
    return critic._own_fit_only


def holding(critic: Critic, function: ValueFunction) -> Critic:
    """The critic, with a value function that a learner has trained by a rule of its own."""
    critic._function = function
    return critic
