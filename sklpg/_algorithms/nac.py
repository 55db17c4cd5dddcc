from typing import Literal

import numpy as np

from .._base import ActionLearner, ActionSpaceSearch
from .._base.action_noise import default_gamma
from .._base.online import OnlineActor, OnlineLearner, Traces, Transition, zero_theta
from .._experience import Batch
from .._maths import successors
from .._maths.temporal import lstd, step_size_for
from .._parameters import Count, Fraction, NonNegative, Positive
from .._policies import Distribution, Fisher, Policy
from .._training import Diagnostics, Forms, Parameter, State
from .._utils import Array, check_size


class LeastSquaresNAC(ActionLearner, OnlineLearner):
    survey_steps = 512
    trace_decay, damping = Parameter(), Parameter()

    def collect(self) -> Batch:
        size = len(self.policy.theta) + 2 * self.policy.observations.size
        advice = "Use NPG, which needs no such matrix."
        check_size("The number of unknowns in LSTD-Q", size, "unknowns", advice)
        self.experience.check_memory(self.batch_size, size)
        batch = self.experience.transitions(self.actor(), self.batch_size, self.rng)
        self.adapt(self.policy, batch.all_obs)
        return batch

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> Diagnostics:
        w = self.natural_gradient(pi, batch, self.value.basis(batch.all_obs).astype(float))
        if self.is_informative(batch):
            policy.theta += self.natural_step(pi, Fisher(pi, self.damping), w)
        return {"gamma": self.gamma_used}

    def natural_gradient(self, pi: Distribution, batch: Batch, chi: Array) -> Array:
        psi, v = pi.scores(batch.actions), self.value.weights
        chi, next_chi = chi[: len(batch)], successors(chi, batch.terminated, batch.ends)
        x, next_x = np.hstack([chi, psi]), np.hstack([next_chi, np.zeros_like(psi)])
        gamma, low, high = self.gamma, min(batch.rewards.min(), 0), max(batch.rewards.max(), 0)
        for _ in range(5):
            # Solving for the change in v lets the damping pull towards the last values, not 0.
            errors = batch.rewards + (gamma * next_chi - chi) @ v
            solution = lstd(x, next_x, errors, batch.ends, gamma, self.trace_decay, self.damping)
            rate = (1 - gamma) * np.percentile(chi @ (v + solution[: len(v)]), [10, 90])
            slack = 0.2 * np.abs(batch.rewards).mean()
            self.gamma_used = gamma
            if self.published or (low - slack <= rate[0] and rate[1] <= high + slack):
                break
            # These rewards cannot give such values: the plant diverges. Look less far ahead.
            gamma = max(0.0, 1 - 3 * (1 - gamma))
        self.value.weights = v + solution[: len(v)]
        return solution[len(v) :]


class IncrementalNAC(OnlineActor):
    gamma = Parameter(auto=default_gamma)
    w = State(zero_theta)

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        psi, v = self.pi(policy, step.phi, step.masks).scores(step.actions), self.value.weights
        errors = step.errors(step.chi @ v, step.next_chi @ v, self.gamma)
        self.move_critic(step, errors, self.critic_step_size)
        rate = step_size_for(psi, self.critic_step_size / 10, self.phi_square / 4)
        self.w = self.w + rate * ((errors - psi @ self.w) * (step.t >= 0)) @ psi
        # w is natural already, so it must not shrink with the noise as a plain gradient does.
        increment = len(psi) * self.w / self.step_scale() ** 2
        self.move(policy, step.phi, increment, errors, self.step_size / 30)


class NAC(ActionSpaceSearch):
    """Natural actor-critic (Peters and Schaal, 2008).

    The critic is ``Q(s, a) = v @ chi(s) + w @ score(s, a)``, where ``chi(s)`` are features of the
    state, and ``score(s, a)`` is the gradient of the log-probability of the action. The fitted
    ``w`` is the natural gradient, along which the policy moves.

    Parameters
    ----------
    step_size : float
        The size of an update, measured as the KL divergence between successive policies. In the
        incremental form it is a learning rate instead. It decays to a tenth of this value by the
        end of the budget.
    form : {"lstd", "incremental"}
        ``"lstd"`` solves for the critic on each batch by least-squares temporal differences,
        LSTD-Q(lambda). ``"incremental"`` updates the critic and the actor after every step
        (Bhatnagar et al., 2009).
    trace_decay : float
        The decay rate lambda of the eligibility traces. At 0 the value estimates bootstrap after
        one step, and at 1 they use whole returns.
    damping : float
        Added to the diagonal of LSTD's matrix.
    batch_size : int
        Environment steps per update.
    critic_step_size : float
        In the incremental form, the critic's learning rate.

    Notes
    -----
    The default form is the algorithm of Peters and Schaal. ``published=True`` turns off the
    :doc:`additions shared by the estimators </algorithms/index>`, and also the following:

    - Lowering ``gamma`` for one batch, if the critic's values are larger than the batch's rewards
      could explain. ``history_["gamma"]`` records the discount factor that was used.
    - The line search that limits the actual KL divergence to 1.5 times ``step_size``.
    - Skipping batches in which every step has the same reward.
    - In the incremental form, dividing the actor's step by the running size of the TD errors.

    The damping, which pulls ``v`` towards its previous value and ``w`` towards 0, remains unless
    you set ``damping=0``. Even with ``published=True``, the length of a step is set by the KL
    divergence, and LSTD starts afresh on each batch. The incremental form maximises the discounted
    return, whereas its paper uses the average reward. Its actor's learning rate is
    ``step_size / 30``.

    References
    ----------
    - Peters and Schaal (2008). Natural actor-critic. Neurocomputing 71.
    - Bhatnagar, Sutton, Ghavamzadeh and Lee (2009). Natural actor-critic algorithms. Automatica 45.

    Examples
    --------
    >>> from sklpg import NAC
    >>> NAC(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.03
    form: Literal["lstd", "incremental"] = "lstd"
    trace_decay: Fraction = 0.9
    damping: NonNegative = 0.03
    batch_size: Count = 2048
    critic_step_size: Positive = 0.03

    _learner = Forms("form", lstd=LeastSquaresNAC, incremental=IncrementalNAC)
