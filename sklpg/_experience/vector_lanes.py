"""Lanes of a Gymnasium vector environment, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .._utils import Array
from .env_lanes import normalizer, time_limit
from .lanes import Lanes, Step


def _time_limit(env: Any) -> int | None:
    if isinstance(env, SyncVectorEnv):
        limits = [time_limit(part) for part in env.envs]
    elif isinstance(env, AsyncVectorEnv):
        limited = all(env.call("has_wrapper_attr", "_max_episode_steps"))
        limits = list(env.get_attr("_max_episode_steps")) if limited else [None]
    else:
        config = getattr(env.spec, "config", env.spec)  # EnvPool's spec holds it one level down
        limits = [getattr(env, "max_episode_steps", getattr(config, "max_episode_steps", None))]
    return max(limit or 0 for limit in limits) if all(limits) else None


def _entries(info: Any, key: str, lanes: Array) -> list[Any]:
    """``info`` is a dict of columns or, behind ``DictInfoToList``, a dict for each lane."""
    return [info[lane][key] if isinstance(info, list) else info[key][lane] for lane in lanes]


class VectorLanes(Lanes):
    """Steps all of a vector environment, and reports on the lanes that are in use."""

    def __init__(self, env: Any) -> None:
        core = env.unwrapped
        super().__init__(env.single_observation_space, env.single_action_space, _time_limit(core))
        self.env, self.width = env, int(env.num_envs)
        self.normalizer = normalizer(env) or normalizer(getattr(core, "envs", [core])[0])
        # The attribute comes first: environments of one class may share their metadata.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.seedable = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Vector wrappers keep state that a partial reset would wipe.
        self.independent = self.seedable and env is core

    def _reset(self, seeds: Array) -> Array:
        self.lanes, self.resetting = np.arange(len(seeds)), None
        self._outputs = np.tile(self.actions.centre, (self.env.num_envs, 1))
        seed = np.resize(seeds, self.env.num_envs).tolist() if self.seedable else int(seeds[0])
        return self.native.flatten(self.env.reset(seed=seed)[0])[self.lanes]

    def _reset_some(self, mask: Array) -> None:
        obs = self.native.flatten(self.env.reset(options={"reset_mask": mask.copy()})[0])
        self._fresh[mask] = obs[mask]

    def _step(self, outputs: Array) -> Step:
        self._outputs[self.lanes] = outputs
        seen, rewards, terminated, truncated, info = self.env.step(
            self.actions.decode(self._outputs)
        )
        terminated = np.ravel(terminated).astype(bool)
        self._done = done = terminated | np.ravel(truncated).astype(bool)
        obs, self.resetting = self.native.flatten(seen), None
        self._fresh = obs.copy()  # where each lane goes on from
        if done.any() and self.mode == AutoresetMode.SAME_STEP:
            obs[done] = self.native.flatten_list(_entries(info, "final_obs", np.flatnonzero(done)))
        elif done.any() and self.mode == AutoresetMode.DISABLED:
            self._reset_some(done)
        lanes = self.lanes
        return obs[lanes], np.ravel(rewards).astype(float)[lanes], terminated[lanes], done[lanes]

    def _restart(self, done: Array) -> Array:
        cut = done & ~self._done
        if cut.any() and not self.independent:
            return self.native.flatten(self.env.reset()[0])
        if cut.any():
            self._reset_some(cut)
        if self.mode == AutoresetMode.NEXT_STEP and self._done.any():
            self.resetting = self._done
        return self._fresh[done]

    def _keep(self, running: Array) -> None:
        self.lanes = self.lanes[running]
