"""What a search on a model maximises: the return, less penalties for failing and for guessing."""

from typing import NamedTuple

import numpy as np

from .._maths import reciprocal
from .._utils import Array
from .learned import Learned

_FAR = 0.05  # of the width of the bounds, beyond which a step costs a deviation of the rewards


class Objective(NamedTuple):
    """The penalties, which are the same for every kind of model and every search."""

    failure: float = 0.0  # for an ending, or a poor policy would learn to fail at once
    at_limit: float = (
        0.0  # in its place, for each step at a limit, where runs go on to keep a slope
    )
    caution: float = 0.0  # deviations of the rewards, for a step that no data support
    bounds: Array | None = None  # of the observations that a trial may reach

    def price_of_doubt(self, learned: Learned) -> float:
        """Return the penalty for a step on which the members disagree fully (Yu et al., 2020)."""
        return self.caution * learned.reward_std

    def penalties(
        self, learned: Learned, terms: Array, applied: Array, obs: Array, ended: Array
    ) -> Array:
        """Return the penalty of each step from the model's ``terms`` to the next ``obs``."""
        total = self.failure * ended
        if self.caution:
            total = total + self.price_of_doubt(learned) * learned.dynamics.doubt(terms, applied)
        if self.bounds is not None:
            low, high = self.bounds
            beyond = np.maximum(low - obs, obs - high).clip(0) * reciprocal(high - low)
            total = total + learned.reward_std * beyond.max(axis=1) / _FAR
        return total


PLAIN = Objective()  # the return alone
