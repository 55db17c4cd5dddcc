"""What a memory sums and differences: components of the observation, and errors of pairs."""

import math
from collections.abc import Collection, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._parameters import FLAG, Rule
from .._spaces import Observations
from .._utils import Array


def _is_component(x: Any) -> bool:
    return isinstance(x, str | Integral) and not isinstance(x, bool)


def _is_constant(x: Any) -> bool:
    return isinstance(x, Real) and not isinstance(x, Integral) and math.isfinite(x)


def _is_list(x: Any) -> bool:
    """An iterator is none, since checking it would use it up."""
    return np.iterable(x) and isinstance(x, Collection) and not isinstance(x, str)


def _is_pair(x: Any) -> bool:
    if not _is_list(x) or isinstance(x, Set | Mapping) or len(x) != 2:
        return False
    set_point, measurement = x
    return (_is_component(set_point) or _is_constant(set_point)) and _is_component(measurement)


def _is_choice(x: Any) -> bool:
    if not _is_list(x):
        return FLAG.accepts(x)
    has_order = not isinstance(x, Set)
    return all(_is_component(item) or (has_order and _is_pair(item)) for item in x)


COMPONENT = Rule("the position of a component, as an int, or its name", _is_component)
SET_POINT = Rule(
    f"{COMPONENT.text}, or a constant, as a float", lambda x: _is_component(x) or _is_constant(x)
)
CHOICE = Rule(
    "True, False, or a list of positions or names, and of pairs (set_point, measurement), as in "
    "[2, (1, 0), (50.0, 'level')]. A position is an int, and only a set point may be a float, "
    "which is a finite constant",
    _is_choice,
)


def plain(chosen: Any) -> Any:
    """A valid choice in built-in types: a bool, or a list in which each pair is a tuple."""

    def item(x: Any) -> Any:
        if _is_list(x):
            return tuple(map(item, x))
        return str(x) if isinstance(x, str) else int(x) if isinstance(x, Integral) else float(x)

    return bool(chosen) if FLAG.accepts(chosen) else list(map(item, chosen))


def refuse_a_bare_pair(parameter: str, chosen: Any) -> None:
    """Outside a list, a pair could as well be two components, and the wrong guess would run."""
    if isinstance(chosen, tuple) and _is_pair(chosen):
        pair = plain([chosen])[0]
        each = f", or {parameter}={list(pair)} for each of the two" * _is_component(pair[0])
        raise ValueError(
            f"Memory's {parameter}={pair} needs to be in a list. Write {parameter}=[{pair}] for "
            f"the set point less the measurement{each}."
        )
    if isinstance(chosen, Mapping):
        raise ValueError(
            f"Memory's {parameter} cannot be a dict. Write pairs as [(set_point, measurement)]."
        )


class Pair(NamedTuple):
    """Two flat columns of the observation, or a constant and one column."""

    set_point: int | None
    measurement: int
    constant: float = 0.0


class Signals:
    """The flat observation, followed by the error of each distinct pair that is chosen.

    The errors are ``obs @ matrix + offset``. ``chosen`` has, for each parameter that was given, the
    positions of its signals: single components in their own order, and then pairs as listed.
    """

    def __init__(self, source: Observations, **choices: Any) -> None:
        self.source = source
        self.pairs: list[Pair] = []
        self.chosen = {name: self._choose(name, plain(x)) for name, x in choices.items()}
        self.size = source.size + len(self.pairs)
        self.matrix = np.zeros((source.size, len(self.pairs)))
        self.offset = np.array([pair.constant for pair in self.pairs])
        for i, pair in enumerate(self.pairs):
            self.matrix[pair.measurement, i] = -1
            if pair.set_point is not None:
                self.matrix[pair.set_point, i] = 1
        # For each signal, the column of the observation that it measures.
        self.measured = np.array([*range(source.size), *(x.measurement for x in self.pairs)])

    def __call__(self, obs: Array) -> Array:
        return np.concatenate([obs, self.errors(obs)], axis=-1) if self.pairs else obs

    def errors(self, obs: Array) -> Array:
        return obs @ self.matrix + self.offset

    def names(self, flat_names: Sequence[str]) -> list[str]:
        names = list(flat_names)
        for set_point, measurement, constant in self.pairs:
            wanted = f"{constant:.15g}" if set_point is None else names[set_point]
            names.append(f"({wanted} - {names[measurement]})")
        return names

    def _choose(self, parameter: str, chosen: Any) -> Array:
        if isinstance(chosen, bool):
            return np.arange(self.source.size * chosen)
        columns, pairs = set[int](), list[Pair]()
        for item in chosen:
            if isinstance(item, tuple):
                pairs += self.pairs_of(f"Memory's {parameter} lists the pair {item}", *item)
            else:
                columns.update(self._columns(f"Memory's {parameter} lists {item!r}, which", item))
        self.pairs = list(dict.fromkeys(self.pairs + pairs))
        errors = [self.source.size + self.pairs.index(x) for x in dict.fromkeys(pairs)]
        return np.array(sorted(columns) + errors, int)

    def pairs_of(self, subject: str, set_point: Any, measurement: Any) -> list[Pair]:
        """There are several if the measurement is a key with several components under it."""
        set_point, measurement = plain([(set_point, measurement)])[0]

        def numbers(x: Any, advice: str = "") -> list[int]:
            columns = self._columns(f"{subject}, but {x!r}", x, advice)
            for leaf in self.source.leaves:
                if leaf.groups and any(
                    leaf.columns.start <= i < leaf.columns.stop for i in columns
                ):
                    raise ValueError(
                        f"{subject}, but {x!r} is a category, which cannot be subtracted. If it is "
                        "a quantity, observe it in a Box space."
                    )
            return columns

        is_number = isinstance(measurement, int) and isinstance(set_point, int)
        measured = numbers(measurement, " A constant comes first, as a float." * is_number)
        if isinstance(set_point, float):
            return [Pair(None, i, set_point) for i in measured]
        advice = f" For a constant set point, write a float: {set_point}.0."
        wanted = numbers(set_point, advice * isinstance(set_point, int))
        if set(wanted) & set(measured):
            raise ValueError(
                f"{subject}, whose set point is its own measurement, so the error would always be "
                f"0. Give another component as the set point.{advice * isinstance(set_point, int)}"
            )
        if len(wanted) not in (1, len(measured)):
            raise ValueError(
                f"{subject}, which has {len(wanted)} set points for {len(measured)} measured "
                "components. List a pair of single components for each error."
            )
        return [Pair(wanted[i % len(wanted)], x) for i, x in enumerate(measured)]

    def _columns(self, subject: str, x: int | str, advice: str = "") -> list[int]:
        """The flat columns of a position or a name. A key stands for all that is under it."""
        names = self.source.component_names()
        if isinstance(x, str):
            found = [n == x or n.startswith((f"{x}[", f"{x}.")) for n in names]
        else:
            found = [x in (i, i - len(names)) for i in range(len(names))]
        if not any(found):
            raise ValueError(
                f"{subject} is no component of the observation. Give positions from 0 to "
                f"{len(names) - 1}, or any of the names {names[:20]}.{advice}"
            )
        widths = [[1] * y.size if y.choices is None else y.choices for y in self.source.leaves]
        return np.flatnonzero(np.repeat(found, np.concatenate(widths))).tolist()
