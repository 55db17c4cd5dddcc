"""The parts of Dyna and AutoPolicy work together, and share a budget well."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from scipy.special import ndtr
from set_points import tank
from sklearn.utils import get_tags

from sklpg import NPG, SVG, AutoPolicy, Dyna, Simulator, evaluate, rollout
from sklpg._auto.designer import Designer
from sklpg._models.objective import Objective
from sklpg._models.practice import practice
from sklpg.simulators import LQR, LearnedSimulator

INTEGRATOR = LQR([[1.0]], [[1.0]], max_action=3, max_episode_steps=20)


def random_logs(plant, size, n_episodes):
    rng = np.random.default_rng(0)
    return rollout(lambda _: rng.uniform(-size, size, 1), plant, n_episodes=n_episodes)


@short_fits
def test_a_fit_on_logs_goes_on_by_ask_or_by_a_warm_start():
    auto = AutoPolicy(total_steps=200, warm_start=True, random_state=0)
    auto.fit(random_logs(INTEGRATOR, 1, 6))
    assert auto.ask().coef_[0, 0] < -0.3
    assert auto.fit(INTEGRATOR).episodes_.lengths.sum() == 120 + 200


@short_fits
@pytest.mark.parametrize("gains", [(5.0, -0.62), (-0.62, 5.0)])
def test_candidates_with_the_same_name_each_get_a_turn(gains):
    candidates = [NPG(initial_policy=[[x]]) for x in gains]
    auto = AutoPolicy(candidates=candidates, total_steps=3000, random_state=0).fit(INTEGRATOR)
    assert auto.coef_[0, 0] < -0.4


def test_two_different_simulators_are_refused():
    candidates = [Dyna(simulator=LearnedSimulator(memory=x)) for x in (None, "pid")]
    with pytest.raises(ValueError, match="different simulators"):
        AutoPolicy(candidates=candidates).fit(INTEGRATOR)


def test_the_meta_estimators_have_task_tags():
    for estimator in Dyna(SVG()), AutoPolicy():
        tags = get_tags(estimator).task_tags
        assert tags.logs and not tags.needs_simulator


@short_fits
def test_caution_keeps_gradients_nearer_to_the_logged_actions():
    plant = LQR([[0.9]], [[1.0]], noise_std=0.2, max_action=3, max_episode_steps=20)
    model = LearnedSimulator(memory="auto", random_state=0).fit(random_logs(plant, 0.3, 10))
    gains = [
        SVG(total_steps=40_000, random_state=0).fit(practice(model, 20, Objective(caution=x)))
        for x in (0, 1e5)
    ]
    assert abs(gains[1].coef_[0, 0]) < abs(gains[0].coef_[0, 0]) / 2


@short_fits
@pytest.mark.slow
def test_a_stock_is_refilled_against_a_random_demand():
    def step(stock, order, noise):
        left = stock + order - np.maximum(np.round(20 + 5 * noise), 0)
        return np.maximum(left, 0), -np.maximum(left, -4 * left)[:, 0], False

    shelf = Simulator(
        Box(-np.inf, np.inf, (1,), float),
        Box(0, 60, (1,), float),
        initial=lambda noise: 20 * ndtr(noise),
        step=step,
        n_step_noise=1,
        max_episode_steps=40,
    )
    # The critical fractile, 4 / 5, is 0.84 deviations above the mean demand.
    best = evaluate(lambda stock: np.clip(24 - stock, 0, 60), shelf, n_episodes=300).mean
    fits = [Dyna(NPG(), total_steps=2000, random_state=x).fit(shelf.as_env()) for x in range(3)]
    assert np.median([evaluate(x, shelf, n_episodes=300).mean for x in fits]) > 1.1 * best


@short_fits
def test_a_large_budget_does_not_take_a_regulator_away_from_the_model():
    plant, options = tank(delay=3, product=0.3), {"memory": "auto", "random_state": 0}
    good = evaluate(AutoPolicy(total_steps=3000, **options).fit(plant), plant, n_episodes=200).mean
    auto = AutoPolicy(total_steps=1_000_000, target_return=1.5 * good, **options).fit(plant)
    assert auto.report_.target == "met" and auto.leaderboard_["candidate"] == [Designer.id]


@short_fits
@pytest.mark.slow
def test_where_the_model_misleads_learners_on_the_task_get_most_of_the_budget():
    class Delayed(gym.Env):
        """The observation is noise, and only the last step pays, for the mean of all actions."""

        observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.total = self.t = 0
            return self.np_random.normal(size=2).astype(np.float32), {}

        def step(self, action):
            self.total, self.t = self.total + float(action[0]) / 30, self.t + 1
            reward = -100 * abs(self.total - 0.5) * (self.t == 30)
            obs = self.np_random.normal(size=2).astype(np.float32)
            return obs, reward, False, self.t == 30, {}

    auto = AutoPolicy(total_steps=30_000, random_state=0).fit(Delayed())
    steps = dict(zip(auto.leaderboard_["candidate"], auto.leaderboard_["steps"]))
    assert sum(n for name, n in steps.items() if "Dyna" in name or "design" in name) < 10_000
    assert evaluate(auto, Delayed()).mean > -10
