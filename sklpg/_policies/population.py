"""Actors for search in parameter space."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils import Array
from .actors import Act, Actor
from .transforms import Transform


@dataclass
class PopulationActor(Actor):
    """Other weights for each episode. It notes the features' moments about any ``centre``."""

    features: Transform | None
    slopes: Array
    intercepts: Array
    centre: Array | None
    notes_products: bool = False  # of every pair of features, and not the squares alone

    def part(self, episodes: Array) -> "PopulationActor":
        return replace(self, slopes=self.slopes[episodes], intercepts=self.intercepts[episodes])

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        return _Rollout(self)

    def gains(self) -> Array | None:
        return None if self.features else self.slopes


class _Rollout:
    def __init__(self, actor: PopulationActor) -> None:
        self.actor, self.episodes = actor, np.empty(0)
        self.seen: list[Array] = []  # summed now and then, so that memory is bounded
        size = actor.slopes.shape[2]
        self.sums = np.zeros((1 + (size if actor.notes_products else 1), size))

    def __call__(self, obs: Array, episodes: Array) -> Array:
        actor = self.actor
        if episodes is not self.episodes:
            self.episodes = episodes
            self.slopes, self.intercepts = actor.slopes[episodes], actor.intercepts[episodes]
        x = actor.features(obs) if actor.features else obs
        if actor.centre is not None:
            self.seen.append(x)
            if len(self.seen) > min(255, 2**18 // x.size):
                self.note()
        if len(x) == 1:  # einsum is slow to start
            return x.dot(self.slopes[0].T) + self.intercepts
        return np.einsum("nkd,nd->nk", self.slopes, x) + self.intercepts

    def note(self) -> Array:
        """The sums of the centred features, and of their squares or products."""
        if self.seen:
            x = np.concatenate(self.seen) - self.actor.centre
            self.sums[0] += np.einsum("nd->d", x)
            self.sums[1:] += x.T @ x if self.actor.notes_products else np.einsum("nd,nd->d", x, x)
            self.seen = []
        return self.sums


@dataclass
class JitteredActor(Actor):
    """New Gaussian noise of deviation ``std`` in every weight, at every step."""

    policy: Any
    std: float

    def gains(self) -> Array | None:
        return self.policy.actor().gains()

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        policy, scale = self.policy, self.std * self.policy.actions.scale

        def act(obs: Array, episodes: Array) -> Array:
            phi = policy.phi(obs)
            noise = rng.standard_normal((len(obs), len(scale))) * scale
            mean = policy.actions.centre + policy.actions.scale * phi.dot(policy.weights.T)
            return mean + noise * np.linalg.norm(phi, axis=1, keepdims=True)

        return act
