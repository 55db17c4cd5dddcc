"""Radial and Fourier bases."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from .._maths import mean_and_std, reciprocal, whiten
from .._parameters import Count, Positive, Seed, check_parameters
from .._policies import Transform
from .._utils import Array, check_matrix, check_size
from ._step import N_SAMPLES, ObservationTransformer


@dataclass(eq=False, repr=False)
class _Basis(ObservationTransformer):
    n_components: Count = 100
    _: KW_ONLY
    length_scale: Positive = 1.0
    random_state: Seed = None

    def _check_parameters(self) -> int:
        check_parameters(self)
        check_size("n_components", self.n_components, "features", "Use fewer features.")
        return N_SAMPLES

    def _whiten(self, X: Array) -> Array:
        check_matrix("the basis", self.n_components, X.shape[1], "Use fewer features.")
        self.mean_, self.scale_ = mean_and_std(X)
        return whiten(X, self.mean_, self.scale_)

    def _measure(self, X: Array) -> None:
        # Policies divide by this, so that a step size means the same for any number of features.
        features = self._as_function()(X[:: 1 + len(X) // 256])
        self._unit = float(np.sqrt((features**2).sum(axis=1).mean() / 16))


class RBFFeatures(_Basis):
    """Gaussian radial basis functions (RBFs), centred among the observations seen in ``fit``.

    Feature ``i`` is ``exp(-|u - centers_[i]|**2 / (2 * width_**2))``, where ``u`` is the
    standardised observation. The centres are first chosen far apart, and then refined by a step of
    k-means.

    Parameters
    ----------
    n_components : int, default=100
        The number of basis functions.
    length_scale : float, default=1.0
        A factor on the width of the basis functions, which is otherwise set by the spacing of the
        centres. Raise it for a smoother policy.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampling and the centres.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        ``u = (x - mean_) / scale_``. A component that never varied has scale 0 and is ignored.
    centers_ : ndarray of shape (n_components, n_features)
        The centres, in the standardised coordinates ``u``.
    width_ : float
        The width of the basis functions, in the standardised coordinates ``u``.

    Examples
    --------
    >>> from sklpg.features import RBFFeatures
    >>> RBFFeatures(n_components=20).fit("Pendulum-v1").transform([[1.0, 0.0, 0.0]]).shape
    (1, 20)
    """

    def _fit(self, X: Array, rng: np.random.Generator) -> None:
        u = self._whiten(X)
        u = u[rng.permutation(len(u))[: max(1024, 2 * self.n_components)]]
        # Each next centre is the point farthest from those so far: a grid on the data's shape.
        chosen, distance, norms = [0], np.full(len(u), np.inf), (u * u).sum(axis=1)
        for _ in range(self.n_components - 1):
            last = chosen[-1]
            np.minimum(distance, norms - u.dot(2 * u[last]) + norms[last], out=distance)
            chosen.append(int(distance.argmax()))
        nearest = vq(u, u[chosen], check_finite=False)[0]
        sums = u[chosen]
        np.add.at(sums, nearest, u)
        self.centers_ = sums / (1 + np.bincount(nearest, minlength=len(sums)))[:, None]
        gaps = cdist(self.centers_[:256], self.centers_)
        gaps = np.where(gaps > 1e-9, gaps, np.inf).min(axis=1)
        spacing = np.median(gaps) if np.isfinite(gaps).all() else 1.0
        self.width_ = float(self.length_scale * 1.5 * spacing)
        self._measure(X)

    def _as_function(self) -> Transform:
        slopes, offsets = radial_terms(self.centers_ / self.width_)
        factor = reciprocal(self.scale_) / self.width_
        return partial(radial, slopes=slopes, offsets=offsets, mean=self.mean_, factor=factor)


class FourierFeatures(_Basis):
    """Cosines of random projections of the observation (Rahimi and Recht, 2007).

    Feature ``i`` is ``cos(x @ frequencies_[:, i] + phases_[i])``. Unlike RBF features, they do not
    vanish far from the observations seen in ``fit``, and they suit observations with many
    dimensions.

    Parameters
    ----------
    n_components : int, default=100
        The number of cosines.
    length_scale : float, default=1.0
        A factor on the wavelengths, which are otherwise set by the spread of the observations.
        Raise it for a smoother policy.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampling and the projections.

    Attributes
    ----------
    frequencies_ : ndarray of shape (n_features, n_components)
        In the observations' own units.
    phases_ : ndarray of shape (n_components,)
        In radians.

    Examples
    --------
    >>> from sklpg.features import FourierFeatures
    >>> FourierFeatures(n_components=20).fit("Pendulum-v1").transform([[1.0, 0.0, 0.0]]).shape
    (1, 20)
    """

    def _fit(self, X: Array, rng: np.random.Generator) -> None:
        self._whiten(X)
        length = self.length_scale * max(1, int((self.scale_ > 0).sum())) ** 0.5 / 1.5
        directions = rng.standard_normal((X.shape[1], self.n_components))
        self.frequencies_ = directions * reciprocal(self.scale_)[:, None] / length
        self.phases_ = rng.uniform(0, 2 * np.pi, self.n_components) - self.mean_ @ self.frequencies_
        self._measure(X)

    def _as_function(self) -> Transform:
        return partial(cosines, frequencies=self.frequencies_, phases=self.phases_)


def radial(x: Array, slopes: Array, offsets: Array, mean: Array, factor: Array) -> Array:
    """``exp(-|u - c|**2 / 2)`` for ``u = (x - mean) * factor``; see `radial_terms`."""
    u = (x - mean) * factor
    exponent = np.concatenate([u, u * u], axis=1).dot(slopes)
    exponent += offsets
    return np.exp(np.maximum(exponent, -60.0, out=exponent), out=exponent)  # underflow is slow


def radial_terms(centres: Array) -> tuple[Array, Array]:
    """The slopes and offsets that `radial` takes, so that one product gives all the distances."""
    slopes = np.vstack([centres.T, np.full(centres.T.shape, -0.5)])
    return slopes, -0.5 * (centres**2).sum(axis=1)


def cosines(x: Array, frequencies: Array, phases: Array) -> Array:
    angles = x.dot(frequencies)
    angles += phases
    return np.cos(angles, out=angles)
