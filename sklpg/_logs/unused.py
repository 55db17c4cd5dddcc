"""Columns of a DataFrame that are not in use, but without which the log would be misread."""

import re
from contextlib import suppress

import numpy as np

from .._utils import warn
from . import keys
from .columns import Column
from .headers import plain
from .table import Table

# These names never give a column a role. They only lead to an error that asks for it.
_DONE = "done", "dones", "isdone"
_ENDINGS = {
    "terminated": (*_DONE, "terminal", "terminals", "isterminal", "terminated", "terminations"),
    "truncated": (*_DONE, "timeout", "timeouts", "truncated", "truncations"),
}
_TIMES = "t", "time", "times", "timestamp", "timestep", "date", "datetime", "step"


def check_unused(table: Table, unused: list[Column], declined: set[str]) -> None:
    """The roles that are ``declined`` were given as None, so nothing is said about them."""
    titles = [column.title for column in unused]
    for title in (column.title for parts in table.columns.values() for column in parts):
        if f"{title}.1" in titles:
            warn(
                f"Column {title!r} was read, and '{title}.1' was not. That is how pandas renames "
                "a column that a file has twice. Drop one of them."
            )
    for column in unused:
        _refuse_ending(table, column, declined)
    settled = {*declined, *table.columns}
    if "episode" not in settled and not table.flags("truncated")[:-1].any():
        _warn_of_joined_episodes(table, unused)
    if "step" not in settled:
        times = [x for x in unused if _letters(x) in _TIMES or x.cells.dtype.kind == "M"]
        _refuse_backwards(table, times)


def _letters(column: Column) -> str:
    return re.sub("[^a-z]", "", str(column.title).lower())


def _refuse_ending(table: Table, column: Column, declined: set[str]) -> None:
    roles = {role for role, names in _ENDINGS.items() if _letters(column) in names}
    # Where labels tell the episodes apart, each one that does not terminate is truncated anyway.
    known = {*table.columns, "truncated"} if "episode" in table.columns else set(table.columns)
    if roles & declined or roles <= known or (values := column.floats()).ndim > 1:
        return
    is_new = ~(table.flags("terminated") | table.flags("truncated"))
    is_set = (values != 0) & ~column.empty() & [plain(x) != "no" for x in column.cells]
    name, is_flag = repr(column.title), not (values > 1).any()
    column.refuse(
        is_flag & is_set & is_new,
        "this column seems to mark the ends of episodes, but is not in use. Does it mean "
        f"terminated (a terminal state) or truncated (a time limit)? Pass terminated={name} or "
        f"truncated={name}, or {min(roles)}=None to ignore it.",
    )


def _warn_of_joined_episodes(table: Table, unused: list[Column]) -> None:
    others = [
        "the index" if x.title is None else repr(x.title) for x in unused if _may_be_labels(x)
    ]
    if others:
        warn(
            f"The log has no episode column, so it was read as {table.order.last.sum()} "
            f"episode(s). If one of the columns that are not in use ({', '.join(others)}) tells "
            "episodes apart, pass its name as episode=. Otherwise pass episode=None."
        )


def _may_be_labels(column: Column) -> bool:
    """Labels repeat, and so does the index of joined frames. Fractions are measurements."""
    cells = column.cells[~column.empty()]
    if cells.dtype.kind == "f" and (cells != cells.round()).any():
        return False
    return 1 < len(set(map(str, cells))) < len(cells)


def _refuse_backwards(table: Table, columns: list[Column]) -> None:
    """One column of times that agrees with the order of the rows is enough."""
    order, against = table.order, []
    for column in columns:
        with suppress(ValueError):  # it holds no times after all
            time = keys.times(column)[order.rows]
            against.append((column, (time[1:] < time[:-1]) & ~order.last[:-1]))
    if against and np.all([back.any() for _, back in against]):
        column, back = against[0]
        column.take(order.rows[1:]).refuse(
            back,
            "time seems to run backwards, but this column is not in use. Pass its name as step= "
            "to sort by it (name an index with rename_axis), episode= if an episode starts here, "
            "or step=None to keep the order of the rows.",
        )
