"""Importance sampling over episodes."""

import numpy as np
from scipy.special import logsumexp

from .._utils import Array

METHODS = "ordinary", "weighted", "per_decision", "weighted_per_decision"


def normalized(log_weights: Array) -> Array:
    """Weights that sum to 1 over the first axis; all 0 where none has any mass."""
    top = log_weights.max(axis=0)
    weights = np.exp(log_weights - np.where(np.isfinite(top), top, 0))
    return weights / np.maximum(weights.sum(axis=0), 1e-300)


def effective_sample_size(log_weights: Array) -> float:
    weights = normalized(log_weights)
    return float(1 / (weights @ weights)) if weights.any() else 0.0


def estimate(method: str, log_weights: Array, rewards: Array, counts: Array) -> Array:
    """An estimate of the return for each resample: a row of ``counts``, one per episode.

    ``log_weights[i, t]`` sums episode i's log ratios up to step t, and ``rewards`` are discounted.
    An ended episode keeps its last weight, with rewards of 0.
    """
    if not method.endswith("per_decision"):
        log_weights, rewards = log_weights[:, -1:], rewards.sum(axis=1, keepdims=True)
    if method.startswith("weighted"):
        weights = normalized(log_weights)
        return ((counts @ (weights * rewards)) / np.maximum(counts @ weights, 1e-300)).sum(axis=1)
    return counts @ (np.exp(np.minimum(log_weights, 300)) * rewards).sum(axis=1) / len(rewards)


def mixture(log_probs: Array, counts: Array) -> Array:
    """The log-probability under a pool drawn ``counts[k]`` times from the policy of row k."""
    shares = np.log(counts / counts.sum()).reshape(-1, *[1] * (log_probs.ndim - 1))
    return logsumexp(log_probs + shares, axis=0)


def guided_objective(log_weights: Array, rewards: Array, pull: float) -> tuple[float, Array]:
    """``sum_t (weighted reward + pull * log Z_t)``, and each score's weight in its gradient.

    The arguments are laid out as for `estimate`.
    """
    weights = normalized(log_weights)
    means = (weights * rewards).sum(axis=0)
    value = means.sum() + pull * logsumexp(log_weights, axis=0).sum()
    credit = weights * (rewards - means + pull)
    return float(value), credit[:, ::-1].cumsum(axis=1)[:, ::-1]
