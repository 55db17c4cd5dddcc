"""Gives an estimator its public path, and the docs of the parameters that it inherits."""

import inspect
import re
from dataclasses import fields
from typing import Any

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ORDER = "Parameters", "Attributes", "See Also", "Notes", "References", "Examples"


def _sections(cls: type) -> dict[str, str]:
    summary, *rest = _HEADING.split(inspect.cleandoc(vars(cls).get("__doc__") or ""))
    return {"": summary.strip(), **{k: v.strip() for k, v in zip(rest[::2], rest[1::2])}}


def _inherited(cls: type, section: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    for base in cls.__mro__:
        if base.__module__.startswith("sklpg"):
            for entry in re.split(r"\n(?=\S)", _sections(base).get(section, "")):
                entries.setdefault(entry.partition(" :")[0], entry)
    return {name: entry for name, entry in entries.items() if name}


def publish(cls: Any, module: str) -> None:
    """Defaults are read from the dataclass, so that the docs cannot disagree with the code."""
    defaults = {field.name: field.default for field in fields(cls)}
    sections = _sections(cls)
    sections["Parameters"] = "\n".join(
        entry.replace("\n", f", default={defaults[name]!r}\n", 1)
        for name, entry in _inherited(cls, "Parameters").items()
    )
    sections["Attributes"] = "\n".join(_inherited(cls, "Attributes").values())
    parts = [
        f"{name}\n{'-' * len(name)}\n{sections[name]}" for name in _ORDER if sections.get(name)
    ]
    cls.__doc__ = "\n\n".join([sections[""], *parts]) + "\n"
    cls.__init__.__annotations__ = {}  # with their rules, they would swamp help()
    cls.__module__ = module  # the path that pickles record
