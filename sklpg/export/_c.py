"""A policy as a C function."""

import re
import textwrap
from typing import Any, Literal

import numpy as np

from .._parameters import one_of
from .._utils import Array
from ._program import Bumps, Choice, Numbers, OneHot, Program, Scale, Stage

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto
if inline int long register restrict return short signed sizeof static struct switch typedef union
unsigned void volatile while asm typeof bool true false main linux unix"""
# What math.h declares. A function also has forms that end in f and l.
_MATH = """a?(cos|sin|tan)h? atan2 cbrt ceil copysign erfc? exp(2|m1)? fabs fdim floor fma fmax fmin
fmod frexp hypot i?logb ldexp [lt]?gamma l?l?(rint|round) log(10|1p|2)? modf nan nearbyint
next(after|toward) pow remainder remquo scalbl?n sqrt trunc [jy][01n] fpclassify signbit
is(finite|inf|nan|normal|unordered|greater(equal)?|less(equal|greater)?) (float|double)_t
math_errhandling INFINITY NAN (HUGE|FP|MATH|M)_[A-Z0-9_]+"""
_RESERVED = re.compile("|".join([*_KEYWORDS.split(), *(f"{x}[fl]?" for x in _MATH.split())]))


def to_c(policy: Any, *, name: str = "policy", dtype: Literal["double", "float"] = "double") -> str:
    """Write a policy's ``predict`` as one C99 function, with no allocation and no state.

    The function is ``int name(const double observation[], double action[])``. Each array holds
    the numbers of one member of its space, in order; a category is its value. Actions that are
    all whole numbers are ``int``, or ``long long`` if their bounds pass 32767. It returns 0, or 1
    with ``action`` untouched if the observation is not finite or has an unknown category.

    Parameters
    ----------
    policy : estimator
        A fitted estimator, Pipeline or search, with linear, RBF or Fourier features.
    name : str, default="policy"
        The function's name. It must be a C identifier that C and ``math.h`` leave free.
    dtype : {"double", "float"}, default="double"
        The type of real numbers. ``"float"`` suits a microcontroller, and agrees with ``predict``
        to about five digits.

    Returns
    -------
    source : str
        It includes only ``math.h``. Normalisation and clipping are built in.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.export import to_c
    >>> source = to_c(NPG(total_steps=5000).fit("CartPole-v1"), name="balance")
    >>> "int balance(const double observation[4], int action[1])" in source
    True
    """
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"name must be a letter, then letters, digits or _; got {name!r}.")
    if _RESERVED.fullmatch(name):
        raise ValueError(f"C or math.h uses the name {name!r}. Choose another.")
    one_of("double", "float").check("dtype", dtype)
    return _Writer(Program.of(policy), dtype).source(name)


def _comment(array: str, names: list[str]) -> list[str]:
    # The names are the user's, so nothing is kept that could end the comment or splice a line.
    harmless = [re.sub(r"[^A-Za-z0-9 _.,()\[\]=+%-]", "_", name) for name in names]
    return [f" *   {array}[{i}]  {name}" for i, name in enumerate(harmless)]


class _Writer:
    def __init__(self, program: Program, real: str) -> None:
        self.program, self.real, self.f = program, real, "f" if real == "float" else ""
        self.precision = np.float32 if self.f else np.float64
        self.tables: list[str] = []
        self.lines: list[str] = []

    def source(self, name: str) -> str:
        program, kind = self.program, self._action_type()
        inputs, outputs = program.observations.component_names(), program.actions.component_names()
        x, size = "observation", len(inputs)
        self._loop(size, "if (!isfinite(observation[i])) return 1;")
        for number, stage in enumerate(program.stages):
            y = "output" if stage is program.stages[-1] else f"x{number}"
            size, x = self._apply(stage, x, y, size), y
        self._loop(size, "if (!isfinite(output[i])) return 1;")
        first = 0
        for part in program.parts:
            first += self._decode(part, first, kind)
        head = [
            "/* A policy exported by sklpg.",
            *_comment("observation", inputs),
            *_comment("action", outputs),
            " * Returns 0, or 1 and no action if the observation is not finite or its category",
            " * is unknown.",
            " */",
            "#include <math.h>",
            "",
            f"int {name}(const {self.real} observation[{len(inputs)}], "
            f"{kind} action[{len(outputs)}])",
            "{",
        ]
        body = textwrap.indent("\n".join([*self.tables, "", *self.lines, "return 0;"]), "    ")
        return "\n".join([*head, body, "}\n"])

    def _action_type(self) -> str:
        reach = 0.0
        for part in self.program.parts:
            if isinstance(part, Choice):
                reach = max(reach, abs(part.start) + part.outputs.stop - part.outputs.start)
            elif part.whole:
                reach = max(reach, np.abs([part.low, part.high]).max())
            else:
                return self.real
        return "int" if reach <= 32767 else "long long"

    def _apply(self, stage: Stage, x: str, y: str, n: int) -> int:
        """Compute the array ``y`` from the ``n`` numbers in ``x``, and give its size."""
        real, f, table = self.real, self.f, self._table
        if isinstance(stage, OneHot):
            size, value = len(stage.source), table(f"{y}_value", stage.value)
            source = f"{x}[{table(f'{y}_source', stage.source, 'int')}[i]]"
            category = table(f"{y}_is_category", stage.is_category, "char")
            self.lines.append("int n_known = 0;")
            body = [
                f"{y}[i] = {category}[i] ? ({real})({source} == {value}[i]) : {source};",
                f"n_known += {category}[i] && {y}[i] > 0;",
            ]
        elif isinstance(stage, Scale):
            mean, factor = table(f"{y}_mean", stage.mean), table(f"{y}_factor", stage.factor)
            size, body = n, [f"{y}[i] = ({x}[i] - {mean}[i]) * {factor}[i];"]
        elif isinstance(stage, Bumps):
            size, gap = (
                len(stage.centres),
                f"({x}[j] - {table(f'{y}_centres', stage.centres)}[i][j])",
            )
            body = [
                f"{real} square = 0;",
                f"for (int j = 0; j < {n}; j++) square += {gap} * {gap};",
                f"{y}[i] = exp{f}(-square / 2);",
            ]
        else:
            size, coef = len(stage.coef), table(f"{y}_coef", stage.coef)
            body = [
                f"{real} sum = {table(f'{y}_intercept', stage.intercept)}[i];",
                f"for (int j = 0; j < {n}; j++) sum += {coef}[i][j] * {x}[j];",
                f"{y}[i] = cos{f}(sum);" if stage.cosine else f"{y}[i] = sum;",
            ]
        self.lines.append(f"{real} {y}[{size}];")
        self._loop(size, *body)
        if isinstance(stage, OneHot):
            n_categories = len(np.unique(stage.source[stage.is_category]))
            self.lines.append(f"if (n_known != {n_categories}) return 1;")
        return size

    def _decode(self, part: Choice | Numbers, first: int, kind: str) -> int:
        """Write action components from number ``first`` on, and give their count."""
        size = part.outputs.stop - part.outputs.start

        def at(array: str, offset: int, index: str = "i") -> str:
            return f"{array}[{offset} + {index}]" if offset else f"{array}[{index}]"

        output = at("output", part.outputs.start)
        if isinstance(part, Choice):
            best = f"best{first}"
            self.lines.append(f"int {best} = 0;")
            self._loop(
                size, f"if ({output} > {at('output', part.outputs.start, best)}) {best} = i;"
            )
            shift = f" + {part.start}" if part.start else ""
            self.lines.append(f"action[{first}] = ({kind}){best}{shift};")
            return 1
        low = self._table(f"low{first}", self._inward(part.low, np.inf))
        high = self._table(f"high{first}", self._inward(part.high, -np.inf))
        value = f"fmin{self.f}(fmax{self.f}({output}, {low}[i]), {high}[i])"
        value = f"({kind})rint{self.f}({value})" if part.whole else value
        self._loop(size, f"{at('action', first)} = {value};")
        return size

    def _inward(self, bounds: Array, direction: float) -> Array:
        """Finite bounds in our precision, rounded so that an action stays in its space."""
        largest = np.finfo(self.precision).max
        rounded = np.clip(bounds, -largest, largest).astype(self.precision)
        outside = rounded < bounds if direction > 0 else rounded > bounds
        return np.where(outside, np.nextafter(rounded, self.precision(direction)), rounded)

    def _loop(self, size: int, *body: str) -> None:
        self.lines += [f"for (int i = 0; i < {size}; i++) {{", *("    " + x for x in body), "}"]

    def _table(self, name: str, values: Array, kind: str = "") -> str:
        if not kind and np.abs(values).max() > np.finfo(self.precision).max:
            raise ValueError("The policy's weights are too large for a float. Use dtype='double'.")

        def row(numbers: Array) -> str:
            if kind:
                return ", ".join(str(int(x)) for x in numbers)
            return ", ".join(str(x) + self.f for x in numbers.astype(self.precision))

        rows = [row(values)] if values.ndim == 1 else [f"{{{row(x)}}}," for x in values]
        shape = "".join(f"[{n}]" for n in values.shape)
        self.tables.append(f"static const {kind or self.real} {name}{shape} = {{")
        for text in rows:
            self.tables += ["    " + x for x in textwrap.wrap(text, 88, break_on_hyphens=False)]
        self.tables.append("};")
        return name
