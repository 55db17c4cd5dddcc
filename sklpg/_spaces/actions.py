"""Actions, and the outputs of a policy that stand for them.

A policy has an output for each number in the action, in the space's own units, and an output
for each choice of a category. Numbers are clipped to their bounds, and the largest choice wins.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from .._storage import stored
from .._utils import Array
from .leaves import Layout

_NO_BOUND = 1e9  # people write 1e10 or the largest float to mean "none"


@stored("actions")
@dataclass(eq=False)
class Actions(Layout):
    """Turns outputs into members of an action space.

    ``unit`` is a typical size for each output; it counts only where a bound is missing. Unless
    ``centred``, outputs are measured from 0, and a policy has no intercept.
    """

    space: Any
    unit: Any = 1.0
    names: list[str] | None = None
    centred: bool = True

    def __post_init__(self) -> None:
        super().__init__(self.space, "action", one_hot_bits=True)
        self.groups = [group for leaf in self.leaves for group in leaf.groups]
        self.low, self.high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        numeric = np.zeros(self.size, bool)
        for leaf in self.leaves:
            if leaf.choices is None:
                numeric[leaf.columns] = True
                self.low[leaf.columns] = leaf.space.low.ravel()
                # The largest int64 rounds up as a float, and would wrap round when cast back.
                top = np.inf if leaf.space.dtype.kind == "f" else 2.0**63 - 1024
                self.high[leaf.columns] = np.minimum(leaf.space.high.ravel().astype(float), top)
        self.n_numeric = int(numeric.sum())
        self.numeric: Any = np.flatnonzero(numeric) if self.groups else slice(None)
        self.is_discrete = isinstance(self.space, spaces.Discrete)
        self._is_index = self.is_discrete and not self.space.start and self.space.dtype == np.intp
        self._is_vector = (
            isinstance(self.space, spaces.Box)
            and len(self.space.shape) == 1
            and self.leaves[0].space.dtype.kind == "f"
        )

        # Policies work in units where the range is [-1, 1].
        has_low, has_high = self.low > -_NO_BOUND, self.high < _NO_BOUND
        bounded = (has_low & has_high) | ((self.low > 0) & (self.high / _NO_BOUND < self.low))
        low, high = np.where(has_low, self.low, 0), np.where(has_high | bounded, self.high, 0)
        self.unbounded = numeric & ~bounded
        self.scale = np.where(bounded, (high - low) / 2, np.where(numeric, self.unit, 1.0))
        self.scale[self.scale == 0] = 1.0
        inside = np.clip(
            0.0,
            np.where(has_low, low + self.scale / 2, -np.inf),
            np.where(has_high, high - self.scale / 2, np.inf),
        )
        self.centre = (
            np.where(bounded, (low + high) / 2, inside) if self.centred else 0 * self.scale
        )

    @property
    def zero(self) -> Array:
        """The outputs for doing nothing: the member of the space that is nearest to 0."""
        outputs = np.clip(np.zeros(self.size), self.low, self.high)
        for leaf in filter(lambda x: x.groups, self.leaves):
            outputs[leaf.firsts + np.clip(-leaf.start, 0, leaf.choices - 1)] = 1.0
        return outputs

    def decode(self, outputs: Array) -> Any:
        """Actions in Gymnasium's batched form, in new arrays."""
        if self.is_discrete:
            choice = outputs.argmax(1)
            return (
                choice if self._is_index else (choice + self.space.start).astype(self.space.dtype)
            )
        clipped = np.minimum(np.maximum(outputs, self.low), self.high)
        return clipped.astype(self.space.dtype) if self._is_vector else self.unflatten(clipped)

    def decoder_of_one(self) -> Callable[[Array], Any]:
        """From one row of outputs to its action, with as few calls as the space allows."""
        low, high, dtype = self.low, self.high, self.space.dtype
        if self._is_index:
            return np.ndarray.argmax
        if self._is_vector:
            return lambda row: np.minimum(np.maximum(row[0], low), high).astype(dtype)
        return lambda row: self.split(self.decode(row), 1)[0]

    def split(self, batch: Any, n: int) -> Sequence[Any]:
        """The ``n`` members of a decoded batch."""
        if self.is_discrete or self._is_vector:
            return batch
        return [self.member(batch, row) for row in range(n)]

    def taken(self, outputs: Array) -> Array:
        """What a score function needs: the numbers unclipped, and each category one-hot."""
        taken = np.array(outputs, order="F")
        for group in self.groups:
            choice = outputs[:, group].argmax(axis=1)
            taken[:, group] = (choice == np.arange(group.stop - group.start)[:, None]).T
        return taken
