"""The five classic-control tasks, from their equations of motion."""

from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete
from scipy.special import ndtr

from .._utils import Array
from ._simulator import Simulator


def _box(high: list[float], low: list[float] | None = None) -> Box:
    top = np.array(high, np.float32)
    return Box(-top if low is None else np.array(low, np.float32), top)


def _uniform(noise: Array, half_width: Any) -> Array:
    return (2 * ndtr(noise) - 1) * half_width


def _clip(x: Array, low: float, high: float) -> Array:
    return np.minimum(np.maximum(x, low), high)  # np.clip takes three times as long


def _wrap(angle: Array) -> Array:
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def _columns(*columns: Array) -> Array:
    return np.array(columns).T


class CartPole(Simulator):
    """Gymnasium's ``CartPole-v1``: balance a pole on a cart (Barto, Sutton and Anderson, 1983).

    The state is the cart's position and velocity, and the pole's angle and angular velocity.

    Parameters
    ----------
    sutton_barto_reward : bool, default=False
        If True, the reward is -1 for falling and 0 otherwise, instead of 1 for every step.
    max_episode_steps : int, default=500
        The time limit.
    """

    _TILT = np.radians(12)
    _PUSH = np.array([-10.0, 10.0]) / 1.1  # force over total mass

    def __init__(
        self, *, sutton_barto_reward: bool = False, max_episode_steps: int | None = 500
    ) -> None:
        self.sutton_barto_reward = sutton_barto_reward
        super().__init__(
            _box([4.8, np.inf, 2 * self._TILT, np.inf]),
            Discrete(2),
            initial=self._initial,
            step=self._step,
            max_episode_steps=max_episode_steps,
        )

    def _initial(self, noise: Array) -> Array:
        return _uniform(noise, 0.05)

    def _step(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, Array]:
        # A pole of 0.1 kg and half-length 0.5 m on a cart of 1 kg, in Euler steps of 20 ms.
        lever = 0.1 * 0.5 / 1.1
        speed, angle, spin = states[:, 1], states[:, 2], states[:, 3]
        sin, cos = np.sin(angle), np.cos(angle)
        drive, coupling = self._PUSH[actions] + lever * spin * spin * sin, lever * cos
        angular = (9.8 * sin - cos * drive) / (2 / 3 - coupling * cos)
        states = states + 0.02 * _columns(speed, drive - coupling * angular, spin, angular)
        fallen = (np.abs(states[:, 0]) > 2.4) | (np.abs(states[:, 2]) > self._TILT)
        return states, -1.0 * fallen if self.sutton_barto_reward else np.ones(len(states)), fallen


class Acrobot(Simulator):
    """Gymnasium's ``Acrobot-v1``: swing up two links by the joint between them (Sutton, 1996).

    The state is the two joint angles and their velocities.

    Parameters
    ----------
    max_episode_steps : int, default=500
        The time limit.
    """

    _TOP_SPEED = np.array([[4 * np.pi], [9 * np.pi]])

    def __init__(self, *, max_episode_steps: int | None = 500) -> None:
        super().__init__(
            _box([1, 1, 1, 1, 4 * np.pi, 9 * np.pi]),
            Discrete(3),
            initial=self._initial,
            step=self._step,
            observe=self._observe,
            n_initial_noise=4,
            max_episode_steps=max_episode_steps,
        )

    def _initial(self, noise: Array) -> Array:
        return _uniform(noise, 0.1)

    @staticmethod
    def _rates(x: Array, torque: Array) -> Array:
        # Links of unit mass, length and inertia give the mass matrix [[m11, m12], [m12, 1.25]].
        shoulder, elbow, w1, w2 = x[0], x[1], x[2], x[3]
        cos, half_sin = np.cos(elbow), 0.5 * np.sin(elbow)
        m11, m12 = 3.5 + cos, 1.25 + 0.5 * cos
        outer_weight = 4.9 * np.sin(shoulder + elbow)
        f1 = half_sin * w2 * (w2 + w1 + w1) - 14.7 * np.sin(shoulder) - outer_weight
        f2 = torque - half_sin * w1 * w1 - outer_weight
        ratio = m12 / m11
        a2 = (f2 - ratio * f1) / (1.25 - ratio * m12)
        return np.array((w1, w2, f1 / m11 - ratio * a2, a2))

    def _step(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, Array]:
        x, torque, dt = states.T, actions - 1.0, 0.2
        k1 = self._rates(x, torque)  # one Runge-Kutta step
        k2 = self._rates(x + dt / 2 * k1, torque)
        k3 = self._rates(x + dt / 2 * k2, torque)
        k4 = self._rates(x + dt * k3, torque)
        x = x + dt / 6 * (k1 + k4 + 2 * (k2 + k3))
        x[:2] = _wrap(x[:2])
        x[2:] = np.minimum(np.maximum(x[2:], -self._TOP_SPEED), self._TOP_SPEED)
        above_line = np.cos(x[0]) + np.cos(x[0] + x[1]) < -1
        return x.T, above_line - 1.0, above_line

    def _observe(self, states: Array) -> Array:
        x = states.T
        cos, sin = np.cos(x[:2]), np.sin(x[:2])
        return _columns(cos[0], sin[0], cos[1], sin[1], x[2], x[3])


class Pendulum(Simulator):
    """Gymnasium's ``Pendulum-v1``: swing up a rod with a weak motor, and hold it there.

    The state is the angle from upright and its velocity.

    Parameters
    ----------
    g : float, default=10.0
        Gravity.
    max_episode_steps : int, default=200
        The time limit.
    """

    def __init__(self, *, g: float = 10.0, max_episode_steps: int | None = 200) -> None:
        self.g = g
        super().__init__(
            _box([1, 1, 8]),
            _box([2]),
            initial=self._initial,
            step=self._step,
            observe=self._observe,
            n_initial_noise=2,
            max_episode_steps=max_episode_steps,
        )

    def _initial(self, noise: Array) -> Array:
        return _uniform(noise, (np.pi, 1.0))

    def _step(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, bool]:
        # A rod of unit mass and length, in semi-implicit Euler steps of 50 ms.
        angle, spin, torque = states[:, 0], states[:, 1], _clip(actions[:, 0].astype(float), -2, 2)
        rewards = -0.1 * spin**2 - _wrap(angle) ** 2 - 0.001 * torque**2
        spin = _clip(spin + 0.075 * self.g * np.sin(angle) + 0.15 * torque, -8, 8)
        return _columns(angle + 0.05 * spin, spin), rewards, False

    def _observe(self, states: Array) -> Array:
        angle = states[:, 0]
        return _columns(np.cos(angle), np.sin(angle), states[:, 1])


class _Valley(Simulator):
    """A car on the hill ``sin(3 x)`` (Moore, 1990). The state is its position and velocity."""

    def __init__(self, action_space: Any, goal_velocity: float, limit: int | None) -> None:
        self.goal_velocity = goal_velocity
        super().__init__(
            _box([0.6, 0.07], low=[-1.2, -0.07]),
            action_space,
            initial=self._initial,
            step=self._step,
            n_initial_noise=1,
            max_episode_steps=limit,
        )

    _step: Any

    def _initial(self, noise: Array) -> Array:
        return _columns(_uniform(noise[:, 0], 0.1) - 0.5, np.zeros(len(noise)))

    def _drive(self, states: Array, thrust: Array, goal: float) -> tuple[Array, Array]:
        x = states[:, 0]
        speed = _clip(states[:, 1] + thrust - 0.0025 * np.cos(3 * x), -0.07, 0.07)
        x = _clip(x + speed, -1.2, 0.6)
        np.maximum(speed, 0, out=speed, where=x == -1.2)  # the wall stops the car
        return _columns(x, speed), (x >= goal) & (speed >= self.goal_velocity)


class MountainCar(_Valley):
    """Gymnasium's ``MountainCar-v0``: rock a weak car out of a valley, as fast as possible.

    Parameters
    ----------
    goal_velocity : float, default=0.0
        The least velocity that counts as arriving.
    max_episode_steps : int, default=200
        The time limit.
    """

    _THRUST = np.array([-0.001, 0.0, 0.001])

    def __init__(self, *, goal_velocity: float = 0.0, max_episode_steps: int | None = 200) -> None:
        super().__init__(Discrete(3), goal_velocity, max_episode_steps)

    def _step(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, Array]:
        states, arrived = self._drive(states, self._THRUST[actions], goal=0.5)
        return states, np.full(len(states), -1.0), arrived


class MountainCarContinuous(_Valley):
    """Gymnasium's ``MountainCarContinuous-v0``: leave the valley with the least effort.

    Parameters
    ----------
    goal_velocity : float, default=0.0
        The least velocity that counts as arriving.
    max_episode_steps : int, default=999
        The time limit.
    """

    def __init__(self, *, goal_velocity: float = 0.0, max_episode_steps: int | None = 999) -> None:
        super().__init__(_box([1]), goal_velocity, max_episode_steps)

    def _step(self, states: Array, actions: Array, noise: Array) -> tuple[Array, Array, Array]:
        throttle = actions[:, 0].astype(float)
        states, arrived = self._drive(states, 0.0015 * _clip(throttle, -1, 1), goal=0.45)
        return states, 100.0 * arrived - 0.1 * throttle**2, arrived


_PACKAGE = "gymnasium.envs.classic_control."
_MODELS: dict[str, tuple[Any, set[str]]] = {
    _PACKAGE + "cartpole:CartPoleEnv": (CartPole, {"sutton_barto_reward"}),
    _PACKAGE + "acrobot:AcrobotEnv": (Acrobot, set()),
    _PACKAGE + "pendulum:PendulumEnv": (Pendulum, {"g"}),
    _PACKAGE + "mountain_car:MountainCarEnv": (MountainCar, {"goal_velocity"}),
    _PACKAGE + "continuous_mountain_car:Continuous_MountainCarEnv": (
        MountainCarContinuous,
        {"goal_velocity"},
    ),
}
_STATES: dict[type, Any] = {
    CartPole: ([-2.8, -3, -0.25, -3], [2.8, 3, 0.25, 3]),
    Acrobot: ([-3, -3, -12, -12], [3, 3, 12, 12]),
    Pendulum: ([-3, -8], [3, 8]),
    MountainCar: ([-1.2, -0.07], [0.6, 0.07]),
    MountainCarContinuous: ([-1.2, -0.07], [0.6, 0.07]),
}


def simulator_for(spec: EnvSpec) -> Simulator | None:
    """The model of Gymnasium's own environment, if nothing in ``spec`` goes beyond it."""
    if not isinstance(spec.entry_point, str) or spec.entry_point not in _MODELS:
        return None
    model, modelled = _MODELS[spec.entry_point]
    kwargs = {k: v for k, v in spec.kwargs.items() if not (k == "render_mode" and v is None)}
    if spec.additional_wrappers or not set(kwargs) <= modelled:
        return None
    return model(**kwargs, max_episode_steps=spec.max_episode_steps)


def matches(model: Any, env: Any, n_steps: int) -> bool:
    """Whether Gymnasium's environment steps as its model does, from states all over its range."""
    if (env.observation_space, env.action_space) != (model.observation_space, model.action_space):
        return False
    rng, space = np.random.default_rng(0), model.action_space
    env.reset(seed=0)
    for i in range(n_steps):
        state = rng.uniform(*_STATES[type(model)])
        action = i % space.n if isinstance(space, Discrete) else rng.uniform(space.low, space.high)
        env.unwrapped.state, env.unwrapped.steps_beyond_terminated = state.copy(), None
        real = env.unwrapped.step(action)
        states, rewards, terminated = model.step(state[None], np.array([action]), None)
        modelled = np.append(model.observe(states), [rewards[0], np.any(terminated)])
        if not np.allclose(np.append(real[0], real[1:3]), modelled, rtol=1e-4, atol=1e-5):
            return False
    return True
