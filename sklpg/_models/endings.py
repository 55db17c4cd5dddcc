"""Models of when an episode terminates. Each maps observations and uniform noise to a flag."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from .._experience import Batch
from .._storage import stored
from .._utils import Array
from .regression import Basis

_FALSE_ALARMS, _MOST_ALARMS = 1.0, 0.002  # for each ending, and as a share of the other steps


def ends_by_the_clock(lengths: Array, terminated: Array) -> bool:
    """Tell whether the task reports its time limit as a termination, as some do."""
    longest = terminated[lengths == lengths.max()]
    return bool(len(longest) > 1 and longest.all() and lengths.max() > 1)


def without_time_limit(batch: Batch) -> Batch:
    if not ends_by_the_clock(batch.lengths, batch.terminated[batch.ends]):
        return batch
    is_shorter = (batch.lengths < batch.lengths.max()).repeat(batch.lengths)
    return replace(batch, terminated=batch.terminated & is_shorter)


def ends_by_failing(batch: Batch) -> bool:
    """Whether episodes terminate, and that forfeits pay or draws a fine."""
    rewards, ended = batch.rewards, batch.terminated
    if not 0 < ended.mean() < 0.5:
        return False
    last, usual = np.median(rewards[ended]), rewards[~ended]
    return bool(last < usual.min() or (usual.mean() > 0 and last <= usual.max()))


def failure_penalty(batch: Batch, horizon: int) -> float:
    """The penalty for ending early: the cost of a full episode, or 0 if ending may be the goal."""
    rewards, ended = batch.rewards, batch.terminated
    if not (ends_by_failing(batch) and rewards[ended].max() < rewards[~ended].mean() < 0):
        return 0.0
    return float(-horizon * rewards[~ended].mean())


def fit_endings(
    obs: Array,
    ended: Array,
    rng: np.random.Generator,
    is_read: Any = True,
    safe: Array | None = None,
) -> Any:
    """Limits on single components where those explain every ending, and otherwise a regression."""
    if not 0 < ended.mean() < 1:
        return None
    columns = np.flatnonzero(np.resize(is_read, obs.shape[1]))
    if limits := find_limits(obs * is_read, ended):
        return limits
    if safe is not None:
        obs, ended = np.vstack([obs, safe]), np.pad(ended, (0, len(safe)))
    return Odds.of(obs, ended, columns, rng)


def find_limits(obs: Array, ended: Array) -> "Limits | None":
    """A noisy sensor may read beyond a limit a few times before the plant has crossed it."""
    return Limits.of(obs, ended, 0) or Limits.of(obs, ended, _FALSE_ALARMS * ended.sum())


@stored("limits")
@dataclass(eq=False)
class Limits:
    """An episode ends once a component leaves its range."""

    low: Array
    high: Array

    @classmethod
    def of(cls, obs: Array, ended: Array, n_false_alarms: float) -> "Limits | None":
        """As few as will do, each halfway between the steps that went on and those that ended."""
        sides = np.hstack([-obs, obs])
        share = min(n_false_alarms / np.sum(~ended), _MOST_ALARMS)
        inner, outer = np.quantile(sides[~ended], 1 - share, axis=0, method="higher"), sides[ended]
        limits = np.full(len(inner), np.inf)
        while len(outer):
            beyond = outer > inner
            if not beyond.any(axis=1).all():
                return None
            side = beyond.sum(axis=0).argmax()
            limits[side] = (inner[side] + outer[beyond[:, side], side].min()) / 2
            outer = outer[~beyond[:, side]]
        low, high = np.split(limits, 2)
        return cls(-low, high)

    def __call__(self, obs: Array, uniform: Any) -> Array:
        return np.logical_or.reduce((obs < self.low) | (obs > self.high), axis=1)


@stored("odds")
@dataclass(eq=False)
class Odds:
    """A logistic regression on the observation and its terms of second order."""

    basis: Basis
    weights: Array
    columns: Array | None = None  # of the observation, if it does not read them all

    @classmethod
    def of(cls, obs: Array, ended: Array, columns: Array, rng: np.random.Generator) -> "Odds":
        obs = obs[:, columns]
        basis = Basis.around(obs, np.ones(len(obs), bool), (0, obs.shape[1]), rng)
        linear, size = basis.sizes[:2]
        # The constant and the second order are shrunk less: ends are at a limit on either side.
        scale = np.repeat([10.0, 1.0, 5.0], [1, linear - 1, size - linear])
        logistic = LogisticRegression(C=1e4, solver="newton-cholesky", fit_intercept=False)
        phi = basis(obs, size)
        weights = logistic.fit(phi * scale, ended).coef_[0] * scale
        # Endings that it can tell apart are a limit, and no matter of chance.
        is_sharp = np.mean(phi[ended] @ weights > 0) > 0.5
        return cls(basis, weights * (1000 if is_sharp else 1), columns)

    def __call__(self, obs: Array, uniform: Any) -> Array:
        obs = obs if self.columns is None else obs[:, self.columns]
        odds = self.basis(obs, len(self.weights)).dot(self.weights)
        return odds > 0 if uniform is None else expit(odds) > uniform[:, 2]
