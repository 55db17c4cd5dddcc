"""A policy as a C function."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._parameters import one_of
from .._policies import AntiWindup, Terms
from .._policies.signals import Signals
from .._policies.windup import HELD_SHARE
from .._utils import Array, warn
from ._names import check_name
from ._program import (
    Beside,
    Bumps,
    Choice,
    Numbers,
    OneHot,
    Products,
    Program,
    Remember,
    Scale,
    Stage,
)
from ._rounding import float_error

_TOLERANCE = 1e-5


def to_c(
    policy: Any,
    *,
    name: str = "policy",
    dtype: Literal["double", "float"] = "double",
    feature_names: Sequence[str] | None = None,
) -> str:
    """Write a policy's ``predict`` as one C99 function, with no allocation.

    The function is ``int name(const double observation[], double action[])``. The arrays hold the
    components of one observation and of one action, in the order of their spaces. A discrete
    component is given as its value, and is not one-hot encoded. If all components of the action are
    integers, its type is ``int``, or ``long long`` if their bounds exceed 32767. The function
    returns 0 on success. It returns 1, and leaves ``action`` unchanged, if the observation is not
    finite or has a discrete value outside its space.

    If the policy has ``memory``, the first argument is a ``name_state *``. Clear it with
    ``name_reset(&state)`` at the start of each episode. With ``mask_actions=True``, the argument
    ``const int action_mask[]`` comes before ``action``, and the function also returns 1 if the mask
    allows no action. A call that returns 1 does not change the state.

    Parameters
    ----------
    policy : estimator
        A fitted estimator, Pipeline or search, with linear, RBF, Fourier or rotating features,
        ``StandardScaler`` or ``PolynomialFeatures``.
    name : str, default="policy"
        The function's name. It must be a C identifier that is not already used by the language, its
        standard headers or gcc's built-in functions.
    dtype : {"double", "float"}, default="double"
        The type of real numbers. ``"float"`` suits a microcontroller, and agrees with ``predict``
        to about five digits, even on observations far from 0.
    feature_names : list of str, default=None
        A name for each component of the observation, for the comments.

    Returns
    -------
    source : str
        It includes only ``math.h``. Normalisation and clipping are built in.

    Warns
    -----
    UserWarning
        If ``"float"`` cannot give five digits, as with powers of observations far from 0.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.export import to_c
    >>> source = to_c(NPG(total_steps=5000).fit("CartPole-v1"), name="balance")
    >>> "int balance(const double observation[4], int action[1])" in source
    True
    """
    check_name(name)
    one_of("double", "float").check("dtype", dtype)
    program = Program.of(policy)
    source = _Writer(program, dtype).source(name, feature_names)
    if dtype == "float" and (error := float_error(program)) > _TOLERANCE:
        warn(
            "In single precision this policy may not agree with predict to five digits: its "
            f"outputs can be off by about {error:.0e} of their size. Use dtype='double'. If it has "
            "polynomial features, a StandardScaler in front of them may do instead."
        )
    return source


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

    def source(self, name: str, feature_names: Any) -> str:
        program, kind = self.program, self._action_type()
        inputs, outputs = (
            program.observations.component_names(feature_names),
            program.actions.component_names(),
        )
        x, size = "observation", len(inputs)
        self._loop(size, "if (!isfinite(observation[i])) return 1;")
        for number, stage in enumerate(program.stages):
            y = "output" if stage is program.stages[-1] else f"x{number}"
            y = "terms" if isinstance(stage, Remember) else y
            size, x = self._apply(stage, x, y, size), y
        self._loop(size, "if (!isfinite(output[i])) return 1;")
        arguments = [
            f"const {self.real} observation[{len(inputs)}]",
            f"{kind} action[{len(outputs)}]",
        ]
        if program.masked:
            arguments.insert(1, f"const int action_mask[{size}]")
            self._mask(size)
        first = 0
        for part in program.parts:
            first += self._decode(part, first, kind)
        terms, declarations = [], []
        if memory := program.memory:
            before = program.stages[: [x is memory for x in program.stages].index(True)]
            plain = all(isinstance(stage, OneHot) for stage in before)
            terms = memory.terms.names(program.observations.column_names(inputs) if plain else ())
            declarations = self._keep_state(memory, name)
            arguments.insert(0, f"{name}_state *state")
        head = [
            "/* A policy exported by sklpg.",
            *_comment("observation", inputs),
            *_comment("terms", terms),
            *_comment("action", outputs),
            " * Returns 0, or 1 and no action if the observation is not finite or its category",
            " * is unknown.",
            " */",
            "#include <math.h>",
            "",
            *declarations,
            f"int {name}({', '.join(arguments)})",
            "{",
        ]
        body = textwrap.indent("\n".join([*self.tables, "", *self.lines, "return 0;"]), "    ")
        return "\n".join([*head, body, "}\n"])

    def _mask(self, size: int) -> None:
        self._loop(size, "if (!action_mask[i]) output[i] = -INFINITY;")
        for group in self.program.actions.groups:
            choices = " || ".join(f"action_mask[{i}]" for i in range(group.start, group.stop))
            self.lines += textwrap.wrap(f"if (!({choices})) return 1;", 88)

    def _keep_state(self, memory: Remember, name: str) -> list[str]:
        """Store the terms and the action, and give the declarations that go before the function."""
        size, applied, table = memory.terms.size, memory.applied, self._table
        self._loop(size, "state->last[i] = terms[i];")
        component = f"action[{table('applied_source', applied.source, 'int')}[i]]"
        category = table("applied_is_category", applied.is_category, "char")
        chosen = f"{component} == {table('applied_value', applied.value)}[i]"
        self._loop(
            len(applied.source),
            f"state->last[{size} + i] = {category}[i] ? {chosen} : {component};",
        )
        kept = "the terms, then the action"
        if n_pairs := len(memory.terms.signals.pairs):
            first, kept = memory.terms.n_past - n_pairs, f"{kept}, then the errors"
            self._loop(
                n_pairs, f"state->last[{first} + i] = signals[{memory.terms.source.size} + i];"
            )
        self.lines.append("state->started = 1;")
        return [
            "typedef struct {",
            "    int started;",
            f"    {self.real} last[{memory.terms.n_past}]; /* {kept} */",
            f"}} {name}_state;",
            "",
            "/* Call it at the start of each episode. */",
            f"void {name}_reset({name}_state *state)",
            "{",
            "    state->started = 0;",
            "}",
            "",
        ]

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
            size, value = n, self._minus(f"{x}[i]", f"{y}_mean", stage.mean, "[i]")
            if (stage.factor != 1).any():
                value = f"({value}) * {table(f'{y}_factor', stage.factor)}[i]"
            body = [f"{y}[i] = {value};"]
        elif isinstance(stage, Bumps):
            size, factor = len(stage.centres), table(f"{y}_factor", stage.factor)
            gap = self._minus(f"{x}[j]", f"{y}_centres", stage.centres, "[i][j]")
            body = [
                f"{real} square = 0;",
                f"for (int j = 0; j < {n}; j++) {{",
                f"    {real} gap = ({gap}) * {factor}[j];",
                "    square += gap * gap;",
                "}",
                f"{y}[i] = exp{f}(-square / 2);",
            ]
        elif isinstance(stage, Products):
            size, degree = stage.factors.shape
            index = f"{table(f'{y}_factors', stage.factors, 'int')}[i][j]"
            body = [
                f"{y}[i] = 1;",
                f"for (int j = 0; j < {degree} && {index} >= 0; j++) {y}[i] *= {x}[{index}];",
            ]
        elif isinstance(stage, Remember):
            x = self._with_errors(stage.terms.signals, x)
            size, body = stage.terms.size, self._next_term(stage.terms, x, y)
        elif isinstance(stage, Beside):
            inner, size = x, n
            for number, part in enumerate(stage.stages):
                size, inner = self._apply(part, inner, f"{y}_{number}", size), f"{y}_{number}"
            size, body = n + size, [f"{y}[i] = i < {n} ? {x}[i] : {inner}[i - {n}];"]
        else:
            size, coef = len(stage.coef), table(f"{y}_coef", stage.coef)
            body = [
                f"{real} sum = 0;",
                f"for (int j = 0; j < {n}; j++) sum += {coef}[i][j] * {x}[j];",
                f"sum += {table(f'{y}_intercept', stage.intercept)}[i];",  # last: it may be large
                f"{y}[i] = cos{f}(sum);" if stage.cosine else f"{y}[i] = sum;",
            ]
        self.lines.append(f"{real} {y}[{size}];")
        self._loop(size, *body)
        if isinstance(stage, OneHot):
            n_categories = len(np.unique(stage.source[stage.is_category]))
            self.lines.append(f"if (n_known != {n_categories}) return 1;")
        if isinstance(stage, Remember) and stage.anti_windup:
            self._hold_sums(stage.terms, stage.anti_windup, x, y)
        return size

    def _with_errors(self, signals: Signals, x: str) -> str:
        """Give the name of an array that has ``x``, and then the error of each pair."""
        if not signals.pairs:
            return x
        self.lines.append(f"{self.real} signals[{signals.size}];")
        self._loop(signals.source.size, f"signals[i] = {x}[i];")
        self.lines.append("/* Each error is a set point less its measurement. */")
        for i, (set_point, measurement, constant) in enumerate(signals.pairs, signals.source.size):
            measured = f"{x}[{measurement}]"
            if set_point is None:
                error = f"-({self._minus(measured, f'set_point{i}', np.array([constant]), '[0]')})"
            else:
                error = f"{x}[{set_point}] - {measured}"
            self.lines.append(f"signals[{i}] = {error};")
        return "signals"

    def _next_term(self, terms: Terms, x: str, y: str) -> list[str]:
        def entry(name: str, kind: str = "") -> str:
            return self._table(f"{y}_{name}", getattr(terms, name), kind) + "[i]"

        seen = f"{x}[{entry('column', 'int')}]"
        carried = f"{entry('carry')} * state->last[{entry('origin', 'int')}]"
        if terms.inertia.any():
            carried += f" + {entry('inertia')} * state->last[i]"
        return [
            f"{y}[i] = (state->started ? {entry('gain')} : {entry('first_gain')}) * {seen};",
            f"if (state->started) {y}[i] += {carried};",
        ]

    def _hold_sums(self, terms: Terms, rule: AntiWindup, x: str, y: str) -> None:
        (n_actions, n_sums), real, table = rule.gains.shape, self.real, self._table
        summed, gains = table("summed", terms.summed, "int"), table("sum_gains", rule.gains)
        shares, last = table("sum_shares", rule.shares), f"state->last[{terms.sums.start} + i]"
        top = table("top", self._inward(rule.high, -np.inf))
        bottom = table("bottom", self._inward(rule.low, np.inf))
        self.lines += [
            "/* Anti-windup: a sum does not grow while its actions are blocked at a bound. */",
            f"char blocked[{n_actions}];",
        ]
        self._loop(
            n_actions,
            f"{real} push = 0, applied = state->started ? state->last[{terms.size} + i] : 0;",
            f"for (int j = 0; j < {n_sums}; j++) push += {gains}[i][j] * {x}[{summed}[j]];",
            f"blocked[i] = (applied >= {top}[i] && push >= 0)",
            f"    || (applied <= {bottom}[i] && push <= 0);",
        )
        self._loop(
            n_sums,
            f"{real} share = 0;",
            f"for (int j = 0; j < {n_actions}; j++) share += {shares}[j][i] * blocked[j];",
            f"if (state->started && share >= {HELD_SHARE}{self.f}",
            f"    && {last} * {x}[{summed}[i]] > 0) {{",
            f"    {y}[{terms.sums.start} + i] = {last};",
            "}",
        )

    def _minus(self, x: str, name: str, values: Array, index: str) -> str:
        """``x - values[index]``, with all its digits even if the two are large and close."""
        difference = f"{x} - {self._table(name, values)}{index}"
        remainder = values - values.astype(self.precision)
        if not remainder.any():
            return difference
        return f"({difference}) - {self._table(f'{name}_rest', remainder)}{index}"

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
