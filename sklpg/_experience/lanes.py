"""Environments in lockstep. Time limits and episode ends are decided here, and only here.

State that lasts an episode is kept here too, a row per lane: ``reset`` makes it, ``restart``
clears it and ``keep`` drops it. Each subclass's ``_step`` is where ``info`` arrives.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._policies import chain
from .._spaces import Actions, Observations, in_order_of
from .._utils import Array
from .interface import Budget
from .tasks import Task

DEFAULT_EPISODE_STEPS = 1000

# Next observations, rewards, terminated, and done (terminated or truncated). The observation
# is the one that the step led to, never the first of the next episode.
Step = tuple[Array, Array, Array, Array]


class Lanes(ABC):
    """Runs one episode in each lane. Every array that it returns is the caller's to keep."""

    width: int | None = None  # the number of lanes, where that is fixed
    independent = True  # whether one lane can be reset alone
    seedable = True  # whether each lane takes its own seed
    normalizer: str | None = None  # a wrapper that rescales observations by its own statistics
    resetting: Array | None = None  # lanes whose next step only resets them, and is no transition

    def __init__(self, observation_space: Any, action_space: Any, own_limit: int | None) -> None:
        self.native, self.actions = Observations(observation_space), Actions(action_space)
        self.own_limit = own_limit

    def configure(self, task: Task, max_episode_steps: int | None) -> None:
        steps, (seen, done) = task.steps, task.order or (None, None)
        seen = steps[0].observations.space if steps else seen
        if self.native.nested or self.actions.nested:
            self.native = Observations(in_order_of(seen, self.native.space))
            self.actions = Actions(in_order_of(done, self.actions.space))
        if steps:
            steps[0].check_fits(self.native)
        self.transform = chain([step.transform for step in steps]) if steps else None
        self.observations = steps[-1].output if steps else self.native
        limits = [int(limit) for limit in (self.own_limit, max_episode_steps) if limit]
        self.horizon = min(limits, default=DEFAULT_EPISODE_STEPS)
        self._has_limit, self.hit_default_limit = bool(limits), False

    def reset(self, seeds: Array) -> Array:
        """Start an episode in a lane for each seed."""
        self.clock, self.started = 0, np.zeros(len(seeds), int)
        self.cut_at(np.full(len(seeds), self.horizon))
        return self._seen(self._reset(seeds), None)

    def cut_at(self, due: Array) -> None:
        self.due, self._next_due = due, int(due.min())

    def step(self, outputs: Array, budget: Budget) -> Step:
        budget.spend(self.width or len(outputs))
        obs, rewards, terminated, done = self._step(outputs)
        obs = self._seen(obs, rewards)
        self.clock += 1
        if self.clock >= self._next_due:
            cut = (self.due <= self.clock) & ~done
            if cut.any():
                whole = self.clock - self.started[cut].min() >= self.horizon
                self.hit_default_limit |= bool(whole and not self._has_limit)
                done = done | cut if self.independent else np.ones_like(done)
        return obs, rewards, terminated, done

    def restart(self, done: Array) -> Array:
        """Start new episodes in the lanes that are done, and give their first observations."""
        obs = self._restart(done)
        self.started[done] = self.clock
        if self.resetting is not None:
            self.started[self.resetting] = self.clock + 1
        self.cut_at(np.where(done, self.started + self.horizon, self.due))
        return self._seen(obs, None)

    def keep(self, running: Array) -> None:
        """Drop the other lanes."""
        self.started, self.due = self.started[running], self.due[running]
        self._keep(running)

    def _seen(self, obs: Array, rewards: Array | None) -> Array:
        flat = obs.ravel("K")
        # A sum of squares is the quickest test, and overflows only where learning would.
        if not math.isfinite(
            np.vdot(flat, flat) + (0 if rewards is None else np.vdot(rewards, rewards))
        ):
            raise ValueError(self._complaint(obs, rewards))
        return self.transform(obs) if self.transform else obs

    def _complaint(self, obs: Array, rewards: Array | None) -> str:
        values = obs if rewards is None else np.column_stack([obs, rewards])
        size = np.where(np.isnan(values), np.inf, np.abs(values))
        lane, column = np.unravel_index(size.argmax(), size.shape)
        what = "the reward" if column == obs.shape[1] else f"component {column} of the observation"
        when = "reset" if rewards is None else f"step {self.clock - self.started[lane] + 1}"
        value = str(values[lane, column]).replace("nan", "NaN")
        return (
            f"The environment gave {value} as {what}, at {when} of an episode. Observations and "
            "rewards must be finite: end the episode before the state diverges, or bound the "
            "action space."
        )

    def close(self) -> None:  # noqa: B027
        """Close the environments that we made."""

    @abstractmethod
    def _reset(self, seeds: Array) -> Array: ...

    @abstractmethod
    def _step(self, outputs: Array) -> Step: ...

    @abstractmethod
    def _restart(self, done: Array) -> Array: ...

    @abstractmethod
    def _keep(self, running: Array) -> None: ...
