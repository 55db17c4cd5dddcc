"""Lanes of ordinary Gymnasium environments."""

import inspect
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from .._policies import Act
from .._utils import Array
from ..simulators._simulator import ranges_of
from .batch import Batch
from .extras import parse_costs
from .interface import Budget, OutOfBudget
from .lanes import Lanes, Step
from .sources import OLD_API, SIX_VALUES
from .tape import Steps

# What Gymnasium's normalizing wrappers call their statistics.
STATISTICS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}

_TOO_LARGE = 1.4e154  # its square overflows


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers, from the outside in, and then the environment."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)


def time_limit(env: Any) -> int | None:
    """The tightest limit that a wrapper sets. An unregistered environment has no spec to ask."""
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def normalizer(env: Any, statistics: str) -> str | None:
    """The name of a wrapper that is still updating ``obs_rms``, or ``return_rms``."""
    found = (x for x in layers(env) if statistics in vars(x))
    return next((type(x).__name__ for x in found if getattr(x, "update_running_mean", True)), None)


def actuator_ranges(env: Any) -> Any:
    return next(filter(None, map(ranges_of, layers(env))), None)


def reset(env: Any, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if all(_takes_a_seed(x, is_wrapped=x is not env) for x in layers(env)):
            raise
        raise TypeError(f"reset must take the keywords seed and options. {OLD_API}") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(f"reset did not return (obs, info). {OLD_API}")
    return result


def _takes_a_seed(env: Any, is_wrapped: bool) -> bool:
    """A wrapper passes ``options`` on too."""
    try:
        inspect.signature(env.reset).bind(seed=0, **({"options": None} if is_wrapped else {}))
    except TypeError:
        return False
    return True


class EnvLanes(Lanes):
    """Steps ``envs``. With ``make`` they are ours: we add more as needed, and close them."""

    def __init__(self, envs: list[Any], make: Callable[[], Any] | None) -> None:
        info = reset(envs[0], 0)[1]  # which is where some environments set their spaces
        super().__init__(envs[0].observation_space, envs[0].action_space, time_limit(envs[0]))
        self.envs, self.make = envs, make
        self.normalizer, self.moving_scale = (normalizer(envs[0], x) for x in STATISTICS)
        self.width, self.actuator_ranges = None if make else 1, actuator_ranges(envs[0])
        self.has_masks = "action_mask" in info or envs[0].has_wrapper_attr("action_masks")
        leaf = self.native.leaves[0]
        self._box = (leaf.shape, leaf.precision) if self.native.is_box else None

    def _reset(self, seeds: Array) -> Array:
        while self.make and len(self.envs) < len(seeds):
            self.envs.append(self.make())
        self.running = self.envs[: len(seeds)]
        self._nobody = np.zeros(len(seeds), bool)
        self._infos: list[Any] = [{}] * len(seeds)
        return self._first(list(enumerate(seeds.tolist())))

    def _restart(self, done: Array) -> Array:
        return self._first([(lane, None) for lane in np.flatnonzero(done)])

    def _first(self, starts: list[tuple[Any, int | None]]) -> Array:
        flat = np.empty((len(starts), self.native.size))
        for row, (lane, seed) in enumerate(starts):
            obs, self._infos[lane] = reset(self.running[lane], seed)
            flat[row] = self._flatten(obs)
        return flat

    def _costs(self) -> Any:
        return [_entry(info, "cost") for info in self._infos]

    def _masks(self) -> Any:
        return [
            env.get_wrapper_attr("action_masks")()
            if _entry(info, "action_mask") is None and env.has_wrapper_attr("action_masks")
            else _entry(info, "action_mask")
            for env, info in zip(self.running, self._infos)
        ]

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
            seen, reward, ended, truncated, self._infos[lane] = checked_step(
                env.step, actions[lane]
            )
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

    @property
    def is_plain(self) -> bool:  # type: ignore[override]
        masks, costs = self.extras.masks, self.extras.costs
        reads_masks = masks == "required" or (masks and (self.has_masks or self._obs_has_masks))
        extras = self.transform or self.terms or reads_masks or costs == "required"
        return len(self.running) == 1 and self.native.is_box and not extras

    def run_alone(self, act: Act, obs: Array, most: int, budget: Budget) -> tuple[Batch, bool]:
        """As `step` in a loop, without the arrays of one number that cost more than a step."""
        step, decode, spend = self.running[0].step, self.actions.decoder_of_one(), budget.spend
        box, lane, first = self._box, np.zeros(1, int), self.clock - self.started[0]
        seen, outputs, rewards = [obs], list[Array](), list[float]()
        given_costs, costs, reads_costs = [], None, self.extras.costs
        ended = truncated = False
        try:
            for _ in range(min(most, self.due[0] - self.clock)):
                spend(1)
                outputs.append(chosen := act(obs, lane))
                new, reward, ended, truncated, info = checked_step(step, decode(chosen))
                fits = type(new) is np.ndarray and (new.shape, new.dtype) == box
                flat = new.astype(float) if fits else self._flatten(new)
                flat = flat if flat.ndim == 1 else flat.ravel()
                reward = reward if isinstance(reward, float) else _scalar(reward)
                if not math.hypot(reward, *flat.tolist()) < _TOO_LARGE:
                    self.clock += len(rewards)
                    self._seen(flat[None], np.array([reward]))  # says what is wrong
                seen.append(obs := flat[None])
                rewards.append(reward)
                if reads_costs:
                    given_costs.append(_entry(info, "cost"))
                if ended or truncated:
                    break
        except OutOfBudget:
            if not rewards:  # otherwise the steps so far still count
                raise
        finally:
            if reads_costs:
                costs = parse_costs(given_costs, reads_costs)
                self.costs = np.array([np.nan if np.isnan(costs).all() else np.nansum(costs)])
            if self.tape and (n := len(rewards)):
                states, paid = np.concatenate(seen), np.array(rewards)
                columns = states[:n], np.concatenate(outputs[:n]), paid, states[1 : n + 1]
                self.tape.add(Steps(self.episodes.repeat(n), *columns, costs, None))
                self._latest = states[-1:].copy()
                if ended or truncated or first + n >= self.limit:
                    self.tape.end(self.episodes, paid[-1:], np.array([bool(ended)]))
        n, states = len(rewards), np.concatenate(seen)
        last, taken = np.arange(n) == n - 1, self.actions.taken(np.concatenate(outputs))
        t, terminated = first + np.arange(n), last & bool(ended)
        batch = Batch(states[:-1], taken, np.array(rewards), t, terminated, last, states[-1:])
        batch.costs = costs
        done = self.advance(n, np.array([bool(ended or truncated)]), terminated[-1:])
        return batch, bool(done[0])

    def _keep(self, running: Array) -> None:
        self.running = [env for env, stays in zip(self.running, running) if stays]
        self._infos = [info for info, stays in zip(self._infos, running) if stays]
        self._nobody = np.zeros(len(self.running), bool)

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self.envs if self.make else ():
                stack.callback(env.close)


def checked_step(step: Any, action: Any) -> tuple[Any, ...]:
    """Call ``step``, and make sure that it gives Gymnasium's five values."""
    try:
        result = step(action)
    except (ValueError, gym.error.Error) as error:
        if not _gymnasium_could_not_unpack(error):
            raise
        raise TypeError(f"step did not return five values. {OLD_API} {SIX_VALUES}") from error
    if len(result) != 5:
        advice = SIX_VALUES if len(result) == 6 else OLD_API
        count = {4: "four", 6: "six"}.get(len(result), len(result))
        raise TypeError(f"step returned {count} values instead of five. {advice}")
    return result


def _gymnasium_could_not_unpack(error: Exception) -> bool:
    """Its wrappers unpack the result before we see it. Errors from the user's code stay theirs."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
    if not module.startswith("gymnasium.") or module.startswith("gymnasium.envs."):
        return False
    is_unpacking = function == "step" and "values to unpack" in str(error)
    return is_unpacking or function == "env_step_passive_checker"


def _entry(info: Any, key: str) -> Any:
    return info.get(key) if isinstance(info, dict) else None


def _scalar(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The reward must be one number; the environment gave {reward!r}."
        ) from error
