"""Keeping experiments within the cost limit."""

import numpy as np

from .._experience import Batch, Log
from .._judge import Candidate
from .._maths import reciprocal
from .._models.model import totals
from .._models.steps import applied_in
from .._predictor import policy_of
from .campaign import REACH, Campaign
from .paths import action_unit, on_the_way, with_weights

_SHARES = 1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.04, 0.015
FIRST_CHANGE = 0.25  # of the actions, in their unit; each episode allows as much again


def within_the_evidence(campaign: Campaign, proposal: Candidate) -> Candidate:
    """The longest step from the leader towards the proposal that the model can vouch for."""
    record = campaign.record
    steps = on_the_way(record.leader, proposal, _SHARES, record.log)
    check = SafetyCheck(campaign, steps)
    is_safe = check.is_within_limit & check.is_within_reach & check.is_gradual
    trial = steps[is_safe.argmax()] if is_safe.any() else leader_again(campaign, proposal.origin)
    campaign.forecast([trial])
    return trial


def leader_again(campaign: Campaign, origin: str) -> Candidate:
    """Where no other trial seems safe, one more episode at least teaches the model."""
    leader = campaign.record.leader
    return with_weights(leader, policy_of(leader.policy).weights, origin)


class SafetyCheck:
    """Policies beside the leader on the model, whose episodes differ by its uncertainty.

    What the leader does there is allowed, since the plant has shown it to be no worse.
    """

    def __init__(self, campaign: Campaign, candidates: list[Candidate]) -> None:
        record, model, limit = campaign.record, campaign.model(), campaign.recipe.cost_limit
        policies = [policy_of(x.policy) for x in (record.leader, *candidates)]
        runs, log = model.episodes(policies, record.horizon), record.log
        costs = np.array([totals(run).mean(axis=0)[1] for run in runs])
        excursions = np.array([_excursion(run, log.batch) for run in runs])
        changes = np.array([_change(run, runs[0], log) for run in runs[1:]])
        self.is_within_limit = costs[1:] <= max(np.inf if limit is None else limit, costs[0])
        self.is_within_reach = excursions[1:] <= excursions[0] + REACH
        self.is_gradual = changes <= FIRST_CHANGE * len(record.results)


def _excursion(runs: Batch, logged: Batch) -> float:
    """How far nine runs in ten get beyond the logged observations, as a share of their range.

    A component counts only where it leaves that range or moves further out, since a model's starts
    may lie outside it.
    """
    low, high = logged.all_obs.min(axis=0), logged.all_obs.max(axis=0)
    beyond = (np.maximum(low - runs.obs, runs.obs - high) * reciprocal(high - low)).clip(0)
    furthest = np.maximum.reduceat(beyond, runs.starts) - beyond[runs.starts]
    return float(np.quantile(furthest.max(axis=1), 0.9))


def _change(run: Batch, known: Batch, log: Log) -> float:
    """Of the actions in the same episodes, in their unit."""
    n = min(run.lengths.max(), known.lengths.max())
    new, old = (x.padded(applied_in(log, x))[:, :n] for x in (run, known))
    return float(np.sqrt(np.mean(((new - old) / action_unit(log)) ** 2)))
