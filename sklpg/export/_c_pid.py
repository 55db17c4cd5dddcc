"""The C for `Loops`. It keeps the PID's own parameters, so that they can be read and edited."""

from collections.abc import Callable
from string import Template

import numpy as np

from .._policies.loops import Loop
from .._policies.pid import GAINS
from ._program import Regulate

_DEFINITIONS = Template("""\
typedef struct {
    $real kp, ti, td, dt, bias, set_point_weight, filter, low, high;
} ${name}_pid;

/* An outer loop comes before its inner one. */
static const ${name}_pid ${name}_pids[$n] = {
$pids
};

typedef struct {
    int started;
    $real integral[$n], derivative[$n], measurement[$n];
} ${name}_state;

/* Call it at the start of each episode. */
void ${name}_reset(${name}_state *state)
{
    const ${name}_state at_rest = {0, {0}, {0}, {0}};
    *state = at_rest;
}

/* Takes a new measurement, and updates the filtered derivative. */
static void ${name}_measure(${name}_state *state, int loop, $real measurement)
{
    const ${name}_pid *pid = &${name}_pids[loop];
    const $real pole = pid->td / (pid->td + pid->filter * pid->dt);
    const $real change = state->started ? measurement - state->measurement[loop] : 0;
    state->derivative[loop] = pole * (state->derivative[loop] - pid->kp * pid->filter * change);
    state->measurement[loop] = measurement;
}

/* The sum of the three terms and the bias, before the limits. */
static $real ${name}_output(const ${name}_state *state, int loop, $real set_point)
{
    const ${name}_pid *pid = &${name}_pids[loop];
    const $real error = pid->set_point_weight * set_point - state->measurement[loop];
    return pid->bias + pid->kp * error + state->integral[loop] + state->derivative[loop];
}

static $real ${name}_limited(int loop, $real output)
{
    const ${name}_pid *pid = &${name}_pids[loop];
    return output < pid->low ? pid->low : output > pid->high ? pid->high : output;
}

static $real ${name}_addition(const ${name}_state *state, int loop, $real set_point)
{
    const ${name}_pid *pid = &${name}_pids[loop];
    return pid->kp * pid->dt / pid->ti * (set_point - state->measurement[loop]);
}

/* Updates the integral, and returns the loop's output. Anti-windup drops an addition that would
 * push an output further past a limit, in this loop or in any down to the innermost. */
static $real ${name}_update(${name}_state *state, int loop, int innermost, $real set_point)
{
    $real addition = ${name}_addition(state, loop, set_point), push = addition, passed = set_point;
    for (int i = loop; i <= innermost; i++) {
        const ${name}_pid *pid = &${name}_pids[i];
        const $real output = ${name}_output(state, i, passed);
        if (i > loop) push = pid->kp > 0 ? push : pid->kp < 0 ? -push : 0;
        if ((output >= pid->high && push > 0) || (output <= pid->low && push < 0)) addition = 0;
        passed = ${name}_limited(i, output);
    }
    state->integral[loop] += addition;
    return ${name}_limited(loop, ${name}_output(state, loop, set_point));
}
""")


class PIDWriter:
    """Writes statements that read the array ``inputs``, and change the state ``next``."""

    def __init__(self, stage: Regulate, name: str, literal: Callable[[float], str]) -> None:
        self.loops, self.gains, self.name, self.literal = stage.loops, stage.gains, name, literal

    def definitions(self, real: str, ends: Callable[[Loop], tuple[float, float]]) -> str:
        """Return the types and the helpers. ``ends`` rounds a loop's limits to the precision."""
        rows = []
        for loop, gains in zip(self.loops.every, self.gains):
            first = dict(zip(GAINS, gains)) | {"dt": loop.dt}
            second = {"bias": loop.bias, "set_point_weight": loop.weight, "filter": loop.filter}
            parts = first, second, dict(zip(("low", "high"), ends(loop)))
            lines = (", ".join(f".{k} = {self.literal(x)}" for k, x in y.items()) for y in parts)
            rows.append("    {" + ",\n     ".join(lines) + "},")
        return _DEFINITIONS.substitute(name=self.name, real=real, n=len(rows), pids="\n".join(rows))

    def _set_point(self, loop: Loop, inputs: str) -> str:
        is_constant = loop.set_point is None
        return self.literal(loop.constant) if is_constant else f"{inputs}[{loop.set_point}]"

    def measurements(self, inputs: str) -> list[str]:
        return [
            f"{self.name}_measure(&next, {x.number}, {'-' * (x.sign < 0)}{inputs}[{x.column}]);"
            for x in self.loops.every
        ]

    def step(self, inputs: str) -> list[str]:
        """Return the statements that fill the array ``output``."""
        lines = []
        for i, cascade in enumerate(self.loops.cascades):
            set_point = self._set_point(cascade[0], inputs)
            for loop in cascade:
                arguments = f"&next, {loop.number}, {cascade[-1].number}, {set_point}"
                lines.append(f"output[{i}] = {self.name}_update({arguments});")
                set_point = f"output[{i}]"
        return lines

    def take_over(self, inputs: str, real: str) -> list[str]:
        """Write `Loops.state_for`, from the array ``action``."""
        name, lines = self.name, [f"{real} wanted, set_point;"]
        for i, cascade in enumerate(self.loops.cascades):
            lines.append(f"set_point = ({real})action[{i}];")
            for depth, loop in list(enumerate(cascade))[::-1]:
                n = loop.number
                lines.append(f"wanted = {name}_limited({n}, set_point);")
                lines.append(f"set_point = {self._wanted_by(loop, cascade[:depth], inputs)};")
                if self._has_integral(loop):
                    lines += [
                        f"next.integral[{n}] = wanted - {name}_output(&next, {n}, set_point)",
                        f"    - {name}_addition(&next, {n}, set_point);",
                    ]
        return [*lines, "(void)wanted;"]

    def _has_integral(self, loop: Loop) -> bool:
        return bool(np.any(loop.coefficients(self.gains)[1]))

    def _wanted_by(self, loop: Loop, outside: list[Loop], inputs: str) -> str:
        """Return the expression for the set point that a loop is to get."""
        name, n, value = self.name, loop.number, self._set_point([*outside, loop][0], inputs)
        if not any(map(self._has_integral, outside)):
            for x in outside:
                value = f"{name}_limited({x.number}, {name}_output(&next, {x.number}, {value}))"
            return value
        value, pid = f"next.measurement[{n}]", f"{name}_pids[{n}]"
        if not self._has_integral(loop) and loop.direction * loop.weight:
            value = f"({value} + (wanted - {pid}.bias) / {pid}.kp) / {pid}.set_point_weight"
        return f"{name}_limited({n - 1}, {value})"
