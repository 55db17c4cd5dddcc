"""Bases of the methods that explore with noise in their actions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from .._maths.returns import standardize
from .._maths.steps import backtrack, kl_step
from .._parameters import Fraction, OptionalCount, Positive, Rule, one_of
from .._policies import Distribution, Fisher, Policy
from .._sampling import Batch, Sampler
from .._seeding import draw_seeds, seeded_clone
from .._typing import Array
from ..critics import LSTDCritic, RidgeCritic, TDCritic
from ..critics._base import Critic, RegressorCritic
from .estimator import Diagnostics, PolicySearch


def collect_episodes(
    policy: Policy, sampler: Sampler, n_episodes: int, rng: np.random.Generator
) -> Batch:
    """Whole episodes of the stochastic policy."""
    sampler.check_memory(n_episodes * sampler.horizon, len(policy.mean))
    seeds = draw_seeds(rng, n_episodes)
    return sampler.episodes(policy.actor(noisy=True), seeds, record=True).batch


@dataclass(kw_only=True, eq=False, repr=False)
class ActionSpaceSearch(PolicySearch):
    """Base of the methods that learn from batches sampled by a stochastic policy.

    Parameters
    ----------
    gamma : float
        The discount. ``1 / (1 - gamma)`` is about how many steps ahead the method looks.
    initial_std : float
        The first deviation of the noise in ``Box`` actions, in units of half their range.
    """

    gamma: Fraction = 0.99
    initial_std: Positive = 0.5

    _stochastic: ClassVar = True

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        policy.add_noise(self.initial_std)
        self._has_had_signal = False

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        batch = self._collect(policy, sampler)
        pi = policy.distribution(batch.obs, adapt=True)
        diagnostics = self._update(policy, pi, batch) or {}
        return {"kl": pi.kl(pi.at(policy.theta)), "entropy": pi.entropy(), **diagnostics}

    @abstractmethod
    def _collect(self, policy: Policy, sampler: Sampler) -> Batch: ...

    @abstractmethod
    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> Diagnostics | None:
        """Change ``policy.theta``. ``pi`` is the policy's distribution at ``batch.obs``."""

    def _is_informative(self, batch: Batch) -> bool:
        """Whether to learn from a batch.

        If all steps pay the same and none terminates, only the critic's errors tell them apart,
        and the policy would drift. Before the first signal that drift is welcome, as exploration.
        """
        signal = bool(np.ptp(batch.rewards) or batch.terminated.any())
        self._has_had_signal |= signal
        return signal or not self._has_had_signal

    def _natural_step(self, pi: Distribution, fisher: Fisher, direction: Array) -> Array:
        """The step along ``direction`` whose KL divergence is about ``step_size``."""
        kl = self._decayed(self.step_size)
        step = kl_step(direction, fisher.dot, kl)
        # The quadratic model of the KL fails where a softmax has become nearly deterministic.
        return backtrack(step, lambda step: pi.kl(pi.at(pi.theta + step)) <= 1.5 * kl, 30)


_CRITICS = {"ridge": RidgeCritic, "lstd": LSTDCritic, "td": TDCritic}
_CRITIC = Rule(
    f"{one_of(*_CRITICS).text}, a critic from sklpg.critics, or a scikit-learn regressor",
    lambda x: (
        one_of(*_CRITICS).accepts(x)
        or isinstance(x, Critic)
        or (isinstance(x, BaseEstimator) and is_regressor(x))
    ),
)


@dataclass(kw_only=True, eq=False, repr=False)
class AdvantageSearch(ActionSpaceSearch):
    """Base of the methods that learn from a fixed number of steps and their advantages.

    Parameters
    ----------
    batch_size : int or None
        Environment steps per update. By default it grows from 2048 to 8192 as the fit goes on:
        early gradients are plain to see, and late ones are mostly noise.
    gae_lambda : float
        0 leans fully on the critic (more bias), 1 on sampled returns (more variance).
    critic : {"ridge", "lstd", "td"}, critic or regressor
        Estimates the value of states: one of `sklpg.critics`, or any scikit-learn regressor,
        which sees whitened observations. It is cloned, and fitted as ``critic_``.
    """

    batch_size: OptionalCount = None
    gae_lambda: Fraction = 0.97
    critic: Annotated[Any, _CRITIC] = "ridge"

    _named_parts: ClassVar = {**PolicySearch._named_parts, "critic": _CRITICS}

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        critic = seeded_clone(self._part("critic", self.critic), self._rng)
        if isinstance(critic, Critic):
            critic._start(policy.observations)
        else:
            critic = RegressorCritic(critic, policy.observations)
        self.critic_ = critic

    def _collect(self, policy: Policy, sampler: Sampler) -> Batch:
        size = self._batch_size()
        sampler.check_memory(size, len(policy.mean))
        return sampler.transitions(policy.actor(noisy=True), size, self._rng)

    def _batch_size(self) -> int:
        return self.batch_size or min(max(self.n_steps_ // 48, 2048), 8192)

    def _advantages(self, batch: Batch) -> Array:
        """Update the critic, and estimate standardised advantages."""
        advantages = self.critic_._learn(batch, self.gamma, self.gae_lambda)
        return standardize(advantages) if self._is_informative(batch) else np.zeros(len(batch))
