"""A policy without memory, in the form that windows run and differentiate quickly."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._maths import mean_and_std, reciprocal
from .._maths.network import had_hardly_varied
from .._policies import Policy, as_function
from .._utils import Array
from ..features import FourierFeatures
from ..features._step import fit_on_arrays
from .differences import steps_for

_RIDGE = 1e-4
_FADING = 2.0  # of the slope of a clipped action, for each half range beyond its bound
# In half ranges. A policy that keeps its outputs far beyond the bounds can no longer be changed.
_LARGEST_OUTPUT = 1.1


class Acted(NamedTuple):
    obs: Array
    features: Array
    angles: Array | None  # of Fourier features
    excess: Array  # of the outputs over their bounds, in half ranges


class SmoothPolicy:
    """Setting its weights changes the policy. That must come from `placed_on`."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.actions, self.d = policy, policy.actions, policy.observations.size
        self.weights, self.factor = policy.weights, reciprocal(policy.std)
        self.is_fourier = isinstance(features := policy.features, FourierFeatures)
        if self.is_fourier:
            frequencies, mean, std = features.frequencies_, policy.mean[: self.d], policy.std
            self.waves = (frequencies * std[: self.d, None]).astype(np.float32)
            self.phases = ((features.phases_ + mean @ frequencies) % (2 * np.pi)).astype(np.float32)

    @property
    def weights(self) -> Array:
        return self.policy.weights

    @weights.setter
    def weights(self, weights: Array) -> None:
        self.policy.theta = weights.ravel()
        slopes = self.policy.weights[:, self.d : -1] * reciprocal(self.policy.std[self.d :])
        self.of_cosines = slopes.astype(np.float32)
        self.constant = self.policy.weights[:, -1] - slopes @ self.policy.mean[self.d :]

    def act(self, obs: Array, noise: Array) -> tuple[Array, Acted]:
        """The actions, with noise in half ranges, and what `pull_back` needs."""
        policy, actions, angles, d = self.policy, self.actions, None, self.d
        if self.is_fourier:  # in single precision, where cosines are many times quicker
            z = (obs - policy.mean[:d]) * self.factor[:d]
            angles = z.astype(np.float32) @ self.waves
            angles += self.phases
            features, weights = np.cos(angles), self.weights
            outputs = z @ weights[:, :d].T + features @ self.of_cosines.T + self.constant
        else:
            features = policy.phi(obs)
            outputs = features @ self.weights.T
        wanted = actions.centre + actions.scale * (outputs + noise)
        applied = np.minimum(np.maximum(wanted, actions.low), actions.high)
        excess = (wanted - applied) / actions.scale
        return applied, Acted(obs, features, angles, excess)

    def pull_back(
        self, by_actions: Array, acted: Acted, shares: Array, cost: float
    ) -> tuple[Array, Array]:
        """The derivatives by the weights, summed over rows by their ``shares``, and by ``obs``.

        A clipped action has no slope, and would stay clipped for ever. So here its slope fades
        with its excess over the bound, whose square has a small ``cost``.
        """
        policy, d, (obs, features, angles, excess) = self.policy, self.d, acted
        fading = np.exp(-_FADING * np.abs(excess))
        by_outputs = by_actions * self.actions.scale * fading - cost * excess
        shared = by_outputs.T * shares
        if angles is None:
            return shared @ features, self._by_obs(by_outputs, obs)
        by_angles = by_outputs.astype(np.float32).dot(self.of_cosines)
        by_angles *= np.sin(angles)
        by_z = by_outputs.dot(self.weights[:, :d]) - by_angles @ self.waves.T
        total, raw = shared.sum(axis=1), [shared @ obs, shared.astype(np.float32) @ features]
        by_slopes = (np.hstack(raw) - np.outer(total, policy.mean)) * self.factor
        return np.column_stack([by_slopes, total]), by_z * self.factor[:d]

    def _by_obs(self, by_outputs: Array, obs: Array) -> Array:
        actor, by_actions = self.policy.actor(), by_outputs / self.actions.scale
        if (gains := actor.gains()) is not None:
            return by_actions.dot(gains)
        steps, here = steps_for(*mean_and_std(obs)), actor.outputs(obs)
        changes = [(by_actions * (actor.outputs(obs + x) - here)).sum(1) for x in np.diag(steps)]
        return np.column_stack(changes) / steps


def placed_on(policy: Policy, obs: Array, rng: np.random.Generator) -> Policy:
    """A policy that acts about the same on these observations, with its features fitted to them.

    Beside any features, it has the observation itself.
    """
    policy = policy.copy()
    is_stale = had_hardly_varied(policy.std, mean_and_std(policy.raw_features(obs))[1])
    policy.weights = policy.weights * np.append(~is_stale, True)
    if policy.features is None:
        policy.follow(*mean_and_std(obs), rate=1.0)
        return policy
    features = fit_on_arrays(policy.features, obs, rng, policy.observations.flat_names())
    n_features = obs.shape[1] + as_function(features)(obs[:1]).shape[1]
    new = Policy.blank(policy.observations, policy.actions, features, n_features, passthrough=True)
    new.set_whitening(*mean_and_std(new.raw_features(obs)))
    phi, outputs = new.phi(obs), policy.phi(obs) @ policy.weights.T
    gram = phi.T @ phi / len(phi) + _RIDGE * np.eye(phi.shape[1])
    actions = policy.actions
    largest = np.where(actions.unbounded | (not actions.centred), np.inf, _LARGEST_OUTPUT)
    weights = np.linalg.solve(gram, phi.T @ outputs.clip(-largest, largest) / len(phi)).T
    return replace(new, weights=weights, masked=policy.masked, frozen=policy.frozen)
