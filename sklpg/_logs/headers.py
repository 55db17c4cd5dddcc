"""Column names, however they are spelled."""

import re
from collections.abc import Sequence
from typing import Any


def plain(name: Any) -> str:
    """Without case or blanks around it, and with underscores between words."""
    return re.sub(r"[\s_-]", "_", str(name).strip().casefold())


def matches(name: Any, headers: Sequence[Any]) -> list[int]:
    """The headers that are exactly ``name``, or else those that are spelled like it."""
    exact, key = [i for i, header in enumerate(headers) if header == name], plain(name)
    return exact or [i for i, header in enumerate(headers) if plain(header) == key]


def permutation(names: Sequence[Any], wanted: Sequence[Any]) -> list[int] | None:
    """Where each wanted name is, if both are the same names in some order."""
    for spell in str, plain:
        place = {spell(name): i for i, name in enumerate(names)}
        if len(place) == len(names) and sorted(place) == sorted(map(spell, wanted)):
            return [place[spell(name)] for name in wanted]
    return None
