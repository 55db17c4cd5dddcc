"""What rows are sorted by: episode labels, and steps in time."""

import math
import re
from contextlib import suppress
from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np

from .._utils import Array
from .columns import Column

SECOND = 10**9
DAY = 86_400 * SECOND
_ISO = re.compile(
    r"(?:(?P<year>\d{4})[-/]?"
    r"(?:(?P<month>\d\d)(?:[-/]?(?P<day>\d\d))?|W(?P<week>\d\d)(?:-?(?P<weekday>\d))?)(?:[T ]|$)"
    r"|(?P<days>-?\d+) days(?: \+?|$)"  # as pandas writes a Timedelta
    r"|(?=\d\d:))"
    r"(?:(?P<h>\d\d)(?::?(?P<m>[0-5]\d)(?::?(?P<s>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[-+])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?)?"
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


def times(column: Column) -> tuple[Array, bool]:
    """Each row's step as a number in proportion to time, and whether it is a time of day."""
    column = column.single()
    column.refuse(column.empty(), "the cell is empty.")
    if column.categories is None:
        return _times(column)
    codes = column.categories.get_indexer(column.cells)
    with suppress(ValueError):  # categories that are times themselves also tell the distances
        values = _times(Column.of("", column.categories, np.arange(len(column.categories))))[0]
        if (values[1:] > values[:-1]).all():
            return values[codes], False
    return codes, False


def _times(column: Column) -> tuple[Array, bool]:
    values, clock = column.cells, False
    if values.dtype.kind in "Mmb":
        return values.astype(np.int64), False
    if values.dtype.kind == "O":
        parsed = [_time(cell) for cell in values]
        kinds = np.array([kind for kind, _ in parsed], object)
        problem = (
            "expected a number, or an ISO date or time. Convert the column with "
            "pandas.to_datetime, or pass step=None to keep the order of the rows."
        )
        column.refuse(kinds == "", problem, hints=True)
        problem = f"the first row has a {kinds[0]}, but this one does not. See pandas.to_datetime."
        column.refuse(kinds != kinds[0], problem)
        values, clock = np.array([value for _, value in parsed]), kinds[0] == "time of day"
    column.refuse(abs(values) == np.inf, "expected a finite number.")
    if ((values > 1900_00_00) & (values < 2100_00_00)).all():  # 20240201 follows 20240131
        distinct, inverse = np.unique(values, return_inverse=True)
        days = [_iso(f"{x:.10g}") for x in distinct]
        if all(kind for kind, _ in days):
            values = np.array([day for _, day in days])[inverse]
    return values, clock


def _time(cell: Any) -> tuple[str, Any]:
    """What kind of step it is, or "" for none, and its value; for times, in nanoseconds."""
    if isinstance(cell, timedelta):
        return "duration", round(cell.total_seconds() * SECOND)
    if hasattr(cell, "ordinal"):
        return "period", cell.ordinal
    text = str(cell).strip()  # dates and times of any library print as ISO
    number = None if ":" in text else _number(text)
    return _iso(text) if number is None else ("number", number)


def _iso(text: str) -> tuple[str, int]:
    """The standard library reads too few of ISO's forms before Python 3.11."""
    if not (match := _ISO.fullmatch(text)):
        return "", 0
    year, month, day, week, weekday, days, h, m, s, fraction, zone, sign, zh, zm = match.groups("")
    kind, n_days = "duration" if days else "time of day", int(days or 0)
    if year:
        try:
            if week:
                start = date.fromisocalendar(int(year), int(week), int(weekday or 1))
            else:
                start = date(int(year), int(month), int(day or 1))
        except ValueError:
            return "", 0
        kind = "date with a time zone" if zone else "date without a time zone"
        n_days = (start - date(1970, 1, 1)).days
    minutes = 60 * int(h or 0) + int(m or 0)
    if sign:
        minutes -= 60 * int(sign + zh) + int(sign + (zm or "0"))
    seconds = 60 * minutes + int(s or 0)
    return kind, n_days * DAY + seconds * SECOND + int(fraction[:9].ljust(9, "0"))
