from dataclasses import dataclass

import numpy as np

from .._base.objective import Objective
from .._base.parameter_space import ParameterSpaceSearch
from .._parameters import Count, Positive
from .._policies import Policy
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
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

    def _update(self, policy: Policy, f: Objective) -> None:
        directions = self._normal(self.n_directions, policy)
        plus, minus = f.mirrored(policy.theta, self._radius * directions)
        learning_rate = self._decayed(self.step_size) * self._radius
        policy.theta += learning_rate * ars_direction(directions, plus, minus, self.n_best)


def ars_direction(directions: Array, plus: Array, minus: Array, n_best: int) -> Array:
    kept = np.argsort(-np.maximum(plus, minus), kind="stable")[:n_best]
    spread = np.std([plus[kept], minus[kept]]) or 1.0
    return (plus - minus)[kept] @ directions[kept] / (len(kept) * spread)
