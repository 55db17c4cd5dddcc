"""Learned simulators."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from plants import Servo, ServoTerms
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from sklpg import (
    Memory,
    Simulator,
    rollout,
)
from sklpg.plotting import TrajectoryDisplay
from sklpg.simulators import LQR, LearnedSimulator

A, B = np.array([[1, 0.2], [0, 1]]), np.array([[0.02], [0.2]])
PLANT = LQR(A, B, max_action=10, max_episode_steps=30)


def noisy(gains, std=1.0):
    rng = np.random.default_rng(0)
    return lambda obs: gains @ obs + std * rng.standard_normal(1)


LOGS = rollout(noisy(np.array([[-0.3, -0.5]])), PLANT, n_episodes=20)


def ratio(estimator):
    optimum = PLANT.expected_return(PLANT.optimal_gain())
    return PLANT.expected_return(estimator.coef_, estimator.intercept_) / optimum


def test_it_recovers_a_linear_plant_and_its_quadratic_cost():
    model, rng = LearnedSimulator(random_state=0).fit(LOGS), np.random.default_rng(1)
    x, u, noise = rng.normal(size=(9, 2)), rng.normal(size=(9, 1)), rng.normal(size=(9, 3))
    following, rewards, ended = model.step(x, u, noise)
    assert_allclose(following, x @ A.T + u @ B.T, atol=1e-4)
    assert_allclose(rewards, PLANT.step(x, u, noise[:, :0])[1], atol=1e-2)
    assert not ended.any() and model.score(LOGS) == pytest.approx(1)
    display = TrajectoryDisplay.from_simulator(model, LOGS[:2])
    logged, _, guessed, _ = (line.get_ydata() for line in display.ax_[0].lines)
    assert_allclose(guessed, logged, atol=1e-3)


def test_it_learns_the_size_of_the_noise():
    plant = LQR([[0.5]], [[1]], noise_std=0.3, max_action=9, max_episode_steps=50)
    model = LearnedSimulator(random_state=0).fit(
        rollout(noisy(np.zeros((1, 1))), plant, n_episodes=60)
    )
    noise = np.random.default_rng(0).normal(size=(4000, 3))
    assert model.step(*np.zeros((2, 4000, 1)), noise)[0].std() == pytest.approx(0.3, rel=0.1)


def test_a_table_has_the_logged_chances():
    rng = np.random.default_rng(0)
    logs = rollout(lambda obs: rng.integers(4), "FrozenLake-v1", n_episodes=1500)
    model = LearnedSimulator().fit(logs)
    states = model.initial(np.zeros((3000, 1)))
    following = model.step(states, np.ones(3000, int), rng.normal(size=(3000, 3)))[0]
    assert_allclose(following.mean(axis=0)[[0, 1, 4]], 1 / 3, atol=0.06)  # down, or to either side


def test_the_past_helps_where_state_is_hidden_and_a_search_finds_that():
    logs = rollout(noisy(np.array([[-1.0]]), 3), Servo(), n_episodes=12, max_episode_steps=60)
    grid = {"memory": [None, Memory(n_observations=3, n_actions=3)]}
    assert GridSearchCV(LearnedSimulator(random_state=0), grid, cv=2).fit(logs).best_index_ == 1


def test_the_users_own_parts():
    own = {
        "reward": lambda obs, action, then: then[:, 0],
        "terminated": lambda then: then[:, 0] > 0,
    }
    model = LearnedSimulator(LinearRegression(), **own).fit(LOGS)
    following, rewards, ended = model.step(np.array([[1.0, 1]]), np.ones((1, 1)), np.zeros((1, 3)))
    assert_allclose([*following[0], rewards[0], ended[0]], [1.22, 1.2, 1.22, True], atol=1e-5)


def test_actions_without_noise_get_a_warning():
    with pytest.warns(UserWarning, match="cannot be told from the state's"):
        LearnedSimulator().fit(rollout(noisy(np.array([[-0.3, -0.5]]), 0), PLANT))


def test_an_angle_stays_on_its_circle_through_full_turns():
    rng = np.random.default_rng(0)
    logs = rollout(lambda obs: rng.uniform(-2, 2, 1), "Pendulum-v1", n_episodes=6)
    model = LearnedSimulator(random_state=0).fit(logs[:4])
    states = np.array([[-1.0, 0, 6]])
    for _ in range(100):
        states = model.step(states, np.zeros((1, 1)), rng.normal(size=(1, 3)))[0]
    assert np.hypot(*states[0, :2]) == pytest.approx(1) and model.score(logs[4:]) > 0.99


def pushed(load, step=None):
    """x goes to 0.8 x + u + load, for a load that each episode draws and hides."""

    def move(x, u, noise):
        return (
            x + np.column_stack([u[:, 0] + x[:, 1] - 0.2 * x[:, 0] + 0.05 * noise[:, 0], 0 * u]),
            0.0,
            False,
        )

    plant = Simulator(
        *[Box(-np.inf, np.inf, (1,), float)] * 2,
        initial=lambda noise: noise * [1, load],
        step=step or move,
        observe=lambda x: x[:, :1],
        n_initial_noise=2,
        n_step_noise=1,
        max_episode_steps=60,
    )
    return rollout(noisy(np.zeros((1, 1))), plant, n_episodes=40)


@pytest.mark.parametrize("load", [0, 1])
def test_a_hidden_constant_lasts_for_an_episode(load):
    model = LearnedSimulator(memory=Memory(n_observations=1, n_actions=1), random_state=0)
    last = rollout(lambda obs: [0.0], model.fit(pushed(load)), n_episodes=300).to_dataframe()
    spread = last.groupby("episode")["x0"].last().std()
    assert spread == pytest.approx(np.hypot(5 * load, 0.05 / 0.6), rel=0.3)


def test_a_stop_does_not_bend_the_model_and_a_fine_at_a_limit_stays_there():
    def move(x, u, noise):
        following = 0.8 * x[:, :1] + u
        following[following < -3] = 0  # it bounces back
        ended = following[:, 0] > 3
        return np.hstack([following, 0 * u]), -(u[:, 0] ** 2) - 100 * ended, ended

    model = LearnedSimulator(random_state=0).fit(pushed(0, move))
    x, u = np.array([[0.5], [2], [2]]), np.array([[-1], [1.2], [1.6]])
    noise = np.random.default_rng(0).normal(size=(101, 3, 3))
    following, rewards, ended = (
        np.median(a, axis=0) for a in zip(*(model.step(x, u, n) for n in noise))
    )
    assert_allclose(following, 0.8 * x + u, atol=0.02)
    assert_allclose(rewards, [-1, -1.44, -102.56], atol=0.1)
    assert_array_equal(ended, [0, 0, 1])


def test_few_starts_are_filled_in_and_keep_their_linear_relations():
    logs = rollout(noisy(np.zeros((1, 3))), ServoTerms(), n_episodes=4, max_episode_steps=9)
    noise = np.random.default_rng(0).normal(size=(500, 1))
    starts = LearnedSimulator(random_state=0).fit(logs).initial(noise)
    assert len(np.unique(starts[:, 0])) > 8
    assert_allclose(starts[:, 1], starts[:, 0])  # the first sum is the first position


def test_where_lasting_pays_the_unknown_ends_an_episode():
    rng = np.random.default_rng(0)
    model = LearnedSimulator(random_state=0).fit(
        rollout(lambda obs: rng.integers(2), "CartPole-v1")
    )
    states = np.array([[0.0, 0, 0, 0], [2, 0, 0, 0]])  # both upright; the second far from the logs
    assert_array_equal(model.step(states, np.zeros(2, int), np.zeros((2, 3)))[2], [False, True])
