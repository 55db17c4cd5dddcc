"""A policy as a C function."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .._parameters import one_of
from .._policies import Terms
from .._policies.transfer import weights_of_gaps
from .._utils import warn
from ._c_pid import PIDWriter
from ._c_stages import StageWriter
from ._c_transfer import fitting_of_sums
from ._names import check_name
from ._program import (
    Choice,
    OneHot,
    Program,
    Remember,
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
    """Write a policy's ``predict`` as a C99 function, with no allocation.

    The function is ``int name(const double observation[], double action[])``. The arrays hold the
    components of one observation and of one action, in the order of their spaces. A discrete
    component is given as its value, and is not one-hot encoded. If all components of the action are
    integers, its type is ``int``, or ``long long`` if their bounds exceed 32767. The function
    returns 0 on success. It returns 1, and leaves ``action`` unchanged, if the observation is not
    finite or has a discrete value outside its space.

    With ``memory`` or a PID, the first argument is a ``name_state *``. Clear it with
    ``name_reset(&state)`` at the start of each episode, or set it as `~sklpg.Controller.take_over`
    does, with ``name_take_over(&state, observation, action)``. With ``mask_actions=True``, the
    argument ``const int action_mask[]`` comes before ``action``, and the function also returns 1 if
    the mask allows no action. A call that returns 1 does not change the state.

    Parameters
    ----------
    policy : estimator or PID
        A fitted estimator, Pipeline or search, with linear, RBF, Fourier or rotating features,
        ``StandardScaler`` or ``PolynomialFeatures``, or with a `~sklpg.PID`. A PID by itself keeps
        only to its own ``limits``. Its observation reaches up to the last position that it reads,
        or has its named components in the order that the first comment lists.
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
    if dtype == "float" and not program.pid and (error := float_error(program)) > _TOLERANCE:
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


class _Writer(StageWriter):
    """Writes the functions of a policy."""

    def source(self, name: str, feature_names: Any) -> str:
        program, real, kind = self.program, self.real, self._action_type()
        inputs = program.observations.component_names(feature_names)
        outputs, terms = program.actions.component_names(), []
        observation = f"const {real} observation[{len(inputs)}]"
        arguments, size = [observation, f"{kind} action[{len(outputs)}]"], program.actions.size
        self._loop(len(inputs), "if (!isfinite(observation[i])) return 1;")
        pid = program.pid and PIDWriter(program.pid, name, self._literal)
        if memory := program.memory:
            cut = 1 + [x is memory for x in program.stages].index(True)
            plain = all(isinstance(stage, OneHot) for stage in program.stages[: cut - 1])
            terms = memory.terms.names(program.observations.column_names(inputs) if plain else ())
            self._begin_with_memory(name, memory.terms, cut, observation, len(inputs))
        elif pid:
            self.definitions.append(pid.definitions(real, self._ends_of))
            self.lines += [f"{real} output[{size}];", f"{name}_state next = *state;"]
            self.lines += pid.step(self._measure(pid, len(inputs)))
        else:
            self.lines.append(f"{real} output[{size}];")
            self._chain(program.stages, "observation", len(inputs), "output")
        self._loop(size, "if (!isfinite(output[i])) return 1;")
        if program.masked:
            arguments.insert(1, f"const int action_mask[{size}]")
            self._mask(size)
        first = 0
        for part in program.parts:
            first += self._decode(part, first, kind)
        if memory:
            self._append_action(memory)
            self._store(memory.terms)
        if pid:
            self.lines += ["next.started = 1;", "*state = next;"]
        if memory or pid:
            arguments.insert(0, f"{name}_state *state")
        self._end(f"int {name}({', '.join(arguments)})", "return 0;")
        if memory:
            self._take_over(name, memory, f"{observation}, const {arguments[-1]}", kind)
        if pid:
            self._pid_takes_over(name, pid, f"{observation}, const {arguments[-1]}", kind)
        head = [
            "/* A policy exported by sklpg.",
            *_comment("observation", inputs),
            *_comment("terms", terms),
            *_comment("action", outputs),
            " * Returns 0, or 1 and no action if the observation is not finite or its category",
            " * is unknown.",
            " */",
            "#include <math.h>\n",
        ]
        return "\n".join([*head, *self.definitions])

    def _begin_with_memory(
        self, name: str, terms: Terms, cut: int, observation: str, n_inputs: int
    ) -> None:
        """Write the state, the functions before and after the terms, and the calls of both."""
        real, stages, n_pairs = self.real, self.program.stages, len(terms.signals.pairs)
        kept = "the terms, then the action" + ", then the errors" * bool(n_pairs)
        self.definitions.append(
            f"typedef struct {{\n    int started;\n    {real} last[{terms.n_past}]; /* {kept} */\n"
            f"}} {name}_state;\n"
        )
        self._chain(stages[:cut], "observation", n_inputs, "terms")
        if n_pairs:
            self._loop(
                n_pairs, f"terms[{terms.n_past - n_pairs} + i] = signals[{terms.source.size} + i];"
            )
        state = f"{name}_state *state"
        self._end(
            f"static int {name}_next_terms(const {state}, {observation}, {real} terms[])",
            "return 0;",
        )
        self._chain(stages[cut:], "terms", terms.size, "output")
        self._end(f"static void {name}_law(const {real} terms[], {real} output[])")
        self._end(
            f"/* Call it at the start of each episode. */\nvoid {name}_reset({state})",
            "state->started = 0;",
        )
        self.lines += [
            f"{real} terms[{terms.n_past}], output[{terms.actions.size}];",
            f"if ({name}_next_terms(state, observation, terms)) return 1;",
            f"{name}_law(terms, output);",
        ]

    def _mask(self, size: int) -> None:
        self._loop(size, "if (!action_mask[i]) output[i] = -INFINITY;")
        for group in self.program.actions.groups:
            choices = " || ".join(f"action_mask[{i}]" for i in range(group.start, group.stop))
            self.lines += textwrap.wrap(f"if (!({choices})) return 1;", 88)

    def _append_action(self, memory: Remember) -> None:
        """Put the action behind the terms, with each category as indicators."""
        applied, table = memory.applied, self._table
        component = f"({self.real})action[{table('applied_source', applied.source, 'int')}[i]]"
        category = table("applied_is_category", applied.is_category, "char")
        chosen = f"({self.real})({component} == {table('applied_value', applied.value)}[i])"
        self._loop(
            len(applied.source),
            f"terms[{memory.terms.size} + i] = {category}[i]",
            f"    ? {chosen} : {component};",
        )

    def _store(self, terms: Terms) -> None:
        self._loop(terms.n_past, "state->last[i] = terms[i];")
        self.lines.append("state->started = 1;")

    def _take_over(self, name: str, memory: Remember, arguments: str, kind: str) -> None:
        """Write `transfer.state_for`."""
        terms, actions, real, f = memory.terms, self.program.actions, self.real, self.f
        if n_sums := len(terms.summed):
            self._table("weights", weights_of_gaps(actions))
            weights, self.tables = textwrap.indent("\n".join(self.tables), "    "), []
            self.definitions.append(fitting_of_sums(name, terms, real, weights))
        self.lines += [
            f"const {name}_state at_rest = {{0, {{0}}}};",
            f"{real} terms[{terms.n_past}];",
        ]
        if kind == real:
            self._loop(actions.n_components, "if (!isfinite(action[i])) return 1;")
        self.lines.append(f"if ({name}_next_terms(&at_rest, observation, terms)) return 1;")
        self._append_action(memory)
        low = self._table("low", self._inward(actions.low, np.inf))
        high = self._table("high", self._inward(actions.high, -np.inf))
        applied = f"terms[{terms.size} + i]"
        self._loop(actions.size, f"{applied} = fmin{f}(fmax{f}({applied}, {low}[i]), {high}[i]);")
        if n := terms.memory.n_actions * actions.size:
            self._loop(
                n, f"terms[{terms.size - n} + i] = terms[{terms.size} + i % {actions.size}];"
            )
        self.lines += [f"{name}_fit_sums(terms);"] * bool(n_sums)
        self._store(terms)
        if n_sums:
            own = f"[{terms.sums.start} + i]"
            self.lines += [
                "/* Take off the sums what the next step will add to them. */",
                f"{name}_next_terms(state, observation, terms);",
            ]
            self._loop(n_sums, f"state->last{own} -= terms{own} - state->last{own};")
        self._end_take_over(name, arguments)

    def _literal(self, value: float) -> str:
        if np.isinf(value):
            return "-" * int(value < 0) + "INFINITY"
        if abs(value) > np.finfo(self.precision).max:
            raise ValueError("The PID's numbers are too large for a float. Use dtype='double'.")
        return str(self.precision(value)) + self.f

    def _ends_of(self, loop: Any) -> tuple[float, float]:
        low, high = (
            x if np.isinf(x) else float(self._inward(np.array(x), towards))
            for x, towards in ((loop.low, np.inf), (loop.high, -np.inf))
        )
        return low, high

    def _measure(self, pid: PIDWriter, n_inputs: int) -> str:
        """Write any stages and then the measurements, and return the array that the PID reads."""
        x = "observation"
        for number, stage in enumerate(self.program.stages):
            n_inputs, x = self._apply(stage, x, f"x{number}", n_inputs), f"x{number}"
        self.lines += pid.measurements(x)
        return x

    def _pid_takes_over(self, name: str, pid: PIDWriter, arguments: str, kind: str) -> None:
        n_inputs = self.program.observations.n_components
        self._loop(n_inputs, "if (!isfinite(observation[i])) return 1;")
        if kind == self.real:
            self._loop(self.program.actions.size, "if (!isfinite(action[i])) return 1;")
        self.lines += [f"{name}_state next;", f"{name}_reset(&next);"]
        self.lines += pid.take_over(self._measure(pid, n_inputs), self.real)
        self.lines += ["next.started = 1;", "*state = next;"]
        self._end_take_over(name, arguments)

    def _end_take_over(self, name: str, arguments: str) -> None:
        comment = (
            f"/* Call it in the place of {name}_reset, to go on from an action without a bump. */"
        )
        self._end(f"{comment}\nint {name}_take_over({name}_state *state, {arguments})", "return 0;")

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
