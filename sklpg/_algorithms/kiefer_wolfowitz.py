from scipy.sparse import identity

from .._base import WITH_FEW_RBFS, GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


def default_ranks(learner: GradientLearner) -> bool:
    """Most basis functions hardly change a return, and ranks would move their weights as far."""
    return not (learner.published or learner.has_a_basis)


class CentralDifferences(GradientLearner):
    use_ranks = Parameter(auto=default_ranks)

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

    It estimates the gradient by perturbing one weight at a time, up and down. Each update therefore
    evaluates two policies per weight, so the method suits policies with few weights.

    Parameters
    ----------
    step_size : float
        The largest change of any weight in an update, as a multiple of ``radius``. It decays to a
        tenth of this value by the end of the budget. With ``published=True`` it is the size of the
        first step, and an upper limit on later ones.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``). Ranks largely
      lose the relative sizes of the gradient's components, so by default they are not used on
      decorrelated RBF or Fourier features.
    - Dividing each step by the size of recent gradients. Update ``k`` uses the gain
      ``a / (k + 1 + k0)**0.602`` and the perturbation ``radius / (k + 1)**0.101`` instead.

    With ``published=True``, the constant ``a`` is set from the first gradient, and no step is
    longer than the first. If the initial policy leaves the plant unstable, that gradient is very
    large and later steps become very short, so give a stabilising ``initial_policy``.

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
    >>> KieferWolfowitz(target_return=475, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 0.7

    _named_parts = WITH_FEW_RBFS
    _learner = CentralDifferences
