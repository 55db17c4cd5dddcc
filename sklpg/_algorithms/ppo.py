from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._base.action_space import AdvantageSearch
from .._base.estimator import Diagnostics
from .._maths.steps import Adam
from .._parameters import Count, Positive
from .._policies import Distribution, Policy
from .._sampling import Batch, Sampler
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class PPO(AdvantageSearch):
    """Proximal policy optimisation (Schulman et al., 2017).

    Takes several epochs of Adam steps on each batch, up the surrogate ``mean(ratio * advantage)``.
    Clipping the ratio, or a penalty on the KL divergence, keeps the policy near the one that
    drew the batch.

    Parameters
    ----------
    step_size : float
        Adam's learning rate. It falls to a tenth over the budget.
    objective : {"clip", "penalty"}
        The clipped surrogate, or the adaptive KL penalty.
    clip_range : float
        With ``"clip"``, how far from 1 a probability ratio still earns credit.
    target_kl : float
        The KL divergence per batch that ``"penalty"`` adapts to. With either objective the epochs
        end early at four times this.
    n_epochs : int
        Passes over each batch.
    minibatch_size : int
        Steps per gradient.

    Examples
    --------
    >>> from sklpg import PPO
    >>> PPO(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.02
    objective: Literal["clip", "penalty"] = "clip"
    clip_range: Positive = 0.2
    target_kl: Positive = 0.03
    n_epochs: Count = 6
    minibatch_size: Count = 1024

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._adam, self._penalty = Adam(), 1.0

    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> Diagnostics:
        advantages, old_log_prob = self._advantages(batch), pi.log_prob(batch.actions)
        theta, n_minibatches = pi.theta, -(-len(batch) // self.minibatch_size)
        rates = self._decayed(self.step_size) * policy.step_scale()
        rates[policy.weights.size :] /= 2  # or the noise fades before the mean has arrived
        for _ in range(self.n_epochs):
            for rows in np.array_split(self._rng.permutation(len(batch)), n_minibatches):
                new, actions = pi.at(theta, rows), batch.actions[rows]
                ratios = np.exp(np.minimum(new.log_prob(actions) - old_log_prob[rows], 20))
                gradient = self._gradient(pi, new, rows, actions, ratios, advantages[rows])
                theta = policy.within_bounds(theta + self._adam.step(gradient, rates))
            kl = pi.kl(pi.at(theta))
            if kl > 4 * self.target_kl:
                break
        policy.theta = theta
        if self.objective == "clip":
            return {"clip_fraction": float(np.mean(np.abs(ratios - 1) > self.clip_range))}
        if kl > 1.5 * self.target_kl:
            self._penalty = min(2 * self._penalty, 1e6)
        elif kl < self.target_kl / 1.5:
            self._penalty = max(self._penalty / 2, 1e-6)
        return {"penalty": self._penalty}

    def _gradient(
        self,
        old: Distribution,
        new: Distribution,
        rows: Array,
        actions: Array,
        ratios: Array,
        advantages: Array,
    ) -> Array:
        """Of the objective on a minibatch. ``old`` covers the whole batch, and ``new`` its rows."""
        if self.objective == "clip":
            weights = clipped_weights(ratios, advantages, self.clip_range)
            return new.gradient(actions, weights / len(rows))
        penalty = self._penalty * old.at(old.theta, rows).kl_gradient(new)
        return new.gradient(actions, ratios * advantages / len(rows)) - penalty


def clipped_weights(ratios: Array, advantages: Array, clip_range: float) -> Array:
    """What multiplies each score in the gradient of the clipped surrogate."""
    gone_far_enough = np.sign(advantages) * (ratios - 1) > clip_range
    return ratios * advantages * ~gone_far_enough
