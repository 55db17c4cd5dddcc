"""A model of what a step costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Budget
from .._storage import stored
from .._utils import Array
from .endings import fit_endings
from .regression import Basis, Regression
from .steps import Steps


@stored("costs")
@dataclass(eq=False)
class Costs:
    """Whether a step costs anything, and then how much.

    Most costs are 0 within some limits. One regression would be a little above 0 there, and then
    no policy could meet ``cost_limit=0``.
    """

    n_present: int  # the inputs that describe this step, before those of the past
    is_costly: Any  # None if all steps cost something, or none does
    size: Regression | None
    least: float

    @classmethod
    def of(cls, x: Array, steps: Steps, rng: np.random.Generator, budget: Budget) -> "Costs":
        """``x`` begins with the next observation, the observation and the action."""
        d, costs = steps.obs.shape[1], steps.paid[:, 1:]
        n, rows = 2 * d + steps.actions.shape[1], costs[:, 0] != 0
        if not rows.any():
            return cls(n, None, None, 0.0)
        focus = steps.focus[rows] | (not rows.all())
        basis = Basis.around(x[rows, :n], focus, (d, n), rng)
        size = Regression.of(x[rows, :n], costs[rows], basis, None, rng, budget)[0]
        return cls(n, fit_endings(x[:, :n], rows, rng), size, float(costs[rows].min()))

    def __call__(self, x: Array, uniform: Any) -> Array:
        costs, x = np.zeros(len(x)), x[:, : self.n_present]
        rows = self.is_costly(x, uniform) if self.is_costly else np.ones(len(x), bool)
        if self.size and rows.any():
            costs[rows] = np.maximum(self.size(x[rows])[:, 0], self.least)
        return costs
