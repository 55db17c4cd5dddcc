"""Bases of the methods that explore with noise in their actions."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from .._declared import differ, part_of
from .._experience import Batch
from .._maths import backtrack, kl_step, standardize
from .._models.rewards import rewards_tell_states_apart
from .._parameters import AutoFraction, AutoPositive, OptionalCount, Rule, one_of
from .._policies import Actor, Distribution, Fisher, Policy
from .._policies.policy import INITIAL_STD
from .._predictor import training_of
from .._training import Diagnostics, Learner, Parameter, State, TaskTags, by_budget
from .._utils import Array, draw_seeds
from ..critics import LSTDCritic, RidgeCritic, TDCritic
from ..critics._base import Critic, learn_advantages, new_critic, unused_inside
from .estimator import PolicySearch


def collect_episodes(
    learner: Learner, n_episodes: int, actor: Any = None, per_seed: int = 1
) -> Batch:
    """Whole episodes of the stochastic policy. Those of each seed come one after the other."""
    policy, experience = learner.policy, learner.experience
    experience.check_memory(n_episodes * experience.horizon, len(policy.mean))
    seeds = np.repeat(draw_seeds(learner.rng, -(-n_episodes // per_seed)), per_seed)
    return experience.episodes(actor or policy.actor(noisy=True), seeds, record=True).batch


def unused_noise(learner: Learner) -> dict[str, str]:
    return {} if learner.policy.actions.n_numeric else {"initial_std": "without Box actions"}


def default_gamma(learner: Learner) -> float:
    """Few steps cannot tell what an action did long afterwards, unless it ended the episode."""
    return 1 - by_budget(0.02 if learner.experience.terminates else 0.05, 0.01)(learner)


def default_lambda(learner: Learner) -> float:
    return 1 - by_budget(0.15, 0.03)(learner)


def default_std(learner: Learner) -> float:
    return learner.first_noise(INITIAL_STD, 0.75)


def default_damping(learner: Learner) -> float:
    """More where a Gaussian's features are whitened.

    Near a steady state such features move together. Little damping would build large gains that
    cancel there, and throw the plant over as soon as it leaves.
    """
    if learner.published:
        return 0.0
    return 1.0 if learner.policy.actions.n_numeric and learner.policy.adapts else 0.03


class ActionLearner(Learner):
    """Samples a batch with the stochastic policy, and updates on it."""

    tags = TaskTags(stochastic=True)
    gamma, initial_std = Parameter(auto=default_gamma), Parameter(auto=default_std, first_only=True)
    hold = State()  # the steps that noise lasts, on a task that paid nothing at first

    def start(self) -> None:
        self.policy.add_noise(self.initial_std)

    def unused(self) -> dict[str, str]:
        return unused_noise(self)

    def iterate(self) -> Diagnostics:
        batch = self.collect()
        pi = self.policy.distribution(batch.obs, adapt=True, masks=batch.masks)
        log_std, searching = self.policy.log_std, self.is_searching(batch)
        diagnostics = self.update(self.policy, pi, batch) or {}
        if searching:  # or a cost of acting would end the search
            self.policy.log_std = log_std
        elif (share := self.share_of_fading()) < 1:
            new: Any = self.policy.log_std
            self.policy.log_std = np.maximum(new, log_std + share * (new - log_std))
        return {"kl": pi.kl(pi.at(self.policy.theta)), "entropy": pi.entropy(), **diagnostics}

    @abstractmethod
    def collect(self) -> Batch: ...

    @abstractmethod
    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> Diagnostics | None:
        """Change ``policy.theta``. ``pi`` is the policy's distribution at ``batch.obs``."""

    def share_of_fading(self) -> float:
        """How much is kept of an update that lowers the noise."""
        return 1.0

    def actor(self) -> Actor:
        return replace(self.policy.actor(noisy=True), hold=self.hold or 1.0)

    def is_searching(self, batch: Batch) -> bool:
        """Whether nothing pays yet. If so, noise lasts: white noise seldom gets far."""
        longest = min(32, batch.t.max() / 3)
        if self.published or longest <= 1 or (self.training.n_iter and not self.hold):
            return False
        searching = not rewards_tell_states_apart(batch, self.policy.actions)
        if searching:
            self.hold = min(2 * (self.hold or longest), longest)
        elif self.hold:
            self.hold = max(self.hold / 2, 1.0)
        return searching and self.training.progress < 0.5

    def is_informative(self, batch: Batch) -> bool:
        """Whether to learn from a batch.

        If all steps pay the same and none terminates, only the critic's errors tell them apart,
        and the policy would drift.
        """
        return bool(np.ptp(batch.rewards) or batch.terminated.any() or self.published)

    def natural_step(self, pi: Distribution, fisher: Fisher, direction: Array) -> Array:
        """The step along ``direction`` whose KL divergence is about ``step_size``."""
        kl = self.decayed(self.step_size)
        step = kl_step(direction, fisher.dot, kl)
        if self.published:
            return step
        # The quadratic model of the KL fails where a softmax has become nearly deterministic.
        return backtrack(step, lambda step: pi.kl(pi.at(pi.theta + step)) <= 1.5 * kl, 30)


def default_batch_size(learner: Learner) -> int:
    """Early gradients are plain to see, and late ones are mostly noise."""
    growing = min(max(learner.training.n_steps // 48, 2048), 8192)
    size = int(growing * by_budget(600 / 2048, 1)(learner))
    return size if learner.published else min(size, max(int(learner.total_steps) // 20, 32))


def first_critic(learner: Learner) -> Any:
    return new_critic(
        part_of(learner.estimator, "critic"), learner.policy.observations, learner.rng
    )


class AdvantageLearner(ActionLearner):
    """Samples a fixed number of steps, and has a critic estimate their advantages."""

    batch_size, given_critic = Parameter(auto=default_batch_size), Parameter("critic")
    gae_lambda = Parameter(auto=default_lambda)
    critic = State(first_critic)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        in_use = getattr(self.critic, "regressor", self.critic)
        if differ(part_of(self.estimator, "critic"), in_use):  # in a warm start
            self.critic = first_critic(self)

    def unused(self) -> dict[str, str]:
        names = unused_inside(self.critic) if isinstance(self.estimator.critic, Critic) else []
        reason = "when an estimator trains the critic, because the estimator's own parameters apply"
        return super().unused() | {f"critic__{name}": reason for name in names}

    def collect(self) -> Batch:
        size = self.batch_size
        self.experience.check_memory(size, len(self.policy.mean))
        return self.experience.transitions(self.actor(), size, self.rng)

    def advantages(self, batch: Batch) -> Array:
        """Update the critic, and estimate standardised advantages."""
        advantages = learn_advantages(self.critic, batch, self.gamma, self.gae_lambda)
        return standardize(advantages) if self.is_informative(batch) else np.zeros(len(batch))


class TrustRegionLearner(AdvantageLearner):
    """Bounds the KL divergence of an update, and so the mean's step by the size of the noise."""

    def share_of_fading(self) -> float:
        """Less noise is the quickest gain, but the mean would then stop short of large gains.

        A small budget has no updates to spare for holding it up.
        """
        return 1.0 if self.published else by_budget(1, 0.1)(self) ** (1 - self.training.progress)


class ActionSpaceSearch(PolicySearch):
    """Base of the methods that learn from batches sampled by a stochastic policy.

    Parameters
    ----------
    gamma : float or "auto"
        The discount factor. The method looks about ``1 / (1 - gamma)`` steps ahead. With a
        :ref:`small budget <budgets>`, ``"auto"`` is 0.95, or 0.98 if episodes can terminate before
        the time limit. With a large budget it is 0.99.
    initial_std : float or "auto"
        The initial standard deviation of the exploration noise on ``Box`` actions, as a fraction of
        half the action range. ``"auto"`` is 0.5, or less if the actions of ``initial_policy`` vary
        little. REINFORCE and ENAC use 0.25 instead of 0.5 when
        :ref:`rewards are dense <dense-rewards>`.
    """

    gamma: AutoFraction = "auto"
    initial_std: AutoPositive = "auto"


_CRITICS = {"ridge": RidgeCritic, "lstd": LSTDCritic, "td": TDCritic}
_CRITIC = Rule(
    f"{one_of(*_CRITICS).text}, a critic from sklpg.critics, or a scikit-learn regressor",
    lambda x: (
        one_of(*_CRITICS).accepts(x)
        or isinstance(x, Critic)
        or (isinstance(x, BaseEstimator) and is_regressor(x))
    ),
)


class AdvantageSearch(ActionSpaceSearch):
    """Base of the methods that learn from a fixed number of steps and their advantages.

    Parameters
    ----------
    batch_size : int or None
        Environment steps per update. By default it is 600 for a :ref:`small budget <budgets>`. For
        a large one it grows from 2048 to 8192 as the fit goes on.
    gae_lambda : float or "auto"
        The lambda of generalised advantage estimation (GAE). At 0 the advantages rely fully on the
        critic (more bias), and at 1 on the sampled returns (more variance). ``"auto"`` is 0.85 for
        a :ref:`small budget <budgets>`, and 0.97 for a large one.
    critic : {"ridge", "lstd", "td"}, critic or regressor
        The model that estimates the value of each state: one of `sklpg.critics` or its name, or any
        scikit-learn regressor. A regressor receives standardised observations. The critic is
        cloned, and the fitted clone is ``critic_``.
    """

    batch_size: OptionalCount = None
    gae_lambda: AutoFraction = "auto"
    critic: Annotated[Any, _CRITIC] = "ridge"

    _named_parts: ClassVar = {**PolicySearch._named_parts, "critic": _CRITICS}

    @property
    def critic_(self) -> Any:
        """The critic that was trained."""
        return training_of(self).state.critic

    @critic_.setter
    def critic_(self, critic: Any) -> None:
        training_of(self).state.critic = critic
