"""The open environments of one task."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from .._policies import Actor
from .._utils import Array
from ..simulators import Simulator
from ..simulators._simulator import scenarios_of
from .batch import Outcome
from .env_lanes import EnvLanes
from .extras import Extras
from .interface import Budget
from .lanes import Lanes
from .mask_samples import MaskSamples
from .open_end import OpenEnd
from .rollouts import Stream, run_episodes
from .simulator_lanes import SimulatorLanes
from .sources import not_an_env, unknown_id
from .tasks import Task
from .vector_lanes import VectorLanes


class OpenTask:
    """Owns a task's lanes. Where it can, it keeps the stream apart from whole episodes."""

    def __init__(
        self, task: Task, use_simulator: bool, max_episode_steps: int | None, alone: bool = False
    ) -> None:
        """``alone`` keeps to one environment, as where each takes a licence."""
        self.open_end = task.open_end or OpenEnd()
        self.recipe = replace(task, open_end=self.open_end)
        self.max_episode_steps = max_episode_steps
        source = task.source
        self.model = source.simulator if use_simulator or source.make is None else None
        self.stream: Stream | None = None
        self.n_lanes: int | None = None  # how many the user asked for
        self.samples: MaskSamples | None = None
        with ExitStack() as self._stack:
            self.lanes = self._adopt(self._open(alone))
            self._stack = self._stack.pop_all()

    @property
    def scenarios(self) -> Any:
        """What makes episodes with exact derivatives, if the model has any."""
        return None if self.model is None or self.lanes.transform else scenarios_of(self.model)

    def _open(self, alone: bool) -> Lanes:
        make, env = self.recipe.source.make, self.recipe.source.instance
        if self.model is None and make is not None:
            try:
                env = make()
            except gym.error.UnregisteredEnv as error:
                raise unknown_id() from error
            if isinstance(env, Simulator):
                self.model = env
            elif isinstance(env, VectorEnv):
                self._stack.callback(env.close)
            elif isinstance(env, gym.Env) and alone:
                if not self.recipe.source.holds(env):
                    self._stack.callback(env.close)
            elif isinstance(env, gym.Env):
                with ExitStack() as ours:
                    ours.callback(env.close)
                    twin = make()
                    if twin.unwrapped is not env.unwrapped:
                        ours.callback(twin.close)
                        lanes = EnvLanes([env, twin], make)
                        ours.pop_all()
                        return lanes
                    ours.pop_all()  # the function hands out the user's one instance
            else:
                raise not_an_env(env)
        if self.model is not None:
            return SimulatorLanes(self.model)
        return VectorLanes(env) if isinstance(env, VectorEnv) else EnvLanes([env], None)

    def _adopt(self, lanes: Lanes) -> Lanes:
        self._stack.callback(lanes.close)
        self._configure(lanes)
        return lanes

    def _configure(self, lanes: Lanes) -> None:
        lanes.configure(self.recipe, self.max_episode_steps)
        if lanes.extras.lenient:
            lanes.samples = self.samples = self.samples or MaskSamples(lanes.observations)

    def set_extras(self, extras: Extras) -> None:
        self.recipe = replace(self.recipe, extras=extras)
        self._configure(self.lanes)

    def episodes(
        self, budget: Budget, actor: Actor, seeds: Array, record: bool, gamma: float
    ) -> Outcome:
        if self.stream and self.stream.lanes is self.lanes:
            self.stream = None
        return run_episodes(self.lanes, actor, seeds, budget, record, gamma)

    def fresh_steps(self, budget: Budget, actor: Actor, seeds: Array, n_steps: int) -> Outcome:
        """Take ``n_steps`` in each lane from a fresh start, and leave no state behind."""
        self.stream = None
        return Stream(self.lanes, seeds, False).collect(actor, n_steps, budget, int(seeds[0]))

    def start_stream(self, seeds: Array) -> Stream:
        lanes: Any = self.lanes
        if self.model is not None:
            lanes = self._adopt(SimulatorLanes(self.model))
        elif lanes.width is None:
            lanes = self._adopt(EnvLanes([lanes.make()], lanes.make))
        self.stream = Stream(lanes, seeds, stagger=True)
        return self.stream

    def close(self) -> None:
        self._stack.close()
