import numpy as np

from .._base import GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import Positive
from .._policies import Policy
from .._utils import Array


class CentralDifferences(GradientLearner):
    def update(self, policy: Policy, f: Objective) -> None:
        self.check_population(policy.weights.size)
        self.ascend(central_gradient(f, policy.theta, self.radius))


def central_gradient(f: Objective, theta: Array, radius: float) -> Array:
    plus, minus = f.mirrored(theta, radius * np.eye(len(theta)))
    return (plus - minus) / (2 * radius)


class KieferWolfowitz(ParameterSpaceSearch):
    """Stochastic approximation by central differences (Kiefer and Wolfowitz, 1952; Blum, 1954).

    Moves one weight at a time up and down. That takes two returns per weight, so it suits small
    policies.

    Parameters
    ----------
    step_size : float
        The largest change of a weight, in units of the radius. It falls to a tenth over the
        budget.

    Examples
    --------
    >>> from sklpg import KieferWolfowitz
    >>> KieferWolfowitz(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 1.0

    _learner = CentralDifferences
