from abc import abstractmethod
from typing import Literal

import numpy as np

from .._base import AdvantageSearch, TrustRegionLearner
from .._experience import Batch
from .._maths import Adam
from .._parameters import AutoCount, AutoPositive, Count, Positive
from .._policies import Distribution, Policy
from .._training import Diagnostics, Forms, Parameter, State, by_budget
from .._utils import Array


class PPOLearner(TrustRegionLearner):
    step_size = Parameter(auto=by_budget(0.05, 0.02))
    target_kl, n_epochs = Parameter(auto=by_budget(0.1, 0.03)), Parameter()
    minibatch_size = Parameter(auto=lambda self: round(by_budget(100, 1024)(self)))
    adam = State(Adam())

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> Diagnostics:
        advantages, old_log_prob = self.advantages(batch), pi.log_prob(batch.actions)
        theta, n_minibatches = pi.theta, -(-len(batch) // self.minibatch_size)
        rates = self.decayed(self.step_size) * self.step_scale()
        if not self.published:  # or the noise fades before the mean has arrived
            rates[policy.weights.size :] /= 2
        for _ in range(self.n_epochs):
            for rows in np.array_split(self.rng.permutation(len(batch)), n_minibatches):
                new, actions = pi.at(theta, rows), batch.actions[rows]
                ratios = np.exp(np.minimum(new.log_prob(actions) - old_log_prob[rows], 20))
                gradient = self.gradient(pi, new, rows, actions, ratios, advantages[rows])
                theta = policy.within_bounds(theta + self.adam.step(gradient, rates))
            kl = pi.kl(pi.at(theta))
            if kl > 4 * self.target_kl and not self.published:
                break
        policy.theta = theta
        return self.conclude(kl, ratios)

    @abstractmethod
    def gradient(self, old: Distribution, new: Distribution, rows: Array, *steps: Array) -> Array:
        """Of the objective. ``old`` covers the whole batch, and ``new`` a minibatch's ``rows``."""

    @abstractmethod
    def conclude(self, kl: float, ratios: Array) -> Diagnostics: ...


class ClippedPPO(PPOLearner):
    clip_range = Parameter()

    def unused(self) -> dict[str, str]:
        return super().unused() | ({"target_kl": "in the published rule"} if self.published else {})

    def gradient(self, old: Distribution, new: Distribution, rows: Array, *steps: Array) -> Array:
        actions, ratios, advantages = steps
        weights = clipped_weights(ratios, advantages, self.clip_range)
        return new.gradient(actions, weights / len(rows))

    def conclude(self, kl: float, ratios: Array) -> Diagnostics:
        return {"clip_fraction": float(np.mean(np.abs(ratios - 1) > self.clip_range))}


class PenalizedPPO(PPOLearner):
    penalty = State(1.0)

    def gradient(self, old: Distribution, new: Distribution, rows: Array, *steps: Array) -> Array:
        actions, ratios, advantages = steps
        penalty = self.penalty * old.at(old.theta, rows).kl_gradient(new)
        return new.gradient(actions, ratios * advantages / len(rows)) - penalty

    def conclude(self, kl: float, ratios: Array) -> Diagnostics:
        if kl > 1.5 * self.target_kl:
            self.penalty = min(2 * self.penalty, 1e6)
        elif kl < self.target_kl / 1.5:
            self.penalty = max(self.penalty / 2, 1e-6)
        return {"penalty": self.penalty}


def clipped_weights(ratios: Array, advantages: Array, clip_range: float) -> Array:
    """What multiplies each score in the gradient of the clipped surrogate."""
    gone_far_enough = np.sign(advantages) * (ratios - 1) > clip_range
    return ratios * advantages * ~gone_far_enough


class PPO(AdvantageSearch):
    """Proximal policy optimisation (Schulman et al., 2017).

    On each batch, it runs several epochs of Adam to maximise the surrogate objective
    ``mean(ratio * advantage)``, where ``ratio`` is the probability of an action under the new
    policy divided by that under the policy that sampled it. Clipping the ratio, or a penalty on the
    KL divergence, keeps the two policies close.

    Parameters
    ----------
    step_size : float or "auto"
        Adam's learning rate. It decays to a tenth of this value by the end of the budget.
        ``"auto"`` is 0.05 for a :ref:`small budget <budgets>`, and 0.02 for a large one.
    objective : {"clip", "penalty"}
        The clipped surrogate, or the adaptive KL penalty.
    clip_range : float
        With ``objective="clip"``, the probability ratio is clipped to within this distance of 1.
    target_kl : float or "auto"
        The KL divergence per batch that the adaptive penalty aims for. With either objective, the
        epochs stop early if the divergence reaches four times this value, unless
        ``published=True``. ``"auto"`` is 0.1 for a :ref:`small budget <budgets>`, and 0.03 for a
        large one.
    n_epochs : int
        Passes over each batch.
    minibatch_size : int or "auto"
        The number of environment steps in each minibatch. ``"auto"`` is 100 for a
        :ref:`small budget <budgets>`, and 1024 for a large one.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Stopping the epochs early.
    - Scaling the update of a Gaussian policy's mean by its standard deviation.
    - Halving the learning rate of the log standard deviations.
    - Skipping batches in which every step has the same reward.

    Even with ``published=True``, advantages are standardised. The critic is fitted separately from
    the policy, and there is no entropy bonus.

    References
    ----------
    - Schulman, Wolski, Dhariwal, Radford and Klimov (2017). Proximal policy optimization
      algorithms. arXiv:1707.06347.
    - Schulman, Moritz, Levine, Jordan and Abbeel (2016). High-dimensional continuous control using
      generalized advantage estimation. ICLR.

    Examples
    --------
    >>> from sklpg import PPO
    >>> PPO(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    objective: Literal["clip", "penalty"] = "clip"
    clip_range: Positive = 0.2
    target_kl: AutoPositive = "auto"
    n_epochs: Count = 6
    minibatch_size: AutoCount = "auto"

    _learner = Forms("objective", clip=ClippedPPO, penalty=PenalizedPPO)
