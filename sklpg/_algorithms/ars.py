import numpy as np

from .._base import LocalLearner, Objective, ParameterSpaceSearch
from .._parameters import AutoCount, Positive
from .._policies import Policy
from .._training import Parameter, State
from .._utils import Array


class ARSLearner(LocalLearner):
    decorrelates_a_basis = False  # it does as well without that, and better on regulators
    n_directions = Parameter(auto=lambda self: self.n_pairs(16))
    n_best = Parameter(auto=lambda self: -(-min(self.n_directions, 16) // 2))
    moments = State(0.0)  # the sums of 1, x and x**2 over all steps

    def start(self) -> None:
        super().start()
        policy = self.policy
        if self.published and policy.adapts and not policy.weights.any():  # not a given controller
            policy.set_whitening(np.zeros_like(policy.mean), np.ones_like(policy.std))

    def update(self, policy: Policy, f: Objective) -> None:
        directions = self.orthogonal(self.n_directions)
        plus, minus = f.mirrored(policy.theta, self.radius * directions)
        learning_rate = self.decayed(self.step_size) * self.radius
        policy.theta += learning_rate * ars_direction(directions, plus, minus, self.n_best)

    def whiten(self, policy: Policy, f: Objective) -> None:
        if not self.published:
            return super().whiten(policy, f)
        offset, square = f.moments()
        square = square + policy.mean * (policy.mean + 2 * offset)
        self.moments = self.moments + f.n_steps * np.array(
            [offset**0, policy.mean + offset, square]
        )
        _, mean, square = self.moments / self.moments[0]
        variance = square - mean**2
        return policy.set_whitening(mean, np.sqrt(np.where(variance < 1e-8, 0, variance)))


def ars_direction(directions: Array, plus: Array, minus: Array, n_best: int) -> Array:
    kept = np.argsort(-np.maximum(plus, minus), kind="stable")[:n_best]
    spread = np.std([plus[kept], minus[kept]]) or 1.0
    return (plus - minus)[kept] @ directions[kept] / (len(kept) * spread)


class ARS(ParameterSpaceSearch):
    """Augmented random search, version V2-t (Mania, Guy and Recht, 2018).

    Each update perturbs the weights along random directions, once with each sign. It keeps the
    directions with the best returns, and moves along each in proportion to the difference between
    its two returns. The method copes well with sparse rewards and long episodes.

    Parameters
    ----------
    step_size : float
        The learning rate, as a multiple of ``radius``. It decays to a tenth of this value by the
        end of the budget.
    n_directions : int or "auto"
        Directions tried per update. ``"auto"`` is 16, or fewer on a :ref:`small budget <budgets>`.
    n_best : int or "auto"
        The number of best directions that an update uses, up to ``n_directions``. ``"auto"`` is
        half of the directions, and at most 8.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``).
    - Whitening (standardising) the features by recent observations, with the weights adjusted so
      that the policy does not change. As in the paper, the mean and variance of all training
      observations so far are used instead, and the weights are not adjusted.

    The paper's learning rate is ``step_size * radius``. The policy has an intercept,
    which the paper's lacks.

    References
    ----------
    - Mania, Guy and Recht (2018). Simple random search provides a competitive approach to
      reinforcement learning. arXiv:1803.07055.

    Examples
    --------
    >>> from sklpg import ARS
    >>> task = "MountainCarContinuous-v0"
    >>> ARS(target_return=90, random_state=0).fit(task).score(task) > 90
    True
    """

    step_size: Positive = 1.0
    n_directions: AutoCount = "auto"
    n_best: AutoCount = "auto"

    _learner = ARSLearner
