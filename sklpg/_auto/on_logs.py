"""A fit on logs. Nothing can be tried out, so the policy stays where the logs support it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._experience import Log, OutOfBudget
from .._judge import Candidate, Finding, Forecast
from .._models.excitation import is_open_loop, lacks_excitation, resolution_of
from .._models.resampling import (
    LONGEST_RUN,
    half_models,
    is_too_short,
    radius_of_error,
    radius_of_return,
)
from .._policies import is_pid
from .._predictor import policy_of
from .._utils import Array, warn
from .campaign import Campaign
from .findings import conclude
from .paths import on_the_way, set_point_and_jumps
from .proposer import FINAL, Proposer
from .recipes import law_of
from .record import FIRST_RADIUS
from .region import action_unit
from .replay import mismatch, period_against
from .settings import follow_settings
from .stability import mark_divergence
from .strategy import cheapest
from .telling import add_episodes, credit, in_the_records_spaces, without_repeats

_SHARES = 0.7, 0.45, 0.2  # of the way from the logged controller to the model's best
_WITH_A_TEST_SIGNAL = math.log(30)  # the radius within which a PID's gains are searched
_CLEAR_STEP, _FEWEST_STEPS = 10, 3  # times a measurement's noise; and how many such steps it takes
_FINELY = 20  # times its resolution, which counts as its noise since rounding errors last
_QUIET = 0.5  # of the cost under loads, below which a log has too few disturbances of its own
_TEST = (
    "Record new logs with some noise in the actions, of 2% to 10% of their range. Or run a "
    "step test: step each action up and down, and hold it until the plant settles."
)
_UNEXCITED = (
    "In these logs, an action is constant or is fully determined by the observations. The logs "
    "therefore cannot show what a different action would do, and the fit kept the starting policy. "
)


def fit_on_logs(
    campaign: Campaign, log: Log, proposers_of: Callable[[Campaign], list[Proposer]]
) -> None:
    """Tell the episodes, and ask for one policy."""
    record, finding, campaign.is_on_logs = campaign.record, None, True
    if new := without_repeats(log, record.raw_log) if record.log else log:
        add_episodes(campaign, new, None)
    follow_settings(campaign)
    log = campaign.whole_log(in_the_records_spaces(log, record))
    has_run = is_pid(campaign.recipe.policy) and not is_open_loop(log) and _explains(campaign, log)
    if is_too_short(log):
        message = (
            "These logs have too few steps to learn a model from, so the fit kept the starting "
            "policy. Record longer logs."
        )
        finding = Finding("unsupported_by_logs", message)
    elif _has_no_errors(campaign, log):
        message = (
            "In these logs a set point always equals its measurement, so they cannot show what an "
            "error costs, and the fit kept the starting policy. Log the wanted value instead."
        )
        finding = Finding("unsupported_by_logs", message)
    else:
        with suppress(OutOfBudget):
            if radius := _supported_radius(campaign, log):
                record.radius = radius
                _improve(campaign, log, cheapest(campaign, proposers_of(campaign)))
            else:
                finding = Finding("unsupported_by_logs", _UNEXCITED + _TEST)
                if has_run and new and record.leader.start:  # so the logged returns are its own
                    credit(record, record.leader, new, is_exact=True)
        record.radius = FIRST_RADIUS  # for any experiments that follow
    conclude(campaign, "Raise max_time." if campaign.budget.is_late else _TEST, own=finding)


def _explains(campaign: Campaign, log: Log) -> bool:
    """Tell whether the start's gains have run. Another period would make the result wrong."""
    if found := mismatch(law := law_of(campaign), log):
        if other_period := period_against(law, log):
            raise ValueError(f"{found} {other_period}")
        warn(f"{found} Check the PID, since the result is compared with it.")
    return not found


def _has_no_errors(campaign: Campaign, log: Log) -> bool:
    pairs, obs = campaign.own_pairs(), log.batch.obs
    return any(i is not None and np.array_equal(obs[:, i], obs[:, j]) for i, j, _ in pairs)


def _supported_radius(campaign: Campaign, log: Log) -> float:
    """Fit the model, and return how far it supports a change of a PID's gains. 0 is for no change.

    Without a test signal, steps of the set point still show a single loop's answer. But its action
    then follows its error, so only an exact reward shows which of the two has a price.
    """
    is_excited = not lacks_excitation(log)
    is_one_loop = is_pid(campaign.recipe.policy) and log.actions.size == 1
    if not (
        is_excited
        or (is_one_loop and _n_steps_of_the_set_points(campaign, log, _FINELY)[0] >= _FEWEST_STEPS)
    ):
        return 0.0
    campaign.model_logs(log)
    if is_pid(campaign.recipe.policy) and not _n_steps_of_the_set_points(campaign, log).any():
        _add_loads_if_quiet(campaign, log)
    if is_excited:
        return _WITH_A_TEST_SIGNAL
    model = campaign.latest_model
    return FIRST_RADIUS * (
        model.is_a_replay and model.compiles and model.learned.dynamics.pays.is_exact
    )


def _n_steps_of_the_set_points(campaign: Campaign, log: Log, n_levels: float = 0.0) -> Array:
    """Count each one's clear jumps, and the errors with which episodes begin.

    So many levels of a rounded measurement count as its noise.
    """
    batch, counts = log.batch, []
    for set_point, measurement, constant in campaign.own_pairs():
        y = batch.obs[:, measurement]
        jumps = np.abs(set_point_and_jumps(batch, y, set_point, constant)[1])
        noise = max(np.median(np.abs(np.diff(y, 2))), n_levels * resolution_of(y[:, None], True)[0])
        counts.append(np.sum(jumps > max(_CLEAR_STEP * noise, y.std() / 2)))
    return np.array(counts)


def _add_loads_if_quiet(campaign: Campaign, log: Log) -> None:
    """Where nothing but the test has moved the plant, the lowest gains would seem the best.

    So the model gets steps of a load, as large as the test, if those would cost far more.
    """
    record, model = campaign.record, campaign.latest_model
    if not (model.is_a_replay and model.compiles):
        return
    loaded, known = model.with_loads(action_unit(log)), [policy_of(record.leader.policy)]
    top = model.learned.dynamics.pays.top * campaign.horizon
    quiet, busy = (
        top - x.outcomes(known, campaign.horizon)[..., 0].mean() for x in (model, loaded)
    )
    if quiet < _QUIET * busy:
        record.model = loaded.simulator


def _improve(campaign: Campaign, log: Log, proposer: Proposer) -> None:
    """Take the step whose gain over the leader is surest, by the models of halves of the log."""
    record, model = campaign.record, campaign.model()
    campaign.forecast(record.contenders)
    known, best = record.leader, proposer.propose(campaign, FINAL)
    steps = [best, *on_the_way(known, best, _SHARES, log)]
    mark_divergence(campaign, steps[1:])
    candidates = [known, *([x for x in steps if not x.diverges] or steps)]
    halves = half_models(model.simulator, log, record.rng, campaign.budget)
    models = [model, *(replace(model, simulator=x) for x in halves)]

    def play(some: list[Candidate], horizon: int) -> Array:
        """Return the return and the cost, by model, candidate and episode."""
        return np.array([x.outcomes([policy_of(y.policy) for y in some], horizon) for x in models])

    outcomes = play(candidates, campaign.horizon)
    returns, costs = outcomes.mean(axis=2).transpose(2, 0, 1)
    i = surest_step(returns, costs, campaign.recipe.cost_limit)
    chosen, own = candidates[i], outcomes[:, i, :, 0]
    record.contenders = [chosen, *(x for x in record.contenders if x is not chosen)]
    n_steps = campaign.horizon if model.is_a_replay else min(record.horizon, LONGEST_RUN)
    if n_steps != campaign.horizon:
        chosen.forecast = None  # it is of episodes of another length, should the time run out now
        own = play([chosen], n_steps)[:, 0, :, 0]
    radius = radius_of_return(model.simulator, own[0], own[1:].mean(axis=1), log, n_steps)
    mean, radius = np.array([own[0].mean(), radius]) * record.horizon / n_steps
    chosen.forecast = Forecast(float(mean), float(costs[0, i]), 0.0, radius=float(radius))
    campaign.update_report()
    campaign.note_turn(chosen, chosen.forecast)


def surest_step(returns: Array, costs: Array, limit: float | None) -> int:
    """The column whose gain over the first is surest, among those that are surely within the limit.

    The first row is from the model of the whole log, and the others from those of its halves.
    """
    gains = returns - returns[:, :1]
    least_gain = gains[0] - radius_of_error(gains[0], gains[1:])
    most_cost = costs[0] + radius_of_error(costs[0], costs[1:])
    excess = np.maximum(most_cost - (math.inf if limit is None else limit), 0)
    return int(np.lexsort((-least_gain, excess))[0])
