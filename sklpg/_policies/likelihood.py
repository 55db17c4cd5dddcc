"""Weighted maximum likelihood for a policy."""

import numpy as np
from scipy.optimize import minimize

from .._maths import ridge
from .._utils import Array
from .distribution import Distribution


def fit_likelihood(pi: Distribution, taken: Array, weights: Array, alpha: float) -> Array:
    """The ``theta`` that maximises ``weights @ log_prob(taken)``, for weights that sum to 1.

    ``alpha`` penalises the distance of the policy's weights from those of ``pi``.
    """
    theta, numeric = pi.theta.copy(), pi.actions.numeric
    if pi.actions.groups:
        theta = _fit_softmax(pi, taken, weights, alpha)
    if pi.actions.n_numeric:
        root = np.sqrt(len(pi) * weights)[:, None]
        errors = pi.normalize(taken) - pi.mean
        change = ridge(root * pi.phi, root * errors, alpha)
        matrix, log_std = pi.split(theta)
        matrix[numeric] += change.T
        log_std[:] = np.log(weights @ (errors - pi.phi @ change) ** 2 + 1e-300) / 2
    return theta


def _fit_softmax(pi: Distribution, taken: Array, weights: Array, alpha: float) -> Array:
    chosen = taken * weights[:, None]
    chosen[:, pi.actions.numeric] = 0

    def loss(change: Array) -> tuple[float, Array]:
        new = pi.at(pi.theta + change)
        by_output = chosen - new.probabilities * weights[:, None]
        gradient = new.pull_back(by_output, np.zeros_like(pi.log_std)) - alpha * change
        return alpha / 2 * change @ change - (chosen * new.outputs).sum(), -gradient

    options = {"maxiter": 100, "gtol": 1e-7, "ftol": 1e-12}
    start = np.zeros_like(pi.theta)
    return pi.theta + minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
