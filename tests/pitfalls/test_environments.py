"""Environments as people write them, with every estimator that takes an environment."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import ON_ENVIRONMENTS, assert_same, quick, short_fits, task_for
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose
from problems import Toy

from sklpg import ARS, NPG, PEGASUS

pytestmark = short_fits

everyone = pytest.mark.parametrize("cls", ON_ENVIRONMENTS)


class Altered(gym.Wrapper):
    """Passes what ``reset`` and ``step`` return through ``obs`` and ``reward``."""

    def __init__(self, env, obs=lambda x: x, reward=lambda r: r):
        super().__init__(env)
        self.obs, self.reward = obs, reward

    def reset(self, **kwargs):
        return self.obs(self.env.reset(**kwargs)[0]), {}

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return self.obs(obs), self.reward(reward), *rest


class Scribbler(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        if isinstance(action, np.ndarray):
            action[...] = 0
        return result


def in_place(buffer):
    return lambda obs: np.copyto(buffer, obs) or buffer


HABITS = {
    "one array, changed in place": lambda env: Altered(env, in_place(np.zeros(2, np.float32))),
    "changes its action": Scribbler,
    "lists and ints": lambda env: Altered(env, np.ndarray.tolist, int),
    "float64 and arrays": lambda env: Altered(env, np.float64, lambda r: np.array([r])),
    "NumPy scalars": lambda env: Altered(env, tuple, np.float32),
    "the same instance each time": lambda env: lambda: env,
}


@pytest.mark.slow
@everyone
def test_habits_change_nothing(cls):
    def fitted(env):
        return quick(cls).fit(env, callback=lambda fitting: fitting.n_iter_ == 2)

    clean = fitted(task_for(cls))
    for habit in HABITS.values():
        assert_same(fitted(habit(task_for(cls))), clean)


@pytest.mark.slow
@everyone
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_that_reuses_its_arrays(cls, mode):
    def fitted(copy):
        env = SyncVectorEnv([lambda: task_for(cls)] * 3, copy=copy, autoreset_mode=mode)
        return quick(cls, total_steps=1200).fit(env, callback=lambda fitting: fitting.n_iter_ == 2)

    assert_same(fitted(False), fitted(True))


@everyone
def test_an_endless_environment(cls):
    env = task_for(cls)
    env.length = None
    with pytest.warns(UserWarning, match="max_episode_steps"):
        fitted = cls(total_steps=1500, random_state=0).fit(env)
    assert fitted.n_steps_ == env.n_steps <= 1500
    assert np.isfinite(fitted.set_params(max_episode_steps=3).score(env))


@everyone
def test_the_old_gym_api(cls):
    class Old(gym.Wrapper):
        def step(self, action):
            obs, reward, done, _, info = self.env.step(action)
            return obs, reward, done, info

    with pytest.raises(TypeError, match="four values.*Shimmy"):
        quick(cls).fit(Old(task_for(cls)))


@everyone
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_numbers_that_are_not_finite(cls, value):
    env = task_for(cls)

    def late(clean, bad):
        return bad if env.n_steps > 200 and env.t == 2 else clean

    for broken, place in [
        (Altered(env, obs=lambda x: late(x, np.array([0, value]))), "component 1 of the obs"),
        (Altered(env, reward=lambda r: late(r, value)), "the reward"),
    ]:
        estimator, env.n_steps = quick(cls), 0
        with pytest.raises(ValueError, match=f"(NaN|inf) as {place}.*step 2"):
            estimator.fit(broken)
        assert not hasattr(estimator, "coef_") or np.isfinite(estimator.coef_).all()


@everyone
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_interruption_closes_all_and_leaves_the_best_policy(cls, error):
    made, validated = [], {}

    def reward(value):
        if validated and estimator.n_iter_ > max(validated):
            raise error
        return value

    def make():
        made.append(task_for(cls))
        return Altered(made[-1], reward=reward)

    def note(estimator):
        if estimator._training.best and not validated:
            validated[estimator.n_iter_] = estimator._training.best

    estimator = quick(cls, total_steps=6000)
    with pytest.raises(error):
        estimator.fit(make, callback=note)
    assert all(env.closed for env in made) and estimator.n_steps_ < 6000
    assert estimator._training.active is estimator._training.best is not None


@pytest.mark.parametrize("cls", [NPG, ARS])
@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "LunarLander-v3"])
def test_an_instance_trains_as_it_was_changed(cls, name):
    def fitted(gravity):
        env = gym.make(name)
        if name.startswith("Lunar"):
            env.unwrapped.gravity = gravity
        else:
            env.unwrapped.model.opt.gravity[2] = gravity
        return quick(cls, total_steps=600, max_episode_steps=20).fit(env)

    first = fitted(-9)
    assert_same(first, fitted(-9))
    assert not np.allclose(first._training.policy.std, fitted(-1)._training.policy.std)


@pytest.mark.parametrize("fault", ["ignores its seed", "keeps state"])
def test_pegasus_notices_scenarios_that_do_not_repeat(fault):
    class Unrepeatable(Toy):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=None if fault == "ignores its seed" else seed)

    env = Unrepeatable(reward=lambda obs, action: obs[0] + (fault == "keeps state") * env.n_steps)
    with pytest.warns(UserWarning, match="scenarios that repeat"):
        quick(PEGASUS).fit(env)


@pytest.mark.parametrize("cls", [NPG, ARS])
@pytest.mark.parametrize("name, threshold", [("CartPole-v1", 300), ("Pendulum-v1", -1500)])
def test_envpool(cls, name, threshold):
    envpool = pytest.importorskip("envpool")  # 750 MB with its assets, so not in the test extra
    env = envpool.make_gymnasium(name, num_envs=16, num_threads=1)
    fitted = cls(total_steps=150_000, target_return=threshold + 150, random_state=0).fit(env)
    assert fitted.score(name) > threshold
    assert_allclose(fitted.score(env), fitted.score(name), rtol=0.3)
