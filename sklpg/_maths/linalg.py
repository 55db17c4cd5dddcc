"""Linear solves."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import pinvh
from scipy.linalg.lapack import dpotrf, dpotrs

from .._utils import Array


def damped_solver(matrix: Array, damping: float) -> Callable[[Array], Array]:
    """Factorise a positive semi-definite ``matrix + damping * I`` once, to solve many times."""
    damped = matrix.astype(float)
    damped.flat[:: len(damped) + 1] += damping
    factor, failed = dpotrf(damped)
    if failed or damping == 0:
        # Rounding in the sums that made it can lift an eigenvalue of 0 over SciPy's own cutoff.
        return pinvh(damped, rtol=1e-13).__matmul__
    return lambda b: dpotrs(factor, b)[0]


def single_precision_dot(matrix: Array, vector: Array) -> Array:
    """The product with a float32 matrix, for a vector of any size."""
    size = np.abs(vector).max() or 1.0
    return (matrix @ (vector / size).astype(np.float32)).astype(float) * size


def ridge_solver(x: Array, alpha: float) -> Callable[[Array], Array]:
    """From ``y`` to the ``w`` that minimises ``mean((x @ w - y)**2) + alpha * w @ w``.

    It factorises the smaller normal equations, so its cost is linear in the longer side of ``x``.
    """
    n, d = x.shape
    dot = single_precision_dot if x.dtype == np.float32 else np.dot
    if d <= n:
        solve = damped_solver(x.T @ x / n, alpha)
        return lambda y: solve(dot(x.T, y) / n)
    solve = damped_solver(x @ x.T / n, alpha)
    return lambda y: dot(x.T, solve(y / n))


def ridge(x: Array, y: Array, alpha: float) -> Array:
    return ridge_solver(x, alpha)(y)


def conjugate_gradients(product: Callable[[Array], Array], b: Array, n_iter: int) -> Array:
    """Solve ``A x = b`` from products with a positive definite ``A``."""
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = residual @ residual
    tolerance = 1e-20 * error
    for _ in range(n_iter):
        if error <= tolerance:
            break
        image = product(direction)
        curvature = direction @ image
        if curvature <= 0:
            break
        x += error / curvature * direction
        residual -= error / curvature * image
        error, previous = residual @ residual, error
        direction = residual + error / previous * direction
    return x
