"""The region around the leader in which a model is trusted (Conn, Gould and Toint, 2000).

A distance is the logarithm of a factor: on each of a law's gains, or else on the actions.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._experience import Log
from .._judge import Candidate
from .._maths import reciprocal
from .._policies import Policy, TunedLaw, TunedPID
from .._predictor import policy_of
from .._utils import Array
from .paths import outputs_on, seen_lately
from .record import Record

NARROWEST, WIDEST = math.log(1.2), math.log(8)
_WIDENING = 1.5
_CAME_TRUE = 0.5  # of the gain that was expected
_SMALL = 0.1  # of a number at the start, below which a change is no longer measured by a factor
_AT_REST = 0.25  # of half an action's range
_NUDGE = 0.01  # in the weights, to measure a number's effect on the actions


class Coordinates(ABC):
    """Where the numbers of a law lie. A step of 1 multiplies one of its gains by e."""

    law: TunedLaw

    @abstractmethod
    def of(self, numbers: Array) -> Array: ...

    @abstractmethod
    def numbers_at(self, points: Array) -> Array:
        """Undo `of`, and keep to the bounds."""

    def distances(self, numbers: Array, others: Array) -> Array:
        return np.abs(self.of(numbers) - self.of(others)).max(axis=-1)


class _OfAPID(Coordinates):
    """The integral and derivative gains say more than their times of how the loop will change."""

    law: TunedPID

    def __init__(self, law: TunedPID) -> None:
        self.law = law

    def of(self, numbers: Array) -> Array:
        logarithms = self.law.gains_for(self.law.weights_for(numbers))
        logarithms[..., 1:] = logarithms[..., :1] + [-1, 1] * logarithms[..., 1:]
        return logarithms[..., self.law.is_on]

    def numbers_at(self, points: Array) -> Array:
        law = self.law
        parallel, kp = law.gains_for(points), law.gains_for(self.of(law.numbers(points)))[..., :1]
        parallel[..., 1:] = [-1, 1] * (parallel[..., 1:] - kp)
        return law.numbers(parallel[..., law.is_on])


class _OfAFunction(Coordinates):
    """Logarithmic far from 0, and linear near it, since a number may change its sign."""

    def __init__(self, law: TunedLaw, log: Log) -> None:
        self.law, self.small = law, _small_numbers(law, log)

    def of(self, numbers: Array) -> Array:
        return np.arcsinh(numbers * reciprocal(self.small))

    def numbers_at(self, points: Array) -> Array:
        return np.clip(self.small * np.sinh(points), self.law.low, self.law.high)


def coordinates_of(law: TunedLaw, log: Log) -> Coordinates:
    return _OfAPID(law) if isinstance(law, TunedPID) else _OfAFunction(law, log)


def _small_numbers(law: TunedLaw, log: Log) -> Array:
    """A number that starts at 0 has no size of its own, so its effect on the actions gives one."""
    policy, start = law.copy(), law.numbers(0 * law.start)
    policy.weights = law.weights_for(start)[None]
    usual, sizes = outputs_on(log, policy), np.abs(start)
    for i in np.flatnonzero((start == 0) & (law.low < law.high)):
        moved: Any = policy.copy()
        moved.weights = moved.weights + np.eye(len(start))[i] * (_NUDGE if law.high[i] else -_NUDGE)
        effect = np.sqrt(np.mean(((outputs_on(log, moved) - usual) / action_unit(log)) ** 2))
        sizes[i] = abs(moved.own_numbers[i]) / max(effect / 2, _NUDGE / 2)
    return _SMALL * sizes


def action_unit(log: Log) -> Array:
    """Return the spread of the logged actions, or a part of their range if they have not moved."""
    actions = log.actions
    spread = log.batch.actions.clip(actions.low, actions.high).std(axis=0)
    return np.where(spread > 1e-9 * actions.scale, spread, _AT_REST * actions.scale)


def distance(log: Log, known: Policy, new: Policy) -> float:
    """Return how far a policy is from a known one."""
    if isinstance(new, TunedLaw) and type(known) is type(new):
        return float(coordinates_of(new, log).distances(new.own_numbers, new.numbers_like(known)))
    if log.actions.groups:  # the outputs for a choice have no size
        return 0.0
    unit = np.hypot(action_unit(log), _held_by_sums(log, known))
    changes = (outputs_on(log, new) - outputs_on(log, known)) / unit
    return math.log1p(np.sqrt(np.mean(changes**2)))


def _held_by_sums(log: Log, policy: Policy) -> Array | float:
    """Return the typical part of each action that comes from sums, which its spread leaves out."""
    if not policy.terms or isinstance(policy, TunedLaw) or policy.features is not None:
        return 0.0
    sums = policy.terms.sums
    held = seen_lately(policy, log)[:, sums] @ policy.actor().coef[sums]
    return np.minimum(np.sqrt(np.mean(held**2, axis=0)), np.abs(log.batch.actions).max(axis=0))


def review(
    record: Record, leader: Candidate, trial: Candidate, expected: float, gain: float
) -> None:
    """Widen the region if a trial has gained much as was expected, and narrow it if it has lost."""
    step = distance(record.log, policy_of(leader.policy), policy_of(trial.policy))
    if not gain >= min(expected, 0):
        record.radius = min(record.radius, step) / 2
    elif gain >= _CAME_TRUE * expected:
        record.radius = max(record.radius, _WIDENING * min(step, record.radius))
    record.radius = min(max(record.radius, NARROWEST), WIDEST)
