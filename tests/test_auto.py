"""AutoPolicy."""

import inspect
import pickle
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import Docking, Spring
from scipy.linalg import solve_discrete_are
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from test_costs_and_masks import Guarded, disc
from test_learned import LOGS, PLANT, ratio

from sklpg import CMAES, NPG, SARSA, AutoPolicy, Controller, Dyna, evaluate, make_envs, rollout
from sklpg._auto.complaint import _OF_ONE_TURN
from sklpg._auto.judge import Finalist, Judge
from sklpg._auto.plan import by_returns, candidates_for
from sklpg._auto.race import Race
from sklpg._auto.report import Report
from sklpg._auto.turns import has_stalled
from sklpg._experience import Budget
from sklpg._learned.contest import merit
from sklpg._learned.endings import ends_by_failing
from sklpg._learned.regulator import lqr_gain, regulator_for
from sklpg._logs.episodes import as_log
from sklpg._training import diagnosis
from sklpg.export import to_c
from sklpg.features import RBFFeatures
from sklpg.plotting import WeightsDisplay


class Counted(gym.Wrapper):
    n, fails_at = 0, None

    def step(self, action):
        if self.n == self.fails_at:
            raise KeyboardInterrupt
        self.n += 1
        return super().step(action)


def quick(**params):
    return AutoPolicy(candidates=[NPG(), CMAES()], total_steps=3000, random_state=0).set_params(
        **params
    )


def test_a_small_budget_goes_to_a_model_and_a_linear_plant_gets_a_linear_policy(capsys):
    env = Counted(PLANT.as_env())
    auto = AutoPolicy(total_steps=240, random_state=0, verbose=1).fit(env)
    assert ratio(auto) < 1.05 and auto.n_steps_ == env.n == 240
    assert auto.leaderboard_["candidate"][0].startswith("Dyna")
    assert "steps are dear" in capsys.readouterr().out


def test_a_sparse_reward_goes_to_a_search_by_returns_and_the_target_stops_the_fit():
    task = "MountainCarContinuous-v0"
    auto = AutoPolicy(target_return=90, random_state=0).fit(task)
    assert isinstance(auto.best_estimator_, CMAES) and auto.score(task) > 90
    assert auto.n_steps_ < 150_000


def test_a_loser_is_dropped_early_and_all_steps_are_counted():
    env, candidates = Counted(PLANT.as_env()), [NPG(step_size=1e-9), NPG()]
    auto = quick(candidates=candidates, total_steps=20_000).fit(env)
    board = auto.leaderboard_
    assert board["candidate"][0] == "NPG()" and ratio(auto) < 1.1
    assert board["steps"].sum() < auto.n_steps_ == env.n <= 20_000
    assert board["steps"][0] > board["steps"][1:].max()
    assert not hasattr(candidates[1], "coef_")
    assert np.all(np.diff(auto.history_["steps"]) > 0) and auto.history_["steps"][-1] <= env.n


def test_a_turn_ends_on_a_plateau_or_far_behind():
    steps = np.arange(1.0, 31)
    rising, level = ({"steps": steps, "mean_return": x} for x in (steps, np.minimum(steps, 8)))
    assert has_stalled(level, 0, -np.inf) and not has_stalled(level, 28, -np.inf)
    assert not has_stalled(rising, 0, 60) and has_stalled(rising, 0, 600)


def test_the_simpler_of_two_equals_wins_unless_only_the_other_meets_the_target():
    linear, bumps = NPG(), NPG(features="rbf")
    assert (
        merit(linear, [-101, 0], None)
        > merit(bumps, [-100, 0], None)
        > merit(linear, [-105, 0], None)
    )
    assert merit(linear, [-101, 0], -100.5) < merit(bumps, [-100, 0], -100.5)
    assert merit(NPG(cost_limit=1), [0, 1], None) > merit(NPG(cost_limit=1), [9, 2], None)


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


def test_a_target_that_no_episode_confirms_gets_a_warning(monkeypatch):
    monkeypatch.setattr(Judge, "_waves", lambda *_: iter(()))  # as when no steps are left
    with pytest.warns(ConvergenceWarning, match="could not confirm target_return"):
        quick(target_return=-1e6, total_steps=4001).fit(PLANT)


@pytest.mark.parametrize(
    ("error", "steps", "order"),
    [(0.5, 20_000, [NPG, Dyna]), (0.2, 20_000, [Dyna, NPG]), (0.5, 5000, [Dyna, NPG])],
)
def test_a_poor_model_waits_where_steps_suffice_without_it(error, steps, order):
    sizes = {"size": 30, "n_outputs": 3, "is_discrete": False}
    survey = SimpleNamespace(error=error, can_be_modelled=True, **sizes)
    plan = candidates_for(survey, AutoPolicy(total_steps=steps))
    assert [type(next(plan).estimator) for _ in order] == order


def test_a_missed_target_does_not_hide_a_broken_limit():
    with pytest.warns(ConvergenceWarning, match="within cost_limit=-1.*did not reach"):
        quick(cost_limit=-1, target_return=5, max_episode_steps=1).fit(disc())


def test_every_given_candidate_gets_a_turn():
    assert len(quick(total_steps=2000).fit(PLANT).leaderboard_["candidate"]) >= 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"candidates": NPG()}, "candidates must be"),
        ({"candidates": []}, "candidates must be"),
        ({"candidates": [NPG(cost_limit=0.0)]}, "set that on AutoPolicy"),
        ({"candidates": [NPG(), SARSA()]}, "SARSA needs Discrete"),
        ({"total_steps": 1}, "total_steps is too small"),
        ({"total_steps": 0}, "'total_steps' parameter of AutoPolicy"),
        ({"memory": "all"}, "'auto', 'pid'"),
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
    assert auto.score("CartPole-v1") == 500 and auto.best_estimator_.radius == "auto"


def test_a_rare_failure_is_looked_for_before_a_target_counts():
    class Treacherous(gym.Wrapper):
        """Every twelfth episode pays nothing."""

        n = 0

        def reset(self, **kwargs):
            self.n += 1
            return super().reset(**kwargs)

        def step(self, action):
            return self.env.step(action)[0], 100.0 * (self.n % 12 > 0), True, False, {}

    def confirms(worst):
        judge = Judge(Treacherous(PLANT.as_env()), Budget(), None, 0)
        return judge.confirms(Finalist(NPG(total_steps=99).fit(PLANT), 100), 97, worst, 999)

    assert confirms(97) and not confirms(0)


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


def test_the_regulators_gain_is_riccatis():
    A, B = Balance.A, Balance.B[:, None]
    P = solve_discrete_are(A, B, np.eye(2), [[3.0]])
    assert_allclose(
        lqr_gain(A, B, np.eye(2), 3 * np.eye(1), 500), B.T @ P @ A / (3 + B.T @ P @ B), rtol=1e-8
    )


def test_an_unstable_plant_gets_a_regulator_which_lasts_through_a_warm_start(capsys):
    env = Counted(Balance())
    auto = AutoPolicy(target_return=199, max_episode_steps=200, random_state=0, verbose=1).fit(env)
    assert auto.leaderboard_["candidate"] == ["a linear quadratic regulator"]
    assert auto.n_steps_ == env.n and "end by failing" in capsys.readouterr().out
    assert auto.score(Balance()) == auto.best_return_ == 200
    kept = pickle.loads(pickle.dumps(auto)).best_estimator_
    kept.set_params(warm_start=True, total_steps=8000, step_size=50.0).fit(Balance())
    assert kept.score(Balance()) == 200


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*saw only")
def test_on_a_small_budget_the_regulator_competes_on_the_model():
    task = "InvertedDoublePendulum-v5"
    pytest.importorskip("mujoco")
    auto = AutoPolicy(total_steps=1000, random_state=0).fit(task)
    assert evaluate(auto, task, n_episodes=4).mean > 9100


def test_a_short_fit_on_the_model_ends_the_fit_only_if_the_task_confirms_it():
    auto = AutoPolicy(target_return=-250, random_state=0).fit(gym.make("Pendulum-v1"))
    name, linear = auto.leaderboard_["candidate"]
    assert "rbf" not in linear and auto.history_["mean_return"][0] < -250
    assert "rbf" in name and "survey's model" in name and auto.n_steps_ < 20_000
    assert auto.score("Pendulum-v1") > -250 and auto.best_estimator_.n_envs is None


def test_a_callback_can_stop_the_fit_at_a_shortcut():
    auto = AutoPolicy(random_state=0).fit(Balance(), callback=lambda auto: True)
    assert auto.n_steps_ < 400 and auto.score(Balance()) == 200


def test_episodes_that_a_first_turn_cuts_short_do_not_pass_for_whole_ones():
    class Noisy(gym.Env):
        """No model predicts it. The best return is 600."""

        observation_space = action_space = gym.spaces.Box(-1, 1, (1,), float)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(-1, 1, 1)
            return self.x, {}

        def step(self, action):
            reward, self.x = 1 - abs(action - self.x)[0], self.np_random.uniform(-1, 1, 1)
            return self.x, reward, False, False, {}

    auto = AutoPolicy(total_steps=20_000, max_episode_steps=600, random_state=0)
    survey = auto._survey(Noisy(), 0.0)
    report = Report(
        auto, lambda x: x.best_estimator_.max_episode_steps == 200 and x.n_steps_ > 15_000, 0.0
    )
    Race(auto, Noisy(), survey, lambda: iter([by_returns(survey, auto, "")]), report).run()
    assert auto.best_estimator_.max_episode_steps == 600 and auto.n_steps_ < 19_900
    assert auto.best_return_ == pytest.approx(auto.score(Noisy()), rel=0.1)


def test_the_words_by_which_warnings_are_sorted_are_still_in_use():
    source = inspect.getsource(diagnosis)
    for words in _OF_ONE_TURN.pattern.split("|"):
        assert words in source


def test_the_regulator_follows_a_set_point_that_only_the_reward_tells_of():
    class Aimed(Balance):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), float)
        A = np.array([[1, 0.05], [0, 1]])  # so that any position can be held

        def reset(self, **kwargs):
            obs, info = super().reset(**kwargs)
            self.aim = self.np_random.uniform(-0.1, 0.1)
            return np.append(obs, self.aim), info

        def step(self, action):
            obs, _, *rest = super().step(action)
            return np.append(obs, self.aim), 1 - 3 * abs(self.x[0] - self.aim), *rest

    rng = np.random.default_rng(0)
    logs = rollout(lambda obs: rng.uniform(30, 90, 1), Aimed(), n_episodes=20, random_state=0)
    assert ends_by_failing(as_log(logs).batch)
    (position, _, aim), *_ = regulator_for(as_log(logs))[0]
    assert aim / -(1000 * position) == pytest.approx(1, abs=0.25)  # 1 leaves no steady error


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
    assert Dyna(CMAES(), total_steps=1000, random_state=0).fit(Brittle()).score(Brittle()) > -2


def test_a_policy_that_fails_at_once_draws_a_warning():
    with pytest.warns(ConvergenceWarning, match="as early as the first trials"):
        quick().fit(Brittle())
