"""Single columns as people log them, with errors that name the cell."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .._spaces import Layout
from .._utils import Array

_TRUTH = {"true": 1.0, "false": 0.0}


def refuse(bad: Array, column: str, labels: Any, problem: str) -> None:
    """Name the first row that is ``bad``."""
    if bad.any():
        row = labels[int(np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1))[0])]
        raise ValueError(f"Column {column!r}, row {row}: {problem}")


def numbers(values: Any, column: str, labels: Any, optional: Any = False) -> Array:
    """Floats, with an error for any cell that is no finite number, outside ``optional`` rows."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        cells = np.array(values, object)
        array = np.reshape([_number(cell) for cell in cells.ravel()], cells.shape)
    if array.shape[:1] != (len(labels),):
        raise ValueError(
            f"Column {column!r} has shape {array.shape}, but there are {len(labels)} rows."
        )
    empty = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
    refuse(
        empty & ~np.array(optional), column, labels, "the cell is empty, or not a finite number."
    )
    return array


def _number(cell: Any) -> float:
    try:
        return float(_TRUTH.get(str(cell).strip().lower(), cell))
    except (TypeError, ValueError):
        return np.nan


def flags(values: Any, column: str, labels: Any) -> Array:
    if values is None:
        return np.zeros(len(labels), bool)
    array = numbers(values, column, labels).reshape(len(labels))
    refuse((array != 0) & (array != 1), column, labels, "expected True or False, or 1 or 0.")
    return array == 1


def ranks(values: Any, column: str, labels: Any) -> Array:
    """Whole numbers in the order of any sortable keys."""
    keys = np.asarray(values).reshape(len(labels))
    if keys.dtype.kind in "OUfMm":
        empty = np.isin(keys.astype(str), ["", "nan", "None", "NaT", "<NA>"])
        refuse(empty, column, labels, "the cell is empty.")
    if keys.dtype.kind in "OU":  # "10" comes after "9"
        parsed = np.array([_number(key) for key in keys])
        keys = keys if np.isnan(parsed).any() else parsed
    return np.unique(keys, return_inverse=True)[1]


def flatten(values: Any, layout: Layout, column: str, labels: Any, optional: Any = False) -> Array:
    """Rows of flat members, from Gymnasium's batched form, a list, or a table of components."""
    if layout.nested and isinstance(values, list) and layout.is_one(values[0]):
        values = layout.nest([[leaf.pick(v) for v in values] for leaf in layout.leaves])
    if layout.nested and not isinstance(values, np.ndarray):
        parts = [numbers(leaf.pick(values), column, labels, optional) for leaf in layout.leaves]
        values = np.column_stack([part.reshape(len(part), -1) for part in parts])
    table = np.nan_to_num(numbers(values, column, labels, optional)).reshape(len(labels), -1)
    sizes = [leaf.size for leaf in layout.leaves]
    if table.shape[1] != sum(sizes):
        raise ValueError(
            f"{column!r} has {table.shape[1]} components, but {layout.space} has {sum(sizes)}."
        )
    parts = np.split(table, np.cumsum(sizes)[:-1], axis=1)
    for leaf, part in zip(layout.leaves, parts):
        if leaf.choices is not None:
            part[np.broadcast_to(optional, len(part))] = leaf.start
            index = part - leaf.start
            outside = (index < 0) | (index >= leaf.choices) | (index % 1 != 0)
            refuse(outside, column, labels, f"the value is not in {leaf.space}.")
    return layout.flatten(layout.nest(parts))


def guess_space(values: Array, categories: bool) -> spaces.Space[Any]:
    """An unbounded Box; with ``categories``, Discrete for a column of a few whole numbers."""
    whole = values.size == len(values) and not (values % 1).any()
    if categories and whole and np.ptp(values) < 100:
        return spaces.Discrete(int(np.ptp(values)) + 1, start=int(values.min()))
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float64)
