"""Single columns as people log them, with errors that name the cell."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils import Array

_TRUTH = {"true": 1.0, "false": 0.0}
_EMPTY = {"", "nan", "None", "NaT", "<NA>"}  # as text, which astype(str) makes of them too
_READ_CSV = (
    "If it is from a file, check sep=, decimal=, thousands= and na_values= in pandas.read_csv, "
    "which reads #N/A and the like as nan. Each number needs a column of its own."
)


@dataclass
class Column:
    """Cells with a row per step. Errors call a row ``name_row`` of its position in ``rows``."""

    title: Any
    cells: Array
    rows: Array
    name_row: Callable[[int], str] = str
    categories: Any = None  # of an ordered Categorical

    @classmethod
    def of(cls, title: Any, values: Any, rows: Array, name_row: Any = str) -> "Column":
        cells, dtype = _cells(values), getattr(values, "dtype", None)
        if cells.shape[:1] != rows.shape:
            raise ValueError(
                f"Column {title!r} has shape {cells.shape}, but there are {len(rows)} rows."
            )
        ordered = getattr(dtype, "ordered", False)
        return cls(title, cells, rows, name_row, values.dtype.categories if ordered else None)

    def take(self, rows: Array) -> "Column":
        return replace(self, cells=self.cells[rows], rows=self.rows[rows])

    def single(self) -> "Column":
        """The same, for a role that has one value per row."""
        if self.cells.size != len(self.rows):
            raise ValueError(
                f"Column {self.title!r} has shape {self.cells.shape}, but needs one value per row."
            )
        return replace(self, cells=self.cells.reshape(-1))

    def where(self, row: int) -> str:
        return f"Column {self.title!r}, row {self.name_row(int(self.rows[row]))}"

    def refuse(self, bad: Array, problem: str, advice: str = "") -> None:
        """Name the first cell that is ``bad``, and its value."""
        if not bad.any():
            return
        first = np.unravel_index(bad.argmax(), bad.shape)
        cell = self.cells[first if bad.shape == self.cells.shape else first[0]]
        text = str(cell)
        shown = repr(text) if isinstance(cell, str) else text
        message = f"{self.where(int(first[0]))}: {problem} It holds {shown:.80}. {advice}"
        raise ValueError(message.rstrip())

    def empty(self) -> Array:
        """Which rows hold nothing."""
        cells = self.cells
        if cells.dtype.kind == "O":
            empty = np.array([is_empty(cell) for cell in cells.flat], bool)
        else:
            empty = cells != cells
        return np.asarray(empty.reshape(cells.shape).all(axis=tuple(range(1, cells.ndim))))

    def floats(self) -> Array:
        """With NaN for whatever is no number. A cell may hold an array."""
        floats = _floats(self.cells.tolist() if self.cells.dtype.kind == "O" else self.cells)
        if floats is not None:
            return floats
        parsed = [_number(cell) for cell in self.cells.flat]
        shapes = Counter(x.shape for x in parsed if x is not None)
        shape = max(shapes, key=shapes.__getitem__, default=())
        none = np.full(shape, np.nan)
        filled = [none if x is None or x.shape != shape else x for x in parsed]
        return np.reshape(filled, self.cells.shape + shape)

    def numbers(self) -> Array:
        """Floats, with an error for any cell that is no finite number."""
        floats = self.floats()
        bad, problem = ~np.isfinite(floats), "the cell is empty, or not a finite number."
        if floats.ndim > self.cells.ndim:
            problem = f"expected finite numbers of shape {floats.shape[self.cells.ndim :]}."
        self.refuse(bad, problem, _READ_CSV)
        return floats

    def scalars(self) -> Array:
        return replace(self, cells=self.numbers()).single().cells

    def flags(self) -> Array:
        floats = replace(self, cells=self.floats()).single().cells
        self.refuse((floats != 0) & (floats != 1), "expected True or False, or 1 or 0.")
        return floats == 1


def is_empty(cell: Any) -> bool:
    return str(cell).strip() in _EMPTY


def filled_rows(columns: Iterable[Column], n: int) -> Array:
    """The rows that are not wholly empty. There must be some."""
    blank = np.arange(n)
    for column in columns:
        blank = blank[column.take(blank).empty()]
        if not len(blank):
            break
    if len(blank) == n:
        raise ValueError("The log has no rows" + (" but empty ones." if n else "."))
    return np.delete(np.arange(n), blank)


def _cells(values: Any) -> Array:
    """An array of numbers, of times, or else of the objects as they came."""
    dtype: Any = getattr(values, "dtype", None)
    if getattr(dtype, "tz", None) is not None:  # in UTC, and not as a million objects
        return values.to_numpy(f"datetime64[{dtype.unit}]")
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data.astype(object))
    try:
        cells = np.asarray(values)
    except ValueError:  # ragged
        return np.fromiter(values, object)
    if cells.dtype.kind == "S":
        return np.char.decode(cells).astype(object)
    # NumPy rounds large integers in a list that also has a float, and turns numbers into text.
    rounded = isinstance(values, Sequence) and cells.dtype.kind == "f" and (cells > 2**53).any()
    return np.array(values, object) if rounded or cells.dtype.kind in "UT" else cells


def _floats(values: Any) -> Array | None:
    with suppress(TypeError, ValueError, OverflowError):
        # NumPy would take a time in whatever unit it has, and drop an imaginary part.
        if getattr(values, "dtype", np.dtype(float)).kind not in "Mmc":
            return np.asarray(values, float)
    return None


def _number(cell: Any) -> Array | None:
    if isinstance(cell, str):
        cell = _TRUTH.get(cell.strip().lower(), cell)
    floats = _floats(cell)
    return None if floats is None or np.isnan(floats).all() else floats
