from scipy.sparse import identity

from .._base import GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import Positive
from .._policies import Policy
from .._utils import Array


class CentralDifferences(GradientLearner):
    def n_moved(self) -> float:
        return 1 / len(self.policy.weights)

    def update(self, policy: Policy, f: Objective) -> None:
        self.check_population(policy.weights.size // 2)
        self.ascend(central_gradient(f, policy.theta, self.perturbation()))


def central_gradient(f: Objective, theta: Array, radius: float) -> Array:
    plus, minus = f.mirrored(theta, radius * identity(len(theta), format="csr"))
    return (plus - minus) / (2 * radius)


class KieferWolfowitz(ParameterSpaceSearch):
    """Stochastic approximation by central differences (Kiefer and Wolfowitz, 1952; Blum, 1954).

    Moves one weight at a time up and down. That takes two returns per weight, so it suits small
    policies.

    Parameters
    ----------
    step_size : float
        The largest change of a weight, in units of the radius. It falls to a tenth over the
        budget. With ``published`` it is the size of the first step, and the cap on later ones.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - Ranks in place of returns (or ``use_ranks=False``), and the adaptive radius (or
      ``adapt_radius=False``). Ranks keep little of the proportions of the gradient.
    - The division of each step by the size of recent gradients. In its place come the gain
      ``a / (k + 1 + k0)**0.602`` and the perturbation ``radius / (k + 1)**0.101``.

    Even then, the first gradient sets ``a``, so a start on an unstable plant leaves later steps
    very short: give a stabilising ``initial_policy``. No step is longer than the first.

    References
    ----------
    - Kiefer and Wolfowitz (1952). Stochastic estimation of the maximum of a regression function.
      Annals of Mathematical Statistics 23.
    - Blum (1954). Multidimensional stochastic approximation methods. Annals of Mathematical
      Statistics 25.
    - Spall (1998). Implementation of the simultaneous perturbation algorithm for stochastic
      optimization. IEEE Transactions on Aerospace and Electronic Systems 34.

    Examples
    --------
    >>> from sklpg import KieferWolfowitz
    >>> KieferWolfowitz(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 0.7

    _learner = CentralDifferences
