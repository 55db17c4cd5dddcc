"""Trials that carry their own excitation, since a PLC cannot add noise to its actions."""

import math

import numpy as np

from .._experience import Log
from .._judge import Candidate
from .._models.excitation import logged_law
from .._policies import Memory, Policy, TunedLaw
from .._predictor import policy_of
from .._utils import Array
from .campaign import Campaign
from .paths import outputs_on, with_weights
from .proposer import ModelProposer, Turn
from .record import FIRST_RADIUS
from .region import action_unit, coordinates_of
from .safe_trials import SafetyCheck

_N_PAIRS, _MOST_PROBES = 4, 3
_ENOUGH = 0.3  # of the actions' unit, as if all the departures from one law were in one episode


class Probe(ModelProposer):
    """It goes first for as long as the steps so far cannot show a model what the actions do."""

    id, keeps_to_the_evidence = "a small random change", True

    def cost(self, campaign: Campaign) -> float:
        return 0.0 if _needs_a_probe(campaign) else math.inf

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        trial = most_telling_change(campaign, self.id)
        trial.from_a_model = False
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
    record, log = campaign.record, campaign.record.log
    known = _excitation(campaign) + 1e-4 * np.eye(log.actions.size)
    policy, probes, gains = policy_of(record.leader.policy), [], []
    usual, size = outputs_on(log, policy), min(record.radius, FIRST_RADIUS) / 2
    for direction in record.rng.uniform(-1, 1, (_N_PAIRS, *policy.weights.shape)):
        for step in direction, -direction:
            weights = _changed(policy, log, size * step / np.abs(step).max())
            probes.append(with_weights(record.leader, weights, origin))
            changes = (outputs_on(log, policy_of(probes[-1].policy)) - usual) / action_unit(log)
            gains.append(np.linalg.slogdet(known + changes.T @ changes / len(usual))[1])
    is_safe = SafetyCheck(campaign).of(probes) if campaign.must_be_safe else [True] * len(probes)
    trial = probes[np.lexsort((gains, is_safe))[-1]]
    campaign.forecast([trial])
    return trial


def _changed(policy: Policy, log: Log, steps: Array) -> Array:
    """Return weights in which each gain has changed by a factor, whose logarithm is its step.

    A weight of 0, and the constant, get a change that is small beside the logged actions.
    """
    if isinstance(policy, TunedLaw):
        axes = coordinates_of(policy, log)
        return policy.weights_for(axes.numbers_at(axes.of(policy.own_numbers) + steps))
    weights, unit = policy.weights.copy(), action_unit(log) / policy.actions.scale
    weights[:, -1] = 0
    small = steps * unit[:, None] / weights.shape[1]
    return policy.weights + np.where(weights, weights * np.expm1(steps), small)
