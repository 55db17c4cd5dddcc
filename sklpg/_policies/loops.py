"""The equations of a `PID` (Åström and Hägglund, 2006), on the columns of given spaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._spaces import Actions, Observations
from .._utils import Array
from .actors import Act, Actor
from .pid import GAINS, PID, cascades_of, ends_of
from .signals import Signals


class Loop(NamedTuple):
    """One PID without its gains."""

    number: int  # among all loops, in which an outer one comes before its inner one
    column: int
    sign: int  # the measurement is the column times this, which is -1 if the column is an error
    set_point: int | None  # a column, unless it is the constant or an outer loop's output
    constant: float
    dt: float
    bias: float
    weight: float
    filter: float
    low: float
    high: float
    direction: float  # the sign of its gain

    def coefficients(self, gains: Array) -> tuple[Any, Any, Any, Any]:
        """Return ``kp``, the factors of the integral and the derivative, and the filter's pole."""
        kp, ti, td = (gains[..., self.number, i] for i in range(len(GAINS)))
        pole = td / (td + self.filter * self.dt)
        return kp, kp * self.dt / ti, kp * self.filter * pole, pole


def _is_blocked(output: Array, push: Array, low: float, high: float) -> Array:
    return (output >= high) & (push > 0) | (output <= low) & (push < 0)


class Operations(NamedTuple):
    """What `Loops.step` needs beside arithmetic. An export has its own."""

    clip: Callable[..., Any] = lambda x, low, high: np.minimum(np.maximum(x, low), high)
    is_blocked: Callable[..., Any] = _is_blocked  # 1 if a push leads further past a limit, else 0


ON_ARRAYS = Operations()


@dataclass(frozen=True)
class Loops:
    """The loops behind each action, outermost first.

    Their *gains* have a row of ``kp``, ``ti`` and ``td`` for each loop. Their *state* has the
    integral, the derivative and the measurement of each loop, and then a 1. It is all zeros before
    the first step.
    """

    cascades: list[list[Loop]]

    @classmethod
    def of(cls, law: Any, observations: Observations, actions: Actions) -> "Loops":
        cascades, signals = cascades_of(law), Signals(observations)
        if actions.groups or actions.size != len(cascades):
            raise ValueError(
                f"A PID drives one number, and the policy has {len(cascades)} for the actions "
                f"{actions.space}. It needs Box actions, and a list with one PID for each."
            )
        numbers, found = iter(range(sum(map(len, cascades)))), []
        for cascade, low, high in zip(cascades, actions.low.tolist(), actions.high.tolist()):
            *outer, inner = [_loop_of(x, next(numbers), signals) for x in cascade]
            if inner.low > high or inner.high < low:
                raise ValueError(
                    f"PID's limits={cascade[-1].limits} lie outside the action's bounds, {low:g} "
                    f"to {high:g}. Give them in the units of the action."
                )
            inner = inner._replace(low=max(inner.low, low), high=min(inner.high, high))
            found.append([*outer, inner])
        return cls(found)

    @property
    def every(self) -> list[Loop]:
        return [loop for cascade in self.cascades for loop in cascade]

    @property
    def n_states(self) -> int:
        return 3 * len(self.every) + 1

    def reads(self, n_observed: int) -> Array:
        """Tell which columns of the observation the loops read."""
        columns = [i for x in self.every for i in (x.column, x.set_point) if i is not None]
        return np.isin(np.arange(n_observed), columns)

    def without_limits(self, of_outer_loops: bool = True) -> "Loops":
        def freed(cascade: list[Loop]) -> list[Loop]:
            kept = cascade[: 0 if of_outer_loops else -1]
            return kept + [x._replace(low=-np.inf, high=np.inf) for x in cascade[len(kept) :]]

        return Loops(list(map(freed, self.cascades)))

    def step(
        self, gains: Array, state: Any, obs: Any, operations: Operations = ON_ARRAYS
    ) -> tuple[list[Any], list[Any]]:
        """Return the actions and the next state. All of these are sequences of columns."""
        (clip, is_blocked), has_started = operations, state[-1]
        actions, following = [], list(state[:-1])
        terms = {}  # of each loop: its two factors, its measurement, and the rest of its output
        for loop in self.every:
            kp, ki, kd, pole = loop.coefficients(gains)
            integral, derivative, previous = state[3 * loop.number : 3 * loop.number + 3]
            y = obs[loop.column] * loop.sign
            derivative = derivative * pole - (y - previous) * has_started * kd
            following[3 * loop.number + 1 : 3 * loop.number + 3] = derivative, y
            terms[loop.number] = kp, ki, y, integral + derivative + loop.bias

        def output_of(loop: Loop, r: Any) -> Any:
            """Return it before this step's addition to the integral, and before the limits."""
            kp, _, y, rest = terms[loop.number]
            return rest - (y - r * loop.weight) * kp

        for cascade in self.cascades:
            r = cascade[0].constant if cascade[0].set_point is None else obs[cascade[0].set_point]
            for depth, loop in enumerate(cascade):
                output, (_, ki, y, _) = output_of(loop, r), terms[loop.number]
                push = addition = (y - r) * -ki
                addition = addition - addition * is_blocked(output, push, loop.low, loop.high)
                passed_on = output
                for outer, inner in zip(cascade[depth:], cascade[depth + 1 :]):
                    passed_on = output_of(inner, clip(passed_on, outer.low, outer.high))
                    push = push * inner.direction
                    is_held = is_blocked(passed_on, push, inner.low, inner.high)
                    addition = addition - addition * is_held
                following[3 * loop.number] = state[3 * loop.number] + addition
                r = clip(output + addition, loop.low, loop.high)
            actions.append(r)
        return actions, [*following, has_started * 0.0 + 1.0]

    def state_for(self, gains: Array, obs: Array, applied: Array) -> Array:
        """Return the state from which one observation leads to this action, as near as it can.

        An outer loop goes on from its inner loop's measurement, unless that loop has no integral.
        """
        state = np.append(np.zeros(self.n_states - 1), 1.0)
        for cascade, wanted in zip(self.cascades, applied.tolist()):
            for loop in cascade[::-1]:
                (kp, ki, _, _), y = loop.coefficients(gains), loop.sign * obs[loop.column]
                wanted = min(max(wanted, loop.low), loop.high)
                if loop is cascade[0]:
                    r = loop.constant if loop.set_point is None else obs[loop.set_point]
                else:
                    r = self._set_point_for(loop, cascade, gains, obs, wanted)
                rest = loop.bias + kp * (loop.weight * r - y) + ki * (r - y)
                state[3 * loop.number : 3 * loop.number + 3] = (wanted - rest) * bool(ki), 0, y
                wanted = r
        return state

    def _set_point_for(
        self, loop: Loop, cascade: list[Loop], gains: Array, obs: Array, wanted: float
    ) -> float:
        """Return the set point that an inner loop is to get from the loops outside it."""
        outside = cascade[: cascade.index(loop)]
        if not any(x.coefficients(gains)[1] for x in outside):  # they have no integral to set
            return float(Loops([outside]).step(gains, np.zeros(self.n_states), obs)[0][0])
        (kp, ki, _, _), y = loop.coefficients(gains), obs[loop.column]
        if not ki and kp * loop.weight:
            y = (y + (wanted - loop.bias) / kp) / loop.weight
        return min(max(y, outside[-1].low), outside[-1].high)

    def linearised(self, gains: Array, n_observed: int) -> tuple[Array, Array, Array, Array]:
        """Return the state-space matrices from observations to actions, within the limits.

        There is one state for each integral and for each derivative that is on.
        """
        free = Loops(
            [[x._replace(bias=0, constant=0) for x in y] for y in self.without_limits().cascades]
        )
        n = self.n_states - 1
        units = np.eye(n + n_observed)
        actions, following = free.step(gains, [*units[:n], 1.0], units[n:])
        reading, placing = [], []
        for loop in self.every:
            (_, ki, kd, pole), own = loop.coefficients(gains), units[3 * loop.number :, :n]
            if ki:
                reading.append(own[0])
                placing.append(own[0])
            if kd:  # only this sum of the derivative and the measurement bears on the next step
                reading.append(pole * own[1] + kd * own[2])
                placing.append(own[1] / pole)
        into, out_of = np.reshape(reading, (-1, n)), np.reshape(placing, (-1, n)).T
        moves, outputs = into @ np.array(following[:-1]), np.array(actions)
        return moves[:, :n] @ out_of, moves[:, n:], outputs[:, :n] @ out_of, outputs[:, n:]


def _loop_of(pid: PID, number: int, signals: Signals) -> Loop:
    is_error, has_column = pid.error is not None, not isinstance(pid.set_point, PID | None)
    name, measured = ("error", pid.error) if is_error else ("measurement", pid.measurement)
    subject = f"PID has {name}={measured!r}" + f" and set_point={pid.set_point!r}" * has_column
    pair, *others = signals.pairs_of(subject, pid.set_point if has_column else 0.0, measured)
    if others:
        raise ValueError(
            f"{subject}, which stands for {1 + len(others)} components. Give one, such as "
            f"'{measured}[0]'."
        )
    settings = map(float, (pid.dt, pid.bias, pid.set_point_weight, pid.filter))
    place = pair.measurement, -1 if is_error else 1, pair.set_point, pair.constant
    return Loop._make((number, *place, *settings, *ends_of(pid.limits), float(np.sign(pid.kp))))


@dataclass
class PIDActor(Actor):
    """Runs one matrix of gains in all episodes, or one in each. It serves whole episodes."""

    loops: Loops
    actions: Actions
    each: Array

    def part(self, episodes: Array) -> "PIDActor":
        return replace(self, each=self.each[episodes % len(self.each)])

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        running: Any = None
        gains, state = self.each, [np.empty(0)]

        def act(obs: Array, episodes: Array) -> Array:
            nonlocal running, gains, state
            if running is None:
                state = list(np.zeros((self.loops.n_states, len(obs))))
            elif episodes is not running:
                rows = np.searchsorted(running, episodes)
                state = [x[rows] for x in state]
            if episodes is not running:
                running, gains = episodes, self.each[episodes % len(self.each)]
            actions, state = self.loops.step(gains, state, obs.T)
            return np.array(actions).T

        return act


def gains_of(pids: Sequence[PID]) -> Array:
    return np.array([[getattr(x, name) for name in GAINS] for x in pids], float)
