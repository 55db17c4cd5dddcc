"""Components that run by themselves and wrap round, such as the hour and the weekday."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from .._maths import mean_and_std, reciprocal
from .._storage import stored
from .._utils import Array

_FEWEST_REPEATS = 2  # of a reading, on average, before its successor counts as certain


@stored("clocks")
@dataclass(eq=False)
class Clocks:
    """Their next readings are looked up, since no smooth function follows a jump from 23 to 0."""

    columns: Array
    readings: Array  # each one that was logged, in a row
    successors: Array

    @classmethod
    def of(cls, obs: Array, following: Array) -> "Clocks | None":
        """The columns whose next values follow from their present ones, whatever else happens."""
        moves = (obs != following).any(axis=0)
        is_repeated = [_FEWEST_REPEATS * len(np.unique(x)) <= len(x) for x in obs.T]
        columns = np.flatnonzero(moves & is_repeated)
        while len(columns):
            readings, firsts, numbers = np.unique(
                obs[:, columns], axis=0, return_index=True, return_inverse=True
            )
            successors = following[np.ix_(firsts, columns)]
            n_wrong = (successors[numbers.ravel()] != following[:, columns]).sum(axis=0)
            if not n_wrong.any():
                jumps = np.ptp(successors - readings, axis=0) > np.ptp(readings, axis=0) / 2
                is_certain = _FEWEST_REPEATS * len(readings) <= len(obs) and jumps.any()
                return cls(columns, readings, successors) if is_certain else None
            columns = columns[n_wrong == 0]
        return None

    @cached_property
    def _factor(self) -> Array:
        return reciprocal(mean_and_std(self.readings)[1])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.readings * self._factor)

    def advance(self, obs: Array, following: Array) -> None:
        """Set them in ``following``, to what came after the nearest logged reading."""
        nearest = self._tree.query(obs[:, self.columns] * self._factor)[1]
        following[:, self.columns] = self.successors[nearest]
