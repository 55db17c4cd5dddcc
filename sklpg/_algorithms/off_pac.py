from dataclasses import replace

import numpy as np

from .._base import OnlineLearner, PolicySearch, Traces, Transition
from .._experience import Batch
from .._maths.importance import effective_sample_size
from .._parameters import AutoFraction, Count, Fraction, Positive, Steps
from .._policies import Policy
from .._training import Diagnostics, Learner, Parameter, State, TaskTags

_LARGEST_RATIO = 100.0


def default_gamma(learner: Learner) -> float:
    """A long horizon magnifies a critic's errors, and the policy then samples by them."""
    exact = learner.policy.observations.is_one_hot
    return 0.99 if exact or learner.experience.log or learner.published else 0.97


class OffPACLearner(OnlineLearner):
    tags = TaskTags(stochastic=True, logs=True, needs_probabilities=True)
    critic_step_size, trace_decay, gamma = Parameter(), Parameter(), Parameter(auto=default_gamma)
    h = State(0.0)
    h_share = 0.2  # the learning rate of h, over the critic's

    def start(self) -> None:
        if self.policy.log_std is None:
            self.policy.add_noise()

    def iterate(self) -> Diagnostics:
        policy, fixed = self.policy, self.experience.log and not self.published
        batch, before = self.collect(policy), policy.copy()
        for step, traces in self.replay(policy, batch):
            self.learn(policy, step, traces)
            if fixed:  # a narrower policy would find no actions like its own
                policy.log_std = before.log_std
        if fixed and _support(policy, batch) < min(0.3, _support(before, batch)):
            policy.restore(before)
        return {"entropy": policy.distribution(batch.obs, masks=batch.masks).entropy()}

    def collect(self, policy: Policy) -> Batch:
        self.experience.check_memory(self.batch_size, len(policy.mean))
        weights = policy.weights * (0 if self.published else 0.5)
        weights[policy.actions.numeric] = policy.weights[policy.actions.numeric]
        behaviour = replace(policy, weights=weights, log_std=np.asarray(policy.log_std) + np.log(2))
        batch = self.experience.transitions(behaviour.actor(noisy=True), self.batch_size, self.rng)
        if batch.log_prob is None:
            batch.log_prob = behaviour.distribution(batch.obs, masks=batch.masks).log_prob(
                batch.actions
            )
        return batch

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        pi, chi, v = self.pi(policy, step.phi, step.masks), step.chi, self.value.weights
        log_ratios = pi.log_prob(step.actions) - step.log_prob
        rho = np.exp(
            log_ratios if self.published else np.minimum(log_ratios, np.log(_LARGEST_RATIO))
        )
        errors = step.errors(chi @ v, step.next_chi @ v, self.gamma)
        decay = rho * self.gamma * self.trace_decay
        z_v = traces["v"].add(rho[:, None] * chi, decay, step.t)
        z_theta = traces["theta"].add(rho[:, None] * pi.scores(step.actions), decay, step.t)

        h = self.h + np.zeros_like(v)
        correction = (
            self.gamma * (1 - self.trace_decay) * (z_v @ h * ~step.terminated) @ step.next_chi
        )
        # A rate that shrinks with the trace is safer, but depends on the action, and so has a bias.
        rate = self.critic_rate(chi if self.published else z_v, self.critic_step_size)
        self.value.weights = v + rate * (errors @ z_v - correction)
        self.h = h + self.h_share * rate * (errors @ z_v - chi @ h @ chi)
        self.move(policy, step.phi, errors @ z_theta, rho * errors, self.step_size)


def _support(policy: Policy, batch: Batch) -> float:
    """The share of the logged steps that count. Far from the logs the gradient is noise."""
    log_ratios = (
        policy.distribution(batch.obs, masks=batch.masks).log_prob(batch.actions) - batch.log_prob
    )
    return effective_sample_size(log_ratios) / len(batch)


class OffPAC(PolicySearch):
    """Off-policy actor-critic (Degris, White and Sutton, 2012).

    It learns from the steps of a different policy, the behaviour policy, and corrects for the
    difference with importance ratios. Its GTD(lambda) critic stays stable off-policy. On an
    environment, the behaviour policy is a noisier copy of the learned one, with half the logits or
    twice the standard deviations. It can also fit on logged `Episodes`, and then keeps the policy
    close enough to the logged actions for the importance ratios to be reliable.

    Parameters
    ----------
    step_size : float
        The actor's learning rate. It is divided by the mean squared norm of the features and by the
        typical size of the temporal-difference (TD) errors. It decays to a tenth of this value by
        the end of the budget.
    critic_step_size : float
        The critic's learning rate. It is divided by the mean squared norm of the critic's features.
    trace_decay : float
        The decay rate lambda of the eligibility traces. Keep it low, because the importance ratios
        multiply along a trace, which raises the variance.
    gamma : float or "auto"
        The discount. ``"auto"`` is 0.97, or 0.99 on logs and for ``Discrete`` observations.
    batch_size : int
        Steps sampled at a time, and per row of ``history_``.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - For discrete actions, a behaviour policy that follows the learned one. A uniformly random one
      is used instead.
    - Clipping the importance ratios at 100.
    - Dividing the actor's step by the running size of the TD errors.
    - Scaling the update of a Gaussian policy's mean by its standard deviation.
    - Shortening the critic's step when its trace is large.
    - On logs, keeping the policy's standard deviation fixed, and undoing updates that move too far
      from the logged actions.

    Even with ``published=True``, the behaviour policy for ``Box`` actions follows the mean of the
    learned policy from batch to batch. For a fixed behaviour policy, fit on `Episodes`. The traces
    are reset at each batch.

    References
    ----------
    - Degris, White and Sutton (2012). Off-policy actor-critic. ICML.

    Examples
    --------
    >>> from sklpg import OffPAC
    >>> OffPAC(total_steps=5000, random_state=0).fit("FrozenLake-v1").predict_proba(0).shape
    (4,)
    """

    step_size: Positive = 0.05
    total_steps: Steps = 500_000
    critic_step_size: Positive = 0.1
    trace_decay: Fraction = 0.2
    gamma: AutoFraction = "auto"
    batch_size: Count = 2048

    _learner = OffPACLearner
