import numpy as np

from .._base import AdvantageLearner, AdvantageSearch
from .._experience import Batch
from .._maths import backtrack, conjugate_gradients, kl_step
from .._parameters import Count, OptionalNonNegative, Positive
from .._policies import Distribution, Fisher, Policy, default_damping
from .._training import Parameter
from .._utils import Array


class TRPOLearner(AdvantageLearner):
    damping, cg_iterations = Parameter(), Parameter()

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        weights = self.advantages(batch) / len(batch)
        max_kl, old_log_prob = self.decayed(self.step_size), pi.log_prob(batch.actions)

        def acceptable(step: Array) -> bool:
            new = pi.at(policy.within_bounds(pi.theta + step))
            ratios = np.exp(new.log_prob(batch.actions) - old_log_prob)
            return pi.kl(new) <= max_kl and ratios @ weights > weights.sum()

        damping = default_damping(policy) if self.damping is None else self.damping
        fisher, gradient = Fisher(pi, damping), pi.gradient(batch.actions, weights)
        direction = conjugate_gradients(fisher.dot, gradient, self.cg_iterations)
        full_step = kl_step(direction, fisher.dot, max_kl)
        policy.theta += backtrack(full_step, acceptable)


class TRPO(AdvantageSearch):
    """Trust region policy optimisation (Schulman et al., 2015).

    Finds the natural gradient by conjugate gradients. A line search then shortens the step until
    it improves the surrogate ``mean(ratio * advantage)`` and keeps within the KL bound.

    Parameters
    ----------
    step_size : float
        The bound on the KL divergence between successive policies. It falls to a tenth over the
        budget.
    damping : float or None
        Added to the diagonal of the Fisher matrix, which also shortens the step. By default it is 1
        for ``Box`` actions on whitened features, and otherwise 0.03.
    cg_iterations : int
        The most iterations of conjugate gradients.

    Examples
    --------
    >>> from sklpg import TRPO
    >>> TRPO(features="rbf", random_state=0).fit("Pendulum-v1").score("Pendulum-v1") > -200
    True
    """

    step_size: Positive = 0.03
    damping: OptionalNonNegative = None
    cg_iterations: Count = 20

    _learner = TRPOLearner
