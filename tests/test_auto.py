"""AutoPolicy."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from numpy.testing import assert_allclose, assert_array_equal
from plants import Docking, Spring
from problems import Counted
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from test_costs_and_masks import Guarded, disc
from test_models import LOGS, PLANT, ratio

from sklpg import (
    CMAES,
    NPG,
    SARSA,
    AutoPolicy,
    Controller,
    Dyna,
    FunctionPolicy,
    evaluate,
    make_envs,
)
from sklpg.export import to_c
from sklpg.features import RBFFeatures
from sklpg.plotting import WeightsDisplay


def quick(**params):
    return AutoPolicy(candidates=[NPG(), CMAES()], total_steps=3000, random_state=0).set_params(
        **params
    )


def test_a_small_budget_goes_to_a_model_and_a_linear_plant_gets_a_linear_policy(capsys):
    env = Counted(PLANT.as_env())
    auto = AutoPolicy(total_steps=240, random_state=0, verbose=1).fit(env)
    assert ratio(auto) < 1.05 and auto.n_steps_ == env.n == 240
    assert auto.leaderboard_["candidate"][0] == "a design on the model"
    printed = capsys.readouterr().out
    assert "240 steps: a design on the model" in printed and printed.endswith(f"{auto.report_}\n")


def test_a_sparse_reward_is_found_and_the_target_stops_the_fit():
    task = "MountainCarContinuous-v0"
    auto = AutoPolicy(target_return=90, random_state=0).fit(task)
    assert auto.report_.target == "met" and auto.score(task) > 90
    assert auto.n_steps_ < 0.8 * auto.total_steps


def test_a_loser_is_dropped_early_and_all_steps_are_counted():
    env, candidates = Counted(PLANT.as_env()), [NPG(step_size=1e-9), NPG()]
    auto = quick(candidates=candidates, total_steps=20_000).fit(env)
    board = auto.leaderboard_
    assert board["candidate"][0] == "NPG()" and ratio(auto) < 1.1
    assert board["steps"].sum() < auto.n_steps_ == env.n <= 20_000
    assert board["steps"][0] > board["steps"][1:].max()
    assert not hasattr(candidates[1], "coef_")
    assert np.all(np.diff(auto.history_["steps"]) > 0) and auto.history_["steps"][-1] <= env.n


@pytest.mark.slow
def test_hidden_state_gets_memory_or_a_warning():
    plant = Spring()
    with pytest.warns(ConvergenceWarning, match="memory='auto'"):
        assert AutoPolicy(total_steps=600, random_state=0).fit(plant).best_estimator_.memory is None
    start = [[-0.1]]
    auto = AutoPolicy(total_steps=1000, memory="auto", initial_policy=start, random_state=0).fit(
        plant
    )
    assert plant.cost_ratio(auto) < 1.1 and Controller(auto)([0.0]).shape == (1,)


@pytest.mark.slow
def test_where_the_model_finds_nothing_others_take_over():
    plant = Docking()
    assert plant.cost_ratio(AutoPolicy(total_steps=20_000, random_state=0).fit(plant)) < 1.5


@pytest.mark.slow
def test_frozen_lake():
    auto = AutoPolicy(total_steps=150_000, random_state=0).fit("FrozenLake-v1")
    assert evaluate(auto, "FrozenLake-v1", n_episodes=1000).mean > 0.68


@pytest.mark.slow
def test_logs():
    auto = AutoPolicy(random_state=0).fit(LOGS)
    assert ratio(auto) < 1.05 and auto.n_steps_ == 0


@short_fits
def test_it_composes():
    first, second = (quick().fit(PLANT) for _ in range(2))
    assert_array_equal(first.coef_, second.coef_)
    assert b"sklpg._" not in (saved := pickle.dumps(first))
    assert_array_equal(pickle.loads(saved).predict([1, 2]), first.best_estimator_.predict([1, 2]))
    assert to_c(first) == to_c(first.best_estimator_) and WeightsDisplay.from_estimator(first)
    assert not hasattr(clone(first), "coef_")
    assert np.isfinite(
        make_pipeline(RBFFeatures(4, random_state=0), quick()).fit(PLANT).score(PLANT)
    )
    search = GridSearchCV(quick(), {"total_steps": [1000]}, cv=2).fit(make_envs(PLANT, 2))
    assert search.predict([0, 0]).shape == (1,)
    seen = []
    quick().fit(PLANT, callback=lambda auto: seen.append(auto.predict([0, 0])) or len(seen) == 2)
    assert len(seen) == 2


@short_fits
def test_masks_costs_and_starts_reach_the_candidates():
    assert quick(mask_actions=True, max_episode_steps=4).fit(Guarded()).score(Guarded()) > 0
    action = (
        quick(cost_limit=0.25, max_episode_steps=1, candidates=[NPG()]).fit(disc()).predict([0])
    )
    assert 0.15 < action @ action < 0.27
    kept = quick(candidates=[NPG(step_size=30.0)], initial_policy=PLANT.optimal_gain())
    assert ratio(kept.fit(PLANT)) < 1.05


def test_ctrl_c_leaves_the_best_so_far_or_the_earlier_fit():
    auto, env = quick(), Counted(PLANT.as_env())
    env.fails_at = 2500
    with pytest.raises(KeyboardInterrupt):
        auto.fit(env)
    coef, env.fails_at = auto.coef_, 2510
    with pytest.raises(KeyboardInterrupt):
        auto.fit(env)
    assert_array_equal(auto.coef_, coef)


def test_a_missed_target_gets_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quick(target_return=1).fit(PLANT)
    assert ["did not reach target_return=1" in str(x.message) for x in caught] == [True]


def test_a_missed_target_does_not_hide_a_broken_limit():
    with pytest.warns(ConvergenceWarning, match="within cost_limit=-1.*did not reach"):
        quick(cost_limit=-1, target_return=5, max_episode_steps=1).fit(disc())


@short_fits
def test_every_given_candidate_gets_a_turn():
    assert len(quick(total_steps=2000).fit(PLANT).leaderboard_["candidate"]) >= 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"candidates": NPG()}, "candidates must be"),
        ({"candidates": []}, "candidates must be"),
        ({"candidates": [NPG(cost_limit=0.0)]}, "set that on AutoPolicy"),
        ({"candidates": [NPG(), SARSA()]}, "SARSA needs Discrete"),
        ({"policy": FunctionPolicy(np.dot, [0, 0]), "memory": "auto"}, "cannot be combined"),
        ({"total_steps": 0}, "'total_steps' parameter of AutoPolicy"),
        ({"memory": "all"}, "'auto' or None or 'pid'"),
        ({"candidates": [Dyna([])]}, "estimator must be"),
    ],
)
def test_bad_input(params, message):
    auto = AutoPolicy(**params)
    with pytest.raises(ValueError, match=message):
        auto.fit(PLANT)
    with pytest.raises(NotFittedError):
        auto.predict([0, 0])


def test_a_start_with_an_intercept_is_kept_where_all_states_pay_the_same():
    start = [[0, 0, 0, 0], [0.1, 0.5, 10, 2]], [0, 1e-3]
    auto = AutoPolicy(initial_policy=start, target_return=475, random_state=0).fit("CartPole-v1")
    assert auto.score("CartPole-v1") == 500 and auto.n_iter_ == 0


class Balance(gym.Env):
    """A stick on a cart, in odd units, with a wind to lean against. It pays while it stands."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), float)
    action_space = gym.spaces.Box(10.0, 90.0, (1,), float)
    A, B, units = np.array([[1, 0.05], [0.6, 1]]), np.array([0, 0.004]), np.array([1000, 0.01])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(0, 0.01, 2), 0
        return self.x * self.units + 300, {}

    def step(self, action):
        self.x, self.t = self.A @ self.x + self.B * (action[0] - 60), self.t + 1
        return self.x * self.units + 300, 1.0, bool(abs(self.x[0]) > 0.2), self.t == 200, {}


def test_an_unstable_plant_is_held_up_also_after_a_reckless_warm_start():
    env = Counted(Balance())
    auto = AutoPolicy(target_return=190, max_episode_steps=200, random_state=0).fit(env)
    assert auto.n_steps_ == env.n and auto.report_.target == "met"
    assert auto.score(Balance()) == auto.best_return_ == 200
    kept = pickle.loads(pickle.dumps(auto)).best_estimator_
    kept.set_params(warm_start=True, total_steps=8000, step_size=50.0).fit(Balance())
    assert kept.score(Balance()) == 200


@pytest.mark.parametrize("target", [None, 199])
def test_a_policy_that_keeps_failing_draws_a_warning(target):
    class Doomed(Balance):
        B = np.array([0, 1e-6])

    with pytest.warns(ConvergenceWarning, match="looks like a failure"):
        quick(candidates=[Dyna()], total_steps=300, target_return=target).fit(Doomed())


class Brittle(gym.Env):
    """It follows a set point, and trips with a fine that is less than a poor episode's cost."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), float)
    action_space = gym.spaces.Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.aim, self.t = 0.0, self.np_random.uniform(-0.6, 0.6), 0
        return np.array([self.x, self.aim]), {}

    def step(self, action):
        self.x, self.t = 0.8 * self.x + 1.5 * action[0], self.t + 1
        trips = bool(abs(self.x) > 1)
        reward = -3.0 if trips else -abs(self.x - self.aim)
        return np.array([self.x, self.aim]), reward, trips, self.t == 100, {}


def test_on_a_model_failing_at_once_does_not_pay():
    assert Dyna(CMAES(), total_steps=600, random_state=0).fit(Brittle()).score(Brittle()) > -2


def test_a_policy_that_fails_at_once_draws_a_warning():
    with pytest.warns(ConvergenceWarning, match="ending an episode early pays"):
        quick().fit(Brittle())


def test_a_law_of_the_users_is_tuned():
    law = FunctionPolicy(lambda theta, obs: (theta * obs).sum(1), [-0.1, -0.2], vectorized=True)
    auto = AutoPolicy(policy=law, total_steps=400, random_state=0).fit(PLANT)
    assert_allclose(auto.theta_, PLANT.optimal_gain()[0], rtol=0.25)


def test_the_record_keeps_every_return_and_the_latest_steps():
    auto = quick(total_steps=130_000, candidates=[NPG()]).fit(PLANT)
    assert 99_900 < auto.episodes_.lengths.sum() <= 100_000
    assert auto._record.results.lengths.sum() == auto.n_steps_ > 129_900
