"""What all models of an observation's change have in common."""

from typing import Any

import numpy as np

from .._utils import Array
from .steps import Steps


class Moves:
    """A state is a memory's terms, followed by any *hidden* columns that the model needs.

    These defaults describe a model that has no hidden columns, and has found no structure.
    """

    structure: Any = None
    dead_time = 0
    nominal: Any = None  # unless its members stand for the corners of a range of plants

    def growth(self) -> float:
        """Return the factor by which its fastest mode grows in a step, or 0 if that is unknown."""
        return 0.0

    def deviations(self, x: Array) -> Array:
        """Return each member's predictions less the model's own. The data leave these open."""
        raise NotImplementedError

    def hidden_at(self, steps: Steps, rng: np.random.Generator | None = None) -> Array:
        """Return the hidden columns at logged steps. With ``rng``, draw what these leave open."""
        return np.empty((len(steps.t), 0))

    def hidden_at_starts(self, n_starts: int, n_episodes: int) -> Array:
        """Return the hidden columns of the first states, for a log of so many episodes."""
        return np.empty((n_starts, 0))

    def hidden_after(self, hidden: Array, n_steps: int = 1) -> Array:
        """Return the hidden columns so many steps later."""
        return hidden

    def filled(self, x: Array, hidden: Array) -> Array:
        """Return the inputs with a guess for whatever lies before the episode's start."""
        return x

    def left_to_settle(self, obs_range: Array) -> tuple["Moves", Array]:
        """Return the model for long runs, and the range of observations in which that holds."""
        return self, obs_range
