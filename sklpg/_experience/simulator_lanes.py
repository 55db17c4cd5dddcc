"""Lanes of a batched simulator."""

from typing import Any

import numpy as np

from .._utils import Array
from ..simulators import Simulator
from ..simulators._simulator import has_own_limit, names_of, ranges_of, time_limit_of
from .lanes import Lanes, Step
from .tasks import Task

_BLOCK = 32  # steps of noise drawn at a time


class SimulatorLanes(Lanes):
    """Holds the states, and draws the noise. An episode's noise depends on its seed alone."""

    def __init__(self, model: Simulator) -> None:
        super().__init__(model.observation_space, model.action_space, time_limit_of(model))
        self.model, self.has_masks = model, model.action_mask is not None
        self.native.names, self.actions.names = names_of(model)
        self.actuator_ranges = ranges_of(model)

    def configure(self, task: Task, max_episode_steps: int | None) -> None:
        if max_episode_steps and not has_own_limit(self.model):
            self.own_limit = None
        super().configure(task, max_episode_steps)

    def _reset(self, seeds: Array) -> Array:
        unique, self._stream = np.unique(seeds, return_inverse=True)
        self._rngs = [np.random.default_rng(seed) for seed in unique.tolist()]
        self._noise = np.empty((_BLOCK, len(unique), 0))
        self.states = self.initial(self._draw(self.model.n_initial_noise)[self._stream])
        return self.observe(self.states)

    def _draw(self, *shape: int) -> Array:
        return np.stack([rng.standard_normal(shape) for rng in self._rngs], axis=-2)

    def initial(self, noise: Array) -> Array:
        states = np.array(self.model.initial(noise))
        if states.shape[:1] != (len(noise),):
            raise ValueError(
                f"The simulator's initial must give a state for each of the {len(noise)} rows of "
                f"noise; got shape {states.shape}."
            )
        return states

    def observe(self, states: Array) -> Array:
        obs: Any = self.model.observe(states)
        try:
            if self.native.is_box:
                return np.array(obs, float).reshape(len(states), self.native.size)
            return self.native.flatten(obs)
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(
                f"The simulator must give {len(states)} observations from {self.native.space}; "
                f"got {self.native.describe(obs)}."
            ) from error

    def _step(self, outputs: Array) -> Step:
        model = self.model
        if not model.n_step_noise:
            noise = outputs[:, :0]
        else:
            if self.clock % _BLOCK == 0:
                self._noise = self._draw(_BLOCK, model.n_step_noise)
            noise = self._noise[self.clock % _BLOCK, self._stream]
        actions = self.actions.decode(outputs)
        self.states, rewards, terminated = self.transition(self.states, actions, noise)
        return self.observe(self.states), rewards, terminated, terminated

    def transition(self, states: Array, actions: Any, noise: Array) -> tuple[Array, Array, Array]:
        following, rewards, terminated, *self._given_costs = self.model.step(states, actions, noise)
        rewards = _per_lane(rewards, float, len(states), "rewards")
        return (
            np.asarray(following),
            rewards,
            _per_lane(terminated, bool, len(states), "terminated"),
        )

    def _costs(self) -> Any:
        n, given = len(self.states), self._given_costs
        return _per_lane(given[0], float, n, "costs") if given else [None] * n

    def _masks(self) -> Any:
        mask = self.model.action_mask
        return mask(self.states) if mask else [None] * len(self.states)

    def _restart(self, done: Array) -> Array:
        shape = np.count_nonzero(done), self.model.n_initial_noise
        first = self.initial(self._rngs[0].standard_normal(shape))
        self.states = self.states.copy("K")
        self.states[done] = first
        return self.observe(first)

    def _keep(self, running: Array) -> None:
        self.states, self._stream = self.states[running], self._stream[running]


def _per_lane(values: Any, dtype: type, n: int, name: str) -> Array:
    array: Array = np.array(values, dtype)
    if array.shape == (n,):
        return array
    if array.ndim and array.size != n:
        raise ValueError(
            f"The simulator's step must give {name} of shape ({n},), one for each state; got "
            f"shape {array.shape}."
        )
    return array.reshape(n) if array.ndim else array.repeat(n)
