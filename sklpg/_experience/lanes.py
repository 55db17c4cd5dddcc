"""Environments in lockstep. Time limits and episode ends are decided here, and only here.

State that lasts an episode is kept here too, a row per lane: ``reset`` makes it, ``restart``
clears it and ``keep`` drops it. ``_costs`` and ``_masks`` hand on what ``info`` carries.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from .._policies import Act, Actor, Terms, chain
from .._spaces import (
    RULED_OUT,
    Actions,
    Observations,
    holds_masks,
    in_order_of,
    masks_in,
    parse_masks,
    takes_masks,
    usable_masks,
)
from .._utils import Array
from .batch import Batch
from .extras import NO_MASK, parse_costs
from .interface import Budget
from .mask_samples import MaskSamples
from .open_end import DEFAULT_EPISODE_STEPS, OpenEnd
from .tape import Steps
from .tasks import Task

# Next observations, rewards, terminated, and done (terminated or truncated). The observation
# is the one that the step led to, never the first of the next episode.
Step = tuple[Array, Array, Array, Array]


class NotFinite(ValueError):
    """An observation or a reward is NaN, or so large that it overflows."""


class Lanes(ABC):
    """Runs one episode in each lane. Every array that it returns is the caller's to keep."""

    width: int | None = None  # the number of lanes, where that is fixed
    independent = True  # whether one lane can be reset alone
    seedable = True  # whether each lane takes its own seed
    normalizer: str | None = None  # a wrapper that rescales observations by its own statistics
    moving_scale: str | None = None  # one that does so to rewards
    actuator_ranges: Any = None  # if `Perturb` draws a gain or a delay for each episode
    resetting: Array | None = None  # lanes whose next step only resets them, and is no transition
    is_plain = False  # whether `run_alone` serves it
    has_masks = False  # whether the environment publishes any beside its observations
    samples: MaskSamples | None = None  # where to note each observation with its mask
    costs: Any = None  # of the latest step, if they are read
    masks: Any = None  # likewise
    open_end: Any = None  # what is known of the episodes' length, if no limit is declared
    _anti_windup: Any = None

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
        self.extras, self.tape, memory = task.extras, task.tape, task.extras.memory
        self.terms = memory and Terms(memory, self.observations, self.actions)
        self.observations = self.terms.output if self.terms else self.observations
        self._obs_has_masks = holds_masks(self.native)
        if self.extras.masks == "auto":
            applies = takes_masks(self.actions) and (self._obs_has_masks or self._finds_masks())
            self.extras = replace(
                self.extras, masks="required" if applies else None, lenient=applies
            )
        self.reads_info = bool(self.extras.costs or self.extras.masks)
        limits = [int(limit) for limit in (self.own_limit, max_episode_steps) if limit]
        self._declared = min(limits, default=0)
        self.open_end = None if limits else task.open_end or OpenEnd()

    @property
    def limit(self) -> int:
        """The step at which an episode is cut."""
        return self.open_end.limit if self.open_end else self._declared

    @property
    def horizon(self) -> int:
        """The length to plan for, which is the limit if one is declared."""
        return self.open_end.horizon if self.open_end else self._declared

    @property
    def assumed_limit(self) -> int:
        """The declared limit, or else the length that an episode may well reach."""
        return self.open_end.assumed_limit if self.open_end else self._declared

    @property
    def is_endless(self) -> bool:
        """Whether the default limit applies, since an episode has shown no end."""
        return bool(self.open_end and self.open_end.is_endless)

    def _finds_masks(self) -> bool:
        return self.has_masks

    def reset(self, seeds: Array) -> Array:
        """Start an episode in a lane for each seed."""
        self.clock, self.started = 0, np.zeros(len(seeds), int)
        self.cut_at(np.full(len(seeds), self.limit))
        self._native_obs = self._reset(seeds)
        obs = self._seen(self._native_obs, None)
        if self.tape:
            self.episodes, self._latest = self.tape.begin(obs, seeds), obs.copy()
        if self.terms:
            obs = self._remembered = self.terms.first(obs)
        self._shown = obs
        return obs

    def run_by(self, actor: Actor) -> None:
        """Say who acts from now on, since anti-windup goes by its gains."""
        self._anti_windup = self.terms and self.terms.anti_windup(actor)

    def allowed(self) -> Array | None:
        """The masks for the next step."""
        required = self.extras.masks == "required"
        is_there = self.extras.masks and (self.has_masks or self._obs_has_masks)
        if not (required or (is_there and takes_masks(self.actions))):
            return None
        try:
            return self._allowed()
        except ValueError:
            if required:
                raise
            return None

    def _allowed(self) -> Array:
        if self._obs_has_masks and not self.has_masks:
            return self._parsed(masks_in(self.native, self._native_obs))
        return self._parsed(self._masks())

    def _parsed(self, masks: Any) -> Array:
        try:
            if takes_masks(self.actions) and any(mask is None for mask in masks):
                raise ValueError(NO_MASK)
            return parse_masks(self.actions, masks, len(masks))
        except ValueError:
            if not self.extras.lenient:
                raise
        return usable_masks(self.actions, masks)

    def cut_at(self, due: Array) -> None:
        self.due, self._next_due = due, int(due.min())

    def step(self, outputs: Array, budget: Budget) -> Step:
        """Masks are applied to ``outputs`` in place, so that the caller records what was done."""
        budget.spend(self.width or len(outputs))
        resetting = self.resetting
        if self.extras.masks:
            self.masks = self.allowed()
            if self.extras.masks == "required":
                outputs[~self.masks] = RULED_OUT
            if self.samples:
                real = slice(None) if resetting is None else ~resetting
                self.samples.add(self._shown[real], self.masks[real])
        self._native_obs, rewards, terminated, done = self._step(outputs)
        obs = self._shown = self._seen(self._native_obs, rewards)
        if self.extras.costs:
            self.costs = parse_costs(self._costs(), self.extras.costs)
        if self.tape:
            self._record(outputs, obs, rewards, terminated, done, resetting)
        if self.terms:
            self._remembered = self.terms.after(self._remembered, outputs, obs, self._anti_windup)
            if resetting is not None:
                self._remembered[resetting] = self.terms.first(obs[resetting])
            obs = self._shown = self._remembered
        return obs, rewards, terminated, self.advance(1, done, terminated)

    def _record(
        self, outputs: Array, obs: Array, rewards: Array, ended: Array, done: Array, resetting: Any
    ) -> None:
        steps = Steps(self.episodes, self._latest, outputs, rewards, obs, self.costs, self.masks)
        rows = np.ones(len(obs), bool) if resetting is None else ~resetting
        self.tape.add(steps.select(rows))
        self._latest, whole = obs.copy(), done | (self.clock + 1 - self.started >= self.limit)
        if whole.any():
            self.tape.end(self.episodes[whole], rewards[whole], ended[whole])

    def advance(self, n_steps: int, done: Array, terminated: Array) -> Array:
        """Move the clock, and add the lanes whose time is up to those that are done."""
        self.clock += n_steps
        if self.open_end and (np.count_nonzero(done) or self._has_a_long_episode()):
            self.open_end.note(self.clock - self.started, done, terminated)
            self.cut_at(np.minimum(self.due, self.started + self.limit))
        if self.clock >= self._next_due:
            cut = (self.due <= self.clock) & ~done
            if cut.any():
                done = done | cut if self.independent else np.ones_like(done)
        return done

    def _has_a_long_episode(self) -> bool:
        is_late = self.clock >= DEFAULT_EPISODE_STEPS  # the cheaper test first
        return is_late and self.clock - self.started.min() >= DEFAULT_EPISODE_STEPS

    def restart(self, done: Array) -> Array:
        """Start new episodes in the lanes that are done, and give their first observations."""
        obs = first = self._restart(done)
        self.started[done] = self.clock
        if self.resetting is not None:
            self.started[self.resetting] = self.clock + 1
        self.cut_at(np.where(done, self.started + self.limit, self.due))
        obs = self._seen(obs, None)
        if self.tape:
            self.episodes[done], self._latest[done] = self.tape.begin(obs), obs
        if self.terms:
            self._remembered = self._remembered.copy()
            obs = self._remembered[done] = self.terms.first(obs)
        if self.extras.masks:
            self._native_obs, self._shown = self._native_obs.copy(), self._shown.copy()
            self._native_obs[done], self._shown[done] = first, obs
        return obs

    def keep(self, running: Array) -> None:
        """Drop the other lanes."""
        self.started, self.due = self.started[running], self.due[running]
        if self.tape:
            self.episodes, self._latest = self.episodes[running], self._latest[running]
        if self.terms:
            self._remembered = self._remembered[running]
            self._anti_windup = self._anti_windup and self._anti_windup.of_lanes(running)
        if self.extras.masks:
            self._native_obs, self._shown = self._native_obs[running], self._shown[running]
        self._keep(running)

    def run_alone(self, act: Act, obs: Array, most: int, budget: Budget) -> tuple[Batch, bool]:
        """Steps of the one lane, up to its episode's end, and whether that was reached."""
        raise NotImplementedError("Only lanes that set is_plain are run alone.")

    def _seen(self, obs: Array, rewards: Array | None) -> Array:
        flat = obs.ravel("K")
        # A sum of squares is the quickest test, and overflows only where learning would.
        if not math.isfinite(
            np.vdot(flat, flat) + (0 if rewards is None else np.vdot(rewards, rewards))
        ):
            raise NotFinite(self._complaint(obs, rewards))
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
    def _costs(self) -> Any:
        """Of the latest step, for each lane as the environment gave it, or None."""

    @abstractmethod
    def _masks(self) -> Any:
        """For the next step, likewise."""

    @abstractmethod
    def _restart(self, done: Array) -> Array: ...

    @abstractmethod
    def _keep(self, running: Array) -> None: ...
