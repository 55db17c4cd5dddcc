"""A reward that falls with the distance from a goal, as those of control tasks mostly do."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from .._experience import Budget
from .._maths import mean_and_std, reciprocal, ridge
from .._storage import stored
from .._utils import Array

_MOST_ROWS, _MOST_WEIGHTS, _MOST_ITERATIONS = 900, 200, 25
_SHAPES = (2, False), (1, False), (2, True)  # the power, and whether the reward levels off
_ROUNDING, _ROUNDING_FOR_SLOPES = 1e-3, 1e-2  # of the kink of an absolute value
_EXACT = 1e-4  # of the rewards' spread, as a rounded table leaves


@stored("distance")
@dataclass(eq=False)
class Distance:
    """``top - unit * level(sum(|errors| ** power))``, for errors that are linear in the inputs.

    ``level(s)`` is ``(1 - exp(-bend * s)) / bend``, or ``s`` itself where ``bend`` is 0. Few
    numbers fix this, and it places the goal more exactly than a general regression does.
    """

    columns: Array  # of the inputs
    weights: Array  # from those and a constant to the errors
    power: int
    bend: float
    top: float
    unit: float

    @classmethod
    def of(
        cls,
        x: Array,
        rewards: Array,
        choices: list[Array],
        fewest_errors: int,
        rng: np.random.Generator,
        budget: Budget,
    ) -> "Distance":
        """The shape that fits best, on the best of some choices of columns."""
        rows = rng.permutation(len(x))[:_MOST_ROWS]
        top, (mean, std) = rewards.max(), mean_and_std(x[rows])
        unit = np.quantile(top - rewards[rows], 0.75) or np.ptp(rewards)
        x = np.column_stack([(x[rows] - mean) * reciprocal(std), np.ones(len(rows))])
        costs, fits = (top - rewards[rows]) / unit, []
        # A good policy meets the small costs, so these must be right.
        shares = ((costs + np.quantile(costs, 0.4) + 1e-6) * (1 + costs)) ** -0.5
        for power, bends in _SHAPES:
            budget.check_time()
            guesses = [_guess(x, np.r_[c, -1], costs, power, bends, fewest_errors) for c in choices]
            fit, loss = _refined(min(guesses, key=lambda g: g[1])[0], x, costs, shares)
            fits.append((loss * (1 + 0.1 * bends), fit))  # a bend must earn its place
        best = min(fits, key=lambda fit: fit[0])[1]
        columns = best.columns[:-1]
        slopes = best.weights[:-1] * reciprocal(std[columns])[:, None]
        weights = np.vstack([slopes, best.weights[-1] - mean[columns] @ slopes])
        return cls(columns, weights, best.power, best.bend, top + unit * best.top, unit)

    @classmethod
    def of_single_terms(
        cls, x: Array, rewards: Array, columns: Array, terms: Array
    ) -> "Distance | None":
        """A weighted sum of the squares or of the sizes of some terms, if that is exact.

        ``terms`` leads from those columns to them. Few steps fix such a sum, where they would leave
        the directions of general errors open.
        """
        values = x[-_MOST_ROWS:, columns] @ terms
        rewards = rewards[-_MOST_ROWS:]
        for power in (2, 1) if len(rewards) > 3 * terms.shape[1] else ():
            sizes = np.abs(values) ** power
            mean, std = mean_and_std(sizes)
            weights, missed = nnls((sizes - mean) * reciprocal(std), rewards.mean() - rewards)
            if missed < _EXACT * np.linalg.norm(rewards - rewards.mean()):
                is_used, unit = weights > 1e-9 * weights.max(), float(rewards.std())
                weights *= reciprocal(std)
                slopes = (terms * (weights / unit) ** (1 / power))[:, is_used]
                top = float(rewards.mean() + mean[is_used] @ weights[is_used])
                return cls(columns, np.vstack([slopes, 0 * slopes[0]]), power, 0.0, top, unit)
        return None

    def __call__(self, x: Array) -> Array:
        errors = x[:, self.columns].dot(self.weights[:-1]) + self.weights[-1]
        return self.top - self.unit * self.level(self.sizes(errors, _ROUNDING))[:, None]

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The rewards and their derivatives by the inputs, with kinks rounded for an optimiser."""
        errors = x[:, self.columns].dot(self.weights[:-1]) + self.weights[-1]
        sizes, slopes = self.sizes(errors, _ROUNDING_FOR_SLOPES), np.zeros(x.shape)
        by_errors = self.by_errors(errors, sizes, _ROUNDING_FOR_SLOPES)
        slopes[:, self.columns] = by_errors.dot(-self.unit * self.weights[:-1].T)
        return self.top - self.unit * self.level(sizes), slopes

    def sizes(self, errors: Array, rounding: float) -> Array:
        each = errors**2 if self.power == 2 else np.sqrt(errors**2 + rounding**2)
        return each.dot(np.ones(each.shape[1]))

    def level(self, sizes: Array) -> Array:
        return -np.expm1(-self.bend * sizes) / self.bend if self.bend else sizes

    def by_errors(self, errors: Array, sizes: Array, rounding: float) -> Array:
        """The derivatives of the level."""
        slopes = 2 * errors if self.power == 2 else errors / np.sqrt(errors**2 + rounding**2)
        return slopes * np.exp(-self.bend * sizes)[:, None] if self.bend else slopes


def _guess(
    x: Array, columns: Array, costs: Array, power: int, bends: bool, fewest_errors: int
) -> tuple[Distance, float]:
    """The main axes of a quadratic form that is fitted to the squared distance, and its loss."""
    x, ceiling = x[:, columns], 1.001 * costs.max() + 1e-9
    if bends:
        y, shares = -ceiling * np.log1p(-costs / ceiling), 1 - costs / ceiling
    else:
        y = costs ** (2 / power)
        shares = 1 / (y + np.median(y) + 1e-6)
    shares = shares / np.sqrt(np.mean(shares**2))
    (i, j), form = np.triu_indices(len(columns)), np.zeros((len(columns),) * 2)
    products = x[:, i] * x[:, j] * shares[:, None]
    form[i, j] = ridge(products, y * shares, 1e-8 * np.mean(products**2))
    loss = float(np.mean((products @ form[i, j] - y * shares) ** 2))
    root = np.linalg.cholesky((x.T * shares**2) @ x / len(x) + 1e-6 * np.eye(len(columns)))
    values, vectors = np.linalg.eigh(root.T @ (form + form.T) / 2 @ root)
    n = max(fewest_errors, np.sum(values > 0.01 * values[-1]))
    n = max(min(n, len(columns) - 1, _MOST_WEIGHTS // len(columns)), 1)
    sizes = np.sqrt(np.maximum(values[-n:], 1e-4 * abs(values[-1])))
    weights = np.linalg.solve(root.T, vectors[:, -n:] * sizes) * (0.7 if power == 1 else 1)
    return Distance(columns, weights, power, bends / ceiling, 0.0, 1.0), loss


def _refined(fit: Distance, x: Array, costs: Array, shares: Array) -> tuple[Distance, float]:
    """By Levenberg-Marquardt on the normal equations. SciPy's takes several times as long."""
    x, damping = x[:, fit.columns], 1e-3

    def residuals(fit: Distance) -> Array:
        return (fit.level(fit.sizes(x @ fit.weights, _ROUNDING)) - fit.top - costs) * shares

    now = residuals(fit)
    for _ in range(_MOST_ITERATIONS):
        sizes = fit.sizes(errors := x @ fit.weights, _ROUNDING)
        by_errors = fit.by_errors(errors, sizes, _ROUNDING) * shares[:, None]
        by_log_bend = sizes * np.exp(-fit.bend * sizes) - fit.level(sizes)
        by_weights = (x[:, :, None] * by_errors[:, None]).reshape(len(x), -1)
        jacobian = np.column_stack([-shares, by_log_bend * shares, by_weights])
        gram, slope = jacobian.T @ jacobian, jacobian.T @ now
        while damping < 1e3:
            step = np.linalg.solve(
                gram + damping * gram.trace() / len(gram) * np.eye(len(gram)), -slope
            )
            weights, bend = (
                fit.weights + step[2:].reshape(fit.weights.shape),
                fit.bend * np.exp(step[1].clip(-1, 1)),
            )
            new = residuals(
                moved := replace(fit, top=fit.top + step[0], bend=bend, weights=weights)
            )
            if new @ new < now @ now:
                break
            damping *= 5
        else:
            break
        gain, fit, now, damping = 1 - new @ new / (now @ now), moved, new, max(damping / 5, 1e-12)
        if gain < 2e-3:
            break
    return fit, float(now @ now)
