"""From a direction to a step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._storage import stored
from .._utils import Array


@stored("adam")
@dataclass
class Adam:
    """Adam's moment estimates (Kingma and Ba, 2015)."""

    mean: Any = 0.0
    square: Any = 0.0
    count: int = 0

    def step(
        self,
        gradient: Array,
        learning_rate: Array | float,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> Array:
        """The ascent step for the next gradient."""
        self.count += 1
        self.mean = betas[0] * self.mean + (1 - betas[0]) * gradient
        self.square = betas[1] * self.square + (1 - betas[1]) * gradient**2
        size = np.sqrt(self.square / (1 - betas[1] ** self.count))
        # A relative epsilon, so that the units of the reward do not matter.
        size += 1e-8 * size.max() + 1e-300
        return learning_rate / (1 - betas[0] ** self.count) * self.mean / size


def kl_step(direction: Array, fisher_product: Callable[[Array], Array], kl: float) -> Array:
    """Scale ``direction`` so that ``step @ F @ step / 2 = kl``."""
    curvature = direction @ fisher_product(direction)
    if not curvature > 1e-200:
        return np.zeros_like(direction)
    return np.sqrt(2 * kl / curvature) * direction


def backtrack(step: Array, accept: Callable[[Array], bool], n_trials: int = 15) -> Array:
    """The first of ``step, 0.8 * step, ...`` that is accepted, or else no step."""
    for trial in range(n_trials):
        shorter = 0.8**trial * step
        with np.errstate(over="ignore", invalid="ignore"):  # a NaN fails any comparison
            if accept(shorter):
                return shorter
    return np.zeros_like(step)
