"""Which model of the dynamics predicts best, in free runs on stretches that it has not seen."""

from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch, Budget, Log
from .._maths import mean_and_std, reciprocal
from .._policies import Memory, Terms
from .._utils import Array
from ..simulators._simulator import ActuatorRanges
from .angles import changed, find_angles
from .clocks import Clocks
from .dynamics import fit_moves
from .endings import ends_by_failing
from .linear import Linear, longest_memory
from .networks import Networks, n_updates_for
from .rewards import rewards_tell_states_apart
from .steps import Steps, inputs_of

_MOST_ROWS, _FEWEST_ROWS = 9000, 60
_STRETCH, _ONE_IN, _RUN, _MOST_RUNS = 20, 4, 10, 300  # one stretch in four is held out
_ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS = 300, 2, 8
_MOST_COMPONENTS = 12  # beyond these, the past would bring more unknowns than few steps can fix
HIDDEN_STATE = 1.6  # times less error with the past than without
_NEARLY_EXACT = 0.02  # an error that no other model need mend
_CLEAR_GAIN, _WORTH_THE_GRADIENTS = 1.15, 2.0  # times less error, to beat a plain or a linear model
_ON_A_REGULATOR = 1 / _CLEAR_GAIN  # times the best error, which the networks must stay within


class Choice(NamedTuple):
    memory: Memory | None = None
    linear: Linear | None = None
    gain_from_the_past: float = 1.0  # times less error than the regression without memory
    networks: Networks | None = None  # to go on training, with all the steps
    networks_lost: bool = False


def choose_model(
    log: Log,
    batch: Batch,
    applied: Array,
    horizon: int,
    may_try_networks: bool,
    had_no_distance: bool,
    ranges: ActuatorRanges | None,
    rng: np.random.Generator,
    budget: Budget,
) -> Choice:
    """The linear model, the regression with or without a memory, or the networks.

    The first and the last may predict less well, since they give gradients. The linear model gives
    none if, in an earlier fit, its reward ``had_no_distance`` that fitted.
    """
    d, rows = log.observations.size, np.arange(len(batch))
    # The first steps were taken to explore, and the latest are those of the best policies.
    rows = rows[(rows < _MOST_ROWS / 3) | (rows >= len(rows) - 2 * _MOST_ROWS / 3)]
    steps = Steps.of(batch, applied, d, rows)
    is_held_out, angles = rows // _STRETCH % _ONE_IN == 2, find_angles(steps.states)
    never_moves = np.all((steps.obs == steps.states)[~is_held_out])
    if len(rows) < _FEWEST_ROWS or steps.t.max() < 2 or never_moves:
        return Choice()

    clocks = Clocks.of(steps.states, steps.obs)

    def with_lags(memory: Memory) -> Steps:
        return steps.with_lags(memory, batch, applied)

    def error_of(moves: Any, memory: Memory) -> float:
        terms = Terms(memory, log.observations, log.actions)
        runs = with_lags(memory), is_held_out
        return _free_run_error(moves, terms, *runs, angles, clocks) + _NEARLY_EXACT

    def error_of_regression(memory: Memory) -> float:
        known = with_lags(memory).take(~is_held_out)
        return error_of(fit_moves(known, log.observations, angles, None, rng, budget)[0], memory)

    plain = best = error_of_regression(Memory())
    choice, of_linear = Choice(), np.inf
    if not (log.observations.fixed_std.any() or angles.size or clocks):
        long = with_lags(longest_memory(d, log.actions.size))
        linear = Linear.of(long.take(~is_held_out), log.actions, 1, rng, budget)
        best = min(plain, of_linear := error_of(linear, linear.memory))
    if best > 2 * _NEARLY_EXACT and d <= _MOST_COMPONENTS:
        lags = int(np.clip(len(batch) // _ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS))
        error = error_of_regression(memory := Memory(n_observations=lags, n_actions=lags))
        if error < plain / _CLEAR_GAIN:
            choice, best = Choice(memory, None, plain / error), min(best, error)
    # Gradients need a reward with a slope, and know nothing of a goal that ends an episode.
    has_slope = rewards_tell_states_apart(batch, log.actions)
    has_slope &= ends_by_failing(batch) or not batch.terminated.any()
    allowance = _WORTH_THE_GRADIENTS if has_slope else 1.0
    # No distance describes a reward that is at its lowest on most steps.
    lacks_distance = had_no_distance or np.median(batch.rewards) == batch.rewards.min()
    if tries_networks := may_try_networks and (lacks_distance or of_linear > _CLEAR_GAIN * best):
        known = steps.take(~is_held_out)
        networks = Networks.of(known, angles, None, n_updates_for(len(known.t)), rng, budget)
        # They see no past, so their gradients do not make up for a state that is hidden.
        error, is_hidden = error_of(networks, Memory()), best < plain / HIDDEN_STATE
        tolerated = _CLEAR_GAIN if is_hidden else _WORTH_THE_GRADIENTS
        # A loop that holds a set point needs precise gains, which the other models give better.
        if np.isfinite(of_linear) and not lacks_distance:
            tolerated = _ON_A_REGULATOR
        if error <= best * tolerated:
            choice, best = Choice(networks=networks), min(best, error)
    if of_linear <= allowance * best and not (choice.networks and lacks_distance):
        linear = Linear.with_spread(long, log.actions, horizon, ranges, rng, budget)
        choice = Choice(linear.memory, linear, plain / of_linear)
    return choice._replace(networks_lost=tries_networks and not choice.networks)


def _free_run_error(
    moves: Any, terms: Terms, steps: Steps, is_held_out: Array, angles: Array, clocks: Any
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
        if clocks:
            clocks.advance(states, obs)
            first[:, clocks.columns] = obs[:, clocks.columns]  # any model gets them right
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
