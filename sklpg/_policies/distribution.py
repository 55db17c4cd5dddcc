"""A policy's action distributions at a batch of states, with their closed-form derivatives."""

from functools import cached_property
from typing import Any

import numpy as np

from .._spaces import Actions, masked
from .._utils import Array


class Distribution:
    """A diagonal Gaussian over the numbers in an action, times a softmax for each category.

    Actions are given as in `Batch.actions`. Gradients are with respect to ``theta``: the
    weights, a row per output, followed by the log standard deviations.
    """

    def __init__(self, actions: Actions, phi: Array, theta: Array, masks: Any = None) -> None:
        self.actions, self.phi, self.theta, self.masks = actions, phi, theta, masks
        weights, self.log_std = self.split(theta)
        # Column-major, since NumPy is slow to reduce over a short last axis.
        self.outputs = masked(weights.dot(phi.T).T, masks)
        self.std = np.exp(self.log_std)
        for group in actions.groups:  # logits become log-probabilities
            logits = self.outputs[:, group]
            logits -= logits.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def __len__(self) -> int:
        return len(self.phi)

    def split(self, theta: Array) -> tuple[Array, Array]:
        n_weights = self.actions.size * self.phi.shape[1]
        return theta[:n_weights].reshape(self.actions.size, -1), theta[n_weights:]

    def at(self, theta: Array, rows: Array | slice = slice(None)) -> "Distribution":
        """The distribution under other parameters, at the same states or some of them."""
        masks = None if self.masks is None else self.masks[rows]
        return Distribution(self.actions, self.phi[rows], theta, masks)

    @property
    def mean(self) -> Array:
        """The Gaussian means, in units where the action range is [-1, 1]."""
        return self.outputs[:, self.actions.numeric]

    @cached_property
    def probabilities(self) -> Array:
        """The probability of each choice, and 0 in the columns of numbers."""
        if not self.actions.n_numeric:
            return np.exp(self.outputs)
        p = np.zeros_like(self.outputs)
        for group in self.actions.groups:
            p[:, group] = np.exp(self.outputs[:, group])
        return p

    def normalize(self, taken: Array) -> Array:
        """The numbers in actions, in the units of `mean`."""
        return ((taken - self.actions.centre) / self.actions.scale)[:, self.actions.numeric]

    def log_prob(self, taken: Array) -> Array:
        """Log-probability of each action; for numbers, a density in the space's own units."""
        total = np.zeros(len(self))
        for group in self.actions.groups:
            total += (taken[:, group] * self.outputs[:, group]).sum(axis=1)
        if self.actions.n_numeric:
            z = (self.normalize(taken) - self.mean) / self.std
            width = self.std * self.actions.scale[self.actions.numeric] * (2 * np.pi) ** 0.5
            total -= (z * z).sum(axis=1) / 2 + np.log(width).sum()
        return total

    def score_factors(self, taken: Array) -> tuple[Array, Array]:
        """Derivatives of `log_prob` in the outputs, and in the log standard deviations."""
        if not self.actions.n_numeric:
            return taken - self.probabilities, np.empty((len(self), 0))
        z = (self.normalize(taken) - self.mean) / self.std
        if not self.actions.groups:
            return z / self.std, z * z - 1
        by_output = taken - self.probabilities
        by_output[:, self.actions.numeric] = z / self.std
        return by_output, z * z - 1

    def scores(self, taken: Array) -> Array:
        """The gradient of `log_prob`, a row per step. Prefer `gradient`, which never builds it."""
        by_output, by_log_std = self.score_factors(taken)
        by_weight = by_output[:, :, None] * self.phi[:, None, :]
        return np.hstack([by_weight.reshape(len(self), -1), by_log_std])

    def gradient(self, taken: Array, weights: Array) -> Array:
        """``weights @ scores(taken)``."""
        by_output, by_log_std = self.score_factors(taken)
        return self.pull_back(by_output * weights[:, None], weights.dot(by_log_std))

    def episode_scores(self, taken: Array, weights: Array, episodes: list[slice]) -> Array:
        """`gradient` for each episode alone, a row each."""
        by_output, by_log_std = (x * weights[:, None] for x in self.score_factors(taken))
        return np.array(
            [np.append(by_output[e].T @ self.phi[e], by_log_std[e].sum(axis=0)) for e in episodes]
        )

    def pull_back(self, by_output: Array, by_log_std: Array) -> Array:
        """A gradient in ``theta``, from those in each step's outputs and in the log deviations."""
        return np.concatenate([by_output.T.dot(self.phi).ravel(), by_log_std])

    def entropy(self) -> float:
        """Mean entropy, with numbers in the units of `mean`."""
        gaussian = (self.log_std + np.log(2 * np.pi * np.e) / 2).sum()
        softmax = sum(
            (self.probabilities[:, g] * self.outputs[:, g]).sum() for g in self.actions.groups
        )
        return float(gaussian - softmax / len(self))

    def entropy_gradient(self) -> Array:
        by_output = -self.probabilities * self.outputs
        for group in self.actions.groups:
            entropy = by_output[:, group].sum(axis=1, keepdims=True)
            by_output[:, group] -= self.probabilities[:, group] * entropy
        return self.pull_back(by_output / len(self), np.ones_like(self.log_std))

    def kl(self, new: "Distribution") -> float:
        """Mean KL(self || new)."""
        total = 0.0
        if self.actions.groups:
            total += (self.probabilities * (self.outputs - new.outputs)).sum() / len(self)
        if self.actions.n_numeric:
            total += (new.log_std - self.log_std + (self._spread(new) - 1) / 2).sum()
        return float(total)

    def kl_gradient(self, new: "Distribution") -> Array:
        """The gradient of `kl` in the new parameters."""
        by_output = new.probabilities - self.probabilities
        by_output[:, self.actions.numeric] = (new.mean - self.mean) / new.std**2
        return self.pull_back(by_output / len(self), 1 - self._spread(new))

    def _spread(self, new: "Distribution") -> Array:
        return (self.std**2 + ((self.mean - new.mean) ** 2).mean(axis=0)) / new.std**2
