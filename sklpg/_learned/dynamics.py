"""Models of one step. Each maps states, applied actions and uniform noise to a `Guess`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from .._experience import Batch
from .._maths import mean_and_std, reciprocal
from .._spaces import Observations
from .._storage import stored
from .._utils import Array
from .regression import Basis, Regression


class Guess(NamedTuple):
    obs: Array
    paid: Array  # a column of rewards, and one of costs if there are any
    terminated: Array
    doubt: Array  # from 0, where the data vouch for the step, to 1


class Steps(NamedTuple):
    """Logged transitions. A state begins with the observation."""

    states: Array
    actions: Array
    obs: Array  # the next
    paid: Array
    terminated: Array
    focus: Array  # whether a step is of the better episodes

    @classmethod
    def of(cls, batch: Batch, applied: Array, size: int, rows: Array) -> "Steps":
        following = np.roll(batch.obs[:, :size], -1, axis=0)
        following[batch.ends] = batch.final_obs[:, :size]
        paid = np.column_stack([x for x in (batch.rewards, batch.costs) if x is not None])
        rates = np.repeat(batch.totals(batch.rewards) / batch.lengths, batch.lengths)[rows]
        columns = batch.obs, applied, following, paid, batch.terminated
        a, b, c, d, e = (x[rows] for x in columns)
        return cls(a, b, c, d, e, rates >= np.quantile(rates, 0.6))


def pick(uniform: Any, n: Any) -> Array:
    return np.minimum((uniform * n).astype(int), n - 1)


@stored("table_model")
@dataclass(eq=False)
class Table:
    """Draws one of the logged steps from that state and action. With none, nothing moves."""

    code: Array  # whose product with a state and an action is their key
    keys: Array
    obs: Array
    paid: Array
    terminated: Array

    @classmethod
    def of(cls, steps: Steps, rng: np.random.Generator) -> "Table":
        x = np.hstack([steps.states, steps.actions])
        code = rng.integers(2**36, size=x.shape[1]).astype(float)  # sums of these are exact
        order = np.argsort(keys := x @ code, kind="stable")
        return cls(code, *(a[order] for a in (keys, steps.obs, steps.paid, steps.terminated)))

    def __call__(self, states: Array, actions: Array, uniform: Any) -> Guess:
        keys = np.hstack([states, actions]) @ self.code
        first, stop = (np.searchsorted(self.keys, keys, side) for side in ("left", "right"))
        seen = stop > first
        rows = (first + pick(0.5 if uniform is None else uniform[:, 0] * seen, stop - first)) * seen
        obs = np.where(seen[:, None], self.obs[rows], states[:, : self.obs.shape[1]])
        paid = np.where(seen[:, None], self.paid[rows], np.median(self.paid[:999], axis=0))
        return Guess(obs, paid, self.terminated[rows] & seen, 1.0 - seen)


@stored("regression_model")
@dataclass(eq=False)
class Regressions:
    """For the change of the observation and for what is paid, and a logistic one for endings."""

    observations: Observations
    moves: Regression
    pays: Regression
    ends: Any  # a Basis and its weights, if any episode terminated
    obs_range: Array
    paid_range: Array
    move_factor: Array

    @classmethod
    def of(
        cls, steps: Steps, observations: Observations, regressor: Any, rng: np.random.Generator
    ) -> "Regressions":
        d, k = observations.size, steps.actions.shape[1]
        x, change = _inputs(steps.states, steps.actions, d), steps.obs - steps.states[:, :d]
        moves = Regression.of(x, change, steps.focus, (0, d + k), regressor, rng)
        pays = Regression.of(
            np.hstack([steps.obs, x]), steps.paid, steps.focus, (d, 2 * d + k), regressor, rng
        )
        ends = None
        if 0 < steps.terminated.sum() < len(x):
            basis = Basis.around(steps.obs, np.ones(len(x), bool), (0, d), rng)
            logistic = LogisticRegression(C=1e4, solver="newton-cholesky", fit_intercept=False)
            phi = _end_features(basis, steps.obs)
            weights = logistic.fit(phi, steps.terminated).coef_[0]
            # Endings that it can tell apart are a limit, and no matter of chance.
            is_sharp = np.mean(phi[steps.terminated] @ weights > 0) > 0.5
            ends = basis, weights * (1000 if is_sharp else 1)
        seen = np.vstack([steps.states[:, :d], steps.obs])
        low, high = seen.min(axis=0), seen.max(axis=0)
        bounds = np.array([low - (high - low) * 0.2, high + (high - low) * 0.2])
        for leaf in observations.leaves:
            if hasattr(leaf.space, "low"):
                bounds[:, leaf.columns] = bounds[:, leaf.columns].clip(
                    leaf.space.low.ravel(), leaf.space.high.ravel()
                )
        bounds = np.array([np.minimum(bounds[0], low), np.maximum(bounds[1], high)])
        low, high = steps.paid.min(axis=0), steps.paid.max(axis=0)
        # The worst may be worse than what was seen, but the best is no better.
        worse = (high - low) * np.array([[-0.5, 0], [0, 0.5]])[:, : len(low)]
        factor = reciprocal(mean_and_std(change[steps.focus])[1])
        return cls(observations, moves, pays, ends, bounds, np.array([low, high]) + worse, factor)

    def __call__(self, states: Array, actions: Array, uniform: Any) -> Guess:
        """Without ``uniform``, the mean prediction."""
        d = self.observations.size
        x = _inputs(states, actions, d)
        is_noisy = uniform is not None and not self._has_categories
        change, offsets = self.moves(x, uniform[:, 0] if is_noisy else None)
        doubt = np.minimum(np.abs(offsets * self.move_factor).mean(axis=(1, 2)), 1)
        obs = self._members(states[:, :d] + change, uniform)
        paid = self.pays(np.hstack([obs, x]))[0]
        paid = np.minimum(np.maximum(paid, self.paid_range[0]), self.paid_range[1])
        return Guess(obs, paid, self._ended(obs, uniform), doubt)

    @cached_property
    def _has_categories(self) -> bool:
        """Then those are drawn by their chances, and the numbers beside them have no noise."""
        return any(not hasattr(leaf.space, "low") for leaf in self.observations.leaves)

    def _members(self, obs: Array, uniform: Any) -> Array:
        """Within the credible range, and with each category drawn by its predicted chance."""
        obs = np.minimum(np.maximum(obs, self.obs_range[0]), self.obs_range[1])
        for i, leaf in enumerate(
            x for x in self.observations.leaves if not hasattr(x.space, "low")
        ):
            for j, group in enumerate(
                leaf.groups or np.arange(leaf.columns.start, leaf.columns.stop)[:, None]
            ):
                draw = 0.5 if uniform is None else uniform[:, 1:2] * (1 + 997 * j + 101 * i) % 1
                chances = np.maximum(obs[:, group], 0).cumsum(axis=1)
                reached = chances >= draw * (chances[:, -1:] if leaf.groups else 1)
                obs[:, group] = np.diff(reached, axis=1, prepend=0)
        return obs

    def _ended(self, obs: Array, uniform: Any) -> Array:
        if self.ends is None:
            return np.zeros(len(obs), bool)
        odds = _end_features(self.ends[0], obs) @ self.ends[1]
        return odds > 0 if uniform is None else expit(odds) > uniform[:, 2]


def _inputs(states: Array, actions: Array, d: int) -> Array:
    """The observation, the action, and then the past."""
    return np.concatenate([states[:, :d], actions, states[:, d:]], axis=1)


def _end_features(basis: Basis, obs: Array) -> Array:
    size = 2 + len(basis.mean)
    phi = basis(obs, size)[0]
    phi[:, 0], phi[:, size - 1 :] = 10, 5 * phi[:, size - 1 :]  # ends are at a limit on either side
    return phi
