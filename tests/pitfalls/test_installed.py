"""A controller must go on working outside the episodes that it was fitted on."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy.special import ndtr

from sklpg import AutoPolicy, Simulator, rollout


def crane(n_steps=150, move=None, brake_steps=0):
    """A trolley with a hanging load, in a steady wind. It sees its error, speed, angle and spin."""

    def initial(noise):
        error, wind = (2 * ndtr(noise[:, :2]) - 1).T * np.array([[2], [4]])
        return np.column_stack(
            [
                error if move is None else 0 * error + move,
                np.zeros((len(noise), 4)),
                wind,
                noise[:, 2:],
            ]
        )

    def step(states, force, noise):
        x, speed, angle, spin, t, wind = states[:, :6].T
        dt = 0.02 * (t >= brake_steps)
        for _ in range(5):
            pull = 2 * np.sin(angle) * (spin**2 + 9.81 * np.cos(angle))
            push = (force[:, 0] + wind - speed + pull) / (5 + 2 * np.sin(angle) ** 2)
            spin = spin - dt * (push * np.cos(angle) + 9.81 * np.sin(angle) + 0.02 * spin)
            speed = speed + dt * push
            x, angle = x + dt * speed, angle + dt * spin
        cost = x**2 + 10 * angle**2 + 0.001 * force[:, 0] ** 2
        return np.column_stack([x, speed, angle, spin, t + 1, wind, noise]), -0.1 * cost, False

    return Simulator(
        Box(-np.inf, np.inf, (4,), float),
        Box(-15, 15, (1,), float),
        initial=initial,
        step=step,
        observe=lambda x: x[:, :4] + x[:, 6:] * [0.002, 0.01, 0.002, 0.01],
        n_initial_noise=6,
        n_step_noise=4,
        max_episode_steps=n_steps,
    )


def errors(policy, plant, n_steps):
    frame = rollout(policy, plant, n_episodes=8, deterministic=True).to_dataframe()
    return frame["x0"].to_numpy().reshape(8, -1)[:, :n_steps]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_crane_does_not_overshoot_after_a_brake_has_held_it(seed):
    auto = AutoPolicy(memory="pid", total_steps=5000, random_state=seed).fit(crane().as_env())
    assert errors(auto, crane(300, move=1.5, brake_steps=100), 300).min() > -0.5
