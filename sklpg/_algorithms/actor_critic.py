from typing import Any, Literal

import numpy as np

from .._base import OnlineActor, Traces, Transition, zero_theta
from .._base.action_noise import AdvantageLearner, AdvantageSearch, default_gamma, default_lambda
from .._experience import Batch
from .._maths import Adam, ridge
from .._maths.temporal import step_size_for
from .._parameters import AutoPositive, Count, NonNegative, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._training import Diagnostics, Forms, Parameter, State
from .._utils import Array, check_matrix
from ..critics import TDCritic
from ..critics._base import holding, new_critic


class BatchActorCritic(AdvantageLearner):
    survey_steps = 512
    step_size, entropy_bonus = Parameter(auto=lambda self: 0.1), Parameter()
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
        check_matrix("the log-probability gradients", len(pi), len(pi.theta), "Use form='batch'.")
        return Fisher(pi, 0.0).dot(ridge(pi.scores(actions), advantages, 1e-3))


class OnlineActorCritic(OnlineActor):
    gamma: Any = Parameter(auto=default_gamma)
    # The published rules do not shorten their steps for large errors or long traces, and would
    # diverge with the usual numbers.
    step_size = Parameter(auto=lambda self: 0.01 if self.published else 0.1)
    gae_lambda: Any = Parameter(auto=lambda self: 0.0 if self.published else default_lambda(self))
    critic = State()
    actor_share = 1 / 10  # of step_size, so that the critic learns faster than the actor

    def iterate(self) -> Diagnostics:
        diagnostics = super().iterate()
        critic = new_critic(TDCritic(random_state=0), self.policy.observations, self.rng)
        self.critic = holding(critic, self.value)
        return diagnostics

    def rates(self) -> tuple[float, float]:
        """The step sizes of the actor and of the critic."""
        # A long trace adds each error in many times, and needs a shorter step.
        share = 1.0 if self.published else min(1.0, 2 * (1 - min(self.gae_lambda, 0.99)))
        return share * self.actor_share * self.step_size, share * self.critic_step_size

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi = self.pi(policy, step.phi, step.masks).scores(step.actions)
        v, decay = self.value.weights, self.gamma * self.gae_lambda
        actor_step, critic_step = self.rates()
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        rate = self.critic_rate(step.chi, critic_step)
        self.value.weights = v + rate * errors @ traces["v"].add(step.chi, decay, step.t)
        increment = errors @ traces["theta"].add(psi, decay, step.t)
        self.move(policy, step.phi, increment, errors, actor_step)


class WittenActorCritic(OnlineActorCritic):
    """The actor is reinforced by the critic's one-step target, with no baseline and no trace."""

    gae_lambda = 0.0

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi, v = self.pi(policy, step.phi, step.masks).scores(step.actions), self.value.weights
        targets = step.targets(step.next_chi @ v, self.gamma)
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        actor_step, critic_step = self.rates()
        self.move_critic(step, errors, critic_step)
        self.move(policy, step.phi, targets @ psi, targets, actor_step)


class AverageRewardActorCritic(OnlineActorCritic):
    looks_ahead, continuing, gamma, actor_share = True, True, 1.0, 1 / 3
    w, mean_reward = State(zero_theta), State()

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi, real = self.pi(policy, step.phi, step.masks).scores(step.actions), step.t >= 0
        next_psi = self.pi(policy, step.next_phi, step.next_masks).scores(step.next_actions)
        x, next_x = np.hstack([psi, step.chi]), np.hstack([next_psi, step.next_chi])
        w = np.append(self.w, self.value.weights)
        if self.mean_reward is None:
            self.mean_reward = float(step.rewards.mean())
        surplus = (step.rewards - self.mean_reward) * real
        actor_step, critic_step = self.rates()
        rate = step_size_for(x, critic_step, self.chi_square + self.phi_square)
        z = traces["w"].add(x, self.gae_lambda, np.ones(len(x)))  # resets do not clear it
        q = x @ w * real
        increment = q @ psi / (1 + np.linalg.norm(w)) if self.published else q @ psi
        w = w + rate * ((surplus + next_x @ w - q) * real) @ z
        self.mean_reward += rate * float(surplus.sum())
        self.w, self.value.weights = np.split(w, [psi.shape[1]])
        self.move(policy, step.phi, increment, q, actor_step)


class TwoTimeScaleActorCritic(AverageRewardActorCritic):
    """The actor's rate falls faster than the critic's, so that the critic can keep up."""

    actor_share = 1 / 10
    # Long traces add noise to the first steps, which the smaller later ones cannot undo.
    gae_lambda = Parameter(auto=lambda self: 0.0 if self.published else 0.5)
    n_learned = State(0)  # the steps so far
    delay = State(lambda self: self.total_steps / 10)  # a warm start goes on with the same rates

    def rates(self) -> tuple[float, float]:
        # With exponents in (0.5, 1], the rates have infinite sums and their squares finite ones.
        actor_step, critic_step = super().rates()
        age = 1 + self.n_learned / self.delay
        return actor_step / age**0.9, critic_step / age**0.6

    def decayed(self, step_size: float) -> float:
        """These rates fall already."""
        return step_size

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        super().learn(policy, step, traces)
        self.n_learned += len(step.t)


class ActorCritic(AdvantageSearch):
    """The policy gradient with a learned critic (Witten, 1977; Sutton, 1984).

    Parameters
    ----------
    step_size : float or "auto"
        The actor's learning rate. The batch forms pass it to Adam. The online forms divide it by
        the mean squared norm of the features and by the typical size of the temporal-difference
        (TD) errors. It decays to a tenth of this value by the end of the budget. ``"auto"`` is 0.1,
        or 0.01 in the online forms with ``published=True``.
    form : {"auto", "batch", "compatible", "online", "witten", "average_reward", "two_time_scales"}
        The variant of the algorithm. ``"auto"`` is ``"batch"``, or ``"online"`` with
        ``published=True``. The two batch forms make one update per batch:

        - ``"batch"`` uses generalised advantage estimation (GAE).
        - ``"compatible"`` first projects these advantages on the compatible features, which are the
          gradients of the log-probabilities (Sutton et al., 2000).

        The four online forms learn after every step. They ignore the ``critic`` parameter, and
        train a TD critic of their own, which becomes ``critic_``:

        - ``"online"`` follows the TD error, with eligibility traces that decay by ``gae_lambda``
          (Sutton, 1984).
        - ``"witten"`` follows the reward plus the discounted value of the next state, with no
          baseline and no traces (Witten, 1977). It is noisy when values are far from 0.
        - ``"average_reward"`` has a compatible critic (Konda and Tsitsiklis, 2000). It maximises
          the reward per step, so it learns nothing if every step gives the same reward.
        - ``"two_time_scales"`` adds that paper's step sizes, of which the actor's decays faster
          than the critic's. Here ``gae_lambda="auto"`` is 0.5.
    entropy_bonus : float
        In the batch forms, the weight of an entropy bonus that encourages exploration. It is
        relative to advantages that are standardised to unit variance.
    critic_step_size : float
        In the online forms, the critic's learning rate.

    Notes
    -----
    ``published=True`` selects Sutton's rule, ``form="online"``. It turns off the
    :doc:`additions shared by the estimators </algorithms/index>`, and also the following:

    - Skipping batches in which every step has the same reward.
    - Scaling the update of a Gaussian policy's mean by its standard deviation.
    - In the online forms, dividing the actor's step by the running size of the TD errors, and
      shortening the steps when traces are long. The two forms of Konda and Tsitsiklis divide by
      ``1 + |w|`` instead, where ``w`` is the critic's weights.

    With ``published=True``, the online forms take ``gae_lambda="auto"`` to be 0. Their step then
    grows with the rewards, so lower ``step_size`` for large rewards, and lower ``critic_step_size``
    for long traces.

    The actor's rate is ``step_size / 3`` in ``"average_reward"``, and ``step_size / 10`` in the
    other online forms. After ``k`` steps, ``"two_time_scales"`` divides it by
    ``(1 + k / k0)**0.9``, and the critic's rate by ``(1 + k / k0)**0.6``, where ``k0`` is a tenth
    of the first fit's ``total_steps``. The batch forms use Adam and standardised advantages. No
    form weights a step by ``gamma**t``.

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
    >>> ActorCritic(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    total_steps: Steps = 1_000_000
    batch_size: Count = 4096
    form: Literal[
        "auto", "batch", "compatible", "online", "witten", "average_reward", "two_time_scales"
    ] = "auto"
    entropy_bonus: NonNegative = 0.0
    critic_step_size: Positive = 0.1

    _learner = Forms(
        "form",
        batch=BatchActorCritic,
        compatible=CompatibleActorCritic,
        witten=WittenActorCritic,
        average_reward=AverageRewardActorCritic,
        two_time_scales=TwoTimeScaleActorCritic,
        online=OnlineActorCritic,
    )
