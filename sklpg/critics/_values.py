"""The features of a critic."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._maths import mean_and_std, reciprocal, ridge, single_precision_dot
from .._storage import stored
from .._utils import Array, in_blocks

_ALL_PRODUCTS = 8  # above this many components, the quadratic terms are the squares alone


@stored("value_basis")
@dataclass(eq=False)
class ValueBasis:
    """A constant, the whitened observation, its quadratic terms, and random cosines.

    Quadratic terms make a regulator's value exact, and the cosines take care of the rest.
    """

    indicators: Array
    mean: Array
    std: Array
    frequencies: Array

    def __post_init__(self) -> None:
        numbers = np.flatnonzero(~self.indicators)
        i, j = np.triu_indices(len(numbers)) if len(numbers) <= _ALL_PRODUCTS else (..., ...)
        self._left, self._right = numbers[i], numbers[j]
        self._factor = reciprocal(self.std)[:, None]
        self.size = 1 + len(self.mean) + len(self._left) + len(self.frequencies)

    @classmethod
    def around(
        cls, obs: Array, indicators: Array, n_cosines: int, rng: np.random.Generator
    ) -> "ValueBasis":
        d = obs.shape[1]
        frequencies = rng.standard_normal((n_cosines, 1 + d))
        frequencies[:, 1:][:, ~indicators] *= 1.5 / np.sqrt(d)
        frequencies[:, 0] = rng.uniform(0, 2 * np.pi, n_cosines)
        blank = cls(indicators, np.zeros(d), np.zeros(d), frequencies.astype(np.float32))
        return blank.moved_to(obs, always=True)

    def moved_to(self, obs: Array, always: bool = False) -> "ValueBasis":
        """A basis whitened for ``obs``, or this one if it still fits them."""
        mean, std = mean_and_std(obs)
        mean[self.indicators], std[self.indicators] = 0.0, 1.0
        std = np.where(std > 0, std, self.std)
        fits = (np.abs(mean - self.mean) <= self.std) & (std <= 1.5 * self.std)
        if not always and np.all((fits & (self.std <= 2 * std)) | (std == 0)):
            return self
        return replace(self, mean=mean, std=std)

    def __call__(self, obs: Array) -> Array:
        """A row per observation. Single precision is ample for values, and much faster."""
        d, n_cosines = len(self.mean), len(self.frequencies)
        chi = np.empty((self.size, len(obs)), np.float32)
        chi[0] = 1
        x = chi[1 : 1 + d]
        x[:] = np.minimum(np.maximum((obs - self.mean).T * self._factor, -1e6), 1e6)
        squares, waves = chi[1 + d : self.size - n_cosines], chi[self.size - n_cosines :]
        np.multiply(x[self._left], x[self._right], out=squares)
        np.cos(np.matmul(self.frequencies, chi[: 1 + d], out=waves), out=waves)
        return chi.T


@stored("value_function")
@dataclass(eq=False)
class ValueFunction:
    """Weights on a `ValueBasis`."""

    basis: ValueBasis
    weights: Any = None

    def __post_init__(self) -> None:
        if self.weights is None:
            self.weights = np.zeros(self.basis.size)

    def __call__(self, obs: Array) -> Array:
        return in_blocks(self._values, self.basis.size, obs)

    def _values(self, obs: Array) -> Array:
        return single_precision_dot(self.basis(obs), self.weights)

    def follow(self, obs: Array) -> Array:
        """The features of ``obs``. If they need new whitening, the values are carried over."""
        moved = self.basis.moved_to(obs)
        chi = moved(obs)
        if moved is not self.basis:
            self.basis, self.weights = moved, _regress(chi, self(obs))
        return chi


def _regress(chi: Array, y: Array) -> Array:
    weights = ridge(chi, y - y.mean(), 1e-3)
    weights[0] += y.mean()
    return weights


@stored("baseline")
@dataclass(eq=False)
class Baseline:
    """A ridge regression on a `ValueBasis`. It predicts 0 until it is fitted."""

    function: Any = None
    limits: Any = None  # quadratic terms extrapolate badly

    def fit(self, x: Array, y: Array, rng: np.random.Generator) -> None:
        basis = ValueBasis.around(x, np.zeros(x.shape[1], bool), 32, rng)
        self.function = ValueFunction(basis, _regress(basis(x), y))
        self.limits = [float(y.min()), float(y.max())]

    def predict(self, x: Array) -> Array:
        return (
            np.zeros(len(x)) if self.function is None else np.clip(self.function(x), *self.limits)
        )
