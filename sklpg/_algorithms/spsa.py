from .._base import WITH_FEW_RBFS, GradientLearner, Objective, ParameterSpaceSearch
from .._parameters import AutoCount, Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


class SPSALearner(GradientLearner):
    n_directions = Parameter(auto=lambda self: self.n_pairs(8))

    def update(self, policy: Policy, f: Objective) -> None:
        signs = self.signs(self.n_directions)
        self.ascend(spsa_gradient(f, policy.theta, self.perturbation() * signs))


def spsa_gradient(f: Objective, theta: Array, offsets: Array) -> Array:
    plus, minus = f.mirrored(theta, offsets)
    return ((plus - minus)[:, None] / (2 * offsets)).mean(axis=0)


class SPSA(ParameterSpaceSearch):
    """Simultaneous perturbation stochastic approximation (Spall, 1992).

    It estimates the whole gradient from the returns of two policies, by perturbing all weights at
    once, each up or down at random. The number of episodes per estimate therefore does not grow
    with the number of weights.

    Parameters
    ----------
    step_size : float
        The largest change of any weight in an update, as a multiple of ``radius``. It decays to a
        tenth of this value by the end of the budget. With ``published=True`` it is the size of the
        first step, and an upper limit on later ones.
    n_directions : int or "auto"
        Estimates averaged per update. ``"auto"`` is 8, or fewer on a :ref:`small budget <budgets>`.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``).
    - Dividing each step by the size of recent gradients. Update ``k`` uses the gain
      ``a / (k + 1 + k0)**0.602`` and the perturbation ``radius / (k + 1)**0.101`` instead.

    With ``published=True``, the constant ``a`` is set from the first gradient, and no step is
    longer than the first. If the initial policy leaves the plant unstable, that gradient is very
    large and later steps become very short, so give a stabilising ``initial_policy``.
    ``n_directions=1`` gives the basic algorithm, with two returns per update.

    References
    ----------
    - Spall (1992). Multivariate stochastic approximation using a simultaneous perturbation gradient
      approximation. IEEE Transactions on Automatic Control 37.
    - Spall (1998). Implementation of the simultaneous perturbation algorithm for stochastic
      optimization. IEEE Transactions on Aerospace and Electronic Systems 34.

    Examples
    --------
    >>> from sklpg import SPSA
    >>> SPSA(target_return=475, random_state=0).fit("CartPole-v1").n_steps_ < 1_000_000
    True
    """

    step_size: Positive = 1.4
    n_directions: AutoCount = "auto"

    _named_parts = WITH_FEW_RBFS
    _learner = SPSALearner
