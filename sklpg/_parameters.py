"""Hyperparameter types that carry their own checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np


@dataclass(frozen=True)
class Rule:
    """What a parameter takes, in words and as a test."""

    text: str
    accepts: Callable[[Any], bool]

    def or_none(self) -> "Rule":
        return Rule(f"None or {self.text}", lambda x: x is None or self.accepts(x))

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.text}; got {value!r}.")


def _real(x: Any) -> bool:
    return isinstance(x, Real) and not isinstance(x, bool) and math.isfinite(x)


def _integer(x: Any) -> bool:
    return isinstance(x, Integral) and not isinstance(x, bool)


def _seed(x: Any) -> bool:
    return isinstance(x, np.random.RandomState | np.random.Generator) or (_integer(x) and x >= 0)


COUNT = Rule("an integer of 1 or more", lambda x: _integer(x) and x >= 1)
SIZE = Rule("an integer of 0 or more", lambda x: _integer(x) and x >= 0)
FINITE = Rule("a finite number", _real)
POSITIVE = Rule("a number above 0", lambda x: _real(x) and x > 0)
NON_NEGATIVE = Rule("a number of 0 or more", lambda x: _real(x) and x >= 0)
FRACTION = Rule("a number from 0 to 1", lambda x: _real(x) and 0 <= x <= 1)
FLAG = Rule("True or False", lambda x: isinstance(x, bool | np.bool_))
SEED = Rule("an integer of 0 or more, a RandomState or a Generator", _seed).or_none()

Count = Annotated[int, COUNT]
Size = Annotated[int, SIZE]
OptionalCount = Annotated[int | None, COUNT.or_none()]
Positive = Annotated[float, POSITIVE]
OptionalPositive = Annotated[float | None, POSITIVE.or_none()]
NonNegative = Annotated[float, NON_NEGATIVE]
OptionalNonNegative = Annotated[float | None, NON_NEGATIVE.or_none()]
Fraction = Annotated[float, FRACTION]
OptionalReal = Annotated[float | None, FINITE.or_none()]
Flag = Annotated[bool, FLAG]
Seed = Annotated[Any, SEED]
# People write budgets as 1e6.
Steps = Annotated[
    int, Rule("a whole number of 1 or more", lambda x: _real(x) and x >= 1 and x == int(x))
]
Jobs = Annotated[
    int | None, Rule("an integer other than 0", lambda x: _integer(x) and x != 0).or_none()
]
Verbosity = Annotated[
    int, Rule("an integer of 0 or more", lambda x: isinstance(x, Integral) and int(x) >= 0)
]


def or_auto(rule: Rule) -> Rule:
    return Rule(f"'auto' or {rule.text}", lambda x: one_of("auto").accepts(x) or rule.accepts(x))


AutoFlag = Annotated[Any, or_auto(FLAG)]
AutoCount = Annotated[Any, or_auto(COUNT)]
AutoFraction = Annotated[Any, or_auto(FRACTION)]
AutoPositive = Annotated[Any, or_auto(POSITIVE)]


def one_of(*options: str | None) -> Rule:
    return Rule(
        "one of " + ", ".join(map(repr, options)),
        lambda x: isinstance(x, str | None) and x in options,
    )


def check_parameters(estimator: Any, owner: str = "") -> None:
    """Check each dataclass field against its annotation. Errors name the ``owner``, if given."""
    for field in fields(estimator):
        unheard = getattr(type(estimator), field.name, field.default) not in [field.default]
        if unheard and getattr(estimator, field.name) is field.default:
            raise TypeError(
                f"{type(estimator).__name__} sets {field.name} in its class body, where __init__ "
                "does not see it. Annotate it, and decorate the class with "
                "@dataclass(kw_only=True, eq=False, repr=False)."
            )
        origin, args = get_origin(field.type), get_args(field.type)
        rules = [one_of(*args)] if origin is Literal else [a for a in args if isinstance(a, Rule)]
        for rule in rules:
            name = f"The {field.name!r} parameter of {owner or type(estimator).__name__}"
            rule.check(name, getattr(estimator, field.name))
