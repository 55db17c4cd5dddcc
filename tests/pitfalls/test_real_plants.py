"""Plants with the traits of real ones, on which a fit must match a tuned controller."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from set_points import SEED, UNIT, box, jumping, motor, two_tanks

from sklpg import SVG, AutoPolicy, Simulator, evaluate
from sklpg.simulators import LQR

pytestmark = [pytest.mark.slow, short_fits]


class PID:
    """It takes one observation or a batch, and holds its sum while an action is at a bound."""

    def __init__(self, gains, errors, space, turned=lambda obs, outputs: outputs):
        self.gains, self.errors, self.space, self.turned = gains, errors, space, turned
        self.reset()

    def reset(self):
        self.sum, self.last = 0.0, None

    def __call__(self, obs):
        errors, (p, i, d), low, high = self.errors(obs), self.gains, self.space.low, self.space.high
        change, self.last = 0.0 if self.last is None else errors - self.last, errors
        outputs = self.turned(obs, p * errors + i * (self.sum + errors) + d * change)
        self.sum = self.sum + errors * (np.abs(outputs) < 1)
        return (low + high) / 2 + (high - low) / 2 * outputs.clip(-1, 1)


def return_of_a_tuned_pid(plant, errors, n_episodes, **parts):
    """Try 600 random sets of gains, each in the same four episodes, and evaluate the best."""
    rng, n = np.random.default_rng(0), 600
    gains = (10 ** rng.uniform([-1.5, -3.5, -2], [1.3, 0.5, 1], (n, 3))).repeat(4, axis=0)
    pid, totals = PID(gains.T[..., None], errors, plant.action_space, **parts), 0.0
    states = plant.initial(np.tile(rng.normal(size=(4, plant.n_initial_noise)), (n, 1)))
    for _ in range(min(plant.max_episode_steps, 1000)):
        noise = np.tile(rng.normal(size=(4, plant.n_step_noise)), (n, 1))
        states, rewards, _ = plant.step(states, pid(plant.observe(states)), noise)
        totals = totals + rewards
    best = gains[4 * totals.reshape(n, 4).sum(axis=1).argmax()]
    pid = PID(best, errors, plant.action_space, **parts)
    return evaluate(pid, plant, n_episodes=n_episodes).mean


def returns(plant, errors, total_steps=10_000, n_episodes=30, **parts):
    """Return the mean returns of a fit and of a tuned PID, in the same episodes."""
    fitted = AutoPolicy(total_steps=total_steps, memory="auto", random_state=SEED)
    ours = evaluate(fitted.fit(plant.as_env()), plant, n_episodes=n_episodes).mean
    theirs = return_of_a_tuned_pid(plant, errors, n_episodes, **parts)
    print(f"The fit scores {ours:.4g}, and the PID {theirs:.4g}.")
    return ours, theirs


def second_less_first(obs):
    return obs[..., 1:2] - obs[..., :1]


def two_errors(obs):
    return obs[..., 2:4] - obs[..., :2]


def test_an_unstable_reactor_whose_set_point_and_feed_jump():
    def step(x, cooling, noise):  # the reaction heats more as it gets hotter, and uses up its fuel
        heat, wanted, feed, fuel = x.T
        rate = fuel * np.exp(1.5 * np.tanh(heat / 1.5))
        heat = heat + 0.1 * (2 * (rate - 1) - heat + feed + 4 * cooling[:, 0])
        fuel = fuel + 0.01 * (2 - fuel - rate)
        given = jumping(wanted, noise, 0.6), jumping(feed, noise[:, 2:], 0.6)
        return np.column_stack([heat, *given, fuel]), -np.abs(wanted - heat), False

    plant = Simulator(
        box(4),
        UNIT,
        initial=lambda noise: [0, 0, 0, 1] + np.tanh(noise) * [0.3, 0.6, 0.6, 0.1],
        step=step,
        n_step_noise=4,
        max_episode_steps=200,
    )
    ours, theirs = returns(plant, second_less_first)
    assert ours > 1.1 * theirs


def test_a_reward_that_is_a_product_of_two_sharp_scores():
    def reward(errors):
        return np.prod(np.maximum(1 - np.log1p(np.abs(errors) / 0.002) / np.log(1000), 0), axis=1)

    ours, theirs = returns(two_tanks(reward), two_errors, total_steps=6000)
    assert ours > 0.9 * theirs


@pytest.mark.parametrize("bound", [100, np.inf])
@pytest.mark.parametrize("cls", [AutoPolicy, SVG])
def test_an_inverted_pendulum_whose_actuator_is_far_too_large(cls, bound):
    A, B = [[1, 0.05], [0.6, 1]], [[0], [0.2]]
    limit = {} if np.isinf(bound) else {"max_action": bound}
    plant = LQR(A, B, noise_std=0.01, max_episode_steps=100, **limit)
    if cls is SVG:
        fitted = SVG(random_state=SEED).fit(plant)
    else:
        fitted = AutoPolicy(total_steps=2000, random_state=SEED).fit(plant.as_env())
    gain = plant.optimal_gain()
    ours, theirs = (evaluate(x, plant, n_episodes=50).mean for x in (fitted, lambda x: gain @ x))
    print(f"The fit scores {ours:.4g}, and the LQR {theirs:.4g}.")
    assert ours > 1.25 * theirs


def test_a_motor_that_random_voltages_trip_in_a_few_steps():
    def turned(obs, outputs):
        volts = (outputs[..., 0] + 1j * outputs[..., 1]) * np.exp(1j * obs[..., 4])
        return np.stack([volts.real, volts.imag], axis=-1)

    ours, theirs = returns(motor(gain=0.6, limit=1.0, n_steps=200), two_errors, turned=turned)
    assert ours > 1.1 * theirs


def test_a_room_with_weather_and_the_time_of_day():
    def step(x, heater, noise):  # a step is two minutes, and the wall is not measured
        air, _, outside, phase, wall, front = x.T
        phase, front = phase + 2 * np.pi / 720, 0.995 * front + 0.2 * noise[:, 0]
        sun = 0.08 * np.maximum(-np.cos(phase), 0)
        air = air + 0.04 * (wall - air) + 0.01 * (outside - air) + 0.6 * heater[:, 0] + sun
        wall = wall + 0.005 * (air - wall) + 0.001 * (outside - wall)
        wanted, outside = np.where(np.cos(phase) < 0.3, 21.0, 18.0), 5 - 4 * np.cos(phase) + front
        rewards = -((x[:, 1] - air) ** 2) - 0.05 * heater[:, 0]
        return np.column_stack([air, wanted, outside, phase, wall, front]), rewards, False

    plant = Simulator(
        box(5),
        Box(0, 1, (1,), float),
        initial=lambda z: [18, 18, 1, 0, 16, 0] + z @ [[1, 0, 0, 0, 1, 0], [0, 0, 2, 0, 0, 2]],
        step=step,
        observe=lambda x: np.column_stack([x[:, :3], np.sin(x[:, 3]), np.cos(x[:, 3])]),
        n_initial_noise=2,
        n_step_noise=1,
        max_episode_steps=720,
    )
    ours, theirs = returns(plant, second_less_first, n_episodes=8)
    assert ours > 1.1 * theirs


@pytest.mark.parametrize("length, pole", [(2000, 0.97), (3000, 1.01), (4000, 0.99)])
def test_episodes_of_which_the_budget_holds_only_a_few(length, pole):
    def step(x, valve, noise):  # the valve lags, and the load is not measured
        level, wanted, flow, load = x.T
        level = np.clip(pole * level + 0.05 * (flow + load) + 0.003 * noise[:, 3], -20, 20)
        new = np.where(noise[:, 0] > 2.6, 0.8 * np.tanh(noise[:, 1]), wanted)
        others = 0.7 * flow + 0.3 * valve[:, 0], 0.998 * load + 0.01 * noise[:, 2]
        return np.column_stack([level, new, *others]), -np.abs(wanted - level), False

    plant = Simulator(
        box(2),
        UNIT,
        initial=lambda noise: np.tanh(noise) * [0.3, 0.8, 0, 0.2],
        step=step,
        observe=lambda x: x[:, :2],
        n_initial_noise=4,
        n_step_noise=4,
        max_episode_steps=length,
    )
    ours, theirs = returns(plant, second_less_first, n_episodes=4)
    assert ours > 1.1 * theirs
