"""Trials that carry their own excitation, since a PLC cannot add noise to its actions."""

import math

import numpy as np

from .._judge import Candidate
from .._models.excitation import logged_law
from .._policies import Memory
from .._predictor import policy_of
from .._utils import Array
from .campaign import Campaign
from .paths import action_unit, outputs_on, with_weights
from .proposer import ModelProposer, Turn
from .safe_trials import FIRST_CHANGE, SafetyCheck, leader_again

_N_PAIRS, _MOST_PROBES = 4, 3
_NUDGE = 0.01  # in the weights, to measure a direction's effect. No probe moves them by over 0.5.
_ENOUGH = 0.3  # of the actions' unit, as if all the departures from one law were in one episode


class Probe(ModelProposer):
    """It goes first for as long as the steps so far cannot show a model what the actions do."""

    id = "a small random change"

    def cost(self, campaign: Campaign) -> float:
        return 0.0 if _needs_a_probe(campaign) else math.inf

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        trial = most_telling_change(campaign, self.id)
        trial.from_a_model = False  # it is a small step already
        return trial


def _needs_a_probe(campaign: Campaign) -> bool:
    """Whether one linear law explains nearly all actions so far, so that a model cannot help."""
    record = campaign.record
    log, start = record.log, record.start
    if log.actions.groups or not (start and start.start == "given"):
        return False
    if campaign.budget.spent and not campaign.must_be_safe:  # a fit has then added noise itself
        return False
    # Told episodes may repeat a policy, which uses up no probe.
    if len(record.history["steps"] if campaign.budget.spent else record.contenders) > _MOST_PROBES:
        return False
    return bool(np.linalg.eigvalsh(_excitation(campaign))[0] < _ENOUGH**2)


def _excitation(campaign: Campaign) -> Array:
    """Return the covariance of the actions' departures from one PID, summed over the episodes."""
    log, pid = campaign.record.log, Memory(sums=True, differences=True, anti_windup=False)
    unit = action_unit(log)
    return logged_law(log, pid, True).departures / np.outer(unit, unit) * len(log.batch.starts)


def most_telling_change(campaign: Campaign, origin: str) -> Candidate:
    """Return the leader with the most telling of several small random changes of its gains."""
    record = campaign.record
    known = _excitation(campaign) + 1e-4 * np.eye(record.log.actions.size)
    policy, log, probes, gains = policy_of(record.leader.policy), record.log, [], []
    usual = outputs_on(log, policy)
    for direction in record.rng.standard_normal((_N_PAIRS, *policy.weights.shape)):
        for step in _NUDGE * direction, -_NUDGE * direction:
            nudged = policy_of(with_weights(record.leader, policy.weights + step, origin).policy)
            changes = (outputs_on(log, nudged) - usual) / action_unit(log)
            factor = FIRST_CHANGE / max(np.sqrt(np.mean(changes**2)), FIRST_CHANGE * 2 * _NUDGE)
            probes.append(with_weights(record.leader, policy.weights + factor * step, origin))
            gains.append(np.linalg.slogdet(known + factor**2 * changes.T @ changes / len(usual))[1])
    check = SafetyCheck(campaign, probes)
    trial = probes[np.lexsort((gains, check.is_within_reach, check.is_within_limit))[-1]]
    trial = trial if check.is_within_limit.any() else leader_again(campaign, origin)
    campaign.forecast([trial])
    return trial
