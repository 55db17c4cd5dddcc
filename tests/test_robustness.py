"""Perturb, robustness and to_control, against python-control where that has the answer."""

import pickle

import control
import gymnasium as gym
import margins
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_pairs import on_the_tank

from sklpg import NPG, Controller, Memory, Simulator, evaluate, robustness, rollout
from sklpg.export import to_control
from sklpg.features import OnObservations
from sklpg.plotting import RobustnessDisplay
from sklpg.simulators import LQR, CartPole
from sklpg.wrappers import Perturb


def echo(size=1):
    """It observes the action that has reached it."""
    return Simulator(
        Box(-9, 9, (size,), float),
        Box(-2, 2, (size,), float),
        initial=lambda noise: 0 * noise,
        step=lambda x, u, noise: (u, noise[:, 0], False),
        n_step_noise=1,
        max_episode_steps=6,
    )


def in_both_forms(plant, **changes):
    return Perturb(plant, **changes), Perturb(plant.as_env(), **changes)


def seen(task, action, n_episodes=1):
    frame = rollout(lambda obs: action, task, n_episodes=n_episodes).to_dataframe()
    return frame.filter(regex=r"^x\d").to_numpy().reshape(n_episodes, -1, len(action))[:, :6]


@pytest.mark.parametrize("form", range(2))
def test_perturb_scales_delays_and_offsets(form):
    task = in_both_forms(echo(2), gain=1.5, delay=2, offset=np.array([0.1, -0.2]))[form]
    assert isinstance(task, [Simulator, gym.Wrapper][form])
    assert_allclose(seen(task, [1, 2])[0] - [0.1, -0.2], [[0, 0]] * 3 + [[1.5, 2]] * 3, atol=1e-12)


@pytest.mark.parametrize("form", range(2))
def test_each_episode_draws_from_the_ranges(form):
    steps = seen(in_both_forms(echo(), gain=[0.8, 1.3], delay=(0, 2))[form], [1], 150)[..., 0]
    gains, delays = steps[:, -1], (steps == 0).sum(axis=1) - 1
    assert 0.8 <= gains.min() < 0.85 and 1.25 < gains.max() <= 1.3
    assert_array_equal(steps[:, -2], gains)
    assert_allclose(np.bincount(delays), [50] * 3, atol=20)
    assert 0.09 < seen(in_both_forms(echo(), noise=0.1)[form], [0], 150).std() < 0.11


def test_the_plant_meets_the_same_episodes_under_the_wrapper():
    env = gym.make("Pendulum-v1")
    wrapped = pickle.loads(pickle.dumps(Perturb(env, noise=0.1, delay=(0, 3))))
    returns = [evaluate(lambda obs: [0], x, n_episodes=3).returns for x in (env, wrapped)]
    assert_array_equal(*returns)
    assert isinstance(gym.make(wrapped.spec), Perturb)


@pytest.mark.parametrize(
    "plant, changes, words",
    [
        (echo(2), {"gain": [0.8, 1.3]}, "may be a range"),
        (echo(), {"gain": (1.3, 0.8)}, "low, high"),
        (echo(), {"delay": 0.5}, "whole steps"),
        (echo(), {"delay": 10**9}, "delay"),
        (echo(), {"noise": -1}, "negative"),
        (echo(2), {"offset": [1, 2, 3]}, "2 numbers"),
        (echo(), {"about": 3}, "one action within"),
        (echo(), {"about": [0, 1]}, "one action within"),
        (CartPole(), {"about": 1}, "Box of floats"),
        (CartPole(), {"gain": 2}, "Box of floats"),
        (gym.make("FrozenLake-v1"), {"noise": 1}, "FlattenObservation"),
        ("Pendulum-v1", {}, "gymnasium.make"),
    ],
)
def test_perturb_refuses(plant, changes, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Perturb(plant, **changes)


@pytest.mark.parametrize("form", range(2))
def test_the_gain_scales_about_an_action(form):
    task = in_both_forms(echo(2), gain=0.5, delay=1, about=[1, -1])[form]
    assert_allclose(seen(task, [2, 2])[0, 1:3], [[1, -1], [1.5, 0.5]])
    plant = echo()
    plant.action_space = Box(4, 8, (1,), float)  # where doing nothing is the action 4
    assert_allclose(seen(in_both_forms(plant, gain=0.5)[form], [8])[0, 1], 6)


@pytest.mark.parametrize(
    "seed", [0, 1, 11, *(pytest.param(x, marks=pytest.mark.slow) for x in range(20, 40))]
)
def test_the_margins_agree_with_python_control(seed):
    is_safe, is_near, has_the_peak, _ = margins.measured(seed)
    assert is_safe and is_near and has_the_peak


def test_a_tolerance_narrows_the_margins():
    plant, law = LQR([[1.0]], [[1.0]], max_episode_steps=30), lambda x: -0.5 * x
    stable, good = (robustness(law, plant, tolerance=x) for x in (None, 0.01))
    assert stable.gain_range[0] == 1 / 16 and stable.lowest_return == -np.inf
    assert 0.2 < good.gain_range[0] < 1 < good.gain_range[1] < 3.5 < stable.gain_range[1] < 4
    passed = (good.gains >= good.gain_range[0]) & (good.gains <= good.gain_range[1])
    assert_array_equal(good.gain_returns >= good.lowest_return, passed)


@pytest.mark.parametrize("seed", range(2))
def test_the_margins_are_those_of_the_worst_operating_point(seed):
    """The plant's gain is 1 plus the square of its level, and the set points are within 1 of 0."""

    def step(x, u, noise):
        level = x[:, 0] + (1 + x[:, 0] ** 2) * u[:, 0]
        return np.column_stack([level, x[:, 1]]), -((x[:, 1] - level) ** 2), False

    spaces = Box(-np.inf, np.inf, (2,), float), Box(-0.1, 0.1, (1,), float)
    plant = Simulator(*spaces, initial=lambda x: np.sin(9 * x), step=step, max_episode_steps=90)
    result = robustness(lambda x: 0.25 * (x[1:] - x[0]), plant, random_state=seed)
    assert 3.7 < result.gain_range[1] < 4.1 and result.max_delay == 2
    assert result.peak_sensitivity == pytest.approx(2 / 1.5, rel=0.03)


def test_a_loop_that_cannot_be_linearised_is_measured_by_its_return():
    plant = LQR([[1.0]], [[1.0]], max_action=0.1, max_episode_steps=15)
    result = robustness(lambda x: -np.sign(x), plant, n_episodes=4)
    assert result.lowest_return == pytest.approx((result.mean_return + result.idle_return) / 2)
    assert result.settles is False
    assert np.isnan(result.peak_sensitivity) and result.gain_range[0] < 1 < result.gain_range[1]


def test_an_unstable_loop_has_no_margins():
    plant = LQR([[1.0]], [[1.0]], max_episode_steps=30)
    result = robustness(lambda x: -2.01 * x, plant)
    assert result.gain_range == (1, 1) and result.max_delay == 0 and not result.settles


def test_an_environment_gives_the_limits_of_its_simulator_and_keeps_its_time_limit():
    env = LQR([[1.2]], [[1.0]], max_action=50, max_episode_steps=15).as_env()
    result = robustness(lambda x: -0.6 * x, env, n_episodes=3)
    assert_allclose(result.gain_range, [0.2 / 0.6, 2.2 / 0.6], rtol=0.1)
    assert result.max_delay == 1 and result.holds and "3." in str(result)
    assert result.noise_returns[-1] < result.noise_returns[0]
    assert evaluate(lambda x: [0], env, n_episodes=1).lengths[0] == 15


def test_a_slow_divergence_does_not_hold():
    plant = LQR(np.diag([0.9, 1.02]), [[1], [0]], np.diag([1, 1e-4]), max_episode_steps=30)
    result = robustness(lambda x: -0.5 * x[:1] + 0.01 * x[1], plant)
    assert result.mean_return > result.idle_return and result.holds is False


def test_a_task_that_ends_by_itself_is_not_stepped_past_its_end():
    class Brief(gym.Wrapper):
        def reset(self, **kwargs):
            self.t = 0
            return super().reset(**kwargs)

        def step(self, action):
            self.t += 1
            assert self.t <= 20
            return *super().step(action)[:3], self.t == 20, {}

    result = robustness(lambda x: -0.5 * x, Brief(LQR([[1.0]], [[1.0]]).as_env()), n_episodes=2)
    assert result.holds is None and 3 < result.gain_range[1] < 4


def test_discrete_actions_have_a_delay_margin_and_no_gain():
    result = robustness(
        lambda x: int(x @ [0.1, 0.3, 3, 1] > 0), CartPole(max_episode_steps=150), n_episodes=2
    )
    assert np.isnan(result.gain_range).all() and 1 <= result.max_delay < 10 and result.holds
    assert "no gain" in str(result)


def test_the_display_puts_policies_on_the_same_axes():
    plant = LQR([[1.0]], [[1.0]], max_episode_steps=10)
    first = RobustnessDisplay.from_estimator(lambda x: -0.9 * x, plant, name="$hard")
    second = RobustnessDisplay.from_estimator(lambda x: -0.3 * x, plant, name="soft", ax=first.ax_)
    assert len(first.ax_[0].lines) == len(first.ax_[0].get_legend().texts) == 2
    assert_array_equal(second.lines_[0].get_xdata(), second.result.gains)
    second.figure_.canvas.draw()


@short_fits
@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize(
    "memory",
    [
        None,
        "pid",
        Memory(sums=[1], differences=[0], n_observations=2, n_actions=3, smoothing=0.7),
        Memory(sums=[(1, 0)], differences=[(2, 0), (4.0, 1)], n_actions=1, smoothing=0.7),
    ],
)
def test_to_control_reproduces_the_controller(memory, is_scaled):
    plant, rng = LQR(0.5 * np.eye(3), np.ones((3, 2))), np.random.default_rng(0)
    final = NPG(memory=memory, fit_intercept=False, total_steps=300, random_state=0)
    scaler = OnObservations(StandardScaler(with_mean=False), n_samples=99, random_state=0)
    policy = (make_pipeline(scaler, final) if is_scaled else final).fit(plant)
    own = final._training.active
    own.weights = 0.1 * rng.normal(size=own.weights.shape)
    obs, controller = np.vstack([np.zeros(3), rng.normal(size=(30, 3))]), Controller(policy)
    law = to_control(policy, dt=0.1)
    theirs = control.forced_response(law, U=obs.T, T=0.1 * np.arange(31)).outputs.T
    assert_allclose(theirs, [controller(x) for x in obs], atol=1e-12)
    assert law.dt == 0.1 and np.abs(theirs).max() > 0.01


def test_to_control_takes_deviations_from_a_constant_set_point():
    policy = on_the_tank(([[-2, 0, 0.5]], [2 * 50 + 30]), sums=[(50.0, 0)])  # it rests at 30
    controller, law = Controller(policy), to_control(policy, dt=1)
    deviations = np.random.default_rng(0).normal(size=(20, 2))
    theirs = control.forced_response(law, U=deviations.T).outputs.T
    assert_allclose(30 + theirs, [controller(50 + x) for x in deviations])
    assert (law.ninputs, law.nstates) == (2, 1)


@short_fits
@pytest.mark.parametrize("task, features", [("Pendulum-v1", "rbf"), ("CartPole-v1", "linear")])
def test_to_control_refuses_what_is_not_linear(task, features):
    with pytest.raises(ValueError, match="sklpg.robustness"):
        to_control(NPG(features=features, total_steps=300, random_state=0).fit(task), 0.1)
