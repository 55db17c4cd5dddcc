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
        offsets = self.radius * self.orthogonal(n_directions)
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
        budget. With ``published`` it is the size of the first step, and the cap on later ones.
    n_directions : int or None
        Pairs per update. By default twice the number of weights, and 8 or more; for over 32
        weights, half their number up to 64. About as many pairs as weights amplifies noise.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - Ranks in place of returns (or ``use_ranks=False``), and the adaptive radius (or
      ``adapt_radius=False``).
    - The division of each step by the size of recent gradients. In its place comes the gain
      ``a / (k + 1 + k0)**0.602``, as in `SPSA`.

    Even then, the perturbations come in mirrored pairs, so the regression needs no intercept.

    References
    ----------
    - Peters and Schaal (2006). Policy gradient methods for robotics. IROS.

    Examples
    --------
    >>> from sklpg import FiniteDifferences
    >>> FiniteDifferences(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 1.0
    n_directions: OptionalCount = None

    _learner = RegressionLearner
