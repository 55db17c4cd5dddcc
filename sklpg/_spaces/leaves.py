"""A nested space as a list of leaves, each with its columns in a flat array."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._utils import Array, check_matrix, check_size


class Leaf:
    """A space with no subspaces. Categories take a column per choice, numbers one each."""

    def __init__(self, space: Any, path: tuple[Any, ...], offset: int, one_hot_bits: bool) -> None:
        self.space, self.path = space, path
        self.shape: tuple[int, ...] = space.shape
        self.size = int(np.prod(self.shape))
        self.choices: Any = None
        self.start: Any = 0
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            choices = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.choices = np.ravel(choices).astype(int)
            self.start = np.ravel(space.start).astype(int)
        elif isinstance(space, spaces.MultiBinary) and one_hot_bits:
            self.choices, self.start = np.full(self.size, 2), np.zeros(self.size, int)
        width = self.size if self.choices is None else int(self.choices.sum())
        self.columns = slice(offset, offset + width)
        self.groups: list[slice] = []
        if self.choices is not None:
            self.firsts = offset + np.cumsum(self.choices) - self.choices
            self.groups = [slice(a, a + n) for a, n in zip(self.firsts, self.choices)]
        # Rounding to the space's own precision makes float64 input equal the clean form.
        self.precision = space.dtype if space.dtype.kind == "f" else np.dtype(float)

    @property
    def outline(self) -> Any:
        """What its columns mean, without its bounds and precision."""
        choices = None if self.choices is None else (*self.choices, *self.start)
        return self.path, self.shape, choices

    def pick(self, value: Any) -> Any:
        """This leaf's part of a nested value."""
        for key in self.path:
            value = value[key]
        return value

    def write(self, values: Any, out: Array) -> None:
        """Put a batch of this leaf's values into its columns of ``out``, which holds zeros."""
        values = np.asarray(values, self.precision).reshape(len(out), self.size)
        if self.choices is None:
            out[:, self.columns] = values
            return
        index = values - self.start
        known = (index >= 0) & (index < self.choices) & (index == np.floor(index))
        if not known.all():
            raise ValueError(f"The value {values[~known][0]:g} is not in the space {self.space}.")
        out[np.arange(len(out))[:, None], self.firsts + index.astype(int)] = 1

    def read(self, flat: Array) -> Array:
        """A batch of this leaf's values; for categories, those with the largest columns."""
        if self.choices is None:
            values = flat[:, self.columns]
        else:
            values = np.column_stack([flat[:, g].argmax(axis=1) for g in self.groups]) + self.start
        if values.dtype.kind == "f" and self.space.dtype.kind != "f":
            values = np.rint(values)
        return values.astype(self.space.dtype).reshape(len(flat), *self.shape)


class Layout:
    """The leaves of a space, in the order of `gymnasium.spaces.flatten`."""

    names: list[str] | None = None  # of the table columns that its members came from

    def __init__(self, space: Any, role: str, one_hot_bits: bool) -> None:
        self.space, self._stem = space, "x" if role == "observation" else role
        self.leaves: list[Leaf] = []
        self.size = 0
        for path, part in _walk(space, (), role):
            self.leaves.append(Leaf(part, path, self.size, one_hot_bits))
            self.size = self.leaves[-1].columns.stop
        if not self.size:
            raise ValueError(f"The {role} space {space} is empty. It needs one component or more.")
        advice = "Wrap the environment so that it has fewer, more informative components."
        check_size(f"The flattened size of the {role} space", self.size, "features", advice)
        self.n_components = sum(leaf.size for leaf in self.leaves)
        self.nested = isinstance(space, spaces.Tuple | spaces.Dict)

    def flatten(self, batch: Any) -> Array:
        """From Gymnasium's batched form to a new array with a row each."""
        n = len(self.leaves[0].pick(batch))
        check_matrix("the flattened rows", n, self.size, "Pass fewer at a time.")
        out = np.zeros((n, self.size))
        for leaf in self.leaves:
            leaf.write(leaf.pick(batch), out)
        return out

    def flatten_list(self, values: Any) -> Array:
        return self.flatten(self.nest([[leaf.pick(v) for v in values] for leaf in self.leaves]))

    def unflatten(self, flat: Array) -> Any:
        return self.nest([leaf.read(flat) for leaf in self.leaves])

    def to_components(self, flat: Array) -> Array:
        """A column for each number in a member. A category is its value, and not one-hot."""
        return np.hstack(
            [leaf.read(flat).reshape(len(flat), -1) for leaf in self.leaves], dtype=float
        )

    def from_components(self, table: Array) -> Array:
        """Undo `to_components`."""
        stops = np.cumsum([leaf.size for leaf in self.leaves])
        return self.flatten(self.nest(np.split(table, stops[:-1], axis=1)))

    def component_names(self) -> list[str]:
        """From the space's keys, or else by number."""
        names = []
        for leaf in self.leaves:
            keys = [f"{self._stem}{key}" if isinstance(key, int) else str(key) for key in leaf.path]
            if keys:
                suffixes = [f"[{i}]" for i in range(leaf.size)] if leaf.size > 1 else [""]
                names += [".".join(keys) + suffix for suffix in suffixes]
            else:
                names += [f"{self._stem}{i}" for i in range(leaf.size)]
        return ["action"] if names == ["action0"] else names

    def column_names(self, components: Iterable[str]) -> list[str]:
        """A name for each flat column, from one for each component."""
        given, names = iter(components), []
        for leaf in self.leaves:
            for i, name in zip(range(leaf.size), given):
                if leaf.choices is None:
                    names.append(name)
                else:
                    names += [f"{name}={leaf.start[i] + k}" for k in range(leaf.choices[i])]
        return names

    def flat_names(self) -> list[str]:
        return self.column_names(self.component_names())

    def labels(self) -> list[str | int]:
        """Return each flat column's component as a user would name it: by name, or by position."""
        names = self.component_names()
        has_names = self.names or any(isinstance(key, str) for x in self.leaves for key in x.path)
        widths = np.concatenate(
            [[1] * x.size if x.choices is None else x.choices for x in self.leaves]
        )
        return [names[i] if has_names else i for i in np.arange(len(names)).repeat(widths).tolist()]

    def columns_in(self, other: "Layout") -> Array | None:
        """Where our flat columns are among another's, if keys or column names tell."""
        if self.names and other.names and set(self.names) & set(other.names):
            if set(self.names) != set(other.names):
                raise ValueError(f"Expected the columns {self.names}; got {other.names}.")
            ours, theirs = self.column_names(self.names), other.column_names(other.names)
            if sorted(ours) == sorted(theirs):
                return np.argsort(theirs)[np.argsort(np.argsort(ours))]
        leaves = {leaf.path: leaf for leaf in other.leaves}
        if not self.nested or {x.outline for x in self.leaves} != {x.outline for x in other.leaves}:
            return None
        return np.concatenate([np.arange(other.size)[leaves[x.path].columns] for x in self.leaves])

    def nest(self, parts: list[Any]) -> Any:
        """One value per leaf, arranged like the space."""
        return _nest(self.space, iter(parts))

    def member(self, batch: Any, row: int) -> Any:
        """One row of a batch, as a member of the space."""
        parts = []
        for leaf in self.leaves:
            values = leaf.pick(batch)
            scalar = isinstance(leaf.space, spaces.Discrete)
            parts.append(values[row] if scalar else values[row, ...])
        return self.nest(parts)

    def shapes(self, value: Any) -> list[tuple[int, ...]] | None:
        """The shape at each leaf, or None if ``value`` is not nested like the space."""
        try:
            if _fits(self.space, value):
                return [np.asarray(leaf.pick(value), float).shape for leaf in self.leaves]
        except (TypeError, ValueError):  # ragged, or not numbers
            pass
        return None

    def is_one(self, obs: Any) -> bool:
        """Whether it is one member. People write a bare number for the shape (1,)."""
        shapes = self.shapes(obs)
        return shapes is not None and all(
            shape == leaf.shape or (shape, leaf.shape) == ((), (1,))
            for shape, leaf in zip(shapes, self.leaves)
        )

    def is_like(self, other: "Layout") -> bool:
        """Whether the columns mean the same in both. Bounds and precision may differ."""
        return [x.outline for x in self.leaves] == [x.outline for x in other.leaves]


def _walk(space: Any, path: tuple[Any, ...], role: str) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts: Any = space.spaces
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _walk(part, (*path, key), role)
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space
    else:
        raise TypeError(
            f"The {role} space {type(space).__name__} is not supported. Use Gymnasium's Box, "
            "Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of these; a wrapper such "
            f"as gymnasium.wrappers.Transform{role.title()} can convert it."
        )


def _nest(space: Any, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, parts) for part in space.spaces)
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, parts) for key, part in space.spaces.items()}
    return next(parts)


def _fits(space: Any, value: Any) -> bool:
    if isinstance(space, spaces.Tuple):
        return len(value) == len(space.spaces) and all(map(_fits, space.spaces, value))
    if isinstance(space, spaces.Dict):
        return isinstance(value, Mapping) and all(
            key in value and _fits(part, value[key]) for key, part in space.spaces.items()
        )
    return True


def in_order_of(like: Any, space: Any) -> Any:
    """``space``, with the keys of each ``Dict`` in the order that they have in ``like``."""
    if (
        isinstance(like, spaces.Tuple)
        and isinstance(space, spaces.Tuple)
        and len(like) == len(space)
    ):
        return spaces.Tuple(list(map(in_order_of, like.spaces, space.spaces)))
    if isinstance(like, spaces.Dict) and isinstance(space, spaces.Dict) and {*like} == {*space}:
        return spaces.Dict([(key, in_order_of(like[key], space[key])) for key in like])
    return space


def same_space(a: Any, b: Any) -> bool:
    """Equality, without the tolerance that makes Gymnasium's blind to small bounds."""
    return a == b and all(
        np.array_equal(x.low, y.low) and np.array_equal(x.high, y.high)
        for (_, x), (_, y) in zip(_walk(a, (), ""), _walk(b, (), ""))
        if isinstance(x, spaces.Box) and isinstance(y, spaces.Box)
    )
