"""The C for each stage of a program, and for each part of its action."""

import textwrap

import numpy as np

from .._policies import AntiWindup, Terms
from .._policies.signals import Signals
from .._policies.windup import HELD_SHARE
from .._utils import Array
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


class StageWriter:
    """Collects tables and lines, until they are made into a function."""

    def __init__(self, program: Program, real: str) -> None:
        self.program, self.real, self.f = program, real, "f" if real == "float" else ""
        self.precision = np.float32 if self.f else np.float64
        self.definitions: list[str] = []
        self.tables: list[str] = []  # of the function that is being written, like its lines
        self.lines: list[str] = []

    def _end(self, signature: str, *last_lines: str) -> None:
        """Make a function of the tables and the lines so far."""
        lines = [*self.tables, *[""] * bool(self.tables), *self.lines, *last_lines]
        body = textwrap.indent("\n".join(lines), "    ")
        self.definitions.append(f"{signature}\n{{\n{body}\n}}\n")
        self.tables, self.lines = [], []

    def _chain(self, stages: list[Stage], x: str, size: int, result: str) -> None:
        """Write the stages, from the array ``x`` to one that has been declared."""
        for number, stage in enumerate(stages):
            y = result if stage is stages[-1] else f"x{number}"
            size, x = self._apply(stage, x, y, size, is_declared=y == result), y

    def _apply(self, stage: Stage, x: str, y: str, n: int, is_declared: bool = False) -> int:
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
        self.lines += [f"{real} {y}[{size}];"] * (not is_declared)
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
        """A change is subtracted before it is scaled, or a large offset would cost its digits."""

        def entry(name: str, values: Array, kind: str = "") -> str:
            return self._table(f"{y}_{name}", values, kind) + "[i]"

        is_change = (terms.gain != 0) & (terms.carry == -terms.gain)
        gain, first = entry("gain", terms.gain), entry("first_gain", terms.first_gain)
        offset = (
            f" + {entry('first_offset', terms.first_offset)}" if terms.first_offset.any() else ""
        )
        carry = entry("carry", terms.carry * ~is_change)
        following = f"{gain} * (seen - {entry('is_change', is_change)} * past) + {carry} * past"
        lines = [
            f"{self.real} seen = {x}[{entry('column', terms.column, 'int')}];",
            f"{y}[i] = {first} * seen{offset};",
            "if (!state->started) continue;",
            f"{self.real} past = state->last[{entry('origin', terms.origin, 'int')}];",
            f"{y}[i] = {following};",
        ]
        if terms.inertia.any():
            lines.append(f"{y}[i] += {entry('inertia', terms.inertia)} * state->last[i];")
        return lines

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
