from typing import Any, Literal

import numpy as np

from .._base import OnlineActor, Traces, Transition, zero_theta
from .._base.action_noise import AdvantageLearner, AdvantageSearch, default_gamma, default_lambda
from .._experience import Batch
from .._maths import Adam, ridge
from .._maths.temporal import step_size_for
from .._parameters import Count, NonNegative, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._training import Diagnostics, Forms, Parameter, State
from .._utils import Array, check_matrix
from ..critics import TDCritic
from ..critics._base import holding, new_critic


class BatchActorCritic(AdvantageLearner):
    survey_steps = 512
    entropy_bonus = Parameter()
    adam = State(Adam())

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = self.gradient(pi, batch.actions, self.advantages(batch))
        if self.entropy_bonus:
            gradient += self.entropy_bonus * pi.entropy_gradient()
        policy.theta += self.adam.step(gradient, self.decayed(self.step_size) * self.step_scale())

    def gradient(self, pi: Distribution, actions: Array, advantages: Array) -> Array:
        return pi.gradient(actions, advantages / len(pi))


class CompatibleActorCritic(BatchActorCritic):
    def gradient(self, pi: Distribution, actions: Array, advantages: Array) -> Array:
        check_matrix("the scores", len(pi), len(pi.theta), "Use form='batch'.")
        return Fisher(pi, 0.0).dot(ridge(pi.scores(actions), advantages, 1e-3))


class OnlineActorCritic(OnlineActor):
    gamma: Any = Parameter(auto=default_gamma)
    gae_lambda = Parameter(auto=default_lambda)
    critic = State()

    def iterate(self) -> Diagnostics:
        diagnostics = super().iterate()
        critic = new_critic(TDCritic(random_state=0), self.policy.observations, self.rng)
        self.critic = holding(critic, self.value)
        return diagnostics

    def per_trace(self, step_size: float) -> float:
        """A long trace adds each error in many times, and needs a shorter step."""
        return (
            step_size
            if self.published
            else step_size * min(1.0, 2 * (1 - min(self.gae_lambda, 0.99)))
        )

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi = self.pi(policy, step.phi, step.masks).scores(step.actions)
        v, decay = self.value.weights, self.gamma * self.gae_lambda
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        rate = self.critic_rate(step.chi, self.per_trace(self.critic_step_size))
        self.value.weights = v + rate * errors @ traces["v"].add(step.chi, decay, step.t)
        increment = errors @ traces["theta"].add(psi, decay, step.t)
        self.move(policy, step.phi, increment, errors, self.per_trace(self.step_size) / 10)


class AverageRewardActorCritic(OnlineActorCritic):
    looks_ahead, continuing, gamma = True, True, 1.0
    w, mean_reward = State(zero_theta), State()

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi, real = self.pi(policy, step.phi, step.masks).scores(step.actions), step.t >= 0
        next_psi = self.pi(policy, step.next_phi, step.next_masks).scores(step.next_actions)
        x, next_x = np.hstack([psi, step.chi]), np.hstack([next_psi, step.next_chi])
        w = np.append(self.w, self.value.weights)
        if self.mean_reward is None:
            self.mean_reward = float(step.rewards.mean())
        surplus = (step.rewards - self.mean_reward) * real
        rate = step_size_for(
            x, self.per_trace(self.critic_step_size), self.chi_square + self.phi_square
        )
        z = traces["w"].add(x, self.gae_lambda, np.ones(len(x)))  # resets do not clear it
        q = x @ w * real
        increment = q @ psi / (1 + np.linalg.norm(w)) if self.published else q @ psi
        w = w + rate * ((surplus + next_x @ w - q) * real) @ z
        self.mean_reward += rate * float(surplus.sum())
        self.w, self.value.weights = np.split(w, [psi.shape[1]])
        self.move(policy, step.phi, increment, q, self.per_trace(self.step_size) / 3)


class ActorCritic(AdvantageSearch):
    """The policy gradient with a learned critic (Witten, 1977; Sutton, 1984).

    Parameters
    ----------
    step_size : float
        The actor's learning rate: Adam's in the batch forms; in the others, over the mean squared
        length of the features and the size of the TD errors. It falls to a tenth over the budget.
    form : {"batch", "compatible", "online", "average_reward"}
        ``"batch"`` takes a step per batch, with advantages from GAE. ``"compatible"`` first
        projects them on the scores (Sutton et al., 2000). ``"online"`` learns after every step,
        with traces that decay by ``gae_lambda``. ``"average_reward"`` does so with a compatible
        critic (Konda and Tsitsiklis, 2000); it maximises the reward per step, so it learns
        nothing where all steps pay the same. The last two train a TD critic of their own, which is
        ``critic_``, and do not read ``critic``.
    entropy_bonus : float
        In the batch forms, the weight of the policy's entropy against standardised advantages.
    critic_step_size : float
        In the online forms, the critic's learning rate.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - The skipping of batches in which all steps pay the same.
    - The scaling of a Gaussian mean's step by its deviation.
    - In the online forms, the division of the actor's step by the running size of the TD errors,
      and the shorter steps for long traces. ``"average_reward"`` divides by ``1 + |w|`` instead,
      for the critic's weights ``w``.

    The rule of the first two papers is ``form="online"``, with ``gae_lambda=0`` for
    one-step errors. Its actor's rate is ``step_size / 10``, and that of ``"average_reward"`` is
    ``step_size / 3``. The batch forms use Adam and standardised advantages. No form weights a step
    by ``gamma**t``.

    References
    ----------
    - Witten (1977). An adaptive optimal controller for discrete-time Markov environments.
      Information and Control 34.
    - Sutton (1984). Temporal credit assignment in reinforcement learning. PhD thesis, University of
      Massachusetts.
    - Sutton, McAllester, Singh and Mansour (2000). Policy gradient methods for reinforcement
      learning with function approximation. NIPS 12.
    - Konda and Tsitsiklis (2000). Actor-critic algorithms. NIPS 12.
    - Schulman, Moritz, Levine, Jordan and Abbeel (2016). High-dimensional continuous control using
      generalized advantage estimation. ICLR.

    Examples
    --------
    >>> from sklpg import ActorCritic
    >>> ActorCritic(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.1
    total_steps: Steps = 1_000_000
    batch_size: Count = 4096
    form: Literal["batch", "compatible", "online", "average_reward"] = "batch"
    entropy_bonus: NonNegative = 0.0
    critic_step_size: Positive = 0.1

    _learner = Forms(
        "form",
        batch=BatchActorCritic,
        compatible=CompatibleActorCritic,
        online=OnlineActorCritic,
        average_reward=AverageRewardActorCritic,
    )
