"""Policies on the way from one that is known to one that a model proposes."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from .._experience import Log
from .._judge import Candidate, Report
from .._maths import ridge
from .._policies import Policy, TunedFunction
from .._predictor import policy_of, training_of
from .._utils import Array
from .recipes import candidate_of

_MOST_EPISODES = 50  # the latest, on which one policy is put into the form of another
_LEAST_UNIT = 0.25  # of half an action's range


def on_the_way(
    known: Candidate, proposal: Candidate, shares: Sequence[float], log: Log
) -> list[Candidate]:
    """One for each share of the way, in the form of the proposal, if that can hold them."""
    goal = policy_of(proposal.policy)
    if isinstance(goal, TunedFunction) and known.policy.policy is None:
        return [proposal] * (1.0 in shares)
    first = _weights_that_act_as(policy_of(known.policy), goal, log)
    step = goal.weights - first
    return [with_weights(proposal, first + share * step, proposal.origin) for share in shares]


def with_weights(candidate: Candidate, weights: Array, origin: str) -> Candidate:
    """A new one of the same form."""
    training = training_of(estimator := deepcopy(candidate.policy))
    policy = training.active.copy()
    policy.theta = np.append(weights, policy.theta[weights.size :])
    training.policy, training.active, training.best = policy.copy(), policy, policy.copy()
    training.report = Report()
    return candidate_of(estimator, origin, candidate.from_a_model)


def _weights_that_act_as(known: Policy, form: Policy, log: Log) -> Array:
    if isinstance(form, TunedFunction) and isinstance(known, TunedFunction):
        return form.weights_for(known.numbers(known.weights))
    actions, phi = form.actions, form.phi(_seen_by(form, log))
    return ridge(phi, (outputs_on(log, known) - actions.centre) / actions.scale, 1e-10).T


def outputs_on(log: Log, policy: Policy) -> Array:
    """What it would have asked for in the latest logged steps."""
    return policy.actor().outputs(_seen_by(policy, log))


def _seen_by(policy: Policy, log: Log) -> Array:
    """The latest observations. They are the same whether or not the log has masks."""
    return _latest(log).seen_by(replace(policy, masked=False)).obs


def _latest(log: Log) -> Log:
    return replace(log, batch=log.batch.select(np.arange(len(log.batch.starts))[-_MOST_EPISODES:]))


def action_unit(log: Log) -> Array:
    """The deviation of the logged actions, or a part of their range if they have hardly moved."""
    actions = log.actions
    is_bounded = np.isfinite(actions.low) & ~actions.unbounded
    unit = np.maximum(log.batch.actions.std(axis=0), _LEAST_UNIT * actions.scale * is_bounded)
    return np.where(unit > 0, unit, 1.0)
