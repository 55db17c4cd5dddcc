"""The policy that a fit keeps is the best one on the task at hand."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import ALL, ON_NUMBERS, guessing, guessing_for, quick, short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from plants import ServoTerms
from problems import Toy
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import PolynomialFeatures

from sklpg import ARS, NPG, PPO, TRPO, evaluate, make_envs
from sklpg.simulators import Acrobot


def aiming(goal, offset=0.0):
    return guessing(Box(-1, 1, (1,)), lambda x, a: offset - (a[:, 0] - goal) ** 2)


@pytest.mark.parametrize("cls", [NPG, ARS])
def test_a_warm_start_on_a_task_that_pays_less(cls):
    estimator = quick(cls, total_steps=20_000, warm_start=True).fit(aiming(0.2))
    assert estimator.fit(aiming(-0.3, offset=-1)).predict([0, 0]) == pytest.approx(-0.3, abs=0.1)


@pytest.mark.slow
def test_a_warm_start_on_a_heavier_pendulum():
    heavy = make_envs("Pendulum-v1", 1, g=14)
    npg = NPG(features="rbf", warm_start=True, random_state=0).fit("Pendulum-v1")
    assert npg.fit(heavy).score(heavy) > -300


@pytest.mark.slow
@short_fits
def test_rewards_whose_scale_moves():
    def env():
        return gym.wrappers.NormalizeReward(gym.make("CartPole-v1"))

    fits = [NPG(total_steps=80_000, random_state=seed).fit(env) for seed in range(3)]
    assert sorted(x.score("CartPole-v1") for x in fits)[1] > 475


@pytest.mark.slow
@short_fits  # a fit that misses the target says so, and counts as a failure below
def test_a_target_that_was_reached_holds_on_new_episodes():
    fits = [
        cls(target_return=-100, random_state=seed).fit("Acrobot-v1")
        for cls in (NPG, TRPO, PPO)
        for seed in range(7)
    ]
    assert sum(evaluate(x, Acrobot(), n_episodes=500).mean < -100 for x in fits) <= 1


def test_a_task_without_noise_confirms_its_target_at_once():
    env = Toy(reward=lambda obs, action: -(float(action[0] - 0.5) ** 2))
    start = np.zeros((1, 2)), 0.5
    fitted = NPG(initial_policy=start, target_return=-1e-6, total_steps=5000).fit(env)
    assert fitted.n_iter_ == 0 and fitted.n_steps_ < 1200


@pytest.mark.parametrize("features", ["rbf", "fourier", PolynomialFeatures(2)], ids=str)
@pytest.mark.parametrize("cls", ON_NUMBERS)
def test_a_linear_start_is_exact_with_any_features(cls, features):
    start, obs = np.array([[0.5, 0.0]]), np.random.default_rng(0).uniform(-1, 1, (9, 2))
    estimator = quick(cls, features=features, initial_policy=start, target_return=-1e-9)
    assert_allclose(estimator.fit(guessing_for(cls)).predict(obs), obs @ start.T, atol=1e-9)


@short_fits
def test_a_working_controller_never_comes_back_worse():
    plant = ServoTerms()
    npg = NPG(features="rbf", initial_policy=plant.rough, total_steps=20_000, random_state=0)
    start = plant.mean_return(lambda obs: np.clip(obs @ plant.rough.T, -10, 10))
    assert plant.mean_return(npg.fit(plant).predict) >= start - 1e-6


@pytest.mark.parametrize("cls", ALL)
@short_fits
def test_a_fit_that_fails_at_once_changes_nothing(cls):
    model, estimator = guessing_for(cls), quick(cls)
    broken = guessing(model.action_space, lambda x, a: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        estimator.fit(broken)
    with pytest.raises(NotFittedError):
        estimator.predict([0, 0])
    before = estimator.fit(model).coef_
    with pytest.raises(ZeroDivisionError):
        estimator.fit(broken)
    assert_array_equal(estimator.coef_, before)
