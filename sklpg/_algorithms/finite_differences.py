import numpy as np

from .._base import GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import OptionalCount, Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


class RegressionLearner(GradientLearner):
    n_directions = Parameter()

    def update(self, policy: Policy, f: Objective) -> None:
        size = policy.weights.size
        n_directions = self.n_directions or (max(2 * size, 8) if size <= 32 else min(size // 2, 64))
        offsets = self.radius * self.normal(n_directions)
        self.ascend(regression_gradient(f, policy.theta, offsets))


def regression_gradient(f: Objective, theta: Array, offsets: Array) -> Array:
    plus, minus = f.mirrored(theta, offsets)
    return np.linalg.lstsq(offsets, (plus - minus) / 2, rcond=None)[0]


class FiniteDifferences(ParameterSpaceSearch):
    """The gradient by regression on random perturbations (Peters and Schaal, 2006).

    Fits a plane to the differences between the returns of mirrored pairs, and climbs it.

    Parameters
    ----------
    step_size : float
        The largest change of a weight, in units of the radius. It falls to a tenth over the
        budget.
    n_directions : int or None
        Pairs per update. By default twice the number of weights, and 8 or more; for over 32
        weights, half their number up to 64. About as many pairs as weights amplifies noise.

    Examples
    --------
    >>> from sklpg import FiniteDifferences
    >>> FiniteDifferences(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 1.0
    n_directions: OptionalCount = None

    _learner = RegressionLearner
