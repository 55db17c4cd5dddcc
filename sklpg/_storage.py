"""Saves our objects as arrays and builtins, in the format that ``_format.py`` writes down."""

from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any, ClassVar, TypeVar

import numpy as np
from gymnasium import spaces

from ._format import (
    FORMAT,
    MIGRATIONS,
    PRIVATE_CLASSES,
    PUBLIC_CLASSES,
    TAG,
    attributes,
    with_current_parameters,
)

_T = TypeVar("_T", bound=type)
_builders: dict[str, Callable[..., Any]] = {}
_describers: dict[type, tuple[str, Callable[[Any], dict[str, Any]]]] = {}


def _register(
    tag: str, cls: type, describe: Callable[[Any], dict[str, Any]], build: Callable[..., Any]
) -> None:
    _describers[cls] = tag, describe
    _builders[tag] = build


def stored(tag: str) -> Callable[[_T], _T]:
    """Let a private class be part of a saved object."""
    names = attributes(PRIVATE_CLASSES[tag])

    def describe(thing: Any) -> dict[str, Any]:
        return {key: getattr(thing, name) for key, name in names.items() if name in vars(thing)}

    def register(cls: _T) -> _T:
        _register(tag, cls, describe, lambda **saved: cls(**{names[k]: saved[k] for k in saved}))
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
            return {TAG: tag, **pack(describe(value))}
    return value


def unpack(value: Any) -> Any:
    """Undo `pack`."""
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if type(value) is dict:
        items = {key: unpack(item) for key, item in value.items()}
        return _builders[items.pop(TAG)](**items) if TAG in items else items
    return value


def unpickle(module: str, name: str) -> Any:
    """A blank instance of a public class. Pickles call this, as ``sklpg.unpickle``."""
    return object.__new__(getattr(import_module(f"sklpg{module}"), name))


unpickle.__module__ = "sklpg"


class PublicName:
    """Mixin that pickles a class under its public path, so that its file is free to move."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced, path = super().__reduce_ex__(max(protocol, 2)), type(self).__module__
        if path.partition(".")[0] != "sklpg":  # a user's subclass
            return reduced
        module = path.partition("._")[0].removeprefix("sklpg")
        return unpickle, (module, type(self).__name__), *reduced[2:]


class Stored(PublicName):
    """Mixin that pickles a public class in our format."""

    _kind: ClassVar[str]  # its row in PUBLIC_CLASSES

    def __getstate__(self) -> dict[str, Any]:
        public, names = pack(vars(self)), attributes(PUBLIC_CLASSES[self._kind])
        private = {key: public.pop(name) for key, name in names.items() if name in public}
        return {"format": FORMAT, "public": public, "private": private}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["format"] > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {saved['format']}, and this "
                f"version of sklpg reads formats up to {FORMAT}. Upgrade sklpg to load it."
            )
        base = next(x.__name__ for x in type(self).__mro__ if x.__module__.startswith("sklpg."))
        while saved["format"] < FORMAT:
            saved = MIGRATIONS[saved["format"]](self._kind, base, saved)
        names = attributes(PUBLIC_CLASSES[self._kind])
        public = with_current_parameters(base, saved["public"], signature(type(self)).parameters)
        vars(self).update(unpack(public))
        vars(self).update({names[key]: x for key, x in unpack(saved["private"]).items()})
