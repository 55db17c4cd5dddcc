"""An environment with its seed, seen through the pipeline steps before the estimator."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from .._policies import Transform
from .._spaces import Observations
from .._utils import Array
from ..simulators import Simulator
from .extras import Extras
from .open_end import OpenEnd
from .sources import Source, as_source


@dataclass(frozen=True, eq=False)
class PipelineStep:
    """A fitted pipeline step. ``fingerprint``, some of its output, changes if it is refitted."""

    observations: Observations
    transform: Transform
    fingerprint: Array
    unit: float
    n_sampled: int = 0  # environment steps that it took, if it was fitted just now

    @property
    def output(self) -> Observations:
        space = gym.spaces.Box(-np.inf, np.inf, self.fingerprint.shape[1:], np.float64)
        return Observations(space, unit=self.unit)

    def check_fits(self, observations: Observations) -> None:
        if not self.observations.is_like(observations):
            raise ValueError(
                f"The pipeline step was fitted on observations from {self.observations.space}, and "
                f"not {observations.space}."
            )


class _NotAnArray:
    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "An environment is not an array. To use a scikit-learn transformer on its "
            "observations, wrap it in sklpg.features.OnObservations, or pass it as features=."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Task(_NotAnArray):
    """An item of `make_envs`."""

    source: Source
    seed: int | None = None
    steps: tuple[PipelineStep, ...] = ()
    order: Any = None  # an observation and an action space, whose order of keys is to hold
    extras: Extras = Extras()
    tape: Any = None  # that records every step
    open_end: OpenEnd | None = None  # where a caller shares what it knows of the episodes' length
    supervised: bool = False  # whether the caller judges the result, and speaks to the user
    validates: bool = False  # whether a supervised fit still tries its policies out

    def __repr__(self) -> str:
        return f"<{self.source.name}, seed {self.seed}>"

    def through(self, step: PipelineStep) -> "Task":
        return replace(self, steps=(*self.steps, step))


class TransformedEnv(gym.ObservationWrapper[Any, Any, Any]):
    """An environment instance behind a pipeline step."""

    def __init__(self, env: gym.Env[Any, Any], step: PipelineStep) -> None:
        super().__init__(env)
        self.pipeline_step, self.observation_space = step, step.output.space

    def observation(self, observation: Any) -> Array:
        return self.pipeline_step.transform(
            self.pipeline_step.observations.flatten_list([observation])
        )[0]


@dataclass(frozen=True)
class TransformedId(_NotAnArray):
    """An id behind a pipeline step. A Pipeline's cache keeps this, so the id is looked up later."""

    env: Any
    pipeline_step: PipelineStep = field(repr=False)


def behind(step: PipelineStep, env: Any) -> Any:
    """Any form of ``env``, as it is seen through a pipeline step."""
    if isinstance(env, gym.Env):
        return TransformedEnv(env, step)
    if isinstance(env, str | TransformedId):
        return TransformedId(env, step)
    if isinstance(env, list | tuple):
        return [behind(step, item) for item in env]
    return resolve(env)[0].through(step)


def is_env(thing: Any) -> bool:
    """Tell environments from observations."""
    if isinstance(thing, list | tuple):
        return len(thing) > 0 and is_env(thing[0])
    kinds = str, EnvSpec, gym.Env, VectorEnv, Simulator, Task, TransformedId
    return isinstance(thing, kinds) or callable(thing)


def resolve(env: Any) -> list[Task]:
    """The tasks in any form of ``env``."""
    if isinstance(env, Task):
        return [env]
    if isinstance(env, TransformedEnv | TransformedId):
        return [task.through(env.pipeline_step) for task in resolve(env.env)]
    if not isinstance(env, list | tuple):
        return [Task(as_source(env))]
    if not env:
        raise ValueError("The list of environments is empty.")
    if all(isinstance(item, str) and len(item) == 1 for item in env):
        raise ValueError(
            "Got the single letters of an environment id, because scikit-learn split the string "
            "into folds as if it were a list of samples. Pass sklpg.make_envs(id) instead of the "
            "id, or use sklpg.model_selection.GridSearchCV."
        )
    by_id = cache(resolve)  # so that each is opened once
    return [
        task
        for item in env
        for task in (by_id if isinstance(item, str | TransformedId) else resolve)(item)
    ]
