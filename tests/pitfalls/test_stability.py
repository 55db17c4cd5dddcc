"""Results that must last beyond an episode, have really run, and not depend on units."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from generated import Plant
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from service import lasts

from sklpg import NPG, AutoPolicy, Dyna, Memory, Simulator, evaluate, robustness

pytestmark = short_fits


def lag(pole, horizon, shows_set_point=True):
    """One loop with noise and no load, so that an episode hardly needs a sum."""

    def step(states, u, noise):
        x, goal = pole * states[:, 0] + 0.1 * u[:, 0] + 0.005 * noise[:, 0], states[:, 1]
        return np.column_stack([x, goal]), -((goal - x) ** 2) - 1e-4 * u[:, 0] ** 2, False

    return Simulator(
        Box(-np.inf, np.inf, (1 + shows_set_point,), float),
        Box(-8, 8, (1,), float),
        initial=lambda noise: noise * [0.5, 0.5 * shows_set_point],
        step=step,
        observe=lambda states: states[:, : 1 + shows_set_point],
        n_initial_noise=2,
        n_step_noise=1,
        max_episode_steps=horizon,
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2, 3))])
@pytest.mark.parametrize(
    "pole, memory, sign", [(0.99, Memory(sums=[(1, 0)]), 1), (1.03, "pid", -1), (1.0, "pid", -1)]
)
def test_a_sum_that_no_episode_needs_does_not_drift(pole, memory, sign, seed):
    plant = lag(pole, 100, shows_set_point=sign > 0)
    fitted = AutoPolicy(total_steps=1200, memory=memory, random_state=seed).fit(plant.as_env())
    assert sign * fitted.coef_[0, plant.observation_space.shape[0]] >= 0
    assert lasts(fitted, plant, 100)["lasts"]


@pytest.mark.slow
@pytest.mark.parametrize("number, memory", [(9, "pid"), (59, "auto"), (62, "auto")])
def test_generated_plants_whose_sums_are_weak_do_not_drift(number, memory):
    """Their episodes say little about the integral gains, so a sign is easily wrong."""
    plant = Plant(number)
    fitted = AutoPolicy(total_steps=2000, memory=memory, random_state=0).fit(plant.as_env())
    assert lasts(fitted, plant, plant.horizon, plant.reward == "bounded")["lasts"]


@pytest.mark.slow
def test_sums_of_one_error_in_two_units_keep_their_ratio():
    plant = Plant(53)  # whose first sensor is the set point of its last
    fitted = AutoPolicy(total_steps=2000, memory="auto", random_state=0).fit(plant.as_env())
    assert [x[1] for x in fitted.best_estimator_.memory.sums] == [0, plant.n_obs - 1]
    on_set_point, on_measurement = fitted.coef_[0, plant.n_obs :][:2] * plant.obs_unit[[0, -1]]
    assert on_set_point == pytest.approx(-on_measurement, rel=0.01)


class Undeclared(gym.Wrapper):
    """It ends its own episodes, and has no limit that a fit could read."""

    def __init__(self, plant):
        super().__init__(plant.as_env().unwrapped)
        self.horizon = plant.max_episode_steps

    def reset(self, **kwargs):
        self.t = 0
        return super().reset(**kwargs)

    def step(self, action):
        self.t += 1
        return *super().step(action)[:3], self.t >= self.horizon, {}


@pytest.mark.parametrize("make", [AutoPolicy, lambda **x: Dyna(NPG(total_steps=2000), **x)])
@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("n_episodes", [5, pytest.param(6.5, marks=pytest.mark.slow), 9])
def test_the_result_has_run(make, is_declared, n_episodes):
    plant = lag(0.9, 40)
    env = plant.as_env() if is_declared else Undeclared(plant)
    fitted = make(total_steps=int(40 * n_episodes), random_state=0).fit(env)
    report, episodes = fitted.report_, fitted.episodes_
    assert report.n_episodes >= 2 and not report.short_budget
    assert -np.inf < report.interval[0] < report.mean_return < report.interval[1] <= 0
    table = episodes.to_dataframe()
    is_its_own = np.isclose(
        fitted.predict(table[["x0", "x1"]].to_numpy())[:, 0], table["action"].clip(-8, 8)
    )
    is_its_own = table.assign(own=is_its_own).groupby("episode")["own"].all().to_numpy()
    own = episodes.returns[is_its_own & (episodes.lengths == 40)]
    assert report.mean_return == pytest.approx(own.mean())


@pytest.mark.parametrize("n_episodes", [10, 14])
def test_a_start_that_is_kept_has_run_too(n_episodes):
    start = lambda obs: [0.6 * obs[1] - 9.5 * (obs[0] - obs[1])]  # noqa: E731
    auto = AutoPolicy(total_steps=40 * n_episodes, initial_policy=start, random_state=0)
    assert auto.fit(lag(0.9, 40).as_env()).report_.n_episodes >= 2


def test_the_result_has_run_on_tasks_of_two_lengths():
    tasks = [lag(0.9, x).as_env() for x in (30, 60)]
    assert AutoPolicy(total_steps=480, random_state=0).fit(tasks).report_.n_episodes >= 2


@pytest.mark.parametrize("cls", [AutoPolicy, NPG])
def test_a_budget_of_under_five_episodes_is_named(cls):
    report = cls(total_steps=300, random_state=0).fit(lag(0.9, 80).as_env()).report_
    assert report.short_budget and "fewer than five episodes" in str(report)


class InOtherUnits(gym.Wrapper):
    def __init__(self, env, rng):
        super().__init__(env)
        sizes = env.observation_space.shape, env.action_space.shape, ()
        self.factors = [10 ** rng.uniform(-3, 3, x) for x in sizes]
        self.offsets = [x * rng.uniform(-20, 20, np.shape(x)) for x in self.factors]
        bounds = self.outside(1, np.array([env.action_space.low, env.action_space.high]))
        self.action_space = Box(*bounds, dtype=float)

    def outside(self, kind, x):
        return self.offsets[kind] + self.factors[kind] * x

    def inside(self, kind, x):
        return (x - self.offsets[kind]) / self.factors[kind]

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.outside(0, obs), info

    def step(self, action):
        obs, reward, *rest = self.env.step(self.inside(1, action))
        return self.outside(0, obs), float(self.outside(2, reward)), *rest


def seeded(n):
    return settings(max_examples=n, derandomize=True, database=None, deadline=None)


@seeded(5)
@given(st.integers(0, 999))
def test_margins_do_not_depend_on_units(seed):
    """The loop has a pole at 1.02 - 0.3 gain, and so is stable from a gain of 1/15 to 101/15."""
    env = InOtherUnits(lag(1.02, 40).as_env(), np.random.default_rng(seed))
    law = lambda obs: env.outside(1, env.inside(0, obs) @ [[-3], [2.8]])  # noqa: E731
    result = robustness(law, env, n_episodes=3)
    assert result.gain_range == pytest.approx((1 / 15, 101 / 15), rel=0.015)
    assert result.max_delay == 4 and result.peak_sensitivity == pytest.approx(2.02 / 1.72, rel=1e-3)


@pytest.mark.slow
@seeded(8)
@given(st.sampled_from([3, 14, 19, 36, 41, 49]), st.integers(0, 999))
def test_a_fit_does_as_well_in_other_units(number, seed):
    """Half of these plants have a dead time, for which a controller needs its earlier actions."""
    plant = Plant(number)
    other = InOtherUnits(plant.as_env(), np.random.default_rng(seed))
    auto = AutoPolicy(total_steps=2000, memory="auto", random_state=0)
    plain = evaluate(auto.fit(plant.as_env()), plant.as_env(), n_episodes=40).mean
    mean = evaluate(auto.fit(other), other, n_episodes=40).mean
    assert plant.horizon * other.inside(2, mean / plant.horizon) > 1.2 * plain
