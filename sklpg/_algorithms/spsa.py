from .._base import GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import Count, Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


class SPSALearner(GradientLearner):
    n_directions = Parameter()

    def update(self, policy: Policy, f: Objective) -> None:
        self.check_population(self.n_directions)
        signs = self.rng.choice([-1.0, 1.0], (self.n_directions, policy.weights.size))
        self.ascend(spsa_gradient(f, policy.theta, self.radius * signs))


def spsa_gradient(f: Objective, theta: Array, offsets: Array) -> Array:
    plus, minus = f.mirrored(theta, offsets)
    return ((plus - minus)[:, None] / (2 * offsets)).mean(axis=0)


class SPSA(ParameterSpaceSearch):
    """Simultaneous perturbation stochastic approximation (Spall, 1992).

    Estimates the whole gradient from two returns, by moving every weight up or down at once. Its
    cost per update does not grow with the number of weights.

    Parameters
    ----------
    step_size : float
        The largest change of a weight, in units of the radius. It falls to a tenth over the
        budget.
    n_directions : int
        Estimates averaged per update.

    Examples
    --------
    >>> from sklpg import SPSA
    >>> SPSA(target_return=500, random_state=0).fit("CartPole-v1").n_steps_ < 1_000_000
    True
    """

    step_size: Positive = 1.0
    n_directions: Count = 8

    _learner = SPSALearner
