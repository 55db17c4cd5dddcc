"""What fit takes as an environment, and what it says about the rest."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Discrete
from problems import Toy

from sklpg import NPG, make_envs

pytestmark = short_fits


def quick(**params):
    return NPG(**{"total_steps": 600, "batch_size": 128, "random_state": 0} | params)


def test_we_close_what_we_made_and_nothing_else():
    made = []
    npg = quick().fit(lambda: made.append(Toy()) or made[-1])
    assert len(made) > 2 and all(env.closed for env in made)
    assert sum(env.n_steps for env in made) == npg.n_steps_
    env = Toy()
    assert quick().fit(env).n_steps_ == env.n_steps
    assert not env.closed


def test_a_function_that_repeats_its_instance_is_one_lane():
    env = Toy(reward=lambda obs, action: action[0] * obs[0])
    np.testing.assert_array_equal(quick().fit(lambda: env).coef_, quick().fit(env).coef_)
    assert not env.closed
    with pytest.raises(ValueError, match="same instance"):
        quick(n_envs=4).fit(lambda: gym.Wrapper(env))


def test_copies_of_an_instance_keep_its_changes():
    env = gym.make("CartPole-v1")
    env.unwrapped.theta_threshold_radians = -1.0  # every first step fails
    assert (quick(n_envs=4).fit(env).history_["mean_return"] == 1).all()
    assert quick().fit(env).score(make_envs(env)) == 1


def test_unfaithful_copies_are_refused():
    locked = Toy()
    locked.lock = threading.Lock()
    for env in locked, gym.make("LunarLander-v3"), gym.make_vec("CartPole-v1", 2):
        with pytest.raises(ValueError, match="Pass a function"):
            quick(n_envs=3).fit(env)
        with pytest.raises(ValueError, match="Pass a function"):
            make_envs(env)


def test_a_list_trains_one_policy_on_all_its_items():
    def task(side):
        return Toy(Discrete(1), reward=lambda obs, action: -((action[0] - side) ** 2))

    npg = quick(total_steps=8000).fit([task(-0.2), lambda: task(0.8)])
    assert npg.predict(0)[0] == pytest.approx(0.3, abs=0.1)


def test_ids_in_gymnasiums_other_spellings():
    assert quick().fit("gymnasium.envs:CartPole-v1").n_features_in_ == 4


@pytest.mark.parametrize(
    "env, error, message",
    [
        ("CartPol-v1", ValueError, "Unknown environment id 'CartPol-v1'.*CartPole"),
        (np.zeros((3, 2)), TypeError, "Expected an environment.*ndarray"),
        (lambda: None, TypeError, "Expected an environment.*NoneType"),
        ([], ValueError, "empty"),
        (["CartPole-v1", "Pendulum-v1"], ValueError, "same spaces"),
        (Toy(gym.spaces.Text(5)), TypeError, "observation space Text is not supported"),
    ],
)
def test_bad_environments(env, error, message):
    with pytest.raises(error, match=message):
        quick().fit(env)


def test_nan_is_named_with_its_place():
    class Broken(Toy):
        def observe(self):
            return super().observe() * np.float32([1, np.nan if self.t == 3 else 1])

    with pytest.raises(ValueError, match="NaN as component 1 of the observation, at step 3"):
        quick().fit(Broken)
    with pytest.raises(ValueError, match="inf as the reward, at step 1"):
        quick().fit(Toy(reward=lambda obs, action: np.inf))
