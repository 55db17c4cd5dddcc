import numpy as np

from .._base.action_noise import AdvantageSearch, TrustRegionLearner, default_damping
from .._experience import Batch
from .._maths import backtrack, conjugate_gradients, kl_step
from .._parameters import AutoPositive, Count, OptionalNonNegative
from .._policies import Distribution, Fisher, Policy
from .._training import Parameter, by_budget
from .._utils import Array


class TRPOLearner(TrustRegionLearner):
    step_size = Parameter(auto=by_budget(0.15, 0.03))
    damping, cg_iterations = Parameter(auto=default_damping), Parameter()

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        weights = self.advantages(batch) / len(batch)
        max_kl, old_log_prob = self.decayed(self.step_size), pi.log_prob(batch.actions)

        def acceptable(step: Array) -> bool:
            new = pi.at(policy.within_bounds(pi.theta + step))
            ratios = np.exp(new.log_prob(batch.actions) - old_log_prob)
            return pi.kl(new) <= max_kl and ratios @ weights > weights.sum()

        fisher, gradient = Fisher(pi, self.damping), pi.gradient(batch.actions, weights)
        direction = conjugate_gradients(fisher.dot, gradient, self.cg_iterations)
        full_step = kl_step(direction, fisher.dot, max_kl)
        policy.theta += backtrack(full_step, acceptable)


class TRPO(AdvantageSearch):
    """Trust region policy optimisation (Schulman et al., 2015).

    It computes the natural gradient by conjugate gradients. A line search then shortens the step
    until it keeps within the KL bound and improves the surrogate objective
    ``mean(ratio * advantage)``, where ``ratio`` is the probability of an action under the new
    policy divided by that under the old one.

    Parameters
    ----------
    step_size : float or "auto"
        The bound on the KL divergence between successive policies. It decays to a tenth of this
        value by the end of the budget. ``"auto"`` is 0.15 for a :ref:`small budget <budgets>`, and
        0.03 for a large one.
    damping : float or None
        A constant that is added to the diagonal of the Fisher matrix, which regularises the step
        and shortens it. By default it is 1 for ``Box`` actions on whitened features, and otherwise
        0.03. With ``published=True`` the default is 0.
    cg_iterations : int
        The maximum number of conjugate-gradient iterations.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The damping, which ``damping=0`` also turns off.
    - Skipping batches in which every step has the same reward.

    Even with ``published=True``, advantages are standardised, and come from generalised advantage
    estimation (GAE). The paper uses sampled returns. ``gae_lambda=1`` gives those, with the
    critic's values subtracted as a baseline.

    References
    ----------
    - Schulman, Levine, Abbeel, Jordan and Moritz (2015). Trust region policy optimization. ICML.
    - Schulman, Moritz, Levine, Jordan and Abbeel (2016). High-dimensional continuous control using
      generalized advantage estimation. ICLR.

    Examples
    --------
    >>> from sklpg import TRPO
    >>> trpo = TRPO(features="rbf", target_return=-200, random_state=0).fit("Pendulum-v1")
    >>> trpo.score("Pendulum-v1") > -250
    True
    """

    step_size: AutoPositive = "auto"
    damping: OptionalNonNegative = None
    cg_iterations: Count = 20

    _learner = TRPOLearner
