"""The search distribution of CMA-ES, with the constants of Hansen's tutorial (2016)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._storage import stored
from .._utils import Array


@stored("evolution")
@dataclass(eq=False)
class Evolution:
    """A covariance, or only its diagonal, and two evolution paths. The caller has the radius."""

    covariance: Array
    path: Any = 0.0  # of the mean
    isotropic_path: Any = 0.0  # the same, whitened by the covariance
    generation: int = 0

    def power(self, exponent: float, rows: Array) -> Array:
        """Rows times a power of the covariance."""
        if self.covariance.ndim == 1:
            return rows * self.covariance**exponent
        values, vectors = np.linalg.eigh(self.covariance)
        return rows @ vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent @ vectors.T

    def adapt(self, steps: Array) -> tuple[Array, float]:
        """From steps in order, best first, to the mean's step and the factor for the step size."""
        (size, n), full = steps.shape, self.covariance.ndim == 2
        raw = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
        good, bad = np.maximum(raw, 0), np.minimum(raw, 0)
        good, bad = good / good.sum(), bad / -bad.sum()
        mu = 1 / (good @ good)
        c_sigma, c_c = (mu + 2) / (n + mu + 5), (4 + mu / n) / (n + 4 + 2 * mu / n)
        damping = 1 + c_sigma + 2 * max(0, np.sqrt((mu - 1) / (n + 1)) - 1)
        faster = 1 if full else (n + 2) / 3  # Ros and Hansen (2008)
        c_1 = faster * 2 / ((n + 1.3) ** 2 + mu)
        c_mu = min(1 - c_1, faster * 2 * (mu - 1.75 + 1 / mu) / ((n + 2) ** 2 + mu))
        bad *= min(1 + c_1 / c_mu, 1 + 2 / (bad @ bad) / (mu + 2), (1 - c_1 - c_mu) / (n * c_mu))

        self.generation += 1
        step, white = good @ steps, self.power(-0.5, steps)
        self.isotropic_path = _follow(self.isotropic_path, good @ white, c_sigma, mu)
        length = np.linalg.norm(self.isotropic_path) / (
            n**0.5 * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        )
        calm = length / np.sqrt(1 - (1 - c_sigma) ** (2 * self.generation)) < 1.4 + 2 / (n + 1)
        self.path = _follow(self.path, calm * step, c_c, mu)

        rows = np.vstack([self.path, steps])
        weights = np.append(c_1, c_mu * (good + bad * n / (white**2).sum(axis=1)))
        kept = 1 - c_1 * (1 - (not calm) * c_c * (2 - c_c)) - c_mu * (1 + bad.sum())
        news = (rows.T * weights) @ rows if full else weights @ rows**2
        self.covariance = kept * self.covariance + news
        return step, float(np.exp(min(c_sigma / damping * (length - 1), 1)))


def _follow(path: Array, step: Array, rate: float, mu: float) -> Array:
    return (1 - rate) * path + np.sqrt(rate * (2 - rate) * mu) * step
