"""Which model of the dynamics predicts best, in free runs on stretches that it has not seen."""

from dataclasses import replace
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
from .excitation import telling_rows
from .identification import identify
from .inputs import Inputs
from .long_runs import has_long_runs
from .loop_fit import MOST_SIGNALS, Law, fit_loop
from .narx import Narx
from .narx_fit import fit_narx, fit_narx_with_spread
from .networks import Networks, n_updates_for
from .reward import Reward
from .rewards import rewards_tell_states_apart
from .steps import Steps, inputs_of
from .structure import Structure

_MOST_ROWS, _FEWEST_ROWS = 9000, 60
_RUN, _LONG_RUN, _MOST_RUNS = 10, 50, 300  # steps of a free run, and the number of them
_ONE_IN = 4  # stretches of twice that length is held out
HIDDEN_STATE = 1.6  # times less error with the past than without
_NEARLY_EXACT = 0.02  # an error that no other model need mend
_CLEAR_GAIN, _WORTH_THE_GRADIENTS = 1.15, 2.0  # times less error, to beat a plain or a linear model
_AT_A_STOP, _FEWEST_VALUES = 0.05, 10  # of the steps; and of a signal that is no mere flag
_ON_A_REGULATOR = 1 / _CLEAR_GAIN  # times the best error, which the networks must stay within


class Choice(NamedTuple):
    memory: Memory | None = None
    narx: Narx | None = None
    networks: Networks | None = None  # to go on training, with all the steps
    networks_lost: bool = False
    reward: Reward | None = None
    ends: Any = None
    was_contested: bool = False


class Options(NamedTuple):
    horizon: int
    may_try_networks: bool
    reads_everything: bool  # whether costs, masks or the user's functions may read any signal
    ranges: ActuatorRanges | None
    has_won: bool  # whether the `Narx` regression has won a contest not long ago
    law: Law | None  # if a few numbers are to be tuned
    is_a_log: bool  # that the user has brought, and not the steps of a campaign


def choose_model(
    log: Log,
    batch: Batch,
    applied: Array,
    options: Options,
    rng: np.random.Generator,
    budget: Budget,
) -> Choice:
    """Return the `Narx` regression, or what predicts far better where that does not fit.

    It needs no contest on a task with set points. Otherwise it and the networks may predict less
    well than the general regression does, since they give gradients.
    """
    d, rows = log.observations.size, np.arange(len(batch))
    if options.is_a_log:
        rows = telling_rows(batch, applied, _MOST_ROWS)
    else:  # the first steps were taken to explore, and the latest are those of the best policies
        rows = rows[(rows < _MOST_ROWS / 3) | (rows >= len(rows) - 2 * _MOST_ROWS / 3)]
    steps = Steps.of(batch, applied, d, rows)
    # A plant that was logged for long is slow beside its steps, so only long runs test a model.
    is_long = options.is_a_log and has_long_runs(log)
    n_ahead = _LONG_RUN if is_long else _RUN
    is_held_out = rows // (2 * n_ahead) % _ONE_IN == 2
    never_moves = np.all((steps.obs == steps.states)[~is_held_out])
    if len(rows) < _FEWEST_ROWS / (3 if options.law else 1) or steps.t.max() < 2 or never_moves:
        return Choice()
    if log.observations.fixed_std.any():  # only the general regression draws categories
        return Choice()
    long = steps.with_lags(Inputs.longest(d, log.actions.size).memory, batch, applied)
    found = identify(long, log.actions, options.reads_everything, options.law, rng, budget)
    structure, angles = found.structure, find_angles(steps.states)

    is_small = not (log.actions.groups or structure.products.frame or options.ranges)
    if options.law and is_small and structure.is_plain and d + log.actions.size <= MOST_SIGNALS:
        narx = fit_loop(long, log.actions, structure, options.law, options.horizon, rng, budget)
        return Choice(narx.memory, narx, reward=found.reward_for(narx), ends=found.ends)
    clocks = Clocks.of(steps.states, steps.obs)
    is_known = structure.given | np.isin(np.arange(d), clocks.columns if clocks else [])

    def with_narx() -> Choice:
        task = log.actions, structure, options.horizon, options.ranges
        narx = fit_narx_with_spread(long, *task, rng, budget)
        return Choice(narx.memory, narx, reward=found.reward_for(narx), ends=found.ends)

    def error_of(moves: Any, memory: Memory, turning: Array, rows: Array = is_held_out) -> float:
        terms = Terms(memory, log.observations, log.actions)
        runs = steps.with_lags(memory, batch, applied), rows
        return _free_run_error(moves, terms, *runs, turning, is_known, n_ahead) + _NEARLY_EXACT

    def on_all_rows(structure: Structure) -> float:
        narx = fit_narx(long, log.actions, structure, 1, rng, budget)
        return error_of(narx, narx.memory, structure.angles, np.ones(len(rows), bool))

    if is_long:  # its large residuals may be those of the few steps that show most
        structure = min(structure, replace(structure, is_robust=False), key=on_all_rows)
    # Gradients lead nowhere at a stop, and the noise there is not that of other steps.
    has_a_stop = _rests_at_a_stop(steps.obs)[structure.simulated].any()
    is_a_loop = (options.law and options.law.loops) or structure.set_points.any()
    if is_a_loop or (options.has_won and found.reward and not has_a_stop):
        return with_narx()
    known = steps.take(~is_held_out)
    general = fit_moves(known, log.observations, angles, None, rng, budget)[0]
    narx = fit_narx(long.take(~is_held_out), log.actions, structure, 1, rng, budget)
    of_narx = error_of(narx, narx.memory, structure.angles)
    of_general = error_of(general, Memory(), angles)
    best, choice = min(of_general, of_narx), Choice(was_contested=True)
    is_hidden = of_narx < of_general / HIDDEN_STATE and narx.gain_from_the_past > HIDDEN_STATE
    is_hidden |= is_long and of_narx < of_general
    if has_a_stop and not is_hidden:
        return choice
    # No sum of errors describes a reward that is at its lowest on most steps.
    is_regulator = found.is_regulator and np.median(batch.rewards) > batch.rewards.min()
    if options.may_try_networks and (not is_regulator or of_narx > _CLEAR_GAIN * best):
        networks = Networks.of(known, angles, None, n_updates_for(len(known.t)), rng, budget)
        # They see no past, so their gradients do not make up for a state that is hidden.
        bar = _CLEAR_GAIN * best if is_hidden else _WORTH_THE_GRADIENTS * of_general
        # A loop that holds a set point needs precise gains, which the regression gives better.
        error = error_of(networks, Memory(), angles)
        if error <= (_ON_A_REGULATOR * best if is_regulator else bar):
            choice, best = choice._replace(networks=networks), min(best, error)
        else:
            choice = choice._replace(networks_lost=True)
    # Gradients need a reward with a slope, and know nothing of a goal that ends an episode.
    has_slope = bool(found.reward) and not structure.angles.size
    has_slope &= rewards_tell_states_apart(batch, log.actions)
    has_slope &= ends_by_failing(batch) or not batch.terminated.any()
    if of_narx <= (_WORTH_THE_GRADIENTS if has_slope else 1.0) * best and (
        is_regulator or not choice.networks
    ):
        return with_narx()._replace(
            networks_lost=bool(choice.networks) or choice.networks_lost, was_contested=True
        )
    return choice


def _rests_at_a_stop(obs: Array) -> Array:
    """Tell which components often rest at an end of their range, as a stock does at 0."""
    is_there = (obs == obs.min(axis=0)) | (obs == obs.max(axis=0))
    n_values = np.array([len(np.unique(x)) for x in obs.T])
    return (is_there.sum(axis=0) > _AT_A_STOP * len(obs) + 2) & (n_values >= _FEWEST_VALUES)


def _free_run_error(
    moves: Any,
    terms: Terms,
    steps: Steps,
    is_held_out: Array,
    angles: Array,
    is_known: Array,
    n_ahead: int,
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
    for _ in range(n_ahead):
        x, truth = inputs_of(states, steps.actions[rows], d), steps.obs[rows]
        change = moves.change(x, moves.hidden_at(steps.take(rows)), False)
        obs = changed(states[:, :d], change, angles).clip(low, high)
        obs[:, is_known] = first[:, is_known] = truth[:, is_known]  # these need no prediction
        missed += shares @ np.abs(obs - truth) @ factor
        total += shares @ np.abs(first - truth) @ factor
        states, stay = terms.after(states, steps.actions[rows], obs), goes_on[rows]
        rows, states, first, shares = rows[stay] + 1, states[stay], first[stay], shares[stay]
        if not len(rows):
            break
    return missed / total if total else 0.0
