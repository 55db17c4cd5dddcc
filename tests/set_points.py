"""Small plants that hold a measurement at a set point, and logs of them."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from sklpg import Simulator, rollout
from sklpg.simulators import LearnedSimulator

SEED = 0
UNIT = Box(-1, 1, (1,), float)


def box(n):
    return Box(-np.inf, np.inf, (n,), float)


def jumping(wanted, noise, size=1.0):
    """Move a set point to a new level on about one step in thirty, by two columns of noise."""
    return np.where(noise[:, 0] > 1.8, size * np.tanh(noise[:, 1]), wanted)


def tank(reward=lambda e, u: -(e**2), *, product=0.0, delay=0, limit=np.inf, **parts):
    """The observation is the level, its set point, a measured leak and a sensor of something else.

    ``reward`` is a function of the error after a step, and of the valve.
    """

    def step(x, action, noise):
        level, wanted, leak, other = x[:, :4].T
        valve = action - 1.0 if action.ndim == 1 else action[:, 0]
        pipe = np.column_stack([x[:, 4:], valve])
        level = 0.8 * level + (0.4 + product * level) * pipe[:, 0] - 0.1 * leak
        drifts = 0.9 * np.column_stack([leak, other]) + 0.2 * noise[:, 2:]
        following = np.column_stack([level, jumping(wanted, noise), drifts, pipe[:, 1:]])
        return following, reward(wanted - level, valve), np.abs(level) > limit

    usual = {"observation_space": box(4), "action_space": UNIT, "observe": lambda x: x[:, :4]}
    return Simulator(
        initial=lambda noise: np.pad(0.5 * np.tanh(noise), ((0, 0), (0, delay))),
        step=step,
        n_initial_noise=4,
        n_step_noise=4,
        max_episode_steps=50,
        **usual | parts,
    )


def switched_tank():
    return tank(action_space=Discrete(3))


def two_tanks(reward=lambda e: -np.sum(e**2, axis=1)):
    """The observation is two levels, which each valve moves, and then their set points."""

    def step(x, valves, noise):
        levels = 0.8 * x[:, :2] + valves @ [[0.3, 0.1], [-0.1, 0.3]]
        wanted = jumping(x[:, 2], noise), jumping(x[:, 3], noise[:, 2:])
        return np.column_stack([levels, *wanted]), reward(x[:, 2:] - levels), False

    valves = Box(-1, 1, (2,), float)
    return Simulator(
        box(4), valves, initial=np.tanh, step=step, n_step_noise=4, max_episode_steps=50
    )


def arm():
    """The observation is a cosine, a sine, their speed and its set point. Gravity pulls on it."""

    def step(x, torque, noise):
        angle, speed, wanted = x.T
        speed = 0.8 * speed + 0.4 * torque[:, 0] - 0.1 * np.sin(angle)
        following = np.column_stack([angle + 0.3 * speed, speed, jumping(wanted, noise)])
        return following, -((wanted - speed) ** 2), False

    return Simulator(
        box(4),
        UNIT,
        initial=lambda noise: np.tanh(noise) * [3, 1, 1],
        step=step,
        observe=lambda x: np.column_stack([np.cos(x[:, 0]), np.sin(x[:, 0]), x[:, 1:]]),
        n_initial_noise=3,
        n_step_noise=2,
        max_episode_steps=50,
    )


def motor(gain=0.2, limit=np.inf, n_steps=50):
    """The observation is two currents in the rotor's frame, their set points and the rotor's angle.

    The two voltages act in the stator's frame. A current beyond the limit ends the episode.
    """

    def step(x, volts, noise):
        current, wanted = x[:, 0] + 1j * x[:, 1], x[:, 2] + 1j * x[:, 3]
        turned = (volts[:, 0] + 1j * volts[:, 1]) * np.exp(-1j * x[:, 4])
        current = (0.9 - 0.1j) * current + gain * turned - 0.03j
        angle, trips = (x[:, 4] + 0.23 + np.pi) % (2 * np.pi) - np.pi, np.abs(current) > limit
        new = jumping(x[:, 2], noise, 0.5), jumping(x[:, 3], noise[:, 2:], 0.5)
        costs = np.abs((wanted - current).real) + np.abs((wanted - current).imag) + 200 * trips
        return np.column_stack([current.real, current.imag, *new, angle]), -costs, trips

    return Simulator(
        box(5),
        Box(-1, 1, (2,), float),
        initial=lambda noise: np.tanh(noise) * [0.1, 0.1, 0.5, 0.5, np.pi],
        step=step,
        n_step_noise=4,
        max_episode_steps=n_steps,
    )


def logs_of(plant, n_episodes=12):
    """Record episodes of random actions."""
    space = plant.action_space
    space.seed(SEED)
    return rollout(lambda obs: space.sample(), plant, n_episodes=n_episodes, random_state=SEED)


def model_of(plant, n_episodes=12):
    return LearnedSimulator(memory="auto", random_state=SEED).fit(logs_of(plant, n_episodes))
