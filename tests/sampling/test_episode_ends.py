import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose, assert_array_equal
from problems import Clock, Toy

from sklpg import NPG, evaluate
from sklpg._experience import Environments, resolve
from sklpg._policies import RandomActor

pytestmark = short_fits


def collect(env, *sizes, **options):
    rng = np.random.default_rng(0)
    with Environments(resolve(env), **options) as sampler:
        return [sampler.transitions(RandomActor(sampler.actions), n, rng) for n in sizes]


def assert_true_to_the_clock(batch):
    """Each row is a real step, and each segment ends on the observation that its step gave."""
    assert_array_equal(batch.t, batch.obs[:, 0])
    following = np.roll(batch.obs, -1, axis=0)
    following[batch.ends] = batch.final_obs
    assert_array_equal(following, batch.obs + [1, 0])
    assert_array_equal(batch.rewards, 1)


class Idle:
    def predict(self, obs):
        return 0


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_is_not_a_terminal_state(terminates):
    env = Toy(Discrete(1), Discrete(2), lambda obs, action: 1, length=10, terminates=terminates)
    npg = NPG(gamma=0.9, total_steps=6000, batch_size=200, random_state=0).fit(env)
    value = npg.critic_.predict(0)
    assert value < 6 if terminates else value == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("terminates", [False, True])
def test_an_episode_goes_on_in_the_next_batch(terminates):
    first, second = collect(Clock(terminates=terminates), 4, 4)
    assert_array_equal(np.r_[first.t, second.t], [0, 1, 2, 0, 1, 2, 0, 1])
    assert_array_equal(first.ends, [0, 0, 1, 1])
    assert_array_equal(first.terminated, [0, 0, terminates, 0])
    assert_true_to_the_clock(first)
    assert_true_to_the_clock(second)


def test_termination_wins_over_a_limit_at_the_same_step():
    (batch,) = collect(TimeLimit(Clock(terminates=True), 3), 6, max_episode_steps=3)
    assert_array_equal(batch.terminated, [0, 0, 1, 0, 0, 1])


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_every_autoreset_mode_gives_the_same_transitions(vector, mode, limit):
    def make():
        return Clock((2, 5), terminates=True)

    def transitions(env):
        batches = collect(env, 21, 60, 30, n_envs=3, max_episode_steps=limit)
        for batch in batches:
            assert_true_to_the_clock(batch)
        rows = np.concatenate([np.c_[batch.obs, batch.terminated] for batch in batches])
        return {tuple(row) for row in rows if row[1] < rows[:, 1].min() + 6}

    env = vector([make] * 3, autoreset_mode=mode)
    assert transitions(env) == transitions(make)
    env.close()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_wrapped_vector_env_is_cut_as_a_whole(mode):
    env = gym.vector.VectorWrapper(SyncVectorEnv([lambda: Clock((2, 9))] * 3, autoreset_mode=mode))
    for batch in collect(env, 30, 60, max_episode_steps=4):
        assert_true_to_the_clock(batch)
        assert batch.t.max() == 3


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_short_and_long_episodes_weigh_the_same(mode):
    def make():
        return Clock((2, 200))

    env = make if mode is None else SyncVectorEnv([make] * 3, autoreset_mode=mode)
    result = evaluate(Idle(), env)
    assert result.mean == 101
    assert_array_equal(result.returns, result.lengths)


def test_staggered_lanes_do_not_count_as_short_episodes():
    npg = NPG(total_steps=5000, batch_size=256).fit(lambda: TimeLimit(Clock((99, 99)), 50))
    assert_allclose(npg.history_["mean_return"], 50)


def test_an_endless_environment_is_cut_with_a_warning():
    env = Clock((0, 0))
    with pytest.warns(UserWarning, match="max_episode_steps"):
        npg = NPG(total_steps=3000).fit(env)
    with pytest.warns(UserWarning, match="max_episode_steps"):
        assert npg.score(env) == 1000
    assert npg.set_params(max_episode_steps=7).score(env) == 7


@pytest.mark.filterwarnings("error")
def test_a_long_limit_of_the_environment_holds():
    assert evaluate(Idle(), TimeLimit(Clock((0, 0)), 1500), n_episodes=1).mean == 1500
    env = SyncVectorEnv([lambda: TimeLimit(Clock((0, 0)), 1500)] * 2)
    assert evaluate(Idle(), env, n_episodes=2).mean == 1500
