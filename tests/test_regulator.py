"""The regulator that AutoPolicy tries first where episodes end by failing."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

from sklpg import NPG, AutoPolicy, evaluate
from sklpg._models.linearisation import Linearisation, lqr_gain
from sklpg.simulators import CartPole

A, B = np.array([[1.1, 0.2], [0.0, 0.9]]), np.array([[0.0], [0.5]])


def test_the_gain_is_that_of_the_riccati_equation():
    Q, R = np.diag([1.0, 3.0]), np.array([[2.0]])
    P = solve_discrete_are(A, B, Q, R)
    assert_allclose(lqr_gain(A, B, Q, R, 200), np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A))


def test_a_mode_that_cannot_be_steered_gets_no_gain():
    gain = lqr_gain(np.eye(2), np.array([[1.0], [0.0]]), np.eye(2), np.eye(1), 200)
    assert_allclose(gain, [[(5**0.5 - 1) / 2, 0]])


def test_the_model_is_that_of_the_steps_near_the_start():
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=(400, 2)), rng.normal(size=(400, 1))
    following = x @ A.T + u @ B.T + 0.01
    following[np.abs(x[:, 0]) > 2] *= 3  # the plant is not linear out there
    model = Linearisation.of(x, u, following)
    for found, true in zip(model, (A, B, [0.01, 0.01])):
        assert_allclose(found, true, atol=1e-3)


@short_fits
def test_it_balances_a_pole_in_the_first_turn():
    fits = [AutoPolicy(total_steps=10_000, random_state=seed) for seed in range(5)]
    for auto in fits:
        auto.fit(gym.make("CartPole-v1"), callback=lambda _: True)
        assert auto.leaderboard_["candidate"][0] == "LQR"
    assert np.median([evaluate(x, CartPole()).mean for x in fits]) >= 475


@short_fits
@pytest.mark.parametrize(
    "task, params",
    [("Pendulum-v1", {}), ("CartPole-v1", {"candidates": [NPG()]})],
    ids=["nothing fails", "the user names the candidates"],
)
def test_it_stays_out(task, params):
    auto = AutoPolicy(total_steps=300, max_episode_steps=30, random_state=0, **params)
    assert "LQR" not in auto.fit(task, callback=lambda _: True).leaderboard_["candidate"]
