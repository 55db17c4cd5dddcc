"""Which model of the dynamics predicts best, in free runs on stretches that it has not seen."""

from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch, Budget, Log
from .._maths import mean_and_std, reciprocal
from .._policies import Memory, Terms
from .._utils import Array
from .angles import changed, find_angles
from .dynamics import fit_moves
from .linear import Linear, longest_memory
from .steps import Steps, inputs_of

_MOST_ROWS, _FEWEST_ROWS = 9000, 60
_STRETCH, _ONE_IN, _RUN, _MOST_RUNS = 20, 4, 10, 300  # one stretch in four is held out
_ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS = 300, 2, 8
_MOST_COMPONENTS = 12  # beyond these, the past would bring more unknowns than few steps can fix
_NEARLY_EXACT = 0.02  # an error that no other model need mend
_CLEAR_GAIN, _WORTH_THE_GRADIENTS = 1.15, 2.0  # times less error, to beat a plain or a linear model


class Choice(NamedTuple):
    memory: Memory | None = None
    linear: Linear | None = None
    gain_from_the_past: float = 1.0  # times less error than the regression without memory


def choose_model(
    log: Log, batch: Batch, applied: Array, horizon: int, rng: np.random.Generator, budget: Budget
) -> Choice:
    """The linear model, the regression, or the regression with a memory."""
    d, rows = log.observations.size, np.arange(len(batch))
    # The first steps were taken to explore, and the latest are those of the best policies.
    rows = rows[(rows < _MOST_ROWS / 3) | (rows >= len(rows) - 2 * _MOST_ROWS / 3)]
    steps = Steps.of(batch, applied, d, rows)
    is_held_out, angles = rows // _STRETCH % _ONE_IN == 2, find_angles(steps.states)
    never_moves = np.all((steps.obs == steps.states)[~is_held_out])
    if len(rows) < _FEWEST_ROWS or steps.t.max() < 2 or never_moves:
        return Choice()

    def with_lags(memory: Memory) -> Steps:
        return steps.with_lags(memory, batch, applied)

    def error_of(moves: Any, memory: Memory) -> float:
        terms = Terms(memory, log.observations, log.actions)
        return _free_run_error(moves, terms, with_lags(memory), is_held_out, angles) + _NEARLY_EXACT

    def error_of_regression(memory: Memory) -> float:
        known = with_lags(memory).take(~is_held_out)
        return error_of(fit_moves(known, log.observations, angles, None, rng, budget)[0], memory)

    plain = best = error_of_regression(Memory())
    choice, is_numbers = Choice(), not (log.observations.fixed_std.any() or angles.size)
    if is_numbers:
        long = with_lags(longest_memory(d, log.actions.size))
        linear = Linear.of(long.take(~is_held_out), log.actions, 1, rng, budget)
        best = min(plain, of_linear := error_of(linear, linear.memory))
    if best > 2 * _NEARLY_EXACT and d <= _MOST_COMPONENTS:
        lags = int(np.clip(len(batch) // _ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS))
        error = error_of_regression(memory := Memory(n_observations=lags, n_actions=lags))
        if error < plain / _CLEAR_GAIN:
            choice, best = Choice(memory, None, plain / error), min(best, error)
    if is_numbers and of_linear <= _WORTH_THE_GRADIENTS * best:
        linear = Linear.of(long, log.actions, horizon, rng, budget)
        return Choice(linear.memory, linear, plain / of_linear)
    return choice


def _free_run_error(
    moves: Any, terms: Terms, steps: Steps, is_held_out: Array, angles: Array
) -> float:
    """The share of the observations' changes that it misses, given only the logged actions."""
    d, goes_on = terms.source.size, np.append(np.diff(steps.t) == 1, False)
    goes_on &= np.append(is_held_out[1:], False)
    rows = np.flatnonzero(is_held_out)
    rows = rows[:: 1 + len(rows) // _MOST_RUNS]
    states, first = steps.states[rows], steps.states[rows, :d]
    mean, std = mean_and_std(steps.obs[steps.focus])
    factor = reciprocal(np.maximum(std, 0.03 * mean_and_std(steps.obs)[1]))
    shares = 1 / (1 + np.mean(((first - mean) * factor) ** 2, axis=1))  # runaways count little
    low, high, missed, total = steps.obs.min(axis=0), steps.obs.max(axis=0), 0.0, 0.0
    for _ in range(_RUN):
        x, truth = inputs_of(states, steps.actions[rows], d), steps.obs[rows]
        change = moves.change(x, hidden_at(moves, steps.take(rows)), False)
        obs = changed(states[:, :d], change, angles).clip(low, high)
        missed += shares @ np.abs(obs - truth) @ factor
        total += shares @ np.abs(first - truth) @ factor
        states, stay = terms.after(states, steps.actions[rows], obs), goes_on[rows]
        rows, states, first, shares = rows[stay] + 1, states[stay], first[stay], shares[stay]
        if not len(rows):
            break
    return missed / total if total else 0.0


def hidden_at(moves: Any, steps: Steps) -> Any:
    """The hidden columns of the model's states at logged steps."""
    if isinstance(moves, Linear):
        return np.column_stack([0 * steps.t, steps.t])
    return 0.0 if moves.effects is None else moves.effects.take(steps.episodes, 0, mode="clip")
