"""The masks that a fit has met, from which a policy learns to act without one."""

from copy import copy
from typing import Any

import numpy as np

from .._policies import Policy, TunedLaw
from .._spaces import Observations, masked
from .._utils import Array

_MOST_ROWS, _MOST_NUMBERS = 4096, 1_000_000
_MARGIN = 10.0  # in logits, so that `sample` avoids a forbidden action too


class MaskSamples:
    """Distinct pairs of an observation and its mask. A one-hot observation is kept as a number."""

    def __init__(self, observations: Observations) -> None:
        self.size, self.is_table = observations.size, observations.is_one_hot
        self.most = _MOST_NUMBERS if self.is_table else min(_MOST_ROWS, _MOST_NUMBERS // self.size)
        self.rows: set[bytes] = set()
        self.n_steps = 0

    @classmethod
    def of(cls, log: Any) -> "MaskSamples":
        samples = cls(log.observations)
        if log.batch.masks is not None:
            samples.add(log.batch.obs, log.batch.masks)
        return samples

    def add(self, obs: Array, masks: Array) -> None:
        if len(self.rows) < self.most:
            table = np.column_stack([obs.argmax(axis=1) if self.is_table else obs, 1.0 * masks])
            for row in table:
                self.n_steps += 1
                self.rows.add(row.tobytes())
                if len(self.rows) == self.most:
                    break

    def take(self) -> "MaskSamples":
        """Empty it, and return what it held."""
        taken, self.rows, self.n_steps = copy(self), set(), 0
        return taken

    def take_from(self, other: "MaskSamples") -> None:
        if len(self.rows) < self.most:
            self.rows |= other.rows
            self.n_steps += other.n_steps

    def teach(self, policy: Policy) -> Policy:
        """Return a copy in which forbidden actions have lower outputs than the allowed ones.

        Training with masks never moves the weights of a forbidden action, so without a mask that
        action could win. Only forbidden outputs change, so with its mask the policy acts as before.
        """
        if not self.rows or isinstance(policy, TunedLaw):
            return policy
        table = np.frombuffer(b"".join(sorted(self.rows))).reshape(len(self.rows), -1)
        obs, masks = table[:, : -policy.actions.size], table[:, -policy.actions.size :] > 0
        taught = policy.copy()
        if self.is_table and policy.features is None:
            taught.weights = _lowered_in_a_table(policy, obs[:, 0].astype(int), masks)
        elif len(obs) * max(self.size, len(policy.mean)) <= 4 * _MOST_NUMBERS:
            obs = 1.0 * (obs == np.arange(self.size)) if self.is_table else obs
            taught.weights = _lowered_by_regression(policy, obs, masks, self.n_steps)
        return taught


def _excess(policy: Policy, outputs: Array, masks: Array) -> Array:
    """How far each forbidden output must fall, to be a margin below the best allowed one."""
    best = np.empty_like(outputs)
    for group in policy.actions.groups:
        best[:, group] = masked(outputs, masks)[:, group].max(axis=1, keepdims=True)
    return np.where(masks, 0.0, np.maximum(outputs - best + _MARGIN, 0.0))


def _lowered_in_a_table(policy: Policy, states: Array, masks: Array) -> Array:
    """Each state has its own weights. One that has had several masks is left alone."""
    has_one_mask = np.bincount(states)[states] == 1
    states, masks, actor = states[has_one_mask], masks[has_one_mask], policy.actor()
    weights = policy.weights.copy()
    weights[:, states] -= _excess(policy, actor.coef[states] + actor.intercept, masks).T
    return weights


def _lowered_by_regression(policy: Policy, obs: Array, masks: Array, n_steps: int) -> Array:
    """For the actions whose flags are exactly linear in the features, as on a board of squares."""
    phi = policy.phi(obs)
    flags, _, rank, _ = np.linalg.lstsq(phi, 1.0 * ~masks, rcond=1e-8)
    is_exact = np.abs(phi @ flags - ~masks).max(axis=0) < 1e-6
    # Many features fit a few rows exactly by chance. That is safe only if no other rows occur.
    is_exact &= len(phi) >= 2 * rank or n_steps >= 100 * len(phi)
    fall = _excess(policy, policy.actor().outputs(obs), masks).max(axis=0)
    return policy.weights - (flags * fall * is_exact).T
