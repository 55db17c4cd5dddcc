"""Gaussian processes on what some policies have scored, and the policy to try next."""

from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from .._utils import Array
from .returns import standardize

_MOST_LENGTHS = 20  # beyond this many numbers, all share one length scale
_N_CANDIDATES = 256
_NOISE, _LEAST_NOISE = 0.01, 1e-4  # as shares of the returns' variance
_SPREADS = 1.0, 2.0  # of the priors on the logarithms of a length scale and of the noise


class Surrogate:
    """One process for the returns, and one for how far a cost is from its limit.

    ``radius`` is that of the first trust region, from which the length scales get their prior.
    ``scales`` holds the logarithms of the length scales and of the noise. They are fitted to the
    returns unless they are given. While no point is within the limit, the cost is the objective.
    """

    def __init__(
        self,
        points: Array,
        returns: Array,
        costs: Array,
        limit: float | None,
        radius: float,
        scales: Array | None = None,
        use_ranks: bool = True,
    ) -> None:
        self.points = points
        self.is_within = np.full(len(points), True) if limit is None else costs <= limit
        values = returns if self.is_within.any() else -costs
        # Normal scores (Salinas et al., 2020), so that an unstable policy cannot flatten the rest.
        values = ndtri(rankdata(values) / (len(values) + 1)) if use_ranks else values
        self.of_returns = _process(points, values := standardize(values), radius, scales)
        self.scales, self.of_costs = self.of_returns.kernel_.theta, None
        if limit is not None and self.is_within.any():
            margins = (
                ((costs - limit) / abs(limit)).clip(-1, 1) if limit else 1 - 2.0 * (costs <= 0)
            )
            self.of_costs = _process(points, margins, radius, self.scales)
        # The first point wins a tie, so that a start stays until something does better.
        means = self.of_returns.predict(points) if values.any() else values
        self.best = int(np.argmax(np.where(self.is_within | ~self.is_within.any(), means, -np.inf)))
        self.level = means[self.best]

    def candidates(self, radius: float, rng: np.random.Generator) -> Array:
        """Points of the trust region, a box around the best that is longer where returns are flat.

        That is as in Eriksson et al. (2019).
        """
        lengths = np.exp(self.scales[:-1] - self.scales[:-1].mean())
        steps = rng.uniform(-1, 1, (_N_CANDIDATES, self.points.shape[1]))
        sizes = rng.uniform(0.2, 1, (_N_CANDIDATES, 1))
        return self.points[self.best] + radius * lengths * sizes * steps

    def expected(self, points: Array) -> tuple[Array, Array]:
        """The means and the deviations of their scores."""
        return _without_noise(self.of_returns, points)

    def most_promising(self, candidates: Array) -> Array:
        """By the expected improvement, among those whose cost is likely to be within the limit."""
        gains = expected_improvement(*self.expected(candidates), self.level)
        if self.of_costs:
            mean, std = _without_noise(self.of_costs, candidates)
            gains = np.where(mean + 2 * std <= 0, gains, -(mean + 2 * std))
        return candidates[gains.argmax()]


def expected_improvement(mean: Array, std: Array, level: float) -> Array:
    """The mean of ``max(x - level, 0)``, for a normal ``x`` (Jones et al., 1998)."""
    z = (mean - level) / std
    return std * (z * ndtr(z) + np.exp(-(z**2) / 2) / (2 * np.pi) ** 0.5)


def _without_noise(process: Any, points: Array) -> tuple[Array, Array]:
    """The mean and the deviation of the function itself. Noise is no reason to try a point."""
    mean, std = process.predict(points, return_std=True)
    return mean, np.sqrt(np.maximum(std**2 - process.kernel_.k2.noise_level, 1e-12))


def _process(points: Array, values: Array, radius: float, scales: Array | None) -> Any:
    """The prior's length scales grow with the root of the dimension (Hvarfner et al., 2024)."""
    d = points.shape[1]
    length = radius / 2 * d**0.5
    lengths = np.full(d, length) if 1 < d <= _MOST_LENGTHS else length
    # The priors keep the optimiser off these bounds, where scikit-learn would warn.
    kernel = Matern(lengths, (1e-30, 1e30), nu=2.5) + WhiteKernel(_NOISE, (1e-30, 1e30))
    if scales is not None:
        kernel.theta = scales
    optimizer = partial(_most_probable, kernel.theta) if scales is None else None
    process = GaussianProcessRegressor(kernel, alpha=_LEAST_NOISE, optimizer=optimizer)
    return process.fit(points, values)


def _most_probable(prior: Array, loss: Any, start: Array, bounds: Any) -> tuple[Array, float]:
    """An optimiser for scikit-learn, which adds normal priors to its negative log likelihood."""
    spreads = np.repeat(_SPREADS, [len(prior) - 1, 1])

    def with_priors(z: Array) -> tuple[float, Array]:
        value, slope = loss(prior + spreads * z)
        return value + z @ z / 2, spreads * slope + z

    options = {"maxfun": 8, "ftol": 1e-2}
    found = minimize(
        with_priors, 0 * start, jac=True, bounds=[(-4, 4)] * len(start), options=options
    )
    return prior + spreads * found.x, found.fun
