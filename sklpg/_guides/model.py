"""A simulator as a model: rollouts that keep their states, and steps from any state."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._experience import Budget
from .._experience.open_task import OpenTask
from .._spaces import Actions
from .._storage import stored
from .._utils import Array


@stored("paths")
@dataclass(eq=False)
class Paths:
    """Episodes with time first. After termination a path stands still, and earns nothing.

    Actions are unclipped, in units where their range is [-1, 1].
    """

    states: Array
    obs: Array
    actions: Array
    rewards: Array
    alive: Array

    def take(self, episodes: Any) -> "Paths":
        return Paths(*(getattr(self, field.name)[:, episodes] for field in fields(self)))

    @staticmethod
    def join(parts: list["Paths"]) -> "Paths":
        return Paths(
            *(np.hstack([getattr(p, field.name) for p in parts]) for field in fields(Paths))
        )


class Model:
    """Every evaluation of a state and an action counts as a step."""

    def __init__(self, task: OpenTask, actions: Actions, budget: Budget) -> None:
        self.simulator: Any = task.model
        self.lanes: Any = task.lanes
        self.actions, self.budget, self.horizon = actions, budget, task.lanes.horizon
        self.low, self.high = (
            (x - actions.centre) / actions.scale for x in (actions.low, actions.high)
        )

    def initial(self, n: int, rng: np.random.Generator) -> Array:
        states = self.lanes.initial(rng.standard_normal((n, self.simulator.n_initial_noise)))
        if states.ndim != 2 or states.dtype.kind != "f":
            raise ValueError(
                "This method differentiates the model, so its states must be rows of floats; got "
                f"{states.dtype} of shape {states.shape}. NPG needs no derivatives."
            )
        return states.astype(float)

    def observe(self, states: Array) -> Array:
        obs = self.lanes.observe(states)
        return self.lanes.transform(obs) if self.lanes.transform else obs

    def step(
        self, states: Array, actions: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array]:
        """One step, with no noise unless ``rng`` is given. Actions keep double precision."""
        shape = len(states), self.simulator.n_step_noise
        noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        clipped = np.minimum(np.maximum(actions, self.low), self.high)
        return self.transition(states, self.actions.centre + self.actions.scale * clipped, noise)

    def transition(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, Array]:
        """One step, for actions in the space's own units."""
        self.budget.spend(len(states))
        native = actions.reshape(len(states), *self.actions.space.shape)
        states, rewards, terminated = self.lanes.transition(states.copy(), native, noise)
        if not np.isfinite(states.sum() + rewards.sum()):
            raise ValueError(
                "The simulator gave NaN or inf as a state or a reward. Make its step return "
                "finite values, for example by bounding the states or the actions."
            )
        return states, rewards, terminated

    def run(
        self,
        states: Array,
        control: Callable[[int, Array], Array],
        rng: np.random.Generator | None = None,
    ) -> Paths:
        """Follow ``control(t, states)`` up to the time limit."""
        alive, steps = np.ones(len(states), bool), []
        for t in range(self.horizon):
            actions = control(t, states)
            following, rewards, terminated = self.step(states, actions, rng)
            steps.append((states, actions, rewards * alive, alive))
            alive = alive & ~terminated
            states = np.where(alive[:, None], following, states)
        visited, *rest = map(np.array, zip(*steps))
        obs = self.observe(visited.reshape(-1, visited.shape[2]))
        return Paths(visited, obs.reshape(*visited.shape[:2], -1), *rest)
