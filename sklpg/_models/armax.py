"""Small ARMAX models of one signal, weighed by their evidence (Ljung, 1999; MacKay, 1992).

A few closed-loop traces cannot pin down many weights, and least squares takes a sensor's noise for
quick dynamics. So each model here has a few lags, a dead time, and a model of its noise.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.sparse import diags, identity
from scipy.special import log_ndtr

from .._utils import Array

_POLES = 0.5, 0.75, 0.9  # of the moving average that a sensor's noise becomes in the regression
_DRIFTS = 0.0, 0.1  # of a load in one step, beside the noise
_LOAD, _OPENING = 1e4, 1e2  # times the noise's variance: of an episode's load, and its first steps
_OUTLIER = 4.0  # in typical residuals
_N_SMALL_SIZES, _N_REWEIGHTINGS = 5, 3  # of the models that look for outliers; and their rounds
_EXACT = 1e-4  # of a typical change, which is the least that the noise is taken for


class Noise(NamedTuple):
    """A moving average with an ``order``-fold pole, a load in each episode, and its drift."""

    order: int
    pole: float
    drift: float

    def whitened(self, x: Array, t: Array) -> tuple[Array, float]:
        """Return rows with independent noise, and the logarithm of its covariance's determinant.

        ``t`` counts the rows since a run began. The changes from row to row have a banded
        covariance, so the time grows only in proportion to the rows.
        """
        n, goes_on = len(t), 1.0 * (t[1:] > 0)
        change, average = identity(n) - diags(goes_on, -1), identity(n)
        for _ in range(self.order):
            average = average @ (identity(n) - self.pole * diags(goes_on, -1))
        noise = average @ average.T + diags(_OPENING * (t < 2))
        drift = (self.drift * (1 - self.pole) ** self.order) ** 2
        covariance = change @ noise @ change.T + diags(np.where(t, drift, _LOAD))
        bands = [np.pad(covariance.diagonal(-k), (0, k)) for k in range(self.order + 2)]
        root = cholesky_banded(np.array(bands), lower=True)
        return dtbtrs(root, change @ x, uplo="L")[0], 2 * float(np.log(root[0]).sum())


NOISES = [Noise(0, 0.0, x) for x in _DRIFTS] + [Noise(*x) for x in product((1, 2), _POLES, _DRIFTS)]


class Posterior(NamedTuple):
    """Of the weights of one model. ``loss`` is twice its negative logarithmic evidence."""

    loss: float
    columns: Array
    mean: Array
    root: Array  # of their covariance
    noise: Noise


def posteriors(
    x: Array, y: Array, t: Array, forms: list[Array], gain: Array, resolution: float, n_best: int
) -> list[Posterior]:
    """Return the best models of ``y``, each on the columns of ``x`` that one of the forms lists.

    Each weight's prior is standard normal. Any ``gain`` adds up weights whose sum must be positive.
    A step of the sensor's ``resolution`` is no outlier.
    """
    both, floor = np.column_stack([x, y]), (_EXACT * y.std()) ** 2 + 1e-30
    whitened = {noise: noise.whitened(both, t) for noise in NOISES}
    groups = [np.array([x for x in forms if len(x) == n]) for n in sorted(set(map(len, forms)))]

    def best(shares: Array, groups: list[Array]) -> list[Posterior]:
        found = []
        for noise, (z, logarithm) in whitened.items():
            gram = (z.T * shares) @ z
            for columns in groups:
                losses, means, roots = _fitted(gram, columns, len(y), floor, gain)
                for i in np.argsort(losses)[:n_best]:
                    found.append(
                        Posterior(losses[i] + logarithm, columns[i], means[i], roots[i], noise)
                    )
        return sorted(found, key=lambda each: each.loss)[:n_best]

    # A large model could explain a jump of the load by some far lag, so small ones find outliers.
    shares = np.ones(len(y))
    first = best(shares, groups[:_N_SMALL_SIZES])[0]
    z = whitened[first.noise][0][:, np.append(first.columns, -1)]
    for _ in range(_N_REWEIGHTINGS):
        means = _fitted(
            (z.T * shares) @ z, np.arange(len(first.columns))[None], len(y), floor, np.zeros(0)
        )[1]
        sizes = np.abs(z[:, -1] - z[:, :-1] @ means[0])
        shares = (
            1
            / np.maximum(
                sizes / (_OUTLIER * max(1.5 * np.median(sizes), floor**0.5, resolution / 2)), 1
            )
            ** 2
        )
    return best(shares, groups)


def _fitted(
    gram: Array, columns: Array, n_rows: int, floor: float, gain: Array
) -> tuple[Array, Array, Array]:
    """Return the loss, the mean and the root of the covariance, for each row of columns."""
    own, moments = gram[columns[:, :, None], columns[:, None]], gram[columns, -1]
    values, vectors = np.linalg.eigh(own)
    values, rotated = values.clip(0), np.einsum("nij,ni->nj", vectors, moments)
    variance = np.full((len(columns), 1), floor)
    for _ in range(3):
        weights = rotated / (values + variance)
        squares = gram[-1, -1] - np.sum(weights * (2 * rotated - values * weights), axis=1)
        n_free = n_rows - np.sum(values / (values + variance), axis=1)
        variance = np.maximum(squares / np.maximum(n_free, 1), floor)[:, None]
    precisions = 1 + values / variance
    losses = n_rows * np.log(variance[:, 0]) + squares.clip(0) / variance[:, 0]
    losses += np.sum(weights**2 + np.log(precisions), axis=1)
    if gain.any():
        along = np.einsum("nij,ni->nj", vectors, gain[columns])
        deviation = np.sqrt(np.sum(along**2 / precisions, axis=1)) + 1e-30
        losses -= 2 * log_ndtr(np.sum(along * weights, axis=1) / deviation).clip(-20)
    means = np.einsum("nij,nj->ni", vectors, weights)
    return losses, means, vectors / precisions[:, None] ** 0.5


def draws(
    models: list[Posterior], n_pairs: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Give the columns and the weights of pairs of models, each as often as its evidence says."""
    chances = np.exp((models[0].loss - np.array([x.loss for x in models])) / 2).cumsum()
    for i in chances.searchsorted((np.arange(n_pairs) + 0.5) / n_pairs * chances[-1]):
        offset = models[i].root @ rng.standard_normal(len(models[i].mean))
        yield from ((models[i].columns, models[i].mean + sign * offset) for sign in (1, -1))
