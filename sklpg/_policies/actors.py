"""What picks the actions during a rollout. Actors are small, and travel to workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._spaces import Actions
from .._utils import Array, in_blocks
from .transforms import Transform

# From the flat observations of the running lanes, and those lanes' episode numbers, to outputs.
# The same array of numbers is passed until a lane drops out.
Act = Callable[[Array, Array], Array]


class Actor(ABC):
    @abstractmethod
    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        """Begin a rollout of at most ``n_lanes`` at a time."""

    def part(self, episodes: Array) -> "Actor":
        """The actor for some of the episodes, which it will see numbered from 0."""
        return self

    def gains(self) -> Array | None:
        """Of each output on each input, if it is linear. A population has them for each episode."""
        return None


def draw_noise(
    actions: Actions, std: Array, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """Noise that makes outputs a sample. The largest logit plus Gumbel noise is a softmax draw."""
    if not actions.groups:
        return rng.standard_normal((*shape, actions.size)) * std
    noise = -np.log(rng.standard_exponential((*shape, actions.size)) + 1e-300)
    if actions.n_numeric:
        noise[..., actions.numeric] = rng.standard_normal((*shape, actions.n_numeric)) * std
    return noise


@dataclass
class LinearActor(Actor):
    """``features(obs) @ coef + intercept``, plus noise unless ``std`` is None.

    Each draw of the noise lasts ``hold`` steps on average.
    """

    actions: Actions
    features: Transform | None
    coef: Array
    intercept: Array
    std: Array | None = None
    hold: float = 1.0

    def outputs(self, obs: Array) -> Array:
        if self.features and len(obs) > 256:
            return in_blocks(self._outputs, len(self.coef), obs)
        return self._outputs(obs)

    def gains(self) -> Array | None:
        return None if self.features else self.coef.T

    def _outputs(self, obs: Array) -> Array:
        return (self.features(obs) if self.features else obs).dot(self.coef) + self.intercept

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        if self.std is None:
            # A row, since broadcasting takes longer than the product does.
            return partial(_affine, self.features, self.coef, np.atleast_2d(self.intercept))
        features, coef, offsets = self.features, self.coef, self._offsets(self.std, n_lanes, rng)

        def act(obs: Array, episodes: Array) -> Array:
            offset = next(offsets) if len(obs) == n_lanes else next(offsets)[: len(obs)]
            return (features(obs) if features else obs).dot(coef) + offset

        return act

    def _offsets(self, std: Array, n_lanes: int, rng: np.random.Generator) -> Iterator[Array]:
        n_steps = max(
            1, min(2048, 2**18 // self.actions.size) // n_lanes
        )  # a draw per step would cost as much as the policy
        while True:
            noise = draw_noise(self.actions, std, (n_steps, n_lanes), rng)
            yield from (_held(noise, self.hold, rng) if self.hold > 1 else noise) + self.intercept


def _affine(features: Any, coef: Array, intercept: Array, obs: Array, episodes: Array) -> Array:
    return (features(obs) if features else obs).dot(coef) + intercept


def _held(draws: Array, hold: Any, rng: np.random.Generator) -> Array:
    """Draws for each step and lane, of which one in ``hold`` is taken up and kept."""
    n_steps, n_lanes, _ = draws.shape
    changes = rng.random((n_steps, n_lanes)) * hold < 1
    return draws[np.maximum.accumulate(changes * np.arange(n_steps)[:, None]), np.arange(n_lanes)]


@dataclass
class WatchedActor(Actor):
    """A deterministic actor that notes how often it is on a bound, and checksums of episodes."""

    actor: Any

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        return _Watch(self.actor, n_lanes)

    def gains(self) -> Array | None:
        return self.actor.gains()


class _Watch:
    def __init__(self, actor: LinearActor, n_lanes: int) -> None:
        self.act, self.actions = actor.start(n_lanes, np.random.default_rng(0)), actor.actions
        self.clipped, self.seen, self.checksums = 0, 0, np.zeros(n_lanes)
        self.steps: list[tuple[Array, Array, Array]] = []  # summed now and then, which is quicker

    def __call__(self, obs: Array, episodes: Array) -> Array:
        outputs = self.act(obs, episodes)
        self.steps.append((obs, episodes, outputs))
        if len(self.steps) == 64:
            self.note()
        return outputs

    def note(self) -> tuple[float, Array]:
        if self.steps:
            obs, episodes, outputs = map(np.concatenate, zip(*self.steps))
            actions, self.steps = self.actions, []
            self.clipped += int(np.sum((outputs <= actions.low) | (outputs >= actions.high)))
            self.seen += len(outputs) * actions.n_numeric
            self.checksums += np.bincount(episodes, obs.sum(axis=1), len(self.checksums))
        return self.clipped / max(self.seen, 1), self.checksums


@dataclass
class RandomActor(Actor):
    """Random actions, each held for a random time, which reach further than white noise."""

    actions: Actions

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        held = self._held(n_lanes, rng)
        return lambda obs, episodes: next(held)[: len(obs)]

    def _held(self, n_lanes: int, rng: np.random.Generator) -> Iterator[Array]:
        n_steps = min(128, 2 + 2**22 // (n_lanes * self.actions.size))
        while True:
            draws = rng.uniform(-1, 1, (n_steps, n_lanes, self.actions.size))
            draws = _held(draws, 30.0 ** rng.random(n_lanes), rng)
            yield from self.actions.centre + self.actions.scale * draws
