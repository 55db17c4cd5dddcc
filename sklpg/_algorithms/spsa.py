from dataclasses import dataclass

from .._base.objective import Objective
from .._base.parameter_space import GradientSearch
from .._parameters import Count, Positive
from .._policies import Policy
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class SPSA(GradientSearch):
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

    def _update(self, policy: Policy, f: Objective) -> None:
        self._check_population(self.n_directions, policy)
        signs = self._rng.choice([-1.0, 1.0], (self.n_directions, policy.weights.size))
        self._ascend(policy, spsa_gradient(f, policy.theta, self._radius * signs))


def spsa_gradient(f: Objective, theta: Array, offsets: Array) -> Array:
    plus, minus = f.mirrored(theta, offsets)
    return ((plus - minus)[:, None] / (2 * offsets)).mean(axis=0)
