"""Observations and actions: from columns to the components of a space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from .._spaces import Layout
from .._utils import Array, warn
from .columns import Column
from .headers import permutation

_FEW = 10  # distinct values, at most, that look like the settings of a switch


def split(values: Any, layout: Layout | None, role: str, rows: Array) -> list[Column]:
    """Columns from Gymnasium's batched form, a list of members, or a table of components."""
    table = hasattr(values, "columns") and hasattr(values, "items")
    if layout and layout.nested:
        if isinstance(values, list) and values and layout.is_one(values[0]):
            values = np.fromiter(values, object)
        elif table or isinstance(values, Sequence | Mapping):
            with suppress(LookupError, TypeError):
                parts = [leaf.pick(values) for leaf in layout.leaves]
                if not isinstance(values, list) or all(len(x) == len(rows) for x in parts):
                    return [Column.of(role, part, rows) for part in parts]
        if isinstance(layout.space, spaces.Dict) and (table or isinstance(values, Mapping)):
            keys = list(values)
            if not (order := key_order(keys, layout)):
                raise ValueError(f"{role!r} has the keys {keys}, unlike {layout.space}.")
            return [Column.of(keys[i], values[keys[i]], rows) for i in order]
    if table:
        return [Column.of(title, x, rows) for title, x in values.items()]
    return unpack(Column.of(role, values, rows), layout)


def unpack(column: Column, layout: Layout | None) -> list[Column]:
    """A column for each leaf, if the cells are members of a nested space."""
    if not layout or not layout.nested or column.cells.dtype.kind != "O":
        return [column]
    if not any(map(layout.is_one, column.cells[:100])):
        return [column]

    def pick(leaf: Any, cell: Any) -> Any:
        with suppress(LookupError, TypeError):  # None gets an error that names the row
            return leaf.pick(cell)

    parts = [[pick(leaf, cell) for cell in column.cells] for leaf in layout.leaves]
    return [Column.of(column.title, x, column.rows, column.name_row) for x in parts]


def key_order(names: Sequence[Any], layout: Layout | None) -> list[int] | None:
    """Which name goes where, if they are the keys of a Dict space in some order."""
    if layout and isinstance(layout.space, spaces.Dict):
        leaves = [".".join(map(str, leaf.path)) for leaf in layout.leaves]
        for wanted in layout.component_names(), leaves:
            if order := permutation(names, wanted):
                return order
    return None


def numbers(columns: Sequence[Column]) -> list[Column]:
    return [replace(column, cells=column.numbers()) for column in columns]


def components(columns: Sequence[Column], layout: Layout, lenient: Any = False) -> Array:
    """Columns of floats as one table, which must fit the space outside its ``lenient`` rows."""
    parts = [column.cells.reshape(len(column.rows), -1) for column in columns]
    widths = [part.shape[1] for part in parts]
    if sum(widths) != layout.n_components:
        titles = ", ".join(dict.fromkeys(str(column.title) for column in columns))
        raise ValueError(
            f"{titles!r} has {sum(widths)} components, but {layout.space} has "
            f"{layout.n_components}."
        )
    table, owner, first = np.hstack(parts), np.repeat(np.arange(len(parts)), widths), 0
    lenient = np.broadcast_to(lenient, len(table))
    table[lenient] = np.nan_to_num(table[lenient])
    for leaf in layout.leaves:
        part = table[:, first : first + leaf.size]
        if leaf.choices is not None:
            part[lenient] = leaf.start
            index = part - leaf.start
            outside = (index < 0) | (index >= leaf.choices) | (index % 1 != 0)
            for i in np.flatnonzero(outside.any(axis=0)):
                column = replace(columns[owner[first + i]], cells=part[:, i])
                column.refuse(outside[:, i], f"the value is not in {leaf.space}.")
        first += leaf.size
    return table


def guess_box(columns: Sequence[Column]) -> spaces.Space[Any]:
    """An unbounded Box, for columns of floats."""
    shapes = [column.cells.shape[1:] or (1,) for column in columns]
    shape = shapes[0] if len(shapes) == 1 else (int(sum(map(np.prod, shapes))),)
    return spaces.Box(-np.inf, np.inf, shape, np.float64)


def guess_actions(columns: Sequence[Column]) -> spaces.Space[Any]:
    """Discrete for a column of a few whole numbers, or else a Box; with a warning if in doubt."""
    parts = [(x.title, part) for x in columns for part in x.cells.reshape(len(x.rows), -1).T]
    space, doubts = guess_box(columns), []
    for title, values in parts:
        seen = np.unique(values)
        whole = not (seen % 1).any()
        if whole and len(parts) == 1 and np.ptp(seen) < 100:
            space = spaces.Discrete(int(np.ptp(seen)) + 1, start=int(seen[0]))
            doubtful = len(seen) <= np.ptp(seen)
        else:
            doubtful = len(seen) <= _FEW and (whole or len(seen) < len(values))
        if doubtful:
            shown = ", ".join(f"{x:g}" for x in seen[:_FEW]) + ", ..." * (len(seen) > _FEW)
            doubts.append(f"column {title!r} holds only {shown}")
    if doubts:
        warn(
            f"The action space was guessed to be {space}, but {doubts[0]}, so a policy may take "
            "actions that do not exist. Pass action_space; for a few settings, number them from "
            "0 and give a Discrete."
        )
    return space
