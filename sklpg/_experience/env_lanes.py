"""Lanes of ordinary Gymnasium environments."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from .._utils import Array
from .lanes import Lanes, Step
from .sources import OLD_API


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers, from the outside in, and then the environment."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def time_limit(env: Any) -> int | None:
    """The tightest limit that a wrapper sets. An unregistered environment has no spec to ask."""
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def normalizer(env: Any) -> str | None:
    """The name of a wrapper whose statistics of the observations are still moving."""
    found = (x for x in layers(env) if "obs_rms" in vars(x))
    return next((type(x).__name__ for x in found if getattr(x, "update_running_mean", True)), None)


def reset(env: Any, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise TypeError(f"{error}. {OLD_API}") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(f"reset did not return (obs, info). {OLD_API}")
    return result


class EnvLanes(Lanes):
    """Steps ``envs``. With ``make`` they are ours: we add more as needed, and close them."""

    def __init__(self, envs: list[Any], make: Callable[[], Any] | None) -> None:
        reset(envs[0], 0)  # which is where some environments set their spaces
        super().__init__(envs[0].observation_space, envs[0].action_space, time_limit(envs[0]))
        self.envs, self.make, self.normalizer = envs, make, normalizer(envs[0])
        self.width = None if make else 1
        leaf = self.native.leaves[0]
        self._box = (leaf.shape, leaf.precision) if self.native.is_box else None

    def _reset(self, seeds: Array) -> Array:
        while self.make and len(self.envs) < len(seeds):
            self.envs.append(self.make())
        self.running = self.envs[: len(seeds)]
        self._nobody = np.zeros(len(seeds), bool)
        return self._first([(env, int(seed)) for env, seed in zip(self.running, seeds)])

    def _restart(self, done: Array) -> Array:
        return self._first([(self.running[lane], None) for lane in np.flatnonzero(done)])

    def _first(self, starts: list[tuple[Any, int | None]]) -> Array:
        flat = np.empty((len(starts), self.native.size))
        for row, (env, seed) in enumerate(starts):
            flat[row] = self._flatten(reset(env, seed)[0])
        return flat

    def _flatten(self, obs: Any) -> Array:
        native = self.native
        if not native.has_sizes(obs):
            raise ValueError(
                f"The environment gave an observation that does not fit its observation_space, "
                f"{native.space}: {native.describe(obs)}."
            )
        return native.flatten_list([obs])[0]

    def _step(self, outputs: Array) -> Step:
        n, box, native = len(outputs), self._box, self.native
        obs = np.empty((n, *box[0]), box[1]) if box else np.zeros((n, native.size))
        rewards, terminated, done = np.empty(n), self._nobody, self._nobody
        actions = self.actions.split(self.actions.decode(outputs), n)
        for lane, env in enumerate(self.running):
            try:
                seen, reward, ended, truncated, _ = env.step(actions[lane])
            except ValueError as error:
                if "(expected 5, got 4)" not in str(error):
                    raise
                raise TypeError(f"step returned four values. {OLD_API}") from error
            try:  # copied at once, since the environment may reuse its array
                if not box:
                    native.write_one(seen, obs[lane])
                elif getattr(seen, "shape", None) == box[0]:
                    obs[lane] = seen
                else:
                    obs[lane] = self._flatten(seen).reshape(box[0])
            except (TypeError, ValueError, LookupError):
                self._flatten(seen)  # says what is wrong
                raise
            rewards[lane] = reward if isinstance(reward, float) else _scalar(reward)
            if ended or truncated:
                if done is self._nobody:
                    terminated, done = np.zeros(n, bool), np.zeros(n, bool)
                terminated[lane], done[lane] = bool(ended), True
        return obs.astype(float).reshape(n, -1), rewards, terminated, done

    def _keep(self, running: Array) -> None:
        self.running = [env for env, stays in zip(self.running, running) if stays]
        self._nobody = np.zeros(len(self.running), bool)

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self.envs if self.make else ():
                stack.callback(env.close)


def _scalar(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The reward must be one number; the environment gave {reward!r}."
        ) from error
