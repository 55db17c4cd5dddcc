"""From a pandas DataFrame to the columns of each role."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from . import members
from .columns import Column, filled_rows
from .headers import matches, permutation, plain
from .table import OPTIONAL, Table
from .unused import check_unused


class Frame:
    """The columns of a DataFrame and then the levels of its index, each by its position."""

    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
            raise TypeError(
                f"Expected a pandas DataFrame, as from pandas.read_csv; got {type(frame).__name__}."
            )
        self.frame, self.index, self.width = frame, frame.index, frame.shape[1]
        self.headers = [*map(_header, frame.columns), *frame.index.names]
        self.rows = np.arange(len(frame))
        self.rows = filled_rows(map(self.column, range(self.width)), len(frame))
        if len(self.rows) < len(frame):
            self.frame = frame.iloc[self.rows]

    def values(self, i: int) -> Any:
        level = i - self.width
        return self.frame.iloc[:, i] if level < 0 else self.frame.index.get_level_values(level)

    def column(self, i: int) -> Column:
        return Column.of(self.headers[i], self.values(i), self.rows, self.name_row)

    def name_row(self, position: int) -> str:
        label = self.index[position : position + 1].tolist()[0]
        return str(label) if self.index.is_unique else f"{label} (position {position})"

    def find(self, name: Any, reserved: set[Any]) -> int | None:
        """A column by its name. One that is ``reserved`` answers only to its exact name."""
        found = [i for i in matches(name, self.headers) if self.headers[i] is not None]
        found = [i for i in found if self.headers[i] == name or self.headers[i] not in reserved]
        found = [i for i in found if i < self.width] or found  # the index may copy a column
        if len(found) > 1:
            raise ValueError(
                f"The column {name!r} appears twice or more: {[self.headers[i] for i in found]}. "
                "Drop or rename all but one."
            )
        return found[0] if found else None

    def require(self, role: str, name: Any, reserved: set[Any]) -> int:
        if (found := self.find(name, reserved)) is not None:
            return found
        headers = [header for header in self.headers if header is not None]
        raise ValueError(
            f"The {role} column {name!r} is not among {headers}. Pass one of them as {role}=. If "
            "those are not the file's headers, check sep=, skiprows= and encoding= in "
            "pandas.read_csv."
        )


def _header(name: Any) -> Any:
    """pandas pads a plain name with "" among names that have several levels."""
    return name[0] if isinstance(name, tuple) and set(name[1:]) <= {""} else name


def listed(names: Any) -> list[Any]:
    several = np.iterable(names) and not isinstance(names, str | bytes)
    return [x.item() if isinstance(x, np.generic) else x for x in (names if several else [names])]


def table_of(
    data: Any, asked: Mapping[str, Any], layouts: Mapping[str, Any]
) -> tuple[Table, dict[str, list[Any]]]:
    """The table, and the names of its columns. ``asked`` has names, or None, by role."""
    frame = Frame(data)
    names = {role: listed(x) for role, x in asked.items() if x is not None}
    for role in "observation", "action", "reward", *names:
        if not names.get(role):
            raise ValueError(
                f"{role} needs the name of a column among {frame.headers[: frame.width]}; got none."
            )
    _match_keys(names, layouts)
    reserved = set(chain(*names.values()))
    places = {role: [frame.require(role, x, reserved) for x in names[role]] for role in names}
    for role in (role for role in OPTIONAL if role not in asked):
        shared = set(names["observation"]) if role == "step" else set()  # a policy may see time
        if (found := frame.find(role, reserved - shared)) is not None:
            places[role] = [found]
    columns = {role: [frame.column(i) for i in places[role]] for role in places}
    for role in filter(columns.__contains__, layouts):
        if len(columns[role]) == 1:
            columns[role] = members.unpack(columns[role][0], layouts[role])
    table = Table(columns, layouts)
    used = set(chain(*places.values()))
    unused = [frame.column(i) for i in range(len(frame.headers)) if i not in used]
    check_unused(table, unused, declined=set(asked) - set(names))
    return table, names


def _match_keys(names: dict[str, list[Any]], layouts: Mapping[str, Any]) -> None:
    """Put components in the order of their space, and the next observation in the same."""
    seen, following = names["observation"], names.get("next_observation", [])
    for role in "observation", "action":
        if order := members.key_order(names[role], layouts[role]):
            names[role] = [names[role][i] for i in order]
    if len(following) == len(seen):
        stems = [re.sub(r"^next[_.]?|[_.]?next$", "", plain(name)) for name in following]
        order = permutation(stems, names["observation"]) or permutation(seen, names["observation"])
        names["next_observation"] = [following[i] for i in order] if order else following
