"""A linear model with a long memory: ARX (Ljung, 1999), whose residuals are replayed in order."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._experience import Budget
from .._maths import mean_and_std, reciprocal, ridge
from .._policies import Memory
from .._spaces import Actions
from .._storage import stored
from .._utils import Array
from ..simulators._simulator import ActuatorRanges
from .actuators import Spread, SpreadFinder
from .steps import Steps

N_MEMBERS, N_SCENARIOS = 4, 128
_OBSERVATION_LAGS, _ACTION_LAGS = (0, 1, 2, 4, 8), (0, 1, 2, 4, 7, 10, 13, 16, 20)
_MOST_LAGGED = 100  # numbers from earlier observations, and as many from earlier actions
_PENALTIES = 10.0 ** np.arange(-6, 2)
_PRIOR, _DECAY = 0.3, 0.7  # the expected size of a weight, and its fall with each earlier change
_OUTLIER = 3  # in typical residuals
_EXACT = 0.003  # of a typical change, which is the least that a typical residual is taken for
_MARGIN = 1.15  # on a range of gains, since the best gains are near instability at a corner
_LONGEST_TRACK = 1000


def longest_memory(n_observed: int, n_outputs: int) -> Memory:
    """The one that `Linear.of` picks its lags from."""
    return Memory(
        n_observations=max(x for x in _OBSERVATION_LAGS if x * n_observed <= _MOST_LAGGED),
        n_actions=max(x for x in _ACTION_LAGS if x * n_outputs <= _MOST_LAGGED),
    )


@stored("linear")
@dataclass(eq=False)
class Linear:
    """The change of the observation, from it, the action, and earlier ones of both.

    An episode on it is one of ``N_SCENARIOS``. Each has a member, drawn from the posterior, and a
    track of logged residuals. Since these stay in their order, they bring the plant's loads and
    drifts along with its noise. A state's hidden columns are its scenario and its time.

    If the gain or the delay differs between episodes, the members are at the four corners.
    """

    memory: Memory
    members: Array  # of shape (N_MEMBERS, inputs and a constant, observation)
    openings: Array  # for each first step, the effect of the actions before the episode
    tracks: Array  # of shape (N_SCENARIOS, steps, observation)
    error: Array  # of each output, over its own mean size
    dead_time: int
    nominal: Any = None  # if the members are at corners: the same with a gain of 1 and no delay

    effects = None

    @classmethod
    def of(
        cls, steps: Steps, actions: Actions, horizon: int, rng: np.random.Generator, budget: Budget
    ) -> "Linear":
        """The states of the steps are the terms of `longest_memory`."""
        return cls._of(_best_design(steps, actions), steps, horizon, rng, budget)

    @classmethod
    def with_spread(
        cls,
        steps: Steps,
        actions: Actions,
        horizon: int,
        ranges: ActuatorRanges | None,
        rng: np.random.Generator,
        budget: Budget,
    ) -> "Linear":
        """Over the stated ``ranges`` of the gain and the delay, or else over any that show."""
        design = _best_design(steps, actions)
        finder = design.spread_finder(steps, actions, budget)
        if ranges and 2 * ranges.delay > design.longest.n_actions:
            ranges = None  # such late actions would be beyond the model's memory
        spread = finder.within(ranges) if ranges else None if actions.groups else finder.if_clear()
        if not spread:
            return cls._of(design, steps, horizon, rng, budget)
        design = _Design(spread.arriving(steps, actions, design.n_seen), actions, design.before)
        nominal = cls._of(design, steps, horizon, rng, budget)
        return nominal._at_the_corners(ranges or spread.ranges(), actions.size)

    @classmethod
    def _of(
        cls, design: "_Design", steps: Steps, horizon: int, rng: np.random.Generator, budget: Budget
    ) -> "Linear":
        fit = design.most_evident(budget)
        draws = fit.spread @ rng.standard_normal((N_MEMBERS // 2, *fit.weights.shape)) @ fit.noise.T
        members = fit.weights + np.concatenate([draws, -draws])
        residuals = (design.y - design.x[:, fit.columns] @ fit.weights) * design.unit
        error = np.abs(residuals).sum(0) * reciprocal(np.abs(design.y * design.unit).sum(0))
        # Bumps into a stop are not the noise that a good policy will meet.
        usual = residuals * np.minimum(2 * design.trust, 1)[:, None]
        tracks = _tracks(usual, steps.episodes, design.shares**2, horizon, rng)
        members = design.in_the_logs_units(members, fit)
        n, (d, m) = fit.memory.n_actions, design.sizes
        past = members.mean(axis=0)[len(members[0]) - 1 - n * m : -1].reshape(n, m, d)
        openings = np.vstack([(design.before @ past)[::-1].cumsum(axis=0)[::-1], np.zeros(d)])
        return cls(fit.memory, members, openings, tracks, error, design.dead_time(fit))

    def _at_the_corners(self, ranges: ActuatorRanges, m: int) -> "Linear":
        """With each member behind its own gain and delay. ``m`` is the size of an action."""
        d, longest = self.members.shape[2], ranges.delay
        cuts = np.cumsum([d, m, self.memory.n_observations * d, self.memory.n_actions * m])

        def behind(member: Array, gain: float, delay: int) -> Array:
            obs, action, earlier, acted, constant = np.split(member, cuts)
            padding = (delay * m, (longest - delay) * m), (0, 0)
            late = np.pad(gain * np.vstack([action, acted]), padding)
            return np.vstack([obs, late[:m], earlier, late[m:], constant])

        margin = _MARGIN if ranges.low_gain < ranges.high_gain else 1.0
        corners = product((ranges.low_gain / margin, ranges.high_gain * margin), (0, longest))
        return replace(
            self,
            memory=clone(self.memory).set_params(n_actions=self.memory.n_actions + longest),
            members=np.array([behind(x, *corner) for x, corner in zip(self.members, corners)]),
            dead_time=self.dead_time + longest,
            nominal=np.array([behind(x, 1.0, 0) for x in self.members]),
        )

    def growth(self) -> float:
        """The factor by which its fastest mode grows in a step, with no controller."""
        mean, n_lags = self.members.mean(axis=0), self.memory.n_observations
        d = mean.shape[1]
        m = (len(mean) - 1 - d * (1 + n_lags)) // (1 + self.memory.n_actions)
        newest = np.vstack([mean[:d] + np.eye(d), mean[d + m : d + m + n_lags * d]]).T
        companion = np.vstack([newest, np.eye(n_lags * d, (1 + n_lags) * d)])
        return float(np.abs(np.linalg.eigvals(companion)).max())

    @cached_property
    def _side_by_side(self) -> Array:
        return np.hstack(list(self.members))

    def _each(self, x: Array) -> Array:
        weights = self._side_by_side
        return (x.dot(weights[:-1]) + weights[-1]).reshape(len(x), N_MEMBERS, -1)

    def change(self, x: Array, hidden: Any, is_noisy: bool) -> Array:
        scenarios, t = np.rint(hidden.T).astype(int)
        if not is_noisy:
            return self._each(x).mean(axis=1) + self.openings.take(t, axis=0, mode="clip")
        own = self._each(x)[np.arange(len(x)), scenarios // (N_SCENARIOS // N_MEMBERS)]
        return own + self.disturbances(scenarios, t)

    def disturbances(self, scenarios: Array, t: Array) -> Array:
        noise = self.tracks[scenarios, t % self.tracks.shape[1]]
        return noise + self.openings.take(t, axis=0, mode="clip")

    def disagreement(self, x: Array) -> Array:
        """The mean distance of the members' predictions from their own mean.

        Corners differ on purpose, which says nothing of what the data support.
        """
        members = self.members if self.nominal is None else self.nominal
        each = (x @ members[:, :-1] + members[:, -1:]).swapaxes(0, 1)
        return np.abs(each - each.mean(axis=1, keepdims=True)).mean(axis=1)


def _best_design(steps: Steps, actions: Actions) -> "_Design":
    designs = (_Design(steps, actions, before) for before in _actions_before(steps, actions))
    return min(designs, key=lambda x: x.loss)


def _actions_before(steps: Steps, actions: Actions) -> Array:
    """What may have acted before an episode began: nothing, half the range, or what is usual."""
    usual = steps.actions.mean(axis=0)
    middle = np.where(np.isfinite(actions.low) & ~actions.unbounded, actions.centre, usual)
    return np.unique([0 * usual, middle, usual], axis=0)


class _Fit(NamedTuple):
    memory: Memory
    columns: Array
    weights: Array
    spread: Array  # with ``noise``, the roots of the posterior's two covariances
    noise: Array


class _Design:
    """The regressors: 1, the observation, its earlier changes, and the action with earlier ones.

    Steps count less if they are far from the better ones, or are outliers.
    """

    def __init__(self, steps: Steps, actions: Actions, before: Array) -> None:
        d, m = steps.obs.shape[1], actions.size
        self.longest, self.sizes, self.before = longest_memory(d, m), (d, m), before
        self.n_seen = n_seen = d * (1 + self.longest.n_observations)
        obs, rewards = steps.states[:, :d], steps.paid[:, 0]
        middle, near = np.median(obs, axis=0), (rewards >= np.median(rewards)) | (steps.t < 3)
        spread = np.sqrt(np.mean((obs[near] - middle) ** 2, axis=0))
        self.unit = np.maximum(spread, 0.03 * mean_and_std(obs)[1])
        factor = reciprocal(self.unit)
        shares = 1 / (1 + np.mean(((steps.obs - middle) * factor) ** 2, axis=1) / 8)
        self.y = (steps.obs - obs) * factor
        self.moves = np.sqrt(np.average(self.y**2, axis=0, weights=shares**2))

        # One matrix leads from the model's inputs to the regressors, and so the weights back.
        lags, n_acted = np.arange(self.longest.n_observations), 1 + self.longest.n_actions
        of_changes = _PRIOR * np.outer(_DECAY**lags, factor * reciprocal(self.moves)).ravel()
        centre, std = mean_and_std(steps.actions)
        of_actions = _PRIOR * np.tile(reciprocal(2 * std), n_acted)
        self.matrix = np.diag(np.r_[factor, -of_changes, of_actions, 10.0])
        self.matrix[np.arange(n_seen - d), np.arange(d, n_seen)] = of_changes
        self.matrix[-1, :d] = -middle * factor
        self.matrix[-1, n_seen:-1] = -np.tile(centre, n_acted) * of_actions
        self.x = self._inputs(steps) @ self.matrix
        self.trust, self.loss = self._trust(shares)
        self.nearness, self.shares = shares, shares * self.trust

    def _inputs(self, steps: Steps) -> Array:
        seen, past = np.hsplit(steps.states, [self.n_seen])
        is_before = np.arange(self.longest.n_actions) >= steps.t[:, None]
        past = past + np.kron(is_before, self.before)
        return np.hstack([seen, steps.actions, past, np.ones((len(seen), 1))])

    def _columns(self, n_observations: int, n_actions: int) -> Array:
        (d, m), n_seen = self.sizes, self.n_seen
        return np.r_[: d * (1 + n_observations), n_seen : n_seen + m * (1 + n_actions), -1]

    def spread_finder(self, steps: Steps, actions: Actions, budget: Budget) -> SpreadFinder:
        """For the steps that it was made from."""
        columns = self._columns(min(4, self.longest.n_observations), self.longest.n_actions)

        def regressors(spread: Spread) -> Array:
            budget.check_time()
            arriving = spread.arriving(steps, actions, self.n_seen)
            return self._inputs(arriving) @ self.matrix[:, columns]

        return SpreadFinder(regressors, self.y[:, self.moves > 0], self.nearness, steps.episodes)

    def _trust(self, shares: Array) -> tuple[Array, float]:
        """In each step, and the mean logarithm of the residuals that it is based on."""
        columns = self._columns(min(2, self.longest.n_observations), self.longest.n_actions)
        x, y = self.x[:, columns] * shares[:, None], self.y[:, self.moves > 0] * shares[:, None]
        trust = np.ones((len(y), 1))
        for _ in range(4):
            errors = np.abs(y - x @ ridge(x * trust, y * trust, 1e-5 / len(y)))
            # Without noise, the median is about 0, and every informative step would be an outlier.
            typical = np.maximum(np.median(errors, axis=0), _EXACT * self.moves[self.moves > 0])
            sizes = (errors / typical).mean(axis=1, keepdims=True)
            trust = 1 / np.sqrt(1 + np.minimum(sizes / _OUTLIER, 1e9) ** 4)
        return trust[:, 0], float(np.log(errors.mean(axis=0) + 1e-12).mean())

    def most_evident(self, budget: Budget) -> _Fit:
        """The lags and the penalty of the greatest marginal likelihood (MacKay, 1992).

        All outputs share them, so that linear relations among the outputs hold on the model too.
        """
        live, shares = self.moves > 0, self.shares[:, None]
        x, y = self.x * shares, self.y[:, live] * shares
        gram, moments, total = x.T @ x, x.T @ y, y.T @ y
        total += 1e-11 * np.diag(np.diag(total))
        n, least = np.sum(shares**2) ** 2 / np.sum(shares**4), np.inf
        for lags in product(_OBSERVATION_LAGS, _ACTION_LAGS):
            if lags[0] > self.longest.n_observations or lags[1] > self.longest.n_actions:
                continue
            budget.check_time()
            columns = self._columns(*lags)
            values, vectors = np.linalg.eigh(gram[np.ix_(columns, columns)])
            rotated, inverses = (
                vectors.T @ moments[columns],
                1 / (values.clip(0) + _PENALTIES[:, None]),
            )
            left = total - rotated.T @ (inverses[..., None] * rotated)
            losses = n * np.linalg.slogdet(left)[1]
            losses -= live.sum() * np.log(inverses * _PENALTIES[:, None]).sum(axis=1)
            if losses[i := losses.argmin()] < least:
                least, best = losses[i], (lags, columns, vectors, rotated, inverses[i], left[i] / n)
        lags, columns, vectors, rotated, inverse, covariance = best
        weights, noise = np.zeros((len(columns), len(live))), np.zeros((len(live),) * 2)
        variances, axes = np.linalg.eigh(covariance)
        weights[:, live] = vectors * inverse @ rotated
        noise[np.ix_(live, live)] = axes * variances.clip(0) ** 0.5
        memory = Memory(n_observations=lags[0], n_actions=lags[1])
        return _Fit(memory, columns, weights, vectors * inverse**0.5, noise)

    def in_the_logs_units(self, weights: Array, fit: _Fit) -> Array:
        """For the observation, the action, the rest of a state's terms, and a constant."""
        (d, m), n_seen = self.sizes, self.sizes[0] * (1 + fit.memory.n_observations)
        rows = fit.columns[np.r_[:d, n_seen : n_seen + m, d:n_seen, n_seen + m : len(fit.columns)]]
        return self.matrix[np.ix_(rows, fit.columns)] @ weights * self.unit

    def dead_time(self, fit: _Fit) -> int:
        """The steps until an action has a good part of its largest direct effect."""
        (d, m), n = self.sizes, 1 + fit.memory.n_actions
        effects = np.abs(fit.weights[-1 - n * m : -1] * reciprocal(self.moves)).reshape(n, m * d)
        return int(np.argmax(effects.sum(axis=1) >= 0.4 * effects.sum(axis=1).max()))


def _tracks(
    residuals: Array, episodes: Array, shares: Array, horizon: int, rng: np.random.Generator
) -> Any:
    """Logged episodes' residuals, one episode after another, each with a random sign."""
    firsts, lengths = np.unique(episodes, return_index=True, return_counts=True)[1:]
    chances, horizon = np.add.reduceat(shares, firsts) / shares.sum(), min(horizon, _LONGEST_TRACK)
    tracks, n_pieces = [], int(2 * horizon / (chances @ lengths)) + 2
    for picks in rng.choice(len(firsts), (N_SCENARIOS, n_pieces), p=chances):
        sizes = np.minimum(lengths[picks], horizon)
        offsets = firsts[picks] + rng.integers(lengths[picks] - sizes + 1) - sizes.cumsum() + sizes
        rows = np.resize(np.arange(sizes.sum()) + offsets.repeat(sizes), horizon)
        signs = np.resize(rng.choice([-1, 1], n_pieces).repeat(sizes), horizon)
        tracks.append(residuals[rows] * signs[:, None])
    return np.array(tracks)
