"""Finding the best gains on a compiled model: by its gradient, or by CMA-ES where it has none."""

import numpy as np
from scipy.optimize import minimize

from .._experience import Budget
from .._maths.evolution import Evolution
from .._models.compiled import CompiledModel
from .._tune import T
from .._utils import Array

_FIRST_STEP = 0.1  # of the spread of the logged actions
_N_GRADIENTS = 20  # between two whitenings
_POPULATION, _N_GENERATIONS, _RADIUS = 16, 60, 0.3


def _axes(model: CompiledModel, gains: Array, n_steps: int) -> Array:
    """Return directions for a row of gains, along each of which a unit step moves an output by 1.

    They undo the correlation of the terms, such as that of a measurement with its set point.
    """
    seen = np.nan_to_num(model.visited(gains, n_steps)).clip(-1e6, 1e6)
    seen = np.column_stack([seen, np.ones(len(seen))])
    moments = seen.T @ seen / len(seen)
    sizes = np.sqrt(moments.diagonal() + 1e-6)
    variances, axes = np.linalg.eigh(moments / np.outer(sizes, sizes))
    return (axes / np.sqrt(variances.clip(0) + T("ridge", 1e-4)) / sizes[:, None]).T


def penalty_of(gains: Array, spread: Array) -> tuple[Array, Array]:
    """Return the share of the cost that large gains add, and its gradient.

    Such gains rest on details that the model may have wrong.
    """
    slopes = T("l2", 1e-4) * gains / spread**2
    slopes[..., -1] = 0
    return np.sum(slopes * gains, axis=(-2, -1)), 2 * slopes


def descend(
    model: CompiledModel,
    gains: Array,
    spread: Array,
    n_steps: int,
    n_rounds: int,
    budget: Budget,
    is_rough: bool,
) -> Array:
    """Improve the gains by L-BFGS, until a round gains little. ``spread`` is that of each action."""
    for i in range(n_rounds):
        gains, gain = _one_round(model, gains, spread, n_steps, i if is_rough else None, budget)
        if gain < T("least", 0.01) * (1 + 3 * is_rough):
            break
    return gains


def _one_round(
    model: CompiledModel,
    start: Array,
    spread: Array,
    n_steps: int,
    block: int | None,
    budget: Budget,
) -> tuple[Array, float]:
    axes, tried, unit = _FIRST_STEP * _axes(model, start, n_steps), list[tuple[float, Array]](), 0.0

    def loss(x: Array) -> tuple[float, Array]:
        """It grows as the logarithm of the cost, so that a runaway cannot swamp it."""
        nonlocal unit
        budget.check_time()
        gains = start + spread * x.reshape(start.shape) @ axes
        cost, gradient = model.cost_and_gradient(gains, n_steps, block)
        if not np.isfinite(cost):
            return 1e3, 0 * x
        unit = unit or 1e-3 * abs(cost) + 1e-30
        penalty, slopes = penalty_of(gains, spread)
        tried.append((np.arcsinh(cost / unit) + penalty, gains))
        gradient = (spread * (gradient / np.hypot(cost, unit) + slopes) @ axes.T).ravel()
        return tried[-1][0], gradient if np.abs(gradient).max() < 1e20 else 0 * x  # else chaotic

    options = {
        "maxfun": T("ngrad", _N_GRADIENTS),
        "maxls": 8,
        "ftol": T("ftol", 1e-5),
        "maxcor": 20,
    }
    with np.errstate(all="ignore"):
        minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    least, best = min(tried, key=lambda each: each[0], default=(0.0, start))
    return best, tried[0][0] - least if tried else 0.0


def evolve(
    model: CompiledModel,
    gains: Array,
    n_steps: int,
    effort: float,
    rng: np.random.Generator,
    budget: Budget,
) -> Array:
    """Improve the gains by CMA-ES. Each generation meets the scenarios of another member."""
    axes, seen = _axes(model, gains, n_steps), model.visited(gains, n_steps)
    outputs = seen @ gains[:, :-1].T + gains[:, -1]
    radius = _RADIUS * (np.abs(outputs - outputs.mean(axis=1, keepdims=True)).mean() or 1.0)
    search, start = Evolution(np.eye(gains.size)), gains
    for generation in range(int(effort * T("gens", _N_GENERATIONS))):
        budget.check_time()
        steps = (
            rng.standard_normal((_POPULATION, gains.size)) @ np.linalg.cholesky(search.covariance).T
        )
        costs = model.costs(
            gains + radius * steps.reshape(-1, *gains.shape) @ axes, n_steps, generation
        )
        step, factor = search.adapt(steps[np.argsort(costs)])
        gains, radius = gains + radius * step.reshape(gains.shape) @ axes, radius * factor
    return [start, gains][model.costs(np.array([start, gains]), n_steps).argmin()]


def without_term(model: CompiledModel, gains: Array, term: int, n_steps: int) -> Array:
    """Set a term's gains to 0, and let the other terms take over what they can by least squares."""
    seen = model.visited(gains, n_steps)
    seen = np.column_stack([seen, np.ones(len(seen))])
    others = gains.any(axis=0) & (np.arange(gains.shape[1]) != term)
    smaller = gains * others
    smaller[:, others] += np.outer(
        gains[:, term], np.linalg.lstsq(seen[:, others], seen[:, term], rcond=1e-4)[0]
    )
    return smaller
