"""Learned simulators, and Dyna."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from everyone import guessing_for
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal
from plants import Servo, ServoTerms
from problems import Toy
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from test_costs_and_masks import Guarded, disc

from sklpg import (
    CMAES,
    NPG,
    Controller,
    Dyna,
    Episodes,
    FunctionPolicy,
    Memory,
    Simulator,
    evaluate,
    make_envs,
    rollout,
)
from sklpg.export import to_c
from sklpg.features import RBFFeatures
from sklpg.plotting import TrajectoryDisplay, WeightsDisplay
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


def small(estimator=None, **params):
    estimator = (estimator or NPG()).set_params(total_steps=3000)
    return Dyna(estimator, total_steps=150, random_state=0).set_params(**params)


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


def test_from_logs_alone_it_finds_the_riccati_gain():
    dyna = Dyna(NPG(total_steps=100_000), random_state=0).fit(LOGS)
    assert ratio(dyna) < 1.02 and dyna.n_steps_ == 0
    real = evaluate(dyna, PLANT, n_episodes=500).mean
    assert dyna.expected_return_.mean == pytest.approx(real, rel=0.4)


def test_a_few_real_steps_are_enough_and_all_are_counted():
    dyna = Dyna(total_steps=240, random_state=0).fit(PLANT.as_env())
    assert ratio(dyna) < 1.05 and dyna.n_steps_ == dyna.episodes_.lengths.sum() == 240


@pytest.mark.slow
def test_a_pendulum_swings_up_after_a_thousand_steps():
    dyna = Dyna(NPG(features="rbf"), total_steps=1000, random_state=0).fit(gym.make("Pendulum-v1"))
    assert dyna.score("Pendulum-v1") > -200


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


def test_an_exception_loses_no_step_and_a_warm_start_goes_on():
    class Fragile(gym.Wrapper):
        n = 0

        def step(self, action):
            self.n += 1
            if self.n == 78:
                raise KeyboardInterrupt
            return super().step(action)

    dyna, env = small(warm_start=True), Fragile(PLANT.as_env())
    with pytest.raises(KeyboardInterrupt):
        dyna.fit(env)
    assert dyna.episodes_.lengths.sum() == 77
    assert b"sklpg._" not in (saved := pickle.dumps(dyna))
    assert pickle.loads(saved).fit(env).episodes_.lengths.sum() == 77 + 150


def test_a_useless_model_is_given_up():
    dyna = small(simulator=LearnedSimulator(DummyRegressor()), total_steps=20_000)
    with pytest.warns(UserWarning, match="model did not help"):
        assert ratio(dyna.fit(PLANT)) < 1.1
    assert dyna.episodes_.lengths.sum() < 5000 < dyna.n_steps_ <= 20_000


def test_a_good_start_is_kept_and_explored_gently():
    dyna = small(NPG(step_size=30.0), initial_policy=PLANT.optimal_gain()).fit(PLANT)
    assert ratio(dyna) < 1.05
    assert dyna.episodes_[:2].returns.mean() > 5 * PLANT.expected_return(PLANT.optimal_gain())


def test_it_composes():
    first, second = (small().fit(PLANT) for _ in range(2))
    assert_array_equal(first.coef_, second.coef_)
    assert to_c(first) == to_c(first.estimator_) and WeightsDisplay.from_estimator(first)
    assert not hasattr(clone(first), "coef_") and hasattr(first, "sample")
    pipe = make_pipeline(RBFFeatures(4, random_state=0), small(total_steps=60)).fit(PLANT)
    assert np.isfinite(pipe.score(PLANT))
    search = GridSearchCV(small(total_steps=60), {"estimator__step_size": [0.1]}, cv=2)
    assert search.fit(make_envs(PLANT, 2)).predict([0, 0]).shape == (1,)
    assert Controller(small(NPG(memory="pid")).fit(PLANT))([0, 0]).shape == (1,)
    law = FunctionPolicy(lambda theta, obs: (theta * obs).sum(1), [0, 0], vectorized=True)
    assert small(CMAES(policy=law)).fit(PLANT).theta_.max() < 0
    assert small(target_return=-1e9, total_steps=900).fit(PLANT).n_steps_ < 200
    assert len(small().fit(PLANT, callback=lambda dyna: True).history_["steps"]) == 1


@pytest.mark.slow
def test_spaces_masks_and_costs():
    space = Dict(a=Box(-1, 1, (2,)), b=Discrete(3), c=MultiBinary(2))
    toy = Toy(space, space, lambda obs, action: action["a"].sum(), length=3)
    assert space.contains(small(total_steps=40).fit(toy).predict(space.sample()))
    assert small(NPG(mask_actions=True), max_episode_steps=4).fit(Guarded()).score(Guarded()) > 0
    limited = Dyna(NPG(cost_limit=0.25), total_steps=60, max_episode_steps=1, random_state=0)
    assert_allclose(limited.fit(disc()).predict([0]), [0.4, 0.3], atol=0.06)


def test_bad_input():
    for params, message in (
        ({"estimator": "NPG"}, "estimator must be"),
        ({"total_steps": 0}, "of Dyna"),
    ):
        with pytest.raises(ValueError, match=message):
            Dyna(**params).fit(PLANT)
    with pytest.raises(TypeError, match="sklpg.rollout"):
        LearnedSimulator().fit(PLANT)
    with pytest.raises(NotFittedError):
        NPG().fit(LearnedSimulator())
    with pytest.raises(NotFittedError):
        Dyna().predict([0, 0])
    with pytest.warns(ConvergenceWarning, match="did not reach target_return=1"):
        small(target_return=1).fit(guessing_for(NPG))


def test_an_environment_that_keeps_its_own_time_sets_the_models_limit():
    class Timed(gym.Wrapper):
        def reset(self, **kwargs):
            self.t = 0
            return super().reset(**kwargs)

        def step(self, action):
            self.t += 1
            return *super().step(action)[:3], self.t == 7, {}

    assert set(small().fit(Timed(PLANT.as_env().unwrapped)).expected_return_.lengths) == {7}


def test_a_fit_on_logs_keeps_their_names_and_its_warnings():
    frame = LOGS.to_dataframe()
    logs = Episodes.from_dataframe(frame, cost="x0", observation=["x1", "x0"])
    with pytest.warns(ConvergenceWarning, match="no policy within cost_limit"):
        dyna = small(NPG(cost_limit=-1e9)).fit(logs)
    assert_array_equal(dyna.predict(frame[["x0", "x1"]]), dyna.predict(frame[["x1", "x0"]]))


def test_a_warm_start_keeps_the_steps_for_another_memory_and_refuses_other_spaces():
    dyna = small(warm_start=True).fit(PLANT).set_params(estimator__memory="pid")
    assert dyna.fit(PLANT).coef_.shape == (1, 6) and dyna.n_steps_ == 300
    with pytest.raises(ValueError, match="same spaces"):
        dyna.fit("CartPole-v1")
    with pytest.raises(ValueError, match="reward gets a batch"):
        evaluate(dyna, LearnedSimulator(reward=lambda obs, a, then: np.sum(then)).fit(LOGS))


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


def test_of_a_list_the_best_on_the_model_is_kept():
    weak, strong = (NPG(step_size=x, total_steps=6000) for x in (1e-9, 0.15))
    for estimators in [weak, strong], [strong, weak]:
        assert (
            Dyna(estimators, total_steps=120, random_state=0).fit(PLANT).estimator_.step_size
            == 0.15
        )
    with pytest.raises(ValueError, match="same cost_limit"):
        Dyna([NPG(), NPG(cost_limit=1)]).fit(PLANT)


def test_too_few_episodes_get_a_warning():
    with pytest.warns(ConvergenceWarning, match="cannot vouch"):
        small(total_steps=60).fit(PLANT)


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


def test_a_nested_parameter_reaches_each_estimator_of_a_list():
    dyna = Dyna([NPG(), NPG(features="rbf")]).set_params(estimator__gamma=0.9, total_steps=77)
    assert [x.gamma for x in dyna.estimator] == [0.9, 0.9] and dyna.total_steps == 77
