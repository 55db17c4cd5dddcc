"""Describes the public interface. Run it at a release, to add what is new to released.json."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import sklpg

FILE = Path(__file__).with_name("released.json")
MODULES = "base critics export features model_selection plotting simulators testing wrappers"


def arguments(function):
    """Each name, with ``=`` if it is optional, and ``*`` before those that are keywords only."""
    words = []
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = {argument.VAR_POSITIONAL: "*", argument.VAR_KEYWORD: "**"}.get(argument.kind, "")
        words.append(stars + name + "=" * (argument.default is not argument.empty))
    return " ".join(words)


def members(cls):
    """The public methods and properties that we define, and not scikit-learn."""
    for base in cls.__mro__:
        for name, value in vars(base).items() if base.__module__.startswith("sklpg") else ():
            if not name.startswith(("_", "set_")) or name == "set_params":
                value = getattr(cls, name, value)
                yield name, arguments(value) if inspect.isroutine(value) else None


def interface():
    """From each public path to its arguments, or to None if it takes none."""
    found = {}
    for module in sklpg, *(import_module(f"sklpg.{name}") for name in MODULES.split()):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(thing) if callable(thing) else None
            if isinstance(thing, type):
                known = found[path].replace("=", "").split()
                found |= {f"{path}.{k}": v for k, v in members(thing) if k not in known}
    return found


if __name__ == "__main__":
    FILE.write_text(json.dumps(interface(), indent=0, sort_keys=True) + "\n")
