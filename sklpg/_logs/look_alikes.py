"""Columns that nobody asked for, but without which a log would be misread.

A name only makes a column a suspect. It is refused if its values also say that it matters.
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._utils import Array
from . import keys
from .columns import Column
from .headers import plain
from .order import Order
from .table import Table

_FLAG = "(is|was|has|ep|episode|info|infos)?({})s?(flag)?"
_ENDS = "done|end|ended|islast|laststep|finished|"
_COUNTER = "({})s?(id|ids|idx|index|no|nr|num|number|name|label|count|counter)?"
_NAMES = {
    "terminated": _FLAG.format(_ENDS + "term|terminal|terminated?|termination|absorbing|gameover"),
    "truncated": _FLAG.format(_ENDS + "(timelimit)?trunc(ated?|ation)?|timed?out|timelimit"),
    "episode": _COUNTER.format("episode|ep(?!s$)|run|trial|traj|trajectory|rollout|session|game"),
    "step": _COUNTER.format(
        "t(?![^s])|(time|env|episode)?step|(date|sim|wall)?time(stamp)?(ms|us|ns|sec|min|utc)?|"
        "date|tick|frame|iter|iteration|elapsed|sec|second|minute|hour|day"
    ),
}


def roles_like(header: Any, kind: str) -> set[str]:
    """What a column may be for, by its name or by the kind of its dtype."""
    word = re.sub(r"_[xy]$|[\W_]", "", plain(header))  # a merge appends _x and _y
    roles = {role for role, form in _NAMES.items() if re.fullmatch(form, word)}
    return roles or ({"step"} if kind == "M" or (kind == "m" and header is None) else set())


def refuse_look_alikes(table: Table, suspects: list[tuple[set[str], Column]]) -> None:
    """``suspects`` are unused columns, each with the open roles that it may be for."""
    for roles, column in suspects:
        if roles <= {"terminated", "truncated"} and (marked := _marks(table, roles, column)).any():
            name = repr(column.title)
            column.refuse(
                marked,
                "this seems to end an episode, but the column is not in use. Does it mean "
                "terminated (a terminal state) or truncated (a time limit)? Pass "
                f"terminated={name} or truncated={name}, or {min(roles)}=None to ignore it.",
            )
    for roles, column in suspects:
        if "episode" in roles and _separates(table, column):
            raise ValueError(
                f"Column {column.title!r} seems to tell episodes apart, but is not in use. Pass "
                f"episode={column.title!r}, or episode=None to ignore it."
            )
    _refuse_times(table, [column for roles, column in suspects if "step" in roles])


def refuse_index(table: Table, index: Any, title: str) -> None:
    """Episodes that were joined by pandas.concat may show only in the index."""
    parts = [index, index.droplevel(-1)] if getattr(index, "nlevels", 1) > 1 else [index]
    if not _flags_separate(table) and any(1 < x.nunique() < len(x) for x in parts):
        raise ValueError(
            f"{title} {'has several levels' if len(parts) > 1 else 'repeats'}, as if the log held "
            "several episodes, but nothing else tells them apart. Add an episode column, or name "
            'the level that labels them, as pandas.concat(frames, keys=..., names=["episode"]) '
            "does. Pass episode=None if it is all one episode."
        )


def _order(table: Table, **columns: Column) -> Order | None:
    """The order with more columns in use, or None if they contradict each other."""
    if columns:
        table = replace(table, columns={**table.columns, **{k: [x] for k, x in columns.items()}})
    with suppress(ValueError):
        return table.order
    return None


def _done(table: Table) -> Array:
    return table.flags("terminated") | table.flags("truncated")


def _flags_separate(table: Table) -> bool:
    return bool(_done(table)[:-1].any())


def _marks(table: Table, roles: set[str], column: Column) -> Array:
    """The rows that it marks as ends, if it is a flag that says anything new."""
    values = column.floats()
    if values.ndim > 1:
        return np.zeros(0, bool)
    words = np.isnan(values) & (column.cells.dtype.kind == "O")
    values = np.nan_to_num(values)
    values[words] = [plain(x) in ("yes", "y", "t", "x", "on") for x in column.cells[words]]
    marked = (values == 1) & ~_done(table) & np.isin(values, (0, 1)).all()
    if "terminated" not in roles and (order := _order(table)):
        # Time limits say nothing new where they are just the ends that count as such anyway.
        limits = order.last & order.whole & ~_done(table)[order.rows]
        marked &= not np.array_equal(marked[order.rows], limits)
    return marked


def _separates(table: Table, column: Column) -> bool:
    """Whether it changes within what would be read as one episode."""
    filled = ~column.empty()
    if not _flags_separate(table):
        return len(set(map(str, column.cells[filled]))) > 1
    order, other = _order(table), _order(table, episode=column)
    if not other or other.last.all():  # it does not fit the flags, or it counts rows
        return False
    return not order or bool(np.diff(keys.labels(column)[order.rows])[~order.last[:-1]].any())


def _refuse_times(table: Table, columns: list[Column]) -> None:
    order, against = _order(table) if columns else None, []
    for column in columns:
        with suppress(ValueError):  # no times after all
            time = keys.times(column)[0]
            rows = order.rows if order else np.arange(len(time))
            inner = ~order.last[:-1] if order else True
            earlier, later = time[rows[:-1]], time[rows[1:]]
            if order and (later > earlier)[inner].all():
                return  # it confirms the rows, so any other is something like the hour of the day
            against.append((column, column.take(rows[1:]), (later < earlier) & inner))
    # Flags that fit the labels confirm the rows too, unless they also fit the column.
    confirmed = not order or ("episode" in table.columns and _flags_separate(table))
    for column, ordered, back in against:
        if back.any() and (not confirmed or _order(table, step=column)):
            way = f"Pass step={column.title!r}"
            if column.title is None:
                ordered, way = replace(ordered, title="index"), 'Name it with rename_axis("step")'
            ordered.refuse(
                back,
                f"time seems to run backwards, but the column is not in use. {way} to sort by it, "
                "episode= if an episode starts here, or step=None to keep the order of the rows.",
            )
