"""Policies on the way from one that is known to one that a model proposes."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from .._experience import Batch, Log
from .._judge import Candidate, Report
from .._maths import ridge
from .._policies import Policy, TunedLaw, TunedPID
from .._policies.loops import Loops
from .._predictor import policy_of, training_of
from .._utils import Array
from .recipes import candidate_of

_MOST_EPISODES = 50  # the latest, on which one policy is put into the form of another


def on_the_way(
    known: Candidate, proposal: Candidate, shares: Sequence[float], log: Log
) -> list[Candidate]:
    """One for each share of the way, in the form of the proposal, if that can hold them."""
    goal = policy_of(proposal.policy)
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
    if isinstance(form, TunedLaw):
        return form.weights_for(form.numbers_like(known))[None]
    actions, phi = form.actions, form.phi(seen_lately(form, log))
    return ridge(phi, (outputs_on(log, known) - actions.centre) / actions.scale, 1e-10).T


def outputs_on(log: Log, policy: Policy) -> Array:
    """What it would have asked for in the latest logged steps."""
    if isinstance(policy, TunedPID):
        return replayed(policy.loops, policy.gains[None], _latest(log).batch)[0]
    return policy.actor().outputs(seen_lately(policy, log))


def replayed(loops: Loops, gains: Array, batch: Batch) -> Array:
    """Return a PID's actions on the logged observations, for each matrix of gains."""
    obs = batch.padded(batch.obs).transpose(1, 2, 0)
    state, actions = list(np.zeros((loops.n_states, len(gains), len(batch.starts)))), []
    for columns in obs:
        outputs, state = loops.step(gains[:, None], state, columns)
        actions.append(outputs)
    return np.transpose(actions, (2, 3, 0, 1))[:, np.arange(len(obs)) < batch.lengths[:, None]]


def seen_lately(policy: Policy, log: Log) -> Array:
    """The latest observations. They are the same whether or not the log has masks."""
    return _latest(log).seen_by(replace(policy, masked=False)).obs


def _latest(log: Log) -> Log:
    return replace(log, batch=log.batch.select(np.arange(len(log.batch.starts))[-_MOST_EPISODES:]))


def set_point_and_jumps(
    batch: Batch, measured: Array, column: int | None, constant: float
) -> tuple[Array, Array]:
    """Return a set point and its change at each step. An episode's first error counts as one."""
    wanted = np.full(len(batch), constant) if column is None else batch.obs[:, column]
    return wanted, wanted - np.where(batch.t == 0, measured, np.roll(wanted, 1))
