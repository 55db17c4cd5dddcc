"""From returns to sample weights, and from weights to a Gaussian."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import entr, softmax

from .._utils import Array
from .returns import standardize


def exponential_weights(returns: Array, sharpness: float) -> Array:
    """``exp(beta * returns)``, summing to 1, with ``beta = sharpness / (max - min)``."""
    return softmax(sharpness * (returns - returns.max()) / (np.ptp(returns) or 1.0))


def kl_bounded_weights(returns: Array, kl: float) -> Array:
    """``exp(returns / eta)``, summing to 1, with ``eta`` set so that they are ``kl`` from equal."""
    best = returns == returns.max()
    if kl >= np.log(len(returns) / best.sum()):  # no temperature is low enough
        return best / best.sum()
    gaps = returns - returns.max()
    gaps /= -gaps[~best].max()  # the nearest gap sets the scale, however far the worst return is

    def excess(log_eta: float) -> float:
        return np.log(len(gaps)) - entr(softmax(gaps / np.exp(log_eta))).sum() - kl

    hottest = np.log(-gaps.min()) + 30
    if excess(hottest) >= 0:
        return np.full(len(gaps), 1 / len(gaps))
    return softmax(gaps / np.exp(brentq(excess, -7, hottest)))


def consistent_weights(
    rewards: Array, flows: Array, prior: Array, kl: float, alpha: float
) -> Array:
    """The weights of step-based REPS: within ``kl`` of ``prior``, and with ``weights @ flows = 0``.

    They minimise the dual ``eta * kl + eta * log(prior @ exp((rewards + flows @ v) / eta))``.
    ``alpha`` penalises ``v / eta``, which keeps it finite when no weights can balance the flows.
    """
    rewards, log_prior = standardize(rewards), np.log(prior / prior.sum())
    if not rewards.any():
        return prior / prior.sum()
    values, vectors = np.linalg.eigh(flows.T @ (flows * np.exp(log_prior)[:, None]))
    useful = values > 1e-12 * values.max()
    flows = flows @ (vectors[:, useful] / np.sqrt(values[useful]))  # for L-BFGS's sake

    def tilt(x: Array) -> tuple[Array, float, Array]:
        errors = (rewards + flows @ x[1:]) / np.exp(x[0])
        logits = errors + log_prior
        unnormalized = np.exp(logits - logits.max())
        return unnormalized / unnormalized.sum(), logits.max() + np.log(unnormalized.sum()), errors

    def dual(x: Array) -> tuple[float, Array]:
        (weights, log_mean, errors), eta, v = tilt(x), np.exp(x[0]), x[1:]
        penalty = alpha * v @ v / (2 * eta)
        by_log_eta = eta * (kl + log_mean - weights @ errors) - penalty
        by_v = weights @ flows + alpha * v / eta
        return eta * (kl + log_mean) + penalty, np.append(by_log_eta, by_v)

    bounds = [(-8, 8), *[(None, None)] * flows.shape[1]]
    options = {"maxiter": 100, "ftol": 1e-12}
    start = np.zeros(len(bounds))
    best = minimize(dual, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return tilt(best)[0]


def variational_objective(x: Array, z: Array, log_target: Array) -> tuple[float, Array]:
    """Neumann's bound and its gradient, for the Gaussian with ``x = [mean, log_std]``.

    The samples ``z`` are standard normal, and ``log_target`` is ``beta`` times their returns.
    """
    mean, log_std = np.split(x, 2)
    e = (z - mean) / np.exp(log_std)
    log_ratios = (z * z - e * e).sum(axis=1) / 2
    log_ratios -= log_ratios.max()
    log_weights = log_ratios - np.log(np.exp(log_ratios).sum())
    weights, y = np.exp(log_weights), log_target - log_weights - np.log(len(z))
    credit = weights * (y - weights @ y)
    return float(weights @ y), np.append(credit @ e / np.exp(log_std), credit @ (e * e - 1))


def fit_variational(z: Array, log_target: Array) -> tuple[Array, Array]:
    """The mean and deviations that maximise `variational_objective`."""

    def loss(x: Array) -> tuple[float, Array]:
        value, gradient = variational_objective(x, z, log_target)
        return -value, -gradient

    d = z.shape[1]
    bounds = [(-2, 2)] * d + [(-1, 1)] * d  # the samples say nothing about what lies further out
    x = minimize(loss, np.zeros(2 * d), jac=True, method="L-BFGS-B", bounds=bounds).x
    return x[:d], np.exp(x[d:])
