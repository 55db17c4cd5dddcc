"""The price of costs, which holds a fit to ``cost_limit``."""

from dataclasses import dataclass

import numpy as np

from .._storage import stored
from .._utils import Array

_PROPORTIONAL_GAIN = 0.4


@stored("multiplier")
@dataclass(eq=False)
class Multiplier:
    """A Lagrange multiplier under PI control (Stooke, Achiam and Abbeel, 2020).

    The controller acts on its logarithm, with errors over their own recent size, so that the units
    of rewards and of costs do not matter. It is 0 until the limit is first passed.
    """

    unit: float = 0.0
    integral: float = 0.0
    error: float = 0.0
    mean_square: float = 0.0

    def price(self, progress: float) -> float:
        """The gains fall over the budget, as step sizes do."""
        damping = _PROPORTIONAL_GAIN * (1 - 0.9 * progress) * self.error
        return self.unit * float(np.exp(self.integral + damping))

    def update(
        self, returns: Array, costs: Array, limit: float, progress: float, gain: float
    ) -> None:
        """``gain`` is the integral's. A quicker controller also forgets old errors sooner."""
        gap = float(costs.mean() - limit)
        if not self.unit:
            if gap <= 0:
                return
            self.unit = float((returns.std() or np.abs(returns).mean()) / max(costs.std(), gap))
        self.mean_square += (gain - 0.1 if self.mean_square else 1) * (gap**2 - self.mean_square)
        self.error = gap / (self.mean_square**0.5 or 1)
        step = gain * (1 - 0.9 * progress) * self.error
        self.integral = float(np.clip(self.integral + step, -6, 10))  # against wind-up
