"""Lanes of a Gymnasium vector environment, in any autoreset mode."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .._spaces import masked, masks_in
from .._utils import Array
from .env_lanes import STATISTICS, actuator_ranges, checked_step, normalizer, time_limit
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


def _normalizer_inside(env: Any, statistics: str) -> str | None:
    """Wrappers in other processes cannot be walked through, and answer only for attributes."""
    if not isinstance(env, AsyncVectorEnv):
        return normalizer(getattr(env, "envs", [env])[0], statistics)
    has = [all(env.call("has_wrapper_attr", x)) for x in (statistics, "update_running_mean")]
    is_updating = has[0] and (not has[1] or any(env.get_attr("update_running_mean")))
    return STATISTICS[statistics] if is_updating else None


def _entries(info: Any, key: str, lanes: Array) -> list[Any]:
    """``info`` is a dict of columns or, behind ``DictInfoToList``, a dict for each lane."""
    return [info[lane][key] if isinstance(info, list) else info[key][lane] for lane in lanes]


def _entry(info: Any, key: str, lane: Any) -> Any:
    """None where the lane has none."""
    if isinstance(info, list):
        return info[lane].get(key)
    if key not in info or not (f"_{key}" not in info or info[f"_{key}"][lane]):
        return None
    if isinstance(column := info[key], dict):
        return {name: _entry(column, name, lane) for name in column if name[0] != "_"}
    return column[lane]


class VectorLanes(Lanes):
    """Steps all of a vector environment, and reports on the lanes that are in use."""

    def __init__(self, env: Any) -> None:
        core = env.unwrapped
        super().__init__(env.single_observation_space, env.single_action_space, _time_limit(core))
        self.env, self.width = env, int(env.num_envs)
        self.normalizer, self.moving_scale = (
            normalizer(env, x) or _normalizer_inside(core, x) for x in STATISTICS
        )
        self.actuator_ranges = actuator_ranges(getattr(core, "envs", [core])[0])
        # The attribute comes first: environments of one class may share their metadata.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.seedable = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Vector wrappers keep state that a partial reset would wipe.
        self.independent = self.seedable and env is core
        self._has_method = self.seedable and all(core.call("has_wrapper_attr", "action_masks"))

    def _finds_masks(self) -> bool:
        if not self._has_method:
            self._reset(np.zeros(1, int))  # only the info of a reset tells
        return self._has_method or self.has_masks

    def _reset(self, seeds: Array) -> Array:
        self.lanes, self.resetting = np.arange(len(seeds)), None
        self._outputs = np.tile(self.actions.centre, (self.env.num_envs, 1))
        seed = np.resize(seeds, self.env.num_envs).tolist() if self.seedable else int(seeds[0])
        return self._reset_all(seed)[self.lanes]

    def _reset_all(self, seed: Any = None) -> Array:
        obs, info = self.env.reset(seed=seed)
        self._published = [_entry(info, "action_mask", i) for i in range(self.env.num_envs)]
        self.has_masks = self._has_method or any(x is not None for x in self._published)
        self._only_resets = np.zeros(self.env.num_envs, bool)  # at their next step
        self._fresh = self.native.flatten(obs)
        return self._fresh.copy()

    def _reset_some(self, mask: Array) -> None:
        obs, info = self.env.reset(options={"reset_mask": mask.copy()})
        self._fresh[mask] = self.native.flatten(obs)[mask]
        for lane in np.flatnonzero(mask):
            self._published[lane] = _entry(info, "action_mask", lane)

    def _read(self, info: Any) -> None:
        lanes = range(self.env.num_envs)
        self._published = [_entry(info, "action_mask", lane) for lane in lanes]
        self._paid = [0.0 if self._only_resets[i] else _entry(info, "cost", i) for i in lanes]
        for lane in np.flatnonzero(self._done & (self.mode == AutoresetMode.SAME_STEP)):
            self._paid[lane] = (_entry(info, "final_info", lane) or {}).get("cost")
        self._only_resets = self._done & (self.mode == AutoresetMode.NEXT_STEP)

    def _costs(self) -> Any:
        return [self._paid[lane] for lane in self.lanes]

    def _masks(self) -> Any:
        if self._obs_has_masks and not self.has_masks:
            return masks_in(self.native, self._fresh)
        if self._has_method and self._published[0] is None:
            return self.env.unwrapped.call("action_masks")
        return self._published

    def _allowed(self) -> Array:
        masks, anything = self._masks(), np.ones(self.actions.size)
        masks = [anything if idle else x for x, idle in zip(masks, self._only_resets)]
        self._all_masks = self._parsed(masks)
        return self._all_masks[self.lanes]

    def _step(self, outputs: Array) -> Step:
        self._outputs[self.lanes] = outputs
        if self.extras.masks == "required":  # lanes that are not in use are stepped too
            self._outputs = masked(np.maximum(self._outputs, -1e99), self._all_masks)
        seen, rewards, terminated, truncated, info = checked_step(
            self.env.step, self.actions.decode(self._outputs)
        )
        terminated = np.ravel(terminated).astype(bool)
        self._done = done = terminated | np.ravel(truncated).astype(bool)
        obs, self.resetting = self.native.flatten(seen), None
        self._fresh = obs.copy()  # where each lane goes on from
        if self.reads_info:
            self._read(info)
        if done.any() and self.mode == AutoresetMode.SAME_STEP:
            obs[done] = self.native.flatten_list(_entries(info, "final_obs", np.flatnonzero(done)))
        elif done.any() and self.mode == AutoresetMode.DISABLED:
            self._reset_some(done)
        lanes = self.lanes
        return obs[lanes], np.ravel(rewards).astype(float)[lanes], terminated[lanes], done[lanes]

    def _restart(self, done: Array) -> Array:
        cut = done & ~self._done
        if cut.any() and not self.independent:
            return self._reset_all()
        if cut.any():
            self._reset_some(cut)
        if self.mode == AutoresetMode.NEXT_STEP and self._done.any():
            self.resetting = self._done
        return self._fresh[done]

    def _keep(self, running: Array) -> None:
        self.lanes = self.lanes[running]
