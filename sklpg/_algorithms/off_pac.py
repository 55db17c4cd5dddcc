from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._base.estimator import Diagnostics, PolicySearch
from .._base.online import OnlineRule, Traces, Transition
from .._logs.replay import Replay
from .._maths.importance import effective_sample_size
from .._parameters import Count, Fraction, Positive, Steps
from .._policies import Policy
from .._sampling import Batch
from .._typing import Array

_LARGEST_RATIO = 100.0


@dataclass(kw_only=True, eq=False, repr=False)
class OffPAC(OnlineRule, PolicySearch):
    """Off-policy actor-critic (Degris, White and Sutton, 2012).

    Learns from the steps of another policy, weighted by importance ratios, with a GTD(lambda)
    critic that stays stable off-policy. On an environment that other policy is uniform over
    categories, and twice as noisy in ``Box`` actions. It also fits on `Episodes`, where it
    keeps near enough to the logged actions for their ratios to mean something.

    Parameters
    ----------
    step_size : float
        The actor's learning rate, over the mean squared length of the features and the size of
        the TD errors. It falls to a tenth over the budget.
    critic_step_size : float
        The critic's learning rate, over the mean squared length of its features.
    trace_decay : float
        Lambda. Ratios multiply along a trace, so keep it low.
    gamma : float
        The discount.
    batch_size : int
        Steps sampled at a time, and per row of ``history_``.

    Examples
    --------
    >>> from sklpg import OffPAC
    >>> OffPAC(total_steps=50_000, random_state=0).fit("FrozenLake-v1").predict_proba(0).shape
    (4,)
    """

    step_size: Positive = 0.05
    total_steps: Steps = 500_000
    critic_step_size: Positive = 0.1
    trace_decay: Fraction = 0.2
    gamma: Fraction = 0.99
    batch_size: Count = 2048

    _stochastic: ClassVar = True
    _learns_from_logs: ClassVar = True

    def _check_task(self, sampler: Any) -> None:
        if isinstance(sampler, Replay):
            sampler.logs._behaviour("OffPAC")

    def _start(self, policy: Policy, sampler: Any) -> None:
        self._start_rule()
        if policy.log_std is None:
            policy.add_noise()

    def _iterate(self, policy: Policy, sampler: Any) -> Diagnostics:
        sampler.check_memory(self.batch_size, len(policy.mean))
        batch, self._log_behaviour = self._collect(policy, sampler)
        before, offline = policy.copy(), isinstance(sampler, Replay)
        for step, traces in self._replay(policy, batch):
            self._learn(policy, step, traces)
            if offline:  # a narrower policy would find no actions like its own
                policy.log_std = before.log_std
        if offline and self._support(policy, batch) < min(0.3, self._support(before, batch)):
            policy.restore(before)
        del self._log_behaviour
        return {"entropy": policy.distribution(batch.obs).entropy()}

    def _support(self, policy: Policy, batch: Batch) -> float:
        """The share of the logged steps that count. Far from the logs the gradient is noise."""
        log_ratios = policy.distribution(batch.obs).log_prob(batch.actions) - self._log_behaviour
        return effective_sample_size(log_ratios) / len(batch)

    def _collect(self, policy: Policy, sampler: Any) -> tuple[Batch, Array]:
        if isinstance(sampler, Replay):
            batch, rows = sampler.draw(self.batch_size, self._rng)
            return batch, sampler.logs._behaviour("OffPAC")[rows]
        weights = np.zeros_like(policy.weights)
        weights[policy.actions.numeric] = policy.weights[policy.actions.numeric]
        behaviour = replace(policy, weights=weights, log_std=np.asarray(policy.log_std) + np.log(2))
        batch = sampler.transitions(behaviour.actor(noisy=True), self.batch_size, self._rng)
        return batch, behaviour.distribution(batch.obs).log_prob(batch.actions)

    def _learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        pi, chi, v = self._pi(policy, step.phi), step.chi, self._value.weights
        log_ratios = pi.log_prob(step.actions) - self._log_behaviour[step.rows]
        rho = np.exp(np.minimum(log_ratios, np.log(_LARGEST_RATIO)))
        errors = step.errors(chi @ v, step.next_chi @ v, self.gamma)
        decay = rho * self.gamma * self.trace_decay
        z_v = traces["v"].add(rho[:, None] * chi, decay, step.t)
        z_theta = traces["theta"].add(rho[:, None] * pi.scores(step.actions), decay, step.t)

        h = self._memory.get("h", np.zeros_like(v))
        correction = (
            self.gamma * (1 - self.trace_decay) * (z_v @ h * ~step.terminated) @ step.next_chi
        )
        rate = self._critic_rate(z_v, self.critic_step_size)
        self._value.weights = v + rate * (errors @ z_v - correction)
        self._memory["h"] = h + self._h_share * rate * (errors @ z_v - chi @ h @ chi)
        self._move(policy, step.phi, errors @ z_theta, rho * errors, self.step_size)

    _h_share: ClassVar = 0.2  # the second weights' learning rate, over the critic's
