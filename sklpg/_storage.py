"""The pickle format: our own state as arrays and builtins, under a format number.

A pickle names public classes only. A private class is stored as a dict of its dataclass fields,
tagged with the name given to `stored`, so it may move or be renamed. The tags, the field names
and the estimators' attribute names are the format: changing one needs a new `FORMAT` and a
migration in `Stored.__setstate__`.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

FORMAT = 1

_TAG = "__sklpg__"
_T = TypeVar("_T", bound=type)
_builders: dict[str, Callable[..., Any]] = {}
_describers: dict[type, tuple[str, Callable[[Any], dict[str, Any]]]] = {}


def _register(
    tag: str, cls: type, describe: Callable[[Any], dict[str, Any]], build: Callable[..., Any]
) -> None:
    _describers[cls] = tag, describe
    _builders[tag] = build


def stored(tag: str) -> Callable[[_T], _T]:
    """Let a private dataclass be part of a saved estimator."""

    def register(cls: _T) -> _T:
        _register(tag, cls, lambda x: {f.name: getattr(x, f.name) for f in fields(x)}, cls)
        return cls

    return register


def _generator(state: dict[str, Any]) -> np.random.Generator:
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return np.random.Generator(bits)


def _discrete(n: int, start: int, dtype: str) -> spaces.Discrete:
    space = spaces.Discrete(n, start=start)
    space.dtype = np.dtype(dtype)  # older Gymnasium has no such argument
    return space


_register("rng", np.random.Generator, lambda g: {"state": g.bit_generator.state}, _generator)
_register(
    "box", spaces.Box, lambda s: {"low": s.low, "high": s.high, "dtype": s.dtype.name}, spaces.Box
)
_register(
    "discrete",
    spaces.Discrete,
    lambda s: {"n": int(s.n), "start": int(s.start), "dtype": s.dtype.name},
    _discrete,
)
_register(
    "multi_discrete",
    spaces.MultiDiscrete,
    lambda s: {"nvec": s.nvec, "start": s.start, "dtype": s.dtype.name},
    spaces.MultiDiscrete,
)
_register("multi_binary", spaces.MultiBinary, lambda s: {"n": s.n}, spaces.MultiBinary)
_register("tuple", spaces.Tuple, lambda s: {"spaces": list(s.spaces)}, spaces.Tuple)
_register("dict", spaces.Dict, lambda s: {"spaces": list(s.spaces.items())}, spaces.Dict)


def pack(value: Any) -> Any:
    """Replace private objects and spaces by tagged dicts."""
    if type(value) in (list, tuple):
        return type(value)(map(pack, value))
    if type(value) is dict:
        return {key: pack(item) for key, item in value.items()}
    for cls in type(value).__mro__:
        if cls in _describers:
            tag, describe = _describers[cls]
            return {_TAG: tag, **pack(describe(value))}
    return value


def unpack(value: Any) -> Any:
    """Undo `pack`."""
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if type(value) is dict:
        items = {key: unpack(item) for key, item in value.items()}
        return _builders[items.pop(_TAG)](**items) if _TAG in items else items
    return value


class Stored:
    """Mixin that pickles a public class in our format."""

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "attributes": pack(vars(self))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {state['format']}, and this "
                f"version of sklpg reads formats up to {FORMAT}. Upgrade sklpg to load it."
            )
        vars(self).update(unpack(state["attributes"]))
