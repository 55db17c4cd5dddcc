"""An environment as batched functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .._parameters import COUNT, SIZE, Rule
from .._spaces import Actions, Observations
from .._storage import PublicName
from .._utils import Array

_FUNCTION = Rule("a function", callable)


class ActuatorRanges(NamedTuple):
    """How a task's episodes differ: in the factor on the action, and in extra steps of delay."""

    low_gain: float
    high_gain: float
    delay: int
    about: Any = 0.0  # the action that the factor leaves as it is: a number, or a tuple of them


class Simulator(PublicName):
    """A model of an environment, as NumPy functions that step many states at once.

    It can be used wherever an environment can, and is much faster, because Python's overhead occurs
    once per batch of states. The functions must not draw random numbers themselves. They receive
    standard normal noise as an argument instead, which `scipy.special.ndtr` converts to uniform
    noise.

    Parameters
    ----------
    observation_space, action_space : gymnasium.Space
        The spaces of one observation and of one action.
    initial : callable
        ``initial(noise)`` gives the first states, a row for each row of noise.
    step : callable
        ``step(states, actions, noise)`` returns ``(next_states, rewards, terminated)``. The actions
        are batched as in Gymnasium's vector environments. ``terminated`` may be a single ``False``.
        The function may return the costs as a fourth value, for use with ``cost_limit``.
    observe : callable, default=None
        ``observe(states)`` gives a batch of observations. By default they are the states.
    n_initial_noise : int, default=None
        Columns of noise for ``initial``. By default, the size of a flattened observation.
    n_step_noise : int, default=0
        Columns of noise for ``step``.
    max_episode_steps : int, default=None
        The time limit.
    action_mask : callable, default=None
        ``action_mask(states)`` gives a row of flags for each state, for ``mask_actions``.

    Examples
    --------
    >>> from gymnasium.spaces import Box
    >>> from sklpg import NPG, Simulator
    >>> def step(x, u, noise):
    ...     return x + u + 0.01 * noise, -(x**2 + u**2).sum(axis=1), False
    >>> integrator = Simulator(
    ...     Box(-10, 10, (1,)), Box(-2, 2, (1,)),
    ...     initial=lambda noise: noise, step=step, n_step_noise=1, max_episode_steps=20,
    ... )
    >>> NPG(total_steps=50_000, random_state=0).fit(integrator).coef_.round(1)
    array([[-0.6]])
    """

    action_mask: Any = None

    _names: Any = None, None  # of the observation's and the action's components, as in a log
    _has_own_limit = True  # or else its time limit is a default, which a caller may pass
    _scenarios: Any = None  # what makes `Scenarios` with exact derivatives

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        *,
        initial: Callable[[Array], Array],
        step: Callable[[Array, Any, Array], tuple[Any, ...]],
        observe: Callable[[Array], Any] | None = None,
        n_initial_noise: int | None = None,
        n_step_noise: int = 0,
        max_episode_steps: int | None = None,
        action_mask: Callable[[Array], Array] | None = None,
    ) -> None:
        _FUNCTION.check("initial", initial)
        _FUNCTION.check("step", step)
        _FUNCTION.or_none().check("observe", observe)
        _FUNCTION.or_none().check("action_mask", action_mask)
        SIZE.or_none().check("n_initial_noise", n_initial_noise)
        SIZE.check("n_step_noise", n_step_noise)
        COUNT.or_none().check("max_episode_steps", max_episode_steps)
        self.observation_space, self.action_space = observation_space, action_space
        self.initial, self.step, self.observe = initial, step, observe or np.asarray
        size = Observations(observation_space).size
        self.n_initial_noise = size if n_initial_noise is None else n_initial_noise
        self.n_step_noise, self.max_episode_steps = n_step_noise, max_episode_steps
        if action_mask is not None:  # a subclass may have a method
            self.action_mask = action_mask

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.observation_space} -> {self.action_space}>"

    def _time_limit(self) -> int | None:
        return self.max_episode_steps

    def as_env(self) -> gym.Env[Any, Any]:
        """Make an ordinary Gymnasium environment that runs this model.

        Returns
        -------
        env : gymnasium.Env
            It has the model's time limit, and keeps its state in ``env.unwrapped.state``.
        """
        env = _SimulatedEnv(self)
        limit = self._time_limit()
        return env if limit is None else gym.wrappers.TimeLimit(env, int(limit))


def names_of(model: Simulator) -> Any:
    return model._names


def scenarios_of(model: Simulator) -> Any:
    return model._scenarios


def ranges_of(task: Any) -> ActuatorRanges | None:
    """Of a simulator, or of one layer of an environment."""
    ranges = vars(task).get("actuator_ranges")
    return ranges if isinstance(ranges, ActuatorRanges) else None  # a user may have that name too


def has_own_limit(model: Simulator) -> bool:
    return model._has_own_limit


def time_limit_of(model: Simulator) -> int | None:
    return model._time_limit()


class _SimulatedEnv(gym.Env[Any, Any]):
    def __init__(self, model: Simulator) -> None:
        self.model, self.actuator_ranges = model, ranges_of(model)
        self.observation_space, self.action_space = model.observation_space, model.action_space
        self._observations = Observations(model.observation_space)
        self._actions = Actions(model.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        noise = self.np_random.standard_normal((1, self.model.n_initial_noise))
        return self._enter(self.model.initial(noise)), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        noise = self.np_random.standard_normal((1, self.model.n_step_noise))
        if _is_member(action, self.action_space):
            actions = action[None].copy()
        else:
            actions = self._actions.unflatten(self._actions.flatten_list([action]))
        states, rewards, terminated, *costs = self.model.step(self.state[None], actions, noise)
        obs, reward = self._enter(states), float(np.asarray(rewards).item(0))
        return obs, reward, bool(np.asarray(terminated).item(0)), False, self._info(*costs)

    def _info(self, costs: Any = None) -> dict[str, Any]:
        info: dict[str, Any] = {} if costs is None else {"cost": float(np.ravel(costs)[0])}
        if self.model.action_mask:
            info["action_mask"] = np.array(self.model.action_mask(self.state[None])[0], np.int8)
        return info

    def _enter(self, states: Array) -> Any:
        self.state: Array = np.array(states)[0]
        layout, obs = self._observations, self.model.observe(states)
        if type(obs) is np.ndarray and _is_member(obs[0], self.observation_space):
            return obs[0].copy()
        return layout.member(layout.unflatten(layout.flatten(obs)), 0)


def _is_member(x: Any, space: Any) -> bool:
    """Whether it already has the form that the space gives, so that it needs no conversion."""
    return type(x) is np.ndarray and x.shape == space.shape and x.dtype == space.dtype
