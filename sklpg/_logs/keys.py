"""What rows are sorted by: episode labels, and steps in time."""

import math
import re
from contextlib import suppress
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np

from .._utils import Array
from .columns import Column

_NO_STEP = (
    "expected a number in every row, or an ISO date such as 2024-01-30 10:00 in every row. Convert "
    "the column with pandas.to_datetime and its format= (a time of day needs its date), or with "
    "pandas.to_timedelta. If it holds numbers, check decimal= in pandas.read_csv. To keep the "
    "order of the rows, pass step=None."
)


def labels(column: Column) -> Array:
    """A rank for each row's label: numbers by value, and then text by alphabet."""
    column = column.single()
    column.refuse(column.empty(), "the cell is empty.")
    if column.cells.dtype.kind != "O":
        return np.unique(column.cells, return_inverse=True)[1]
    cells = column.cells.tolist()
    column.refuse(np.array([x.__hash__ is None for x in cells]), "expected a label.")
    distinct = set(cells)
    texts = {x.strip() for x in distinct if isinstance(x, str)}
    names = {cell: _name(cell, texts) for cell in distinct}
    order = sorted(set(names.values()), key=_by_value)
    if not texts:
        with suppress(TypeError):  # dates and tuples have an order of their own
            order = [names[cell] for cell in sorted(distinct)]
    rank = {name: i for i, name in enumerate(order)}
    return np.array([rank[names[cell]] for cell in cells])


def _name(label: Any, texts: set[str]) -> str:
    """The label as text. A whole number is "1", unless the column spells it "1.0"."""
    text = str(label).strip()
    number = _number(text) if isinstance(label, Number) else None
    if number is None or number % 1:
        return text
    whole = str(int(number))
    return whole + ".0" if whole not in texts and whole + ".0" in texts else whole


def _by_value(name: str) -> tuple[float, int, str]:
    number = _number(name)  # the length puts "1.1" before "1.10"
    return (math.inf, 0, name) if number is None else (number, len(name), name)


def _number(text: str) -> float | None:
    """Whole numbers stay exact, however large. Python would read "1_2" as 12."""
    try:
        number = int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None
    return number if abs(number) < math.inf and "_" not in text else None


def times(column: Column) -> Array:
    """Each row's step as a date, or as a number in proportion to time."""
    column = column.single()
    column.refuse(column.empty(), "the cell is empty.")
    if column.categories is None:
        return _times(column)
    codes = column.categories.get_indexer(column.cells)
    with suppress(ValueError):  # categories that are times themselves also tell the distances
        values = _times(Column.of("", column.categories, np.arange(len(column.categories))))
        if (values[1:] > values[:-1]).all():
            return values[codes]
    return codes


def _times(column: Column) -> Array:
    if column.cells.dtype.kind in "Mmb":
        return column.cells.astype(np.int64) if column.cells.dtype.kind == "b" else column.cells
    if column.cells.dtype.kind != "O":
        column.refuse(np.isinf(column.cells), "expected a finite number.")
        return column.cells
    texts = [str(cell).strip() for cell in column.cells]  # date objects print as ISO text
    if _number(texts[0]) is not None:
        numbers = [_number(text) for text in texts]
        column.refuse(np.array([x is None for x in numbers]), _NO_STEP)
        return np.array(numbers)
    dates = import_module("pandas").to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    column.refuse(dates.isna(), _NO_STEP)
    # pandas takes a date without a zone for UTC, which would misplace a local time.
    has_zone = np.array([bool(re.search(":.*[Z+-]", text)) for text in texts])
    column.refuse(has_zone != has_zone[0], "give a time zone in every row, or in none.")
    return dates.tz_localize(None).to_numpy()
