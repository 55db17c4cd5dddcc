import numpy as np

from .._base import WITH_FEW_RBFS, GradientLearner, Objective, ParameterSpaceSearch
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
    """Finite-difference policy gradient from random perturbations (Peters and Schaal, 2006).

    Each update applies random perturbations to the weights, once with each sign. It estimates the
    gradient by linear regression on the differences between the returns of these pairs, and takes a
    step along it.

    Parameters
    ----------
    step_size : float
        The largest change of any weight in an update, as a multiple of ``radius``. It decays to a
        tenth of this value by the end of the budget. With ``published=True`` it is the size of the
        first step, and an upper limit on later ones.
    n_directions : int or None
        The number of pairs of perturbations per update. By default it is chosen from the number of
        weights. Avoid a value close to the number of weights, at which the regression amplifies
        noise.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``).
    - Dividing each step by the size of recent gradients. Update ``k`` uses the gain
      ``a / (k + 1 + k0)**0.602`` instead, as in `SPSA`.

    Even with ``published=True``, the perturbations come in pairs of opposite sign, so the
    regression needs no intercept.

    References
    ----------
    - Peters and Schaal (2006). Policy gradient methods for robotics. IROS.

    Examples
    --------
    >>> from sklpg import FiniteDifferences
    >>> FiniteDifferences(target_return=475, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 1.0
    n_directions: OptionalCount = None

    _named_parts = WITH_FEW_RBFS
    _learner = RegressionLearner
