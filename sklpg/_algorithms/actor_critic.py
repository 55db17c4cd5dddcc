from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from .._base.action_space import AdvantageSearch
from .._base.estimator import Diagnostics
from .._base.online import OnlineRule, Traces, Transition
from .._limits import check_matrix
from .._maths.linalg import ridge
from .._maths.steps import Adam
from .._maths.temporal import step_size_for
from .._parameters import Count, NonNegative, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._sampling import Batch, Sampler
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class ActorCritic(OnlineRule, AdvantageSearch):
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
        nothing where all steps pay the same. The last two have a TD critic of their own.
    entropy_bonus : float
        In the batch forms, the weight of the policy's entropy against standardised advantages.
    critic_step_size : float
        In the online forms, the critic's learning rate.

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

    _survey_steps: ClassVar = 512

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._start_rule()
        self._adam = Adam()

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        if self.form in ("batch", "compatible"):
            return super()._iterate(policy, sampler)
        self._run_online(policy, sampler, self.batch_size)
        return {}

    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = self._gradient(pi, batch.actions, self._advantages(batch))
        policy.theta += self._adam.step(
            gradient, self._decayed(self.step_size) * policy.step_scale()
        )

    def _gradient(self, pi: Distribution, actions: Array, advantages: Array) -> Array:
        if self.form == "compatible":
            check_matrix("the scores", len(pi), len(pi.theta), "Use form='batch'.")
            gradient = Fisher(pi, 0.0).dot(ridge(pi.scores(actions), advantages, 1e-3))
        else:
            gradient = pi.gradient(actions, advantages / len(pi))
        if self.entropy_bonus:
            gradient += self.entropy_bonus * pi.entropy_gradient()
        return gradient

    def _continuing(self) -> bool:
        return self.form == "average_reward"

    @property
    def _looks_ahead(self) -> bool:
        return self._continuing()

    def _per_trace(self, step_size: float) -> float:
        """A long trace adds each error in many times, and needs a shorter step."""
        return step_size * min(1.0, 2 * (1 - min(self.gae_lambda, 0.99)))

    def _learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi = self._pi(policy, step.phi).scores(step.actions)
        if self._continuing():
            self._learn_average_reward(policy, psi, step, traces)
            return
        v, decay = self._value.weights, self.gamma * self.gae_lambda
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        rate = self._critic_rate(step.chi, self._per_trace(self.critic_step_size))
        self._value.weights = v + rate * errors @ traces["v"].add(step.chi, decay, step.t)
        increment = errors @ traces["theta"].add(psi, decay, step.t)
        self._move(policy, step.phi, increment, errors, self._per_trace(self.step_size) / 10)

    def _learn_average_reward(
        self, policy: Policy, psi: Array, step: Transition, traces: Traces
    ) -> None:
        memory, real = self._memory, step.t >= 0
        next_psi = self._pi(policy, step.next_phi).scores(step.next_actions)
        x, next_x = np.hstack([psi, step.chi]), np.hstack([next_psi, step.next_chi])
        w = np.append(memory.get("w", np.zeros(psi.shape[1])), self._value.weights)
        mean_reward = memory.setdefault("mean_reward", float(step.rewards.mean()))
        surplus = (step.rewards - mean_reward) * real
        rate = step_size_for(
            x, self._per_trace(self.critic_step_size), memory["chi_square"] + memory["phi_square"]
        )
        z = traces["w"].add(x, self.gae_lambda, np.ones(len(x)))  # resets do not clear it
        q = x @ w * real
        w = w + rate * ((surplus + next_x @ w - q) * real) @ z
        memory["mean_reward"] += rate * float(surplus.sum())
        memory["w"], self._value.weights = np.split(w, [psi.shape[1]])
        self._move(policy, step.phi, q @ psi, q, self._per_trace(self.step_size) / 3)
