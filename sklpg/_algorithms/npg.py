from .._base import AdvantageLearner, AdvantageSearch
from .._experience import Batch
from .._parameters import OptionalNonNegative, Positive
from .._policies import Distribution, Fisher, Policy, default_damping
from .._training import Parameter


class NPGLearner(AdvantageLearner):
    damping = Parameter()

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = pi.gradient(batch.actions, self.advantages(batch) / len(batch))
        damping = default_damping(policy) if self.damping is None else self.damping
        fisher = Fisher(pi, damping)
        policy.theta += self.natural_step(pi, fisher, fisher.solve(gradient))


class NPG(AdvantageSearch):
    """Natural policy gradient (Kakade, 2001), with each step sized by KL divergence.

    Moves along ``d = inv(F) @ g``, where ``g`` is the policy gradient and ``F`` the Fisher matrix,
    by ``sqrt(2 * step_size / (d @ F @ d))``. The step does not depend on how the policy is
    parametrised, which makes this a good first choice.

    Parameters
    ----------
    step_size : float
        The KL divergence between successive policies. It falls to a tenth over the budget. Lower
        it if returns collapse.
    damping : float or None
        Added to the diagonal of the Fisher matrix, which also shortens the step. By default it is 1
        for ``Box`` actions on whitened features, and otherwise 0.03.

    Examples
    --------
    >>> from sklpg import NPG
    >>> NPG(random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.03
    damping: OptionalNonNegative = None

    _learner = NPGLearner
