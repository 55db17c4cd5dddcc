"""Finding the best gains on a compiled model: by its gradient, or by CMA-ES where it has none."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from .._experience import Budget
from .._maths.evolution import Evolution
from .._models.compiled import CompiledModel
from .._utils import Array

_FIRST_STEP = 0.1  # of the spread of the logged actions
_N_GRADIENTS = 20  # in a round, after which the terms are whitened again
_LEAST_GAIN, _LEAST_ROUGH_GAIN = 0.003, 0.02  # of the cost, in a round that is followed by another
_RIDGE = 1e-4  # on the correlations of the terms
_POPULATION, _RADIUS = 16, 0.3  # of CMA-ES; the radius is in typical gaps between two choices
_N_GUESSES = 256
# In spreads of the logged actions, a guess's gains are up to so many times larger or smaller than
# 1, and its constant is about that large. It reads between these shares of the terms.
_RANGE_OF_GUESSES, _GUESSED_CONSTANT, _SHARES_READ = 10.0, 0.5, (0.1, 0.8)


@dataclass
class Search:
    """Improves a matrix of gains on a model, whose episodes it cuts to ``n_steps``."""

    model: CompiledModel
    n_steps: int
    spread: Array  # of each logged action, as a column in the units of the gains
    # The share of the cost that is added for a gain by which a term's typical deviation moves an
    # action by its own. It is squared, so only very large gains feel it.
    price_of_gains: float
    budget: Budget
    directions: Array  # orthonormal columns, along which a row of gains may change
    n_more: float = 0  # further episode lengths, whose steps cost what the late ones do

    def costs(self, gains: Array) -> Array:
        """Return the cost of each of some policies, with the price of its gains."""
        costs = sum(share * self.model.costs(gains, n) for n, share in self._parts())
        costs = np.nan_to_num(costs, nan=np.inf, posinf=np.inf)
        if self.model.policy.of_memory.actions.groups:  # only the ratios of a choice's gains count
            return costs
        return costs * (1 + np.sign(costs) * self._price(gains)[0])

    def _parts(self) -> list[tuple[int, float]]:
        """Return lengths of runs, and the share that the mean cost of each has in the total."""
        n, n_early = self.n_steps, 3 * self.n_steps // 4
        if not (self.n_more and n_early):
            return [(n, 1.0)]
        rate = self.n_more / (n - n_early)
        return [(n, 1 + rate * n), (n_early, -rate * n_early)]

    def best_of(self, policies: list[Array]) -> Array:
        return policies[self.costs(np.array(policies)).argmin()]

    def _price(self, gains: Array) -> tuple[Array, Array]:
        """Return it with its gradient. Large gains rest on details that may be wrong."""
        slopes = self.price_of_gains * gains / self.spread**2
        slopes[..., -1] = 0
        return np.sum(slopes * gains, axis=(-2, -1)), 2 * slopes

    def _axes(self, gains: Array) -> Array:
        """Return directions for a row of gains, along which a unit step moves an output by 1.

        They undo the correlation of the terms, such as that of a measurement with its set point.
        """
        seen = self.model.visited(gains, self.n_steps) @ self.directions
        # Without the price, a term that hardly varies would get steps whose price swamps the cost.
        moments = seen.T @ seen / len(seen) + self.price_of_gains * np.eye(seen.shape[1])
        sizes = np.sqrt(moments.diagonal())
        variances, axes = np.linalg.eigh(moments / np.outer(sizes, sizes))
        return (axes / np.sqrt(variances.clip(0) + _RIDGE) / sizes[:, None]).T @ self.directions.T

    def projected(self, gains: Array) -> Array:
        """Return the nearest gains that lie along the ``directions``."""
        return gains @ self.directions @ self.directions.T

    def guesses(self, n: int, rng: np.random.Generator) -> Array:
        """Return the best ``n`` of many random policies, which differ in size and in sparsity.

        A descent from no gains at all can end where it began: an actuator that rests at its limit
        gives no gradient, and nor does a plant that must first move the wrong way.
        """
        blank = np.zeros((len(self.spread), len(self.model.policy.inputs)))
        sizes = np.sqrt(np.mean(self.model.visited(blank, self.n_steps) ** 2, axis=0))
        scales = _RANGE_OF_GUESSES ** rng.uniform(-1, 1, (_N_GUESSES, 1, 1)) / np.maximum(sizes, 1)
        scales *= rng.random(scales.shape) < rng.uniform(*_SHARES_READ, (_N_GUESSES, 1, 1))
        scales[..., -1], shape = _GUESSED_CONSTANT, (_N_GUESSES, *blank.shape)
        gains = self.projected(self.spread * scales * rng.standard_normal(shape))
        return gains[np.argsort(self.model.costs(gains, self.n_steps, 0))[:n]]

    def descend(self, gains: Array, n_rounds: int, is_rough: bool) -> Array:
        """Run L-BFGS until a round gains little. A rough round meets only one member."""
        for i in range(n_rounds):
            gains, gain = self._one_round(gains, i if is_rough else None)
            if gain < (_LEAST_ROUGH_GAIN if is_rough else _LEAST_GAIN):
                break
        return gains

    def _one_round(self, start: Array, block: int | None) -> tuple[Array, float]:
        axes, tried, unit = _FIRST_STEP * self._axes(start), list[tuple[float, Array]](), 0.0

        def loss(x: Array) -> tuple[float, Array]:
            """It grows as the logarithm of the cost, so that a runaway cannot swamp it."""
            nonlocal unit
            self.budget.check_time()
            gains = start + self.spread * x.reshape(len(start), -1) @ axes
            cost, gradient = 0.0, 0 * gains
            for n, share in self._parts():
                own, slopes = self.model.cost_and_gradient(gains, n, block)
                cost, gradient = cost + share * own, gradient + share * slopes
            if not np.isfinite(cost):
                return 1e3, 0 * x
            unit, (price, slopes) = unit or 1e-3 * abs(cost) + 1e-30, self._price(gains)
            tried.append((np.arcsinh(cost / unit) + price, gains))
            gradient = (self.spread * (gradient / np.hypot(cost, unit) + slopes) @ axes.T).ravel()
            is_chaotic = not np.abs(gradient).max() < 1e20
            return tried[-1][0], 0 * x if is_chaotic else gradient

        options = {"maxfun": _N_GRADIENTS, "maxls": 8, "ftol": 1e-5, "maxcor": _N_GRADIENTS}
        with np.errstate(all="ignore"):
            minimize(
                loss, np.zeros(len(start) * len(axes)), jac=True, method="L-BFGS-B", options=options
            )
        least, best = min(tried, key=lambda each: each[0], default=(0.0, start))
        return best, tried[0][0] - least if tried else 0.0

    def evolve(self, start: Array, n_generations: int, rng: np.random.Generator) -> Array:
        """Run CMA-ES. Each generation meets the scenarios of another member."""
        axes, outputs = self._axes(start), self.model.visited(start, self.n_steps) @ start.T
        radius = _RADIUS * (np.abs(outputs - outputs.mean(axis=1, keepdims=True)).mean() or 1.0)
        shape, size = (len(start), len(axes)), len(start) * len(axes)
        evolution, gains = Evolution(np.eye(size)), start
        for generation in range(n_generations):
            self.budget.check_time()
            steps = evolution.power(0.5, rng.standard_normal((_POPULATION, size)))
            population = gains + radius * steps.reshape(-1, *shape) @ axes
            costs = self.model.costs(population, self.n_steps, generation)
            step, factor = evolution.adapt(steps[np.argsort(costs)])
            gains, radius = gains + radius * step.reshape(shape) @ axes, radius * factor
        return self.best_of([start, gains])

    def without(self, gains: Array, term: int) -> Array:
        """Set a term's gains to 0. The other terms take over what they can, by least squares."""
        seen = self.model.visited(gains, self.n_steps)
        others = gains.any(axis=0) & (np.arange(gains.shape[1]) != term)
        weights = np.linalg.lstsq(seen[:, others], seen[:, term], rcond=1e-4)[0]
        smaller = gains * others
        smaller[:, others] += np.outer(gains[:, term], weights)
        return smaller
