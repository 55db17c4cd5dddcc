"""Decorrelated features, on which the small difference of two large signals has its own weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._storage import stored
from .._utils import Array

MOST_DECORRELATED = 64  # features; the cost of each step grows with their square
_FLOOR = 0.005  # on eigenvalues, so that a signal that only repeats another is not blown up


@stored("correlation")
@dataclass(frozen=True, eq=False)
class Correlation:
    """The correlation matrix of a policy's features, with its symmetric square roots.

    Symmetric roots change little from one update to the next, so what a learner remembers about
    each weight stays valid. They have a last row and column for the constant feature.
    """

    matrix: Array

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self.matrix)
        padded = np.eye(len(values) + 1)
        padded[:-1, :-1] = vectors
        return np.append(np.sqrt((values.clip(0) + _FLOOR) / (1 + _FLOOR)), 1.0), padded

    @cached_property
    def root(self) -> Array:
        sizes, vectors = self._spectrum
        return (vectors * sizes) @ vectors.T

    @cached_property
    def inverse_root(self) -> Array:
        sizes, vectors = self._spectrum
        return (vectors / sizes) @ vectors.T

    def following(self, moments: Array, rate: float) -> tuple["Correlation", Array]:
        """Move towards new second moments, given in units of the present deviations.

        The result is the new correlation, and a factor for each deviation. The shape is averaged
        arithmetically, so that batches with one set point each add up to a range of them. The
        overall size is averaged geometrically, which soon forgets a batch that blew up.
        """
        squares = np.diag(moments)
        varied = squares > 1e-12
        if not varied.any():
            return self, np.ones(len(squares))
        size = squares[varied].mean()
        blend = self.matrix + rate * (moments / size + np.diag(~varied) - self.matrix)
        factors = np.sqrt(np.diag(blend))
        correlation = Correlation(blend / np.outer(factors, factors))
        return correlation, np.where(varied, factors * size ** (rate / 2), 1.0)
