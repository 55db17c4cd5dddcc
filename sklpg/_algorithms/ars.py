import numpy as np

from .._base import Objective, ParameterLearner, ParameterSpaceSearch
from .._parameters import Count, Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


class ARSLearner(ParameterLearner):
    n_directions, n_best = Parameter(), Parameter()

    def update(self, policy: Policy, f: Objective) -> None:
        directions = self.normal(self.n_directions)
        plus, minus = f.mirrored(policy.theta, self.radius * directions)
        learning_rate = self.decayed(self.step_size) * self.radius
        policy.theta += learning_rate * ars_direction(directions, plus, minus, self.n_best)


def ars_direction(directions: Array, plus: Array, minus: Array, n_best: int) -> Array:
    kept = np.argsort(-np.maximum(plus, minus), kind="stable")[:n_best]
    spread = np.std([plus[kept], minus[kept]]) or 1.0
    return (plus - minus)[kept] @ directions[kept] / (len(kept) * spread)


class ARS(ParameterSpaceSearch):
    """Augmented random search, version V2-t (Mania, Guy and Recht, 2018).

    Tries random directions both ways, keeps those with the best returns, and steps along them in
    proportion to the differences. It copes well with sparse rewards and long episodes. Unlike in
    the paper, the weights move with the whitening, so that the policy does not jump.

    Parameters
    ----------
    step_size : float
        The learning rate, in units of the radius. It falls to a tenth over the budget.
    n_directions : int
        Directions tried per update.
    n_best : int
        Directions kept, if there are as many.

    Examples
    --------
    >>> from sklpg import ARS
    >>> task = "MountainCarContinuous-v0"
    >>> ARS(target_return=90, random_state=0).fit(task).score(task) > 90
    True
    """

    step_size: Positive = 1.0
    n_directions: Count = 16
    n_best: Count = 8

    _learner = ARSLearner
