"""Models of one step. Each maps states, applied actions and uniform noise to a `Guess`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._experience import Budget
from .._maths import mean_and_std, reciprocal
from .._spaces import Observations
from .._storage import stored
from .._utils import Array
from .angles import changed, changes, find_angles
from .clocks import Clocks
from .costs import Costs
from .endings import Limits, fit_endings
from .moves import Moves
from .narx import Narx
from .networks import Networks, Payoffs
from .regression import Basis, Noise, Regression
from .reward import Reward
from .steps import Steps, inputs_of

_EXPLAINED = 0.1  # of the rewards, which a regression misses at most if chance plays no part
_WORTH_KNOWING = 3  # times less error in the rewards, for which the next observation is read


class Guess(NamedTuple):
    obs: Array
    paid: Array  # a column of rewards, and one of costs if there are any
    terminated: Array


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

    moves, error = Moves(), 1.0  # it predicts nothing of a step that it has not seen
    pays = costs = None

    def left_to_settle(self) -> "Table":
        return self

    def doubt(self, states: Array, actions: Array) -> Array:
        """From 0, where the data vouch for a step, to 1."""
        keys = np.hstack([states, actions]) @ self.code
        return 1.0 * (self.keys.take(self.keys.searchsorted(keys), mode="clip") != keys)

    def __call__(self, states: Array, actions: Array, uniform: Any, hidden: Any = 0.0) -> Guess:
        keys = np.hstack([states, actions]) @ self.code
        first, stop = (np.searchsorted(self.keys, keys, side) for side in ("left", "right"))
        seen = stop > first
        rows = (first + pick(0.5 if uniform is None else uniform[:, 0] * seen, stop - first)) * seen
        obs = np.where(seen[:, None], self.obs[rows], states[:, : self.obs.shape[1]])
        paid = np.where(seen[:, None], self.paid[rows], np.median(self.paid[:999], axis=0))
        return Guess(obs, paid, self.terminated[rows] & seen)


@stored("regression_model")
@dataclass(eq=False)
class Regressions:
    """For the change of the observation and for what is paid, and a model of endings."""

    observations: Observations
    angles: Array
    moves: Any  # a Regression, a Narx or Networks
    noise: Noise | None
    pays: Regression | Reward | Payoffs
    ends: Any  # None unless some steps terminated, and some did not
    fence: Any  # where lasting pays, the Limits of what is credible, which end an episode too
    last_paid: Array  # what a step that terminates is paid beyond the others
    obs_range: Array
    paid_range: Array
    move_factor: Array
    error: float  # the share of a step's change that is not predicted
    clocks: Clocks | None = None
    costs: Costs | None = None  # if there are any, unless ``pays`` gives them too

    @classmethod
    def of(
        cls,
        steps: Steps,
        observations: Observations,
        regressor: Any,
        rng: np.random.Generator,
        budget: Budget,
        narx: Narx | None = None,
        pays: Any = None,
        ends: Any = None,
    ) -> "Regressions":
        """A ``narx`` replaces the regression for the change, and ``pays`` the reward's."""
        d, ended = observations.size, steps.terminated
        x, angles = inputs_of(steps.states, steps.actions, d), find_angles(steps.states[:, :d])
        moves: Any = narx
        noise = None
        if narx:
            x, angles = narx.inputs.filled(x, steps.t, narx.rest), narx.structure.angles
        else:
            moves, residuals = fit_moves(steps, observations, angles, regressor, rng, budget)
            # Categories are drawn by their chances, and the numbers beside them have no noise.
            if not _categories(observations) and moves.error.max() > 1e-4:
                noise = Noise.of(x, residuals, moves.basis)
        x, usual = np.hstack([steps.obs, x]), _usual(ended)
        if pays is None:
            pays = _fit_rewards(x, steps, regressor, rng, budget)
        rewards, last_paid = steps.paid[:, :1], np.zeros(steps.paid.shape[1])
        if not usual.all():
            expected = pays(x[ended]).clip(*_paid_range(rewards[usual]))
            last_paid[0] = np.mean(rewards[ended] - expected)
        ends = ends or fit_endings(steps.obs, ended, rng)
        model = cls._with_limits(steps, observations, angles, moves, noise, pays, last_paid, ends)
        if steps.paid.shape[1] > 1:
            model.costs, model.paid_range[:, 1] = Costs.of(x, steps, rng, budget), [-np.inf, np.inf]
        return model

    @classmethod
    def of_networks(
        cls,
        steps: Steps,
        observations: Observations,
        earlier: tuple[Networks, Payoffs | None],
        n_updates: int,
        rng: np.random.Generator,
        budget: Budget,
    ) -> "Regressions":
        """They go on from the ``earlier`` ones. They have no memory."""
        angles, ended = find_angles(steps.states), steps.terminated
        moves = Networks.of(steps, angles, earlier[0], n_updates, rng, budget)
        x, change = (
            np.hstack([steps.states, steps.actions]),
            changes(steps.states, steps.obs, angles),
        )
        basis = Basis.around(x, steps.focus, (0, x.shape[1]), rng)
        noise = Noise.of(x, change - moves.change(x, 0.0, False), basis)
        last_paid = np.zeros(steps.paid.shape[1])
        if not _usual(ended).all():  # beyond the step before, which is paid about the same
            before = steps.paid[np.flatnonzero(~ended)[np.maximum((~ended).cumsum()[ended] - 1, 0)]]
            last_paid = np.mean(steps.paid[ended] - before, axis=0)
        pays = Payoffs.of(steps, last_paid, earlier[1], n_updates, rng, budget)
        ends = fit_endings(steps.obs, ended, rng)
        return cls._with_limits(steps, observations, angles, moves, noise, pays, last_paid, ends)

    @classmethod
    def _with_limits(
        cls,
        steps: Steps,
        observations: Observations,
        angles: Array,
        moves: Any,
        noise: Noise | None,
        pays: Any,
        last_paid: Array,
        ends: Any,
    ) -> "Regressions":
        """Add the ranges that predictions stay within."""
        obs, paid = steps.states[:, : observations.size], steps.paid[_usual(steps.terminated)]
        change = changes(obs, steps.obs, angles)
        seen, is_a_replay = np.vstack([obs, steps.obs]), moves.structure and moves.is_a_replay
        if is_a_replay:  # a sluggish loop has not been to its set point, nor met the best reward
            seen = np.vstack([seen, moves.structure.at_set_points(seen, constants_too=True)])
            paid = np.pad(paid, ((0, 1), (0, 0)), "maximum")
            paid[-1, 0] = max(paid[-1, 0], getattr(pays, "top", -np.inf))
        obs_range = _obs_range(seen, observations)
        obs_range[:, angles] = np.reshape([-1, 1], (2, 1, 1))
        if moves.structure:
            obs_range = moves.structure.with_set_points(obs_range)
        factor = reciprocal(mean_and_std(change[steps.focus])[1])
        moving = np.mean(change != 0, axis=0) >= np.mean(change != 0, axis=0).max() / 2
        error = float(moves.error[moving].clip(max=1).mean())  # rare jumps say little of the rest
        fence = None
        if ends and paid[:, 0].min() > 0:  # or a policy could lean on the range's edge
            is_fenced = moving & (not _categories(observations))
            if moves.structure:
                is_fenced &= moves.structure.simulated
            fence = Limits(*np.where(is_fenced, _widened(seen), [[-np.inf], [np.inf]]))
            fence.low[angles], fence.high[angles] = -np.inf, np.inf
        parts = moves, noise, pays, ends, fence, last_paid, obs_range, _paid_range(paid)
        clocks = None if moves.structure else Clocks.of(obs, steps.obs)
        return cls(observations, angles, *parts, factor, error, clocks)

    def doubt(self, states: Array, actions: Array) -> Array:
        """From 0, where the data vouch for a step, to 1."""
        x = inputs_of(states, actions, self.observations.size)
        gaps = np.abs(self.moves.deviations(x)).mean(axis=0)
        return np.minimum((gaps * self.move_factor).mean(axis=1), 1)

    def left_to_settle(self) -> "Regressions":
        """Return it without noise, for long runs."""
        moves, obs_range = self.moves.left_to_settle(self.obs_range)
        return replace(self, moves=moves, noise=None, obs_range=obs_range)

    def surprises(self, steps: Steps) -> Array:
        """What the regression leaves of each step's change."""
        d = self.observations.size
        change = changes(steps.states[:, :d], steps.obs, self.angles)
        return change - self.moves.change(inputs_of(steps.states, steps.actions, d), 0.0, False)

    def __call__(self, states: Array, actions: Array, uniform: Any, hidden: Any = 0.0) -> Guess:
        """Without ``uniform``, the mean prediction."""
        d = self.observations.size
        x = inputs_of(states, actions, d)
        change = self.moves.change(x, hidden, uniform is not None)
        if uniform is not None and self.noise:
            change += self.noise(x, uniform[:, 0])
        free = changed(states[:, :d], change, self.angles)
        if self.clocks:
            self.clocks.advance(states, free)
        obs = self._members(free, uniform)
        paid = self.pays(x := np.concatenate([obs, self.moves.filled(x, hidden)], axis=1))
        if self.costs:
            paid = np.column_stack([paid, self.costs(x, uniform)])
        paid = np.minimum(np.maximum(paid, self.paid_range[0]), self.paid_range[1])
        if self.ends is None:
            return Guess(obs, paid, np.zeros(len(obs), bool))
        ended = self.ends(obs, uniform) | (self.fence(free, None) if self.fence else False)
        return Guess(obs, paid + ended[:, None] * self.last_paid, ended)

    def _members(self, obs: Array, uniform: Any) -> Array:
        """Within the credible range, and with each category drawn by its predicted chance."""
        obs = np.minimum(np.maximum(obs, self.obs_range[0]), self.obs_range[1])
        for i, leaf in enumerate(_categories(self.observations)):
            for j, group in enumerate(
                leaf.groups or np.arange(leaf.columns.start, leaf.columns.stop)[:, None]
            ):
                draw = 0.5 if uniform is None else uniform[:, 1:2] * (1 + 997 * j + 101 * i) % 1
                chances = np.maximum(obs[:, group], 0).cumsum(axis=1)
                reached = chances >= draw * (chances[:, -1:] if leaf.groups else 1)
                obs[:, group] = np.diff(reached, axis=1, prepend=0)
        return obs


def fit_moves(
    steps: Steps,
    observations: Observations,
    angles: Array,
    regressor: Any,
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[Regression, Array]:
    """The regression for the change of the observation, and its residuals."""
    d, k = observations.size, steps.actions.shape[1]
    x, change = (
        inputs_of(steps.states, steps.actions, d),
        changes(steps.states[:, :d], steps.obs, angles),
    )
    # The past can stand in for a hidden constant over a few steps, but not over an episode.
    episodes = steps.episodes if steps.states.shape[1] > d else None
    basis, is_smooth = Basis.around(x, steps.focus, (0, d + k), rng), not _categories(observations)
    return Regression.of(x, change, basis, regressor, rng, budget, episodes, is_smooth)


def _fit_rewards(
    x: Array, steps: Steps, regressor: Any, rng: np.random.Generator, budget: Budget
) -> Regression:
    """Return the regression for the reward. The inputs begin with the next observation.

    A reward may rest on chance which that observation shows only in part, as a shortage does on an
    empty shelf. Simulated observations would then mislead it, so it is left to predict the mean.
    """
    d, usual = steps.obs.shape[1], _usual(steps.terminated)

    def fit(x: Array) -> Regression:
        basis = Basis.around(x, steps.focus, (d, 2 * d + steps.actions.shape[1]), rng)
        return Regression.of(x[usual], steps.paid[usual, :1], basis, regressor, rng, budget)[0]

    informed = fit(x)
    if informed.error[0] < _EXPLAINED:
        return informed
    mean = fit(x * (np.arange(x.shape[1]) >= d))
    return mean if mean.error[0] < _WORTH_KNOWING * informed.error[0] else informed


def _usual(ended: Array) -> Array:
    """The steps without a prize or a penalty for ending, which no smooth function follows."""
    return ~ended if ended.mean() < 0.5 else ended | True


def _categories(observations: Observations) -> list[Any]:
    return [leaf for leaf in observations.leaves if not hasattr(leaf.space, "low")]


def _widened(seen: Array) -> Array:
    return np.array([seen.min(axis=0), seen.max(axis=0)]) + np.outer(
        [-0.2, 0.2], np.ptp(seen, axis=0)
    )


def _obs_range(seen: Array, observations: Observations) -> Array:
    """A little beyond what was seen, where the space allows."""
    low, high = seen.min(axis=0), seen.max(axis=0)
    bounds = _widened(seen)
    for leaf in observations.leaves:
        if hasattr(space := leaf.space, "low"):
            own = bounds[:, leaf.columns]
            own.clip(space.low.ravel(), space.high.ravel(), out=own)
    return np.array([np.minimum(bounds[0], low), np.maximum(bounds[1], high)])


def _paid_range(paid: Array) -> Array:
    """The worst may be worse than what was seen, but the best is no better."""
    low, high = paid.min(axis=0), paid.max(axis=0)
    return np.array([low, high]) + (high - low) * np.array([[-0.5, 0], [0, 0.5]])[:, : len(low)]
