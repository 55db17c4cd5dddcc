from .._base.action_noise import AdvantageLearner, AdvantageSearch, default_damping
from .._experience import Batch
from .._parameters import AutoPositive, OptionalNonNegative
from .._policies import Distribution, Fisher, Policy
from .._training import Parameter, by_budget


class NPGLearner(AdvantageLearner):
    step_size = Parameter(auto=by_budget(0.15, 0.03))
    damping = Parameter(auto=default_damping)

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = pi.gradient(batch.actions, self.advantages(batch) / len(batch))
        fisher = Fisher(pi, self.damping)
        policy.theta += self.natural_step(pi, fisher, fisher.solve(gradient))


class NPG(AdvantageSearch):
    """Natural policy gradient (Kakade, 2001), with each step sized by KL divergence.

    Moves along ``d = inv(F) @ g``, where ``g`` is the policy gradient and ``F`` the Fisher matrix,
    by ``sqrt(2 * step_size / (d @ F @ d))``. That sizes the step by its effect on the
    actions, which makes this a good first choice.

    Parameters
    ----------
    step_size : float or "auto"
        The KL divergence between successive policies. It falls to a tenth over the budget. Lower it
        if returns collapse. ``"auto"`` is 0.15 for a :ref:`small budget <budgets>`, and 0.03 for a
        large one.
    damping : float or None
        Added to the diagonal of the Fisher matrix, which also shortens the step. By default it is 1
        for ``Box`` actions on whitened features, and otherwise 0.03; with ``published``, 0.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - The damping (or ``damping=0``). With damping, the step depends on how the features are scaled
      and mixed; the natural gradient itself does not.
    - The line search that holds the true KL divergence to 1.5 times ``step_size``.
    - The skipping of batches in which all steps pay the same.

    Even then, the step is sized by KL divergence, where the paper has a learning rate. Advantages
    are standardised, and come from GAE.

    References
    ----------
    - Kakade (2001). A natural policy gradient. NIPS 14.
    - Schulman, Moritz, Levine, Jordan and Abbeel (2016). High-dimensional continuous control using
      generalized advantage estimation. ICLR.

    Examples
    --------
    >>> from sklpg import NPG
    >>> NPG(random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    damping: OptionalNonNegative = None

    _learner = NPGLearner
