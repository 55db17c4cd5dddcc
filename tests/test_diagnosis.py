"""A fit that went nowhere says why, once. One that went well says nothing."""

import warnings
from statistics import mode

import numpy as np
import pytest
from everyone import ALL, guessing, guessing_for, quick
from gymnasium.spaces import Box, Discrete
from plants import ServoTerms
from sklearn.exceptions import ConvergenceWarning

from sklpg import ARS, DPG, NPG, PPO, REINFORCE, TRPO, ActorCritic, Simulator, evaluate, rollout


def complaints(estimator, env):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator.fit(env)
    assert all(w.category is ConvergenceWarning and w.filename == __file__ for w in caught)
    return [str(w.message) for w in caught]


def usual_complaint(estimator, env):
    """For a finding that rests on noisy returns: the most common one of seven fits."""
    fits = [complaints(estimator.set_params(random_state=x), env) for x in range(7)]
    return mode(message for messages in fits for message in messages)


@pytest.mark.parametrize("cls", ALL)
def test_every_return_was_equal(cls):
    model = guessing(guessing_for(cls).action_space, lambda x, a: -1)
    (message,) = complaints(quick(cls), model)
    assert "Every return was equal (-2)" in message and "Try" in message


def test_the_policy_turned_deterministic_early():
    model = guessing(Discrete(2), lambda x, a: x[:, 1] + 0.01 * a * x[:, 0] ** 3)
    estimator = ActorCritic(step_size=100, batch_size=100, total_steps=3000)
    message = usual_complaint(estimator, model)
    assert "deterministic early" in message and "Lower step_size" in message


def test_the_actions_sat_on_their_bounds():
    model = guessing(Box(-1, 1, (1,)), lambda x, a: -np.abs(a[:, 0] - 5))
    (message,) = complaints(quick(NPG, total_steps=20_000, target_return=-1), model)
    assert "target_return=-1" in message and "bounds in 100%" in message


@pytest.mark.parametrize("cls, step_size, length", [(NPG, 0.0005, 20), (REINFORCE, 0.005, 5)])
def test_the_return_was_still_rising(cls, step_size, length):
    model = guessing(Box(-1, 1, (1,)), lambda x, a: a[:, 0], length=length)
    estimator = cls(step_size=step_size, total_steps=40_000, random_state=0)
    (message,) = complaints(estimator, model)
    assert "still rising" in message and "warm_start=True" in message


def test_a_linear_policy_that_cannot_learn():
    model = guessing(Discrete(2), lambda x, a: (2 * a - 1) * np.cos(2 * np.pi * x[:, 0]))
    message = usual_complaint(NPG(total_steps=20_000, step_size=1e-4), model)
    assert "not improving" in message and "features='rbf'" in message


@pytest.mark.parametrize("cls", [NPG, TRPO, PPO, ARS])
@pytest.mark.slow
def test_a_good_fit_says_nothing(cls):
    estimator = cls(random_state=0, warm_start=True)
    assert not complaints(estimator, "CartPole-v1")
    assert not complaints(estimator.set_params(total_steps=50_000), "CartPole-v1")


@pytest.mark.parametrize("cls", [NPG, ARS])
def test_the_start_was_kept(cls):
    (message,) = complaints(quick(cls, initial_policy=[[0.5, 0]]), guessing_for(cls))
    assert "nothing clearly better than its start" in message


def test_too_few_updates():
    (message,) = complaints(quick(NPG, batch_size=1000, total_steps=2500), guessing_for(NPG))
    assert "only 3 updates" in message and "lower batch_size" in message


@pytest.mark.parametrize("cls", [NPG, ARS])
def test_ending_early_pays(cls):
    def step(x, u, noise):
        return x + u + 0.1 * noise, -1 - x[:, 0] ** 2, np.abs(x[:, 0]) > 2

    space = Box(-1, 1, (1,))
    options = {"initial": lambda noise: 0.1 * noise, "n_step_noise": 1, "max_episode_steps": 100}
    model = Simulator(Box(-9, 9, (1,)), space, step=step, **options)
    (message,) = complaints(cls(total_steps=50_000, random_state=0), model)
    assert "ending an episode early pays" in message


def test_two_rooms_that_look_alike():
    def step(room, move, noise):
        following = room + (move == room % 2)
        return following, -np.ones(len(room)), following == 2

    model = Simulator(
        Discrete(1),
        Discrete(2),
        initial=lambda noise: np.zeros(len(noise), int),
        step=step,
        observe=lambda room: 0 * room,
        max_episode_steps=50,
    )
    (message,) = complaints(NPG(total_steps=30_000, random_state=0), model)
    assert "only -50 without it" in message and "sample" in message


def test_a_policy_that_has_left_its_logs_is_given_up():
    plant, rng = ServoTerms(), np.random.default_rng(0)
    logs = rollout(lambda obs: plant.rough @ obs + rng.normal(), plant, n_episodes=40)
    (message,) = complaints(dpg := DPG(random_state=0), logs)
    assert "kept its start" in message
    assert evaluate(dpg, plant).mean > 1.05 * evaluate(lambda obs: plant.rough @ obs, plant).mean
    (message,) = complaints(DPG(published=True, total_steps=5000, random_state=0), logs)
    assert "Do not trust" in message
