"""The regressions inside a learned simulator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import StandardScaler

from .._experience import Budget
from .._maths import mean_and_std, reciprocal, ridge
from .._storage import stored
from .._utils import Array, seeded_clone
from .moves import Moves
from .steps import Steps

_N_MEMBERS = 6  # draws from the posterior, whose disagreement says where data are missing
_MOST_CROSSED, _N_COSINES, _N_FOLDS = 26, 128, 5
_PENALTIES = 10.0 ** np.arange(-6, 2)
_OUTLIER, _LEAST_TRUST = 4, 0.02  # in typical residuals; and so that no region is lost altogether
_LEAST_GAIN = 0.99  # in the error, for which episodes get constants of their own


@stored("basis")
@dataclass(eq=False)
class Basis:
    """1, the whitened inputs, products and absolute values of the leading ones, and cosines."""

    mean: Array
    factor: Array
    pairs: Array
    kinks: Array  # whose product with the inputs gives those that count by their absolute value
    frequencies: Array
    phases: Array

    @classmethod
    def around(
        cls, x: Array, focus: Array, leading: tuple[int, int], rng: np.random.Generator
    ) -> "Basis":
        n_obs, n_leading = leading
        (mean, near), wide = mean_and_std(x[focus]), mean_and_std(x)[1]
        near = np.where(near > 1e-3 * wide, near, wide)
        pairs = np.array(np.triu_indices(n_leading))
        pairs = pairs if n_leading <= _MOST_CROSSED else pairs[:, pairs[0] == pairs[1]]
        eye, (i, j) = np.eye(len(mean)), np.triu_indices(n_obs * (n_obs <= 8), 1)
        kinks = np.hstack([eye[:, :n_leading], eye[:, i] - eye[:, j]])  # errors from a set point
        kinks = kinks * 0.3 * reciprocal(near @ np.abs(kinks))
        # Waves of several lengths, from that of the focus to that of all the data.
        shares, lengths = rng.random(_N_COSINES), 2 ** rng.uniform(-1.5, 1, _N_COSINES)
        stretch = np.minimum(near * reciprocal(wide), 1)[:, None] ** shares / lengths
        frequencies = rng.standard_normal(stretch.shape) * stretch / len(mean) ** 0.5
        phases = rng.uniform(0, 2 * np.pi, _N_COSINES)
        return cls(mean, reciprocal(near), pairs, kinks, frequencies, phases)

    @cached_property
    def sizes(self) -> Array:
        """Of the nested sets: the linear features, those of second order too, and all."""
        return np.cumsum(
            [1 + len(self.mean), self.pairs.shape[1] + self.kinks.shape[1], _N_COSINES]
        )

    def __call__(self, x: Array, size: int) -> Array:
        """The smallest of the sets that has ``size`` features or more."""
        linear, second, everything = self.sizes.tolist()
        size = linear if size <= linear else second if size <= second else everything
        phi = np.empty((size, len(x)))  # a row for each feature is quicker to fill
        phi[0], u = 1.0, np.multiply((x - self.mean).T, self.factor[:, None], out=phi[1:linear])
        if size > linear:
            crossed = linear + self.pairs.shape[1]
            np.multiply((0.1 * u)[self.pairs[0]], u[self.pairs[1]], out=phi[linear:crossed])
            np.abs(self.kinks.T.dot(x.T), out=phi[crossed:second])
            phi[crossed:second] -= np.abs(self.mean.dot(self.kinks))[:, None]
        if size > second:
            waves = self._waves.dot(phi[:linear].astype(np.float32))
            phi[second:] = 0.1 * np.cos(waves, out=waves)
        return phi.T

    def on_plain_terms(self, weights: Array) -> Array:
        """Turn weights on the terms up to second order into ones on those terms without scaling."""
        plain, (linear, second) = weights.copy(), self.sizes[:2]
        crossed = linear + self.pairs.shape[1]
        plain[0] -= weights[crossed:second] @ np.abs(self.mean.dot(self.kinks))
        plain[linear:crossed] *= 0.1
        return plain

    @cached_property
    def _waves(self) -> Array:
        return np.vstack([self.phases, self.frequencies]).T.astype(np.float32)

    def distances(self, x: Array) -> Array:
        """From the focus. They are 1 or more."""
        u = (x - self.mean) * self.factor
        return 1 + np.einsum("nd,nd->n", u, u) / (2 * len(self.mean))


@stored("regression")
@dataclass(eq=False)
class Regression(Moves):
    """Weighted ridge regression. Each output's features and penalty are those that predict best.

    Steps far from the focus count less, so that a runaway cannot swamp those near a set point.
    """

    basis: Basis
    weights: Array
    members: Array  # offsets from the weights
    error: Array  # of each output on stretches that were left out, over its own mean size
    effects: Any = None  # a constant for each episode and output, if episodes differ by one
    regressor: Any = None  # the user's, which predicts; the weights then only raise doubts

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        basis: Basis,
        regressor: Any,
        rng: np.random.Generator,
        budget: Budget,
        episodes: Any = None,
        robust: bool = False,
    ) -> tuple["Regression", Array]:
        """It and its residuals. With the number of each row's episode, it looks for ``effects``."""
        budget.check_time()
        if regressor is not None and len(y) > 1:  # a single step cannot be held out
            each, u = MultiOutputRegressor(seeded_clone(regressor, rng)), basis(x, 0)[:, 1:]
            regressor = TransformedTargetRegressor(each, transformer=StandardScaler()).fit(u, y)
            residuals = y - cross_val_predict(regressor, u, y, cv=min(3, len(y)))
            error = np.abs(residuals).sum(0) * reciprocal(np.abs(y).sum(0))
            ours = cls.of(x, y, basis, None, rng, budget, None, robust)[0]
            return replace(ours, error=error, regressor=regressor), residuals
        phi, shares = basis(x, basis.sizes[-1]), 1 / basis.distances(x)[:, None]
        if robust:
            shares = _robust(phi[:, : basis.sizes[1]], y, shares)
        fitted = cls(basis, *_solve(phi * shares, y * shares, basis.sizes, rng, budget))
        if episodes is not None:
            phi_within, y_within = (_within(a, shares**2, episodes) * shares for a in (phi, y))
            other = cls(basis, *_solve(phi_within, y_within, basis.sizes, rng, budget))
            # Each constant takes up a row's worth of error, whether or not it is real.
            other.error /= max(1 - len(np.unique(episodes)) / len(y), 1e-9)
            if other.error.sum() < _LEAST_GAIN * fitted.error.sum():
                other.effects = _means(y - other(x), shares**2, episodes)
                return other, y - other(x) - other.effects[episodes]
        return fitted, y - fitted(x)

    def __call__(self, x: Array) -> Array:
        if self.regressor is not None:
            return self.regressor.predict(self.basis(x, 0)[:, 1:])
        return self.basis(x, len(self.weights)).dot(self.weights)

    def change(self, x: Array, effects: Any, is_noisy: bool) -> Array:
        """As a model of the dynamics, in episodes with these constants. `Noise` is apart."""
        return self(x) if self.effects is None else self(x) + effects

    def hidden_at(self, steps: Steps, rng: np.random.Generator | None = None) -> Array:
        if self.effects is None:
            return super().hidden_at(steps)
        return self.effects.take(steps.episodes, 0, mode="wrap")

    def hidden_at_starts(self, n_starts: int, n_episodes: int) -> Array:
        if self.effects is None:
            return super().hidden_at_starts(n_starts, n_episodes)
        return self.effects.take(np.arange(n_starts) % n_episodes, 0, mode="wrap")

    def deviations(self, x: Array) -> Array:
        if not self.members.size:  # a regressor that was saved in format 2
            return np.zeros((1, len(x), len(self.error)))
        phi = self.basis(x, len(self.weights))
        offsets = phi.dot(self.members).reshape(len(x), _N_MEMBERS, -1)
        if self.regressor is not None:
            offsets += (phi.dot(self.weights) - self(x))[:, None]
        return offsets.swapaxes(0, 1)


@stored("noise")
@dataclass(eq=False)
class Noise:
    """Residuals, of which a step draws one among those that were expected to be about as large."""

    basis: Basis
    weights: Array  # of the logarithm of a residual's size
    levels: Array  # what they give for the residuals, in order
    residuals: Array

    @classmethod
    def of(cls, x: Array, residuals: Array, basis: Basis) -> "Noise":
        phi = basis(x, basis.sizes[1])
        weights = ridge(phi, np.log1p(_sizes(residuals)), 1e-3)
        order = np.argsort(levels := phi @ weights)
        return cls(basis, weights, levels[order], residuals[order])

    def __call__(self, x: Array, uniform: Array) -> Array:
        width = -(-len(self.levels) // 4)
        level = self.basis(x, len(self.weights)).dot(self.weights)
        middle = self.levels[: -(width // 2 + 1)].searchsorted(level)
        rows = np.maximum(middle - width // 2, 0) + (uniform * width).astype(int)
        return self.residuals.take(rows, 0, mode="clip")


def _sizes(residuals: Array) -> Array:
    """Of each row, where 1 is typical."""
    sizes = np.abs(residuals)
    typical = np.median(sizes, axis=0)
    return (sizes * reciprocal(typical)).sum(axis=1) / max(np.count_nonzero(typical), 1)


def _robust(phi: Array, y: Array, shares: Array) -> Array:
    """Smaller shares for outliers, such as a bump into a stop, which would bend the whole fit."""
    trust = np.ones_like(shares)
    for _ in range(3):
        residuals = y - phi @ ridge(phi * shares * trust, y * shares * trust, 1e-7)
        sizes = _sizes(residuals * shares)[:, None]
        trust = np.maximum((1 + (sizes / _OUTLIER) ** 2) ** -0.5, _LEAST_TRUST)
    return shares * trust


def _means(x: Array, weights: Array, episodes: Array) -> Array:
    member = csr_array((weights[:, 0], (episodes, np.arange(len(x)))))
    return member @ x * reciprocal(member @ np.ones((len(x), 1)))


def _within(x: Array, weights: Array, episodes: Array) -> Array:
    """``x`` with each episode moved to the mean of all."""
    return x - _means(x, weights, episodes)[episodes] + _means(x, weights, 0 * episodes)


def _solve(
    phi: Array, y: Array, sizes: Array, rng: np.random.Generator, budget: Budget
) -> tuple[Array, ...]:
    """The weights, the members' offsets from them, and the error of each output."""
    losses = _validated(phi, y, sizes, budget)
    error = losses.min(axis=(0, 1)) * reciprocal(np.abs(y).sum(axis=0))
    losses *= (1.1 ** np.arange(len(sizes)))[:, None, None]  # more features must earn their place
    sets, penalties = np.unravel_index(losses.reshape(-1, y.shape[1]).argmin(0), losses.shape[:2])
    size, gram, moments = sizes[sets.max()], phi.T @ phi, phi.T @ y
    weights = np.zeros((size, 1 + _N_MEMBERS, y.shape[1]))
    for i in np.unique(sets):
        n = sizes[i]
        values, vectors = np.linalg.eigh(gram[:n, :n])
        for j in np.flatnonzero(sets == i):
            inverse = 1 / (np.maximum(values, 0) + _PENALTIES[penalties[j]])
            mean = vectors @ (inverse * (moments[:n, j] @ vectors))
            variance = np.mean((y[:, j] - phi[:, :n] @ mean) ** 2) * inverse[:, None]
            offsets = vectors @ (variance**0.5 * rng.standard_normal((n, _N_MEMBERS)))
            weights[:n, :, j] = np.column_stack([mean, offsets])
    return weights[:, 0].copy(), weights[:, 1:].reshape(size, -1), error


def _validated(phi: Array, y: Array, sizes: Array, budget: Budget) -> Array:
    """The error for each set of features, penalty and output, on stretches that are left out.

    Leaving single steps out would be no test, since their neighbours are almost the same.
    """
    gram, moments = phi.T @ phi, phi.T @ y
    losses = np.zeros((len(sizes), len(_PENALTIES), y.shape[1]))
    for x, truth in zip(np.array_split(phi, _N_FOLDS), np.array_split(y, _N_FOLDS)):
        rest, products = gram - x.T @ x, moments - x.T @ truth
        for i, n in enumerate(sizes):
            budget.check_time()
            values, vectors = np.linalg.eigh(rest[:n, :n])
            z, rotated = x[:, :n] @ vectors, vectors.T @ products[:n]
            for j, penalty in enumerate(_PENALTIES):
                errors = truth - z @ (rotated / (np.maximum(values, 0)[:, None] + penalty))
                losses[i, j] += np.abs(errors).sum(axis=0)
    return losses + 1e-9 * np.abs(y).sum(axis=0)
