from .._base import GradientLearner, Objective, ParameterSpaceSearch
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

    Estimates the whole gradient from two returns, by moving every weight up or down at once. Its
    cost per update does not grow with the number of weights.

    Parameters
    ----------
    step_size : float
        The largest change of a weight, in units of the radius. It falls to a tenth over the
        budget. With ``published`` it is the size of the first step, and the cap on later ones.
    n_directions : int or "auto"
        Estimates averaged per update. ``"auto"`` is 8, or fewer on a :ref:`small budget <budgets>`.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - Ranks in place of returns (or ``use_ranks=False``), and the adaptive radius (or
      ``adapt_radius=False``).
    - The division of each step by the size of recent gradients. In its place come the gain
      ``a / (k + 1 + k0)**0.602`` and the perturbation ``radius / (k + 1)**0.101``.

    Even then, the first gradient sets ``a``, so a start on an unstable plant leaves later steps
    very short: give a stabilising ``initial_policy``. No step is longer than the first.
    ``n_directions=1`` gives the basic rule, with two returns per update.

    References
    ----------
    - Spall (1992). Multivariate stochastic approximation using a simultaneous perturbation gradient
      approximation. IEEE Transactions on Automatic Control 37.
    - Spall (1998). Implementation of the simultaneous perturbation algorithm for stochastic
      optimization. IEEE Transactions on Aerospace and Electronic Systems 34.

    Examples
    --------
    >>> from sklpg import SPSA
    >>> SPSA(target_return=500, random_state=0).fit("CartPole-v1").n_steps_ < 1_000_000
    True
    """

    step_size: Positive = 1.4
    n_directions: AutoCount = "auto"

    _learner = SPSALearner
