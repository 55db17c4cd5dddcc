"""Plants of kinds that a default model would get wrong."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal
from plants import Office

from sklpg import NPG, AutoPolicy, Dyna, Episodes, Simulator, evaluate, rollout
from sklpg._logs.episodes import as_log
from sklpg._models.clocks import Clocks
from sklpg._models.runaways import without_runaways
from sklpg.simulators import LQR, LearnedSimulator


def test_the_hour_and_the_weekday_run_exactly_on_the_model():
    rng = np.random.default_rng(0)
    logs = rollout(lambda obs: rng.random(1), Office(), n_episodes=3)
    model = LearnedSimulator(random_state=0).fit(logs)
    frames = [
        rollout(Office().reference, x, n_episodes=1).to_dataframe() for x in (model, Office())
    ]
    assert_array_equal(*(frame[["x1", "x2"]][:168] for frame in frames))


def test_neither_a_coarse_sensor_nor_a_plain_counter_is_a_clock():
    rng = np.random.default_rng(0)
    obs = np.column_stack([rng.integers(3, size=400), np.arange(400) % 20]).astype(float)
    following = np.column_stack([np.roll(obs[:, 0], -1), obs[:, 1] + 1])
    assert Clocks.of(obs, following) is None
    assert Clocks.of(obs, following % 20).columns.tolist() == [1]


@pytest.mark.slow
@short_fits
def test_a_building_is_heated_as_well_as_by_a_timetable():
    auto = AutoPolicy(total_steps=9000, random_state=0).fit(Office().as_env())
    assert evaluate(auto, Office()).mean > evaluate(Office().reference, Office()).mean


class Ledge(gym.Env):
    """Going on pays more, but past the edge the episode is truncated."""

    observation_space, action_space = Box(-9, 9, (1,), float), Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.1, 0.1, 1), 0
        return self.x, {}

    def step(self, action):
        self.x, self.t = self.x + 0.3 * action, self.t + 1
        return self.x, float(2 + self.x[0]), False, bool(self.x[0] > 0.6 or self.t == 40), {}


@short_fits
@pytest.mark.parametrize("seed", range(2))
def test_an_early_truncation_is_a_failure_on_the_model(seed):
    dyna = Dyna(total_steps=700, random_state=seed).fit(Ledge())
    result = evaluate(dyna, Ledge())
    assert result.lengths.min() == 40 and result.mean > 85
    assert not dyna.episodes_.to_dataframe()["terminated"].any()  # the record is as it happened


@short_fits
def test_time_limits_of_two_lengths_are_no_endings():
    plants = [LQR([[0.8]], [[1]], max_action=1, max_episode_steps=n) for n in (15, 20)]
    dyna = Dyna(NPG(total_steps=2000), total_steps=300, random_state=0).fit(plants)
    assert not dyna._record.log_for_models().batch.terminated.any()


class Keys(gym.Env):
    """Each of two states allows one key that pays. No state is better than the other."""

    observation_space, action_space = Discrete(2), Discrete(3)

    def draw(self):
        self.state = int(self.np_random.integers(2))
        return {"action_mask": np.array([1, self.state, 1 - self.state], np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, info = 0, self.draw()
        return self.state, info

    def step(self, action):
        self.t, info = self.t + 1, self.draw()
        return self.state, float(action > 0), False, self.t == 20, info


def test_an_action_that_pays_by_itself_is_learned_with_masks_and_memory():
    auto = AutoPolicy(total_steps=400, mask_actions=True, memory="pid", random_state=0)
    assert auto.fit(Keys()).score(Keys()) == 20


def cart_with_a_spare_sensor():
    """A lag against a constant load. The second sensor shows only noise."""

    def step(x, action, noise):
        level = 0.8 * x[:, 0] + 0.3 * (action[:, 0] + x[:, 2]) + 0.01 * noise[:, 1]
        return np.column_stack([level, noise[:, 0], x[:, 2]]), -(level**2), False

    return Simulator(
        Box(-np.inf, np.inf, (2,), float),
        Box(-1, 1, (1,), float),
        initial=lambda noise: np.tanh(noise) * [0.2, 1, 0.6],
        step=step,
        observe=lambda x: x[:, :2],
        n_initial_noise=3,
        n_step_noise=2,
        max_episode_steps=40,
    )


@short_fits
@pytest.mark.parametrize("seed", range(2))
def test_only_the_sum_that_pays_is_kept(seed):
    auto = AutoPolicy(memory="auto", total_steps=800, random_state=seed)
    assert auto.fit(cart_with_a_spare_sensor().as_env()).best_estimator_.memory.sums == [(0, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_an_unstable_plant_with_no_stops_is_stabilised(seed):
    A, B = [[1.25, 0.2], [0, 1.1]], [[0.2], [0.5]]
    plant = LQR(A, B, initial_std=0.3, noise_std=0.02, max_action=5, max_episode_steps=60)
    auto = AutoPolicy(total_steps=600, random_state=seed).fit(plant.as_env())
    assert np.abs(np.linalg.eigvals(plant.A + plant.B @ auto.coef_)).max() < 1
    assert evaluate(auto, plant, n_episodes=50).mean > 3 * plant.expected_return(
        plant.optimal_gain()
    )


@pytest.mark.parametrize("growth, length", [(2.0 ** np.arange(60), 9), (np.arange(60.0) ** 3, 60)])
def test_only_exponential_growth_is_cut_from_a_models_log(growth, length):
    logs = Episodes(growth, np.zeros(60), np.zeros(60), episode=[0] * 60)
    kept = without_runaways(as_log(logs)).batch
    assert kept.lengths == [length] and kept.final_obs == [[growth[min(length, 59)]]]
