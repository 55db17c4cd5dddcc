"""What a `FunctionPolicy` and a `PID` share in a fit: a few numbers to tune, within bounds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils import Array
from .policy import Policy


@dataclass(eq=False)
class TunedLaw(Policy):
    """Its one row of weights stands for the user's numbers, and is 0 at their ``start``."""

    recipe: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.start = self.low = self.high = np.empty(0)

    def numbers(self, weights: Array) -> Array:
        """Return the user's numbers for each row of weights."""
        raise NotImplementedError

    def weights_for(self, numbers: Array) -> Array:
        """Undo `numbers`."""
        raise NotImplementedError

    def starting_at(self, numbers: Array) -> Any:
        """Return the user's law with other numbers, and without bounds that exclude them."""
        raise NotImplementedError

    def check_start(self) -> None:
        """Refuse a start that lies outside its bounds."""
        raise NotImplementedError

    def numbers_like(self, other: Policy) -> Array:
        """Return the numbers within its bounds that come nearest to another law's."""
        raise NotImplementedError

    def allows(self, other: Policy) -> bool:
        """Tell whether another policy is this law, with numbers within its bounds."""
        raise NotImplementedError

    @property
    def own_numbers(self) -> Array:
        return self.numbers(self.weights[0])

    def within_bounds(self, theta: Array) -> Array:
        return self.weights_for(self.numbers(theta))

    def rows_within_bounds(self, thetas: Array) -> Array:
        return self.within_bounds(thetas)

    @property
    def adapts(self) -> bool:
        return False

    @property
    def mean_outputs(self) -> Array:
        return np.empty(0)

    def doing_nothing(self) -> Policy:
        """A law may have no numbers for that, so its start stands in."""
        return replace(self, weights=0 * self.weights)

    def keep_within_reach(self, reach: float) -> None:
        """Its own bounds do that."""

    def actor(self, noisy: bool = False) -> Any:
        return self.population(self.weights)
