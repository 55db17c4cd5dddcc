"""Observations, as environments return them and as users write them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from .._storage import stored
from .._utils import Array
from .leaves import Layout


@stored("observations")
@dataclass(eq=False)
class Observations(Layout):
    """Flattens the members of an observation space.

    ``names`` are the table columns that the observations came from, if any. ``unit`` is above 0
    if they are basis functions, of that natural size; it is one number, or one for each.
    """

    space: Any
    names: list[str] | None = None
    unit: Any = 0.0

    def __post_init__(self) -> None:
        super().__init__(self.space, "observation", one_hot_bits=False)
        self.is_box = isinstance(self.space, spaces.Box)
        self.is_one_hot = isinstance(self.space, spaces.Discrete)
        self.fixed_std = np.full(self.size, self.unit)  # above 0 where no whitening is needed
        for leaf in self.leaves:
            if not isinstance(leaf.space, spaces.Box):
                self.fixed_std[leaf.columns] = 1.0

    def write_one(self, obs: Any, out: Array) -> None:
        """Flatten one observation into a row of zeros, quickly."""
        for leaf in self.leaves:
            value = leaf.pick(obs)
            if (
                leaf.shape
                or leaf.choices is None
                or not 0 <= value - leaf.start[0] < leaf.choices[0]
            ):
                leaf.write(value, out[None])
            else:
                out[leaf.firsts[0] + int(value) - leaf.start[0]] = 1

    def parse(self, obs: Any) -> tuple[Array, bool]:
        """Rows of flat observations, and whether ``obs`` was a single one."""
        leaf = self.leaves[0]
        if self.is_box and type(obs) is np.ndarray and obs.shape == leaf.shape:
            flat, single = obs.astype(leaf.precision).astype(float).reshape(1, -1), True
        else:
            flat, single = self._parse_any(obs)
        if not math.isfinite(np.vdot(flat, flat)) and not np.isfinite(flat).all():
            row, column = np.argwhere(~np.isfinite(flat))[0]
            raise ValueError(
                f"Observations must be finite, but component {column} of observation {row} is "
                f"{flat[row, column]} (NaN or inf)."
            )
        return flat, single

    def _parse_any(self, obs: Any) -> tuple[Array, bool]:
        if hasattr(obs, "columns"):
            # As for an array, a table with exactly the space's shape is one observation.
            is_one = self.is_box and obs.shape == self.space.shape
            if is_one and len(obs) > 1:
                return self.flatten_list([np.asarray(obs, float)]), True
            return self._parse_table(obs), is_one
        if hasattr(obs, "to_frame") and obs.index.inferred_type == "string":  # one table row
            return self._parse_table(obs.to_frame().T), True
        if self.is_one(obs):
            return self.flatten_list([obs]), True
        # For a Tuple space a tuple is Gymnasium's batched form, and a list holds observations.
        if not self.nested or isinstance(obs, tuple | Mapping):
            shapes = self.shapes(obs)
            if shapes and shapes[0]:
                n = shapes[0][0]
                allowed = [[(n, *x.shape), (n, *(x.shape or (1,)))] for x in self.leaves]
                if all(shape in options for shape, options in zip(shapes, allowed)):
                    return self.flatten(obs), False
        if np.iterable(obs) and not isinstance(obs, Mapping) and all(map(self.is_one, obs)):
            return self.flatten_list(obs), False
        if self.has_sizes(obs):
            return self.flatten_list([obs]), True
        if isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict):
            raise ValueError(
                "Got the (observation, info) pair that env.reset returns. Pass the observation "
                "alone: obs, info = env.reset()."
            )
        raise ValueError(
            f"Expected one observation from {self.space}, or a batch of them; got "
            f"{self.describe(obs)}."
        )

    def has_sizes(self, obs: Any) -> bool:
        """Whether it has the numbers of one observation, in any shape."""
        return [np.prod(s) for s in self.shapes(obs) or ()] == [x.size for x in self.leaves]

    def describe(self, obs: Any) -> str:
        """Say how ``obs`` is built, for an error message."""
        for leaf in self.leaves:
            where = " at " + "".join(f"[{key!r}]" for key in leaf.path) if leaf.path else ""
            try:
                shape = np.asarray(leaf.pick(obs), float).shape
            except LookupError:
                return f"nothing{where}"
            except (TypeError, ValueError):
                return f"something other than an array of numbers{where}"
            if shape != leaf.shape:
                return f"shape {shape}{where}, where one observation has shape {leaf.shape}"
        return f"a {type(obs).__name__} of another structure"

    def component_names(self, given: Any = None) -> list[str]:
        """The user's ``feature_names``, or the table's columns, or the space's keys."""
        if given is not None and len(given) != self.n_components:
            raise ValueError(f"feature_names needs {self.n_components} names; got {len(given)}.")
        names = self.names if given is None else given
        if names is not None and len(names) == self.n_components:
            return list(map(str, names))
        return super().component_names()

    def _parse_table(self, table: Any) -> Array:
        names = self.names
        if names is None and isinstance(self.space, spaces.Dict):
            keys = list(self.space.spaces)
            if all(key in table.columns for key in keys):
                return self.flatten_list(table[keys].to_dict("records"))
            if any(key in table.columns for key in keys):
                names = keys
        if names is not None:
            missing = [name for name in names if name not in table.columns]
            if missing:
                raise ValueError(f"The table lacks the observation columns {missing}.")
            table = table[names]
        values = np.asarray(table, float)
        if values.shape[1] != self.n_components:
            raise ValueError(
                f"Expected {self.n_components} columns for observations from {self.space}; got "
                f"{values.shape[1]}."
            )
        return self.from_components(values)
