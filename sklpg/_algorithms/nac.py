from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from .._base.action_space import ActionSpaceSearch
from .._base.estimator import Diagnostics
from .._base.online import OnlineRule, Traces, Transition
from .._limits import MAX_UNKNOWNS, check_size
from .._maths.returns import successors
from .._maths.temporal import lstd, step_size_for
from .._parameters import Count, Fraction, NonNegative, Positive
from .._policies import Distribution, Fisher, Policy
from .._sampling import Batch, Sampler
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class NAC(OnlineRule, ActionSpaceSearch):
    """Natural actor-critic (Peters and Schaal, 2008).

    Its critic is ``Q(s, a) = v @ chi(s) + w @ score(s, a)``, whose ``w`` is the natural gradient.

    Parameters
    ----------
    step_size : float
        The KL divergence between successive policies; for the incremental form, a learning rate.
        It falls to a tenth over the budget.
    form : {"lstd", "incremental"}
        Solve for the critic on each batch by LSTD-Q(lambda), or move it and the actor after
        every step (Bhatnagar et al., 2009).
    trace_decay : float
        LSTD's lambda: 0 bootstraps after one step, 1 uses whole returns.
    damping : float
        Added to the diagonal of LSTD's matrix.
    batch_size : int
        Environment steps per update.
    critic_step_size : float
        In the incremental form, the critic's learning rate.

    Examples
    --------
    >>> from sklpg import NAC
    >>> NAC(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.03
    form: Literal["lstd", "incremental"] = "lstd"
    trace_decay: Fraction = 0.9
    damping: NonNegative = 0.03
    batch_size: Count = 2048
    critic_step_size: Positive = 0.05

    _survey_steps: ClassVar = 512

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._start_rule()

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        if self.form == "incremental":
            self._run_online(policy, sampler, self.batch_size)
            return {}
        size = len(policy.theta) + 2 * policy.observations.size
        advice = "Use NPG, which needs no such matrix."
        check_size("The number of unknowns in LSTD-Q", size, MAX_UNKNOWNS, advice)
        sampler.check_memory(self.batch_size, size)
        return super()._iterate(policy, sampler)

    def _collect(self, policy: Policy, sampler: Sampler) -> Batch:
        batch = sampler.transitions(policy.actor(noisy=True), self.batch_size, self._rng)
        self._adapt(policy, batch.all_obs)
        return batch

    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        w = self._natural_gradient(pi, batch, self._value.basis(batch.all_obs).astype(float))
        if self._is_informative(batch):
            policy.theta += self._natural_step(pi, Fisher(pi, self.damping), w)

    def _natural_gradient(self, pi: Distribution, batch: Batch, chi: Array) -> Array:
        psi, v = pi.scores(batch.actions), self._value.weights
        chi, next_chi = chi[: len(batch)], successors(chi, batch.terminated, batch.ends)
        x, next_x = np.hstack([chi, psi]), np.hstack([next_chi, np.zeros_like(psi)])
        gamma, low, high = self.gamma, min(batch.rewards.min(), 0), max(batch.rewards.max(), 0)
        for _ in range(5):
            # Solving for the change in v lets the damping pull towards the last values, not 0.
            errors = batch.rewards + (gamma * next_chi - chi) @ v
            solution = lstd(x, next_x, errors, batch.ends, gamma, self.trace_decay, self.damping)
            rate = (1 - gamma) * np.percentile(chi @ (v + solution[: len(v)]), [10, 90])
            slack = 0.2 * np.abs(batch.rewards).mean()
            if low - slack <= rate[0] and rate[1] <= high + slack:
                break
            # These rewards cannot give such values: the plant diverges. Look less far ahead.
            gamma = max(0.0, 1 - 3 * (1 - gamma))
        self._value.weights = v + solution[: len(v)]
        return solution[len(v) :]

    def _learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi, v = self._pi(policy, step.phi).scores(step.actions), self._value.weights
        w = self._memory.get("w", np.zeros(psi.shape[1]))
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        self._move_critic(step, errors, self.critic_step_size)
        rate = step_size_for(psi, self.critic_step_size / 10, self._memory["phi_square"] / 4)
        self._memory["w"] = w = w + rate * ((errors - psi @ w) * (step.t >= 0)) @ psi
        # w is natural already, so it must not shrink with the noise as a plain gradient does.
        increment = len(psi) * w / policy.step_scale() ** 2
        self._move(policy, step.phi, increment, errors, self.step_size / 30)
