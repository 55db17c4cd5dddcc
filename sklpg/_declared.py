"""Estimators whose parameters are declared as fields, and documented once."""

import inspect
import re
from dataclasses import dataclass, fields
from functools import singledispatch
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from joblib import hash as hash_of
from sklearn.base import BaseEstimator

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # only type checkers read it, and Python 3.10 has none
    dataclass_transform = lambda **options: lambda cls: cls  # noqa: E731

DECLARED: dict[type, dict[str, str]] = {}  # our classes, with the sections of their own docstrings

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ORDER = "Parameters", "Attributes", "See Also", "Notes", "References", "Examples"


def _sections(cls: type) -> dict[str, str]:
    summary, *rest = _HEADING.split(inspect.cleandoc(vars(cls).get("__doc__") or ""))
    return {"": summary.strip(), **{k: v.strip() for k, v in zip(rest[::2], rest[1::2])}}


def _inherited(cls: type, section: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    for base in cls.__mro__:
        for entry in re.split(r"\n(?=\S)", DECLARED.get(base, {}).get(section, "")):
            entries.setdefault(entry.partition(" :")[0], entry)
    return {name: entry for name, entry in entries.items() if name}


def _inherit_docs(cls: Any) -> None:
    """Defaults are read from the dataclass, so that the docs cannot disagree with the code."""
    defaults = {field.name: field.default for field in fields(cls)}
    sections = dict(DECLARED[cls])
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


class NamedParts(BaseEstimator):
    """Lets nested parameters such as ``features__n_components`` reach through a name."""

    _named_parts: ClassVar[dict[str, Any]] = {}

    def _part(self, parameter: str, value: Any) -> Any:
        """The estimator that a value stands for; other values as they are."""
        names = self._named_parts[parameter]
        return names[value]() if isinstance(value, str) and value in names else value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=deep)
        for parameter in self._named_parts.keys() & params.keys() if deep else ():
            part = self._part(parameter, params[parameter])
            if part is not params[parameter]:
                params |= {f"{parameter}__{k}": v for k, v in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Any:
        for parameter in self._named_parts:
            value = params.get(parameter, getattr(self, parameter))
            nested = {k: v for k, v in params.items() if k.startswith(parameter + "__")}
            if not nested or not isinstance(value, str | None):
                continue
            part = self._part(parameter, value)
            if part is value:
                raise ValueError(
                    f"Cannot set {next(iter(nested))}: {parameter}={value!r} has no parameters. "
                    f"Set {parameter} to one of {list(self._named_parts[parameter])} as well."
                )
            if (
                nested.items()
                <= {f"{parameter}__{k}": v for k, v in part.get_params().items()}.items()
            ):
                params = {k: v for k, v in params.items() if k not in nested}  # the name says it
            else:
                params[parameter] = part
        return super().set_params(**params)


@dataclass_transform(kw_only_default=True, eq_default=False)
class Declared(NamedParts):
    """Makes each of sklpg's own subclasses a dataclass, with the docs of what it inherits.

    A user's subclass is left alone: it may have its own ``__init__``, or its own decorator.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls.__module__.startswith("sklpg."):
            DECLARED[cls] = _sections(cls)
            _inherit_docs(dataclass(kw_only=True, eq=False, repr=False)(cls))
        super().__init_subclass__(**kwargs)


def part_of(estimator: Declared, parameter: str) -> Any:
    return estimator._part(parameter, getattr(estimator, parameter))


@singledispatch
def settings_of(estimator: Any) -> dict[str, Any]:
    """Its parameters, in the form in which `differ` compares them."""
    return estimator.get_params(deep=False)


def differ(given: Any, used: Any) -> bool:
    """Whether a parameter's value is not the one in use, which may be a seeded and fitted clone."""
    if hasattr(given, "get_params") and type(given) is type(used):
        given, used = settings_of(given), settings_of(used)
        given = {k: v for k, v in given.items() if k != "random_state" or isinstance(v, int)}
        return any(differ(value, used[name]) for name, value in given.items())
    if isinstance(given, list | tuple) and isinstance(used, list | tuple):
        return len(given) != len(used) or any(map(differ, given, used))
    if callable(given) and callable(used):  # a copy of a function is not equal to it
        return getattr(given, "__code__", None) != getattr(used, "__code__", None)
    return not (np.array_equal(given, used) or hash_of(given) == hash_of(used))


for _name in "get_params", "set_params":
    getattr(NamedParts, _name).__doc__ = getattr(BaseEstimator, _name).__doc__
