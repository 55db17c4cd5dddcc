"""The regressions inside a learned simulator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import StandardScaler

from .._maths import mean_and_std, reciprocal
from .._storage import stored
from .._utils import Array, seeded_clone

N_MEMBERS = 6  # draws from the posterior, whose disagreement says where data are missing
_MOST_CROSSED, _N_COSINES, _N_FOLDS = 26, 128, 5
_PENALTIES = 10.0 ** np.arange(-6, 2)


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

    @property
    def sizes(self) -> Array:
        """Of the nested sets: the linear features, those of second order too, and all."""
        return np.cumsum(
            [1 + len(self.mean), self.pairs.shape[1] + self.kinks.shape[1], _N_COSINES]
        )

    def __call__(self, x: Array, size: int) -> tuple[Array, Array]:
        """At least ``size`` features, and a distance from the focus that is 1 or more."""
        u, k = (x - self.mean) * self.factor, self.kinks.shape[1]
        parts = [np.ones((len(u), 1)), u]
        if size > 1 + len(self.mean):
            absolute = np.abs(x @ self.kinks) - np.abs(self.mean @ self.kinks)
            parts += [
                0.1 * u[:, self.pairs[0]] * u[:, self.pairs[1]],
                absolute,
            ]
        if size > 1 + len(self.mean) + self.pairs.shape[1] + k:
            parts.append(0.1 * np.cos((u @ self.frequencies + self.phases).astype(np.float32)))
        return np.concatenate(parts, axis=1), 1 + np.einsum("nd,nd->n", u, u) / (2 * len(self.mean))


@stored("regression")
@dataclass(eq=False)
class Regression:
    """Weighted ridge regression. Each output's features and penalty are those that predict best.

    Steps far from the focus count less, so that a runaway cannot swamp those near a set point.
    """

    basis: Basis
    weights: Array  # of each output, then the members' offsets for each output
    residuals: Array  # in the order of their distances from the focus
    distances: Array
    error: Array  # of each output on stretches that were left out, over its own mean size
    regressor: Any = None  # the user's, in the place of the weights

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        focus: Array,
        leading: tuple[int, int],
        regressor: Any,
        rng: np.random.Generator,
    ) -> "Regression":
        basis = Basis.around(x, focus, leading, rng)
        phi, distances = basis(x, basis.sizes[-1] * (regressor is None))
        if regressor is None:
            weights, error = _solve(
                phi / distances[:, None], y / distances[:, None], basis.sizes, rng
            )
            residuals = y - phi[:, : len(weights)] @ weights[:, : y.shape[1]]
        else:
            each = MultiOutputRegressor(seeded_clone(regressor, rng))
            regressor = TransformedTargetRegressor(each, transformer=StandardScaler()).fit(
                phi[:, 1:], y
            )
            residuals = y - cross_val_predict(regressor, phi[:, 1:], y, cv=min(3, len(y)))
            weights, error = np.empty(0), np.abs(residuals).sum(0) * reciprocal(np.abs(y).sum(0))
        order = np.argsort(distances)
        return cls(basis, weights, residuals[order], distances[order], error, regressor)

    def __call__(self, x: Array, uniform: Any = None) -> tuple[Array, Array]:
        """The prediction, and the members' offsets from it.

        With ``uniform``, it gets the residual of a step that was about as far from the focus.
        """
        phi, distances = self.basis(x, len(self.weights))
        if self.regressor is None:
            y = phi.dot(self.weights).reshape(len(x), 1 + N_MEMBERS, -1)
            y, offsets = y[:, 0], y[:, 1:]
        else:
            y = self.regressor.predict(phi[:, 1:])
            offsets = 0 * y[:, None]
        if uniform is not None:
            width = -(-len(self.distances) // 4)
            first = (
                self.distances[: len(self.distances) - width // 2 - 1].searchsorted(distances)
                - width // 2
            )
            y = y + self.residuals.take(
                np.maximum(first, 0) + (uniform * width).astype(int), 0, mode="clip"
            )
        return y, offsets


def _solve(phi: Array, y: Array, sizes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    losses = _validated(phi, y, sizes)
    error = losses.min(axis=(0, 1)) * reciprocal(np.abs(y).sum(axis=0))
    losses *= (1.1 ** np.arange(len(sizes)))[:, None, None]  # more features must earn their place
    sets, penalties = np.unravel_index(losses.reshape(-1, y.shape[1]).argmin(0), losses.shape[:2])
    size, gram, moments = sizes[sets.max()], phi.T @ phi, phi.T @ y
    weights = np.zeros((size, 1 + N_MEMBERS, y.shape[1]))
    for i in np.unique(sets):
        n = sizes[i]
        values, vectors = np.linalg.eigh(gram[:n, :n])
        for j in np.flatnonzero(sets == i):
            inverse = 1 / (np.maximum(values, 0) + _PENALTIES[penalties[j]])
            mean = vectors @ (inverse * (moments[:n, j] @ vectors))
            variance = np.mean((y[:, j] - phi[:, :n] @ mean) ** 2) * inverse[:, None]
            offsets = vectors @ (variance**0.5 * rng.standard_normal((n, N_MEMBERS)))
            weights[:n, :, j] = np.column_stack([mean, offsets])
    return weights.reshape(size, -1), error


def _validated(phi: Array, y: Array, sizes: Array) -> Array:
    """The error for each set of features, penalty and output, on stretches that are left out.

    Leaving single steps out would be no test, since their neighbours are almost the same.
    """
    gram, moments = phi.T @ phi, phi.T @ y
    losses = np.zeros((len(sizes), len(_PENALTIES), y.shape[1]))
    for x, truth in zip(np.array_split(phi, _N_FOLDS), np.array_split(y, _N_FOLDS)):
        rest, products = gram - x.T @ x, moments - x.T @ truth
        for i, n in enumerate(sizes):
            values, vectors = np.linalg.eigh(rest[:n, :n])
            z, rotated = x[:, :n] @ vectors, vectors.T @ products[:n]
            for j, penalty in enumerate(_PENALTIES):
                errors = truth - z @ (rotated / (np.maximum(values, 0)[:, None] + penalty))
                losses[i, j] += np.abs(errors).sum(axis=0)
    return losses + 1e-9 * np.abs(y).sum(axis=0)
