"""What is known of each component of the observation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._storage import stored
from .._utils import Array
from .products import Products

_NEAR = 0.5  # of the spread of the first set points, which that of the first errors is below


class Tracked(NamedTuple):
    """An error, which is 0 where the measurement is ``offset + ratio * set point``.

    A constant set point is None, and its value is the offset.
    """

    set_point: int | None
    measurement: int
    offset: float = 0.0
    ratio: float = 1.0


def set_points_among(errors: list[Tracked], given: Array) -> Array:
    """Tell which components are given signals that some error has as its set point."""
    return given & [any(x.set_point == i for x in errors) for i in range(len(given))]


@stored("structure")
@dataclass(eq=False)
class Structure:
    """The role of each component of the observation, and the terms of its regression."""

    given: Array  # whether the actions do not move it
    relevant: Array  # whether the rewards or the endings depend on it, directly or through others
    tracked: list[tuple]  # the `errors` as plain tuples, which a pickle can hold
    angles: Array
    products: Products  # of the longest `Inputs`
    fewest_lags: tuple[
        int, int
    ]  # of observations and of actions, which the reward or a product reads
    is_robust: bool = True  # whether steps with large residuals count less in the regression

    @property
    def errors(self) -> list[Tracked]:
        """Return the errors that the reward tracks, the costliest first."""
        return [Tracked(*x) for x in self.tracked]

    @property
    def is_plain(self) -> bool:
        """Tell whether a linear policy should do: errors are tracked, or the plant is linear."""
        return (bool(self.tracked) or not len(self.products)) and not self.angles.size

    @property
    def simulated(self) -> Array:
        """Tell which components must be predicted in order to know the rewards."""
        return self.relevant & ~self.given

    @property
    def set_points(self) -> Array:
        """Tell which components are set points. They are no part of the plant, so move nothing."""
        return set_points_among(self.errors, self.given)

    @property
    def unread(self) -> Array:
        """Tell which components are no regressors: the set points, and the angle of a frame."""
        frame = self.products.frame
        return self.set_points | (np.arange(len(self.given)) == (frame.angle if frame else -1))

    def _pairs(self) -> list[Tracked]:
        return [x for x in self.errors if x.set_point is not None and self.given[x.set_point]]

    def at_set_points(self, obs: Array, constants_too: bool = False) -> Array:
        """Return the observations as they would be with every measurement at its set point."""
        obs = obs.copy()
        for set_point, measurement, offset, ratio in self._pairs():
            obs[:, measurement] = offset + ratio * obs[:, set_point]
        for error in self.errors * constants_too:
            if error.set_point is None:
                obs[:, error.measurement] = error.offset
        return obs

    def with_set_points(self, bounds: Array) -> Array:
        """Widen each measurement's bounds to those of its set point, which it is meant to reach."""
        both = np.vstack([bounds, self.at_set_points(bounds)])
        return np.array([both.min(axis=0), both.max(axis=0)])

    def starts_at_set_points(self, starts: Array) -> bool:
        """Tell whether episodes begin near their set points, which then cannot be swapped."""
        measured, wanted = [x.measurement for x in self._pairs()], self.at_set_points(starts)
        return bool(np.any(((wanted - starts).std(axis=0) < _NEAR * wanted.std(axis=0))[measured]))
