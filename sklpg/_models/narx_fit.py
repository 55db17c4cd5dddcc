"""Fitting the weights of a `Narx` whose structure is known."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from .._experience import Budget
from .._maths import mean_and_std, reciprocal, ridge
from .._spaces import Actions
from .._utils import Array
from ..simulators._simulator import ActuatorRanges
from .actuators import Spread, SpreadFinder
from .angles import changes
from .inputs import ACTION_LAGS, OBSERVATION_LAGS, Inputs
from .narx import N_MEMBERS, Narx
from .scenarios import draw_scenarios
from .steps import Steps, inputs_of
from .structure import Structure

_PENALTIES = 10.0 ** np.arange(-6, 2)
_PRIOR, _DECAY = 0.3, 0.7  # the expected size of a weight, and its fall with each earlier change
_LOADS = 0.0, 0.1, 10.0  # the variance of a constant in each episode, over that of a step's noise
_OUTLIER = 3  # in typical residuals
_EXACT = 0.003  # of a typical change, which is the least that a typical residual is taken for
_STRETCH = 9  # steps, most of which must be outliers for the model to have failed there
_GOOD = 0.7  # the quantile of the rewards above which a step shows where a good policy will be
_RECENCY = 4.0  # times the weight of the oldest step, which the latest has
_BLOCK = 25  # steps whose residuals are resampled together, since neighbours are alike
# With more earlier observations, a nonlinear plant's model follows the trend and not the actions.
_MOST_LAGS_WITH_PRODUCTS = 2
_NEGLIGIBLE = 0.1  # of a typical change, below which residuals say nothing of a hidden state


def nearness(steps: Steps, is_counted: Array) -> tuple[Array, Array, Array]:
    """Return each step's weight, and the middle and the spread of the better observations.

    The weight falls with the distance from those observations, and with the step's age.
    """
    obs, rewards = steps.states[:, : steps.obs.shape[1]], steps.paid[:, 0]
    middle, is_good = np.median(obs, axis=0), rewards >= np.quantile(rewards, _GOOD)
    spread = np.sqrt(np.mean((obs[is_good | (steps.t < 3)] - middle) ** 2, axis=0))
    unit = np.maximum(spread, 0.03 * mean_and_std(obs)[1])
    squares = ((steps.obs - middle) * reciprocal(unit)) ** 2
    distances = squares @ is_counted / max(is_counted.sum(), 1)
    return 1 / (1 + distances / 8) / np.linspace(_RECENCY, 1, len(obs)), middle, unit


def fit_narx(
    steps: Steps,
    actions: Actions,
    structure: Structure,
    horizon: int,
    rng: np.random.Generator,
    budget: Budget,
) -> Narx:
    """Fit it on steps whose states are the terms of the longest memory."""
    return _best_design(steps, actions, structure).model(horizon, rng, budget)


def fit_narx_with_spread(
    steps: Steps,
    actions: Actions,
    structure: Structure,
    horizon: int,
    ranges: ActuatorRanges | None,
    rng: np.random.Generator,
    budget: Budget,
) -> Narx:
    """Cover the stated ``ranges`` of the gain and the delay, or else any that the episodes show."""
    longest = Inputs.longest(steps.obs.shape[1], actions.size)
    if ranges and 2 * ranges.delay > longest.n_actions:
        ranges = None  # such late actions would be beyond the model's memory
    if ranges:  # a product with an action would escape the gain and the delay
        structure = replace(structure, products=structure.products.without(longest.is_action))
    design = _best_design(steps, actions, structure)
    about = np.array(ranges.about if ranges else 0.0)
    finder = design.spread_finder(about, budget)
    may_vary = not (actions.groups or len(structure.products))
    spread = finder.within(ranges) if ranges else finder.if_clear() if may_vary else None
    if not spread:
        return design.model(horizon, rng, budget)
    design = _Design(
        spread.arriving(steps, actions, design.n_seen, about), actions, structure, design.rest
    )
    return design.model(horizon, rng, budget).at_the_corners(ranges or spread.ranges())


def rest_of(steps: Steps, actions: Actions, structure: Structure) -> Array:
    """Return the action that seems to have held before each episode began."""
    return _best_design(steps, actions, structure).rest


def _best_design(steps: Steps, actions: Actions, structure: Structure) -> "_Design":
    """Try what may have acted before an episode began: the usual, nothing, or half the range."""
    usual = steps.actions.mean(axis=0)
    middle = np.where(np.isfinite(actions.low) & ~actions.unbounded, actions.centre, usual)
    first = _Design(steps, actions, structure, usual)
    others = np.unique([0 * usual, middle], axis=0)
    losses = [first.loss_with(rest) for rest in (usual, *others)]
    if min(losses) > losses[0] - 1e-3:
        return first
    return _Design(steps, actions, structure, others[np.argmin(losses) - 1])


class _Fit(NamedTuple):
    inputs: Inputs
    columns: Array
    weights: Array
    spread: Array  # with ``noise``, the roots of the posterior's two covariances
    noise: Array
    load: float  # one of the `_LOADS`
    loss: float  # twice the negative logarithm of its marginal likelihood


class _Design:
    """The regressors: the observation, the action, earlier changes and actions, products, and 1.

    Steps count less if they are far from the better ones, or are outliers.
    """

    def __init__(self, steps: Steps, actions: Actions, structure: Structure, rest: Array) -> None:
        self.steps, self.actions, self.structure, self.rest = steps, actions, structure, rest
        d, m = steps.obs.shape[1], actions.size
        self.longest = longest = Inputs.longest(d, m)
        self.n_seen = d * (1 + longest.n_observations)
        self.nearness, middle, self.unit = nearness(steps, structure.simulated)
        factor, obs = reciprocal(self.unit), steps.states[:, :d]
        self.changes = changes(obs, steps.obs, structure.angles)
        self.y = self.changes * factor
        self.moves = np.sqrt(np.average(self.y**2, axis=0, weights=self.nearness**2))
        self.outputs = structure.simulated & (self.moves > 0)

        # One matrix leads from the model's inputs to the regressors, and so the weights back.
        self.signals, self.lags = signals, lags = longest.signals[d:], longest.lags[d:]
        self.is_action, (centre, std) = signals >= d, mean_and_std(steps.actions)
        sizes = np.sqrt(np.average((steps.obs - obs) ** 2, axis=0, weights=self.nearness**2))
        earlier = np.flatnonzero((lags > 0) & ~self.is_action)
        diagonal = np.append(factor, _PRIOR * reciprocal(2 * std))[signals]
        diagonal[earlier] = (
            -_PRIOR * _DECAY ** (lags[earlier] - 1) * reciprocal(sizes)[signals[earlier]]
        )
        self.matrix = np.diag(np.r_[diagonal, np.full(len(structure.products), _PRIOR), 10.0])
        later = longest.columns(signals[earlier], lags[earlier] - 1) - d
        self.matrix[later, earlier] = -diagonal[earlier]
        self.matrix[-1, : len(lags)] = (
            -np.append(middle, centre)[signals] @ self.matrix[: len(lags), : len(lags)]
        )
        self.inputs = self._inputs(steps, rest)
        self.x = self.inputs @ self.matrix
        self.trial_columns = self._columns(structure.relevant, 2, longest.n_actions)
        self.sizes = self._sizes_of_residuals(self.x[:, self.trial_columns])[0]
        self.shares = self.nearness * _trust(self.sizes * structure.is_robust)
        self.weights = self.shares**2 / np.mean(self.shares**2)
        self.firsts = np.unique(steps.episodes, return_index=True)[1]
        self.totals = np.add.reduceat(self.weights, self.firsts)  # of each episode

    def _inputs(self, steps: Steps, rest: Array) -> Array:
        d, products = steps.obs.shape[1], self.structure.products
        x = self.longest.filled(inputs_of(steps.states, steps.actions, d), steps.t, rest)
        return np.hstack(
            [x, replace(products, columns=products.columns - d)(x), np.ones((len(x), 1))]
        )

    def _columns(self, is_read: Array, n_observations: int, n_actions: int) -> Array:
        is_plain = np.full(self.actions.size, not self.structure.products.frame)
        is_read = np.append(is_read & ~self.structure.unread, is_plain)
        is_recent = self.lags <= np.where(self.is_action, n_actions, n_observations)
        return np.r_[
            np.flatnonzero(is_read[self.signals] & is_recent), len(self.lags) : len(self.matrix)
        ]

    def _sizes_of_residuals(self, x: Array) -> tuple[Array, float]:
        """Return each step's residual of a robust fit, in typical ones, and the fit's loss."""
        if not self.outputs.any():
            return np.zeros(len(x)), 0.0
        x, y = x * self.nearness[:, None], self.y[:, self.outputs] * self.nearness[:, None]
        sizes = np.zeros(len(y))
        for _ in range(3):
            trust = _trust(sizes)[:, None]
            errors = np.abs(y - x @ ridge(x * trust, y * trust, 1e-5 / len(y)))
            # Without noise, the median is about 0, and every informative step would be an outlier.
            typical = np.maximum(np.median(errors, axis=0), _EXACT * self.moves[self.outputs])
            sizes = (errors / typical).mean(axis=1)
        return sizes, float(np.log(errors.mean(axis=0) + 1e-12).mean())

    def loss_with(self, rest: Array) -> float:
        x, is_early = self.x[:, self.trial_columns], self.steps.t < self.longest.n_actions
        x[is_early] = (
            self._inputs(self.steps.take(is_early), rest) @ self.matrix[:, self.trial_columns]
        )
        return self._sizes_of_residuals(x)[1]

    def spread_finder(self, about: Array, budget: Budget) -> SpreadFinder:
        columns = self._columns(self.structure.relevant, 4, self.longest.n_actions)

        def regressors(spread: Spread) -> Array:
            budget.check_time()
            arriving = spread.arriving(self.steps, self.actions, self.n_seen, about)
            return self._inputs(arriving, self.rest) @ self.matrix[:, columns]

        return SpreadFinder(regressors, self.y[:, self.outputs], self.nearness, self.steps.episodes)

    def model(self, horizon: int, rng: np.random.Generator, budget: Budget) -> Narx:
        """The signals that matter are predicted from each other, and the others from all."""
        structure, longest, d = self.structure, self.longest, len(self.unit)
        least_seen, least_acted = structure.fewest_lags
        most_seen = _MOST_LAGS_WITH_PRODUCTS if len(structure.products) else longest.n_observations
        most_seen = min(max(most_seen, least_seen), longest.n_observations)
        seen = [x for x in OBSERVATION_LAGS if least_seen <= x <= most_seen]
        acted = [x for x in ACTION_LAGS if least_acted <= x <= longest.n_actions]
        each = (
            self._most_evident(structure.relevant, self.outputs, seen, acted, budget, x)
            for x in _LOADS
        )
        fits = [main := min(each, key=lambda x: x.loss)]
        if (others := ~structure.relevant & ~structure.given & (self.moves > 0)).any():
            lags = [main.inputs.n_observations], [main.inputs.n_actions]
            fits.append(self._most_evident(np.ones(d, bool), others, *lags, budget))
        members = sum(self.matrix[:, x.columns] @ self._members(x, rng) for x in fits) * self.unit
        residuals = self.changes - self.inputs @ members
        error = np.abs(self._without_loads(residuals.mean(axis=0), main.load)).sum(axis=0)
        error *= ~structure.given * reciprocal(np.abs(self.changes).sum(axis=0))
        if not len(structure.products):  # or large experiments would lend their size to the noise
            residuals = residuals.mean(axis=0, keepdims=True)
        trust = self._trust_in_stretches()
        residuals *= np.minimum(2 * trust, 1)[:, None]
        chances = (self.nearness * trust) ** 2
        tracks, firsts = draw_scenarios(
            self.steps, residuals, chances, structure, self.actions, horizon, rng
        )
        kept = main.inputs.moved_to(longest, np.arange(d, len(main.inputs.lags))) - d
        members = members[:, np.r_[kept, len(self.lags) : len(self.matrix)]]
        parts = members, self.rest, tracks, error, self._dead_time(main), structure, firsts
        gain = self._gain_from_the_past(main, budget)
        return Narx(main.inputs.memory, *parts, gain_from_the_past=gain)

    def _without_loads(self, x: Array, load: float) -> Array:
        """Take off as much of each episode's mean as a constant load would explain.

        This is regression with random effects (Fuller and Battese, 1973). Without it, a lasting
        action that only answers a load would seem to have no lasting effect. The loads stay in the
        residuals, and so the scenarios replay them.
        """
        if not load:
            return x
        means = np.add.reduceat(self.weights[:, None] * x, self.firsts) / self.totals[:, None]
        shares = 1 - (1 + load * self.totals[:, None]) ** -0.5
        return x - (shares * means).repeat(np.diff(self.firsts, append=len(x)), axis=0)

    def _members(self, fit: _Fit, rng: np.random.Generator) -> Array:
        """Draw pairs of weights about the fitted ones.

        The posterior says what the data leave open, and a wild bootstrap (Wu, 1986) of blocks of
        residuals adds what the model's own misfit does.
        """
        x, y = (self._without_loads(a, fit.load) for a in (self.x[:, fit.columns], self.y))
        n = N_MEMBERS // 2
        left = (y - x @ fit.weights) * fit.weights.any(axis=0) * self.shares[:, None] ** 2
        signs = rng.choice([-1, 1], (n, len(x) // _BLOCK + 1, 1))[:, np.arange(len(x)) // _BLOCK]
        draws = rng.standard_normal((n, *fit.weights.shape)) @ fit.noise.T
        offsets = fit.spread @ (draws + fit.spread.T @ (x.T @ (signs * left)))
        return fit.weights + np.concatenate([offsets, -offsets])

    def _trust_in_stretches(self) -> Array:
        """A stretch against a stop is not the noise that a good policy will meet. One jump is."""
        sizes = self.sizes / self.nearness * np.median(self.nearness)
        # As a column, since SciPy 1.15 aborts Python on a short one-dimensional array.
        lasting = median_filter(sizes[:, None], (_STRETCH, 1), mode="nearest")[:, 0]
        return _trust(lasting * (self.steps.t >= _STRETCH))

    def _gain_from_the_past(self, fit: _Fit, budget: Budget) -> float:
        plain = self._most_evident(self.structure.relevant, self.outputs, [0], [0], budget)
        without, with_ = (np.linalg.norm(x.noise[self.outputs], axis=1) for x in (plain, fit))
        floor = _NEGLIGIBLE * self.moves[self.outputs]
        return float(np.max((without + floor) / (with_ + floor), initial=1.0))

    def _most_evident(
        self,
        is_read: Array,
        live: Array,
        seen: list[int],
        acted: list[int],
        budget: Budget,
        load: float = 0.0,
    ) -> _Fit:
        """Choose the lags and the penalty of the greatest marginal likelihood (MacKay, 1992).

        All outputs share them, so that linear relations among the outputs hold on the model too.
        """
        every, shares = self._columns(is_read, seen[-1], acted[-1]), self.shares[:, None]
        x, y = (self._without_loads(a, load) * shares for a in (self.x[:, every], self.y[:, live]))
        gram, moments, total = x.T @ x, x.T @ y, y.T @ y
        total += 1e-11 * np.diag(np.diag(total))
        n, least = np.sum(shares**2) ** 2 / np.sum(shares**4), np.inf
        for lags in product(seen, acted):
            budget.check_time()
            own = every.searchsorted(columns := self._columns(is_read, *lags))
            values, vectors = np.linalg.eigh(gram[np.ix_(own, own)])
            rotated, inverses = vectors.T @ moments[own], 1 / (values.clip(0) + _PENALTIES[:, None])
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
        inputs = replace(self.longest, n_observations=lags[0], n_actions=lags[1])
        loss = least + live.sum() * np.log1p(load * self.totals).sum()
        return _Fit(inputs, columns, weights, vectors * inverse**0.5, noise, load, loss)

    def _dead_time(self, fit: _Fit) -> int:
        """Return the steps until the slowest action has a good part of its largest effect."""
        if not (rows := np.isin(fit.columns, np.flatnonzero(self.is_action))).any():
            return 0
        effects = np.abs(fit.weights[rows] * reciprocal(self.moves)).sum(axis=1)
        effects = effects.reshape(-1, self.actions.size)
        delays = np.argmax(effects >= 0.4 * effects.max(axis=0), axis=0)
        return int(delays[effects.max(axis=0) >= 0.3 * effects.max()].max())


def _trust(sizes: Array) -> Array:
    return 1 / np.sqrt(1 + np.minimum(sizes / _OUTLIER, 1e9) ** 4)
