"""Linear solves."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import pinvh
from scipy.linalg.lapack import dpotrf, dpotrs

from .._typing import Array


def damped_solver(matrix: Array, damping: float) -> Callable[[Array], Array]:
    """Factorise a positive semi-definite ``matrix + damping * I`` once, to solve many times."""
    damped = matrix.astype(float)
    damped.flat[:: len(damped) + 1] += damping
    factor, failed = dpotrf(damped)
    if failed or damping == 0:
        return pinvh(damped).__matmul__
    return lambda b: dpotrs(factor, b)[0]


def single_precision_dot(matrix: Array, vector: Array) -> Array:
    """The product with a float32 matrix, for a vector of any size."""
    size = np.abs(vector).max() or 1.0
    return (matrix @ (vector / size).astype(np.float32)).astype(float) * size


def ridge(x: Array, y: Array, alpha: float) -> Array:
    """Minimise ``mean((x @ w - y)**2) + alpha * w @ w``, by the smaller normal equations."""
    n, d = x.shape
    if d <= n:
        return damped_solver(x.T @ x / n, alpha)(x.T @ y / n)
    return x.T @ damped_solver(x @ x.T / n, alpha)(y / n)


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
