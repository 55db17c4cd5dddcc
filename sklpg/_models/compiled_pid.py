"""The `Loops` of a PID, written as instructions of the compiled loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._kernels import Operation, Writer, earlier
from .._policies.loops import Loop, Loops
from .._spaces import Actions
from .._utils import Array
from .compiled_policy import Units, clipped
from .narx import Narx


class CompiledPID:
    """Writes `Loops.step`. A loop's terms are in the units of its output on the tape."""

    def __init__(
        self, writer: Writer, loops: Loops, obs: Units, actions: Actions, narx: Narx
    ) -> None:
        self._writer, self._obs, self._narx, rest = writer, obs, narx, narx.rest
        self._rows: list[Callable[[Array], Array]] = []  # from gains to an instruction's weights
        self.inputs = writer.one[:0]
        columns = [self._cascade(x, i, actions.scale[[i]]) for i, x in enumerate(loops.cascades)]
        self.outputs = self.applied = Units(np.concatenate(columns), rest, actions.scale)

    def weights(self, gains: Array) -> Array:
        """Return a row of the program's weights for each matrix of gains."""
        return np.hstack([row(gains) for row in self._rows])

    def _cascade(self, cascade: list[Loop], action: int, scale: Array) -> Array:
        writer, first, rest = self._writer, cascade[0], self._narx.rest[[action]]
        # An outer loop's output has the units of its inner loop's measurement.
        units = [*map(self._measurement, cascade[1:]), Units(writer.zero, rest, scale)]
        integrals = [writer.promise(1) for _ in cascade]
        others = [
            writer.linear(np.eye(1), earlier(integral), self._derivative(loop, unit.scale))
            for loop, unit, integral in zip(cascade, units, integrals)
        ]
        if self._narx.standing is not None:
            held = [self._narx.firsts[:, x.column] for x in cascade[1:]]
            is_running = ~np.isnan(standing := self._narx.standing[:, action])
            for i, (loop, output) in enumerate(zip(cascade, [*held, np.nan_to_num(standing)])):
                others[i] = self._first_integral(
                    loop, is_running, output, units[i].scale, others[i]
                )
        limits = [y.on_the_tape(np.array([[x.low], [x.high]])) for x, y in zip(cascade, units)]

        def output_of(i: int, r: Units) -> Array:
            return self._proportional(cascade[i], r, units[i], others[i])

        def limited(i: int, output: Array) -> Units:
            return units[i]._replace(columns=clipped(writer, output, *limits[i]))

        r = Units(writer.zero, np.array([first.constant]), np.ones(1))
        r = r if first.set_point is None else self._obs.take([first.set_point])
        for i, loop in enumerate(cascade):
            output = passed_on = output_of(i, r)
            addition = push = self._addition(loop, r, units[i].scale)
            for j in range(i, len(cascade)):
                if j > i:
                    passed_on = output_of(j, limited(j - 1, passed_on))
                    push = writer.linear(np.array([[cascade[j].direction]]), push)
                blocked = writer.apply(Operation.BLOCKED, passed_on, push, numbers=limits[j])
                dropped = writer.apply(Operation.PRODUCT, addition, blocked)
                addition = writer.linear(-np.eye(1), dropped, addition)
            writer.keep(integrals[i], writer.linear(np.eye(1), addition, earlier(integrals[i])))
            r = limited(i, writer.linear(np.eye(1), addition, output))
        return r.columns

    def _measurement(self, loop: Loop) -> Units:
        column, centre, scale = self._obs.take([loop.column])
        return Units(column, loop.sign * centre, loop.sign * scale)

    def _weighted(
        self, inputs: list[Array], row: Callable[[Array], Any], plus: Any = None
    ) -> Array:
        self._rows.append(lambda gains: np.column_stack(row(gains)))
        return self._writer.weighted(1, np.concatenate(inputs), plus)

    def _derivative(self, loop: Loop, scale: Array) -> Array:
        y, derivative = self._measurement(loop), self._writer.promise(1)

        def row(gains: Array) -> Any:
            _, _, kd, pole = loop.coefficients(gains)
            return -kd * y.scale / scale, kd * y.scale / scale, pole

        inputs = [y.columns, earlier(y.columns), earlier(derivative)]
        return self._writer.keep(derivative, self._weighted(inputs, row))

    def _first_integral(
        self, loop: Loop, is_running: Array, output: Array, scale: Array, plus: Array
    ) -> Array:
        """Write what an integral holds in the scenarios that begin at rest with this output."""
        writer, y = self._writer, loop.sign * self._narx.firsts[:, loop.column]
        values = np.column_stack([output - loop.bias, (1 - loop.weight) * y]) / scale
        constants = writer.promise(2)
        writer.keep(constants, writer.linear(np.eye(2), earlier(constants)))
        writer.begin_at(constants, values * is_running[:, None])

        def row(gains: Array) -> Any:
            kp, ki, _, _ = loop.coefficients(gains)
            return 1.0 * (ki != 0), kp * (ki != 0)

        return self._weighted([constants], row, plus)

    def _proportional(self, loop: Loop, r: Units, unit: Units, plus: Array) -> Array:
        """Write that term with the bias."""
        y = self._measurement(loop)

        def row(gains: Array) -> Any:
            kp = loop.coefficients(gains)[0] / unit.scale
            offset = (
                kp * (loop.weight * r.centre - y.centre) + (loop.bias - unit.centre) / unit.scale
            )
            return kp * loop.weight * r.scale, -kp * y.scale, offset

        return self._weighted([r.columns, y.columns, self._writer.one], row, plus)

    def _addition(self, loop: Loop, r: Units, scale: Array) -> Array:
        y = self._measurement(loop)

        def row(gains: Array) -> Any:
            ki = loop.coefficients(gains)[1] / scale
            return ki * r.scale, -ki * y.scale, ki * (r.centre - y.centre)

        return self._weighted([r.columns, y.columns, self._writer.one], row)
