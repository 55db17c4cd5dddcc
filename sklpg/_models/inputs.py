"""Which signal, and from how many steps ago, each input of a model is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._policies import Memory
from .._utils import Array

OBSERVATION_LAGS, ACTION_LAGS = (0, 1, 2, 4, 8), (0, 1, 2, 4, 7, 10, 13, 16, 20)
_MOST_LAGGED = 100  # numbers from earlier observations, and as many from earlier actions
NEXT = -1  # the lag of the observation after a step


@dataclass(frozen=True)
class Inputs:
    """The next observation, the observation, the action, earlier observations and earlier actions.

    A reward reads all of these, and the dynamics all but the first. Signals are numbered with the
    components of the observation first, and then those of the action.
    """

    n_observed: int
    n_outputs: int
    n_observations: int
    n_actions: int

    @classmethod
    def longest(cls, d: int, m: int) -> "Inputs":
        """Return the inputs from which a model picks its own."""
        n_observations = max(x for x in OBSERVATION_LAGS if x * d <= _MOST_LAGGED)
        return cls(d, m, n_observations, max(x for x in ACTION_LAGS if x * m <= _MOST_LAGGED))

    @property
    def memory(self) -> Memory:
        return Memory(n_observations=self.n_observations, n_actions=self.n_actions)

    @cached_property
    def signals(self) -> Array:
        seen, acted = np.arange(self.n_observed), self.n_observed + np.arange(self.n_outputs)
        past = np.tile(seen, self.n_observations), np.tile(acted, self.n_actions)
        return np.concatenate([seen, seen, acted, *past])

    @cached_property
    def lags(self) -> Array:
        d, m = self.n_observed, self.n_outputs
        past = np.arange(self.n_observations).repeat(d), np.arange(self.n_actions).repeat(m)
        return np.concatenate([np.repeat([NEXT, 0], [d, d + m]), 1 + np.concatenate(past)])

    @cached_property
    def is_action(self) -> Array:
        return self.signals >= self.n_observed

    @cached_property
    def _table(self) -> Array:
        table = np.full((self.n_observed + self.n_outputs, self.lags.max() + 2), -1)
        table[self.signals, self.lags] = np.arange(len(self.lags))
        return table

    def columns(self, signals: Any, lags: Any) -> Array:
        """Return the places of these signals at these lags."""
        return self._table[signals, lags]

    def moved_to(self, other: "Inputs", columns: Array) -> Array:
        """Return the places that some of these inputs have among the ``other`` ones."""
        return other.columns(self.signals[columns], self.lags[columns])

    def filled(self, x: Array, t: Array, rest: Array) -> Array:
        """Put the action at ``rest`` where a row has one from before its episode's start."""
        n = self.n_actions * self.n_outputs
        if not n or t.min(initial=self.n_actions) >= self.n_actions:
            return x
        x, is_before = x.copy(), self.lags[-n:] > t[:, None]
        x[:, -n:] = np.where(is_before, np.tile(rest, self.n_actions), x[:, -n:])
        return x
