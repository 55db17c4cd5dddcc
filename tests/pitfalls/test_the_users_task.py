"""Training runs on the task as the user has it, however it is written."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from everyone import assert_same, guessing, quick, short_fits
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal
from problems import Toy
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from sklpg import ARS, NPG, Episodes, OffPAC, make_envs, rollout

pytestmark = short_fits

UNIT = Box(-1, 1, (1,))


def test_a_wrapper_with_statistics_of_its_own():
    with pytest.warns(UserWarning, match="NormalizeObservation.*Drop the wrapper"):
        quick(NPG).fit(lambda: gym.wrappers.NormalizeObservation(Toy()))


@pytest.mark.slow
def test_workers_see_an_id_that_was_registered_again(monkeypatch):
    spec = replace(gym.spec("Pendulum-v1"), kwargs={"g": 2.0}, max_episode_steps=10)
    monkeypatch.setitem(gym.registry, "Pendulum-v1", spec)
    fits = [quick(ARS, n_jobs=n).fit(lambda: gym.make("Pendulum-v1")) for n in (1, 2)]
    assert_same(*fits)


@pytest.mark.slow
def test_an_id_of_the_users_own_in_a_parallel_search(monkeypatch):
    monkeypatch.setitem(gym.registry, "Own-v0", replace(gym.spec("CartPole-v1"), id="Own-v0"))
    assert cross_val_score(quick(NPG), make_envs("Own-v0", 2), cv=2, n_jobs=2).min() > 0
    with pytest.raises(ValueError, match="make_envs"):
        quick(NPG).fit(["Other-v0"])


def test_a_changed_class_has_no_stand_in(monkeypatch):
    monkeypatch.setattr(AcrobotEnv, "AVAIL_TORQUE", [1.0, 0.0, -1.0])
    steps, step = [], AcrobotEnv.step
    monkeypatch.setattr(AcrobotEnv, "step", lambda env, a: steps.append(a) or step(env, a))
    assert quick(NPG, max_episode_steps=20).fit("Acrobot-v1").n_steps_ - len(steps) < 12


def keyed(*keys):
    def reward(obs, action):
        return -(float(action["u"][0] - obs["a"][0] / 2) ** 2)

    seen = Dict([(key, Box(-1, 1, (1 + (key == "b"),))) for key in keys])
    taken = Dict([(key, UNIT) for key in ("uv" if keys[0] == "a" else "vu")])
    return Toy(seen, taken, reward)


@pytest.mark.parametrize("how", ["list", "warm start", "log"])
def test_dict_spaces_are_matched_by_key(how):
    npg, ab, ba = quick(NPG, total_steps=3000, warm_start=True), keyed(*"ab"), keyed(*"ba")
    if how == "log":
        logs = rollout(lambda obs: {"u": obs["a"] / 2, "v": [0.0]}, ba)
        npg.set_params(initial_policy=logs, total_steps=1000).fit(ab)
    else:
        npg.fit([ab, ba]) if how == "list" else npg.fit(ab).fit(ba)
    assert npg.predict({"b": [0, 0], "a": [1]})["u"] == pytest.approx(0.5, abs=0.15)
    assert npg.score(ba) > -0.1


def test_log_columns_are_matched_by_name():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4)), columns=["a", "b", "action", "reward"])
    frame = frame.assign(episode=np.arange(60) // 2, probability=0.3)
    ab, ba = (Episodes.from_dataframe(frame, observation=list(x)) for x in ("ab", "ba"))
    fitted = quick(OffPAC).fit(ab + ab)
    assert fitted.score(ba) == fitted.score(ab)
    assert_array_equal(quick(OffPAC).fit(ab + ba).coef_, fitted.coef_)
    with pytest.raises(TypeError, match="from_dataframe"):
        OffPAC().fit(frame)


def test_spaces_that_are_set_in_reset():
    class Late(Toy):
        def reset(self, **options):
            self.action_space = Box(-9, 9, (1,))
            return super().reset(**options)

    assert quick(NPG).fit(Late(reward=lambda obs, action: action[0])).predict([0, 0]) > 1


def test_predict_takes_the_bare_number_that_fit_took():
    fitted = quick(NPG).fit(gym.wrappers.TransformObservation(Toy(UNIT), lambda x: x.item(), UNIT))
    assert_array_equal(fitted.predict(0.5), fitted.predict([0.5]))


@pytest.mark.parametrize("cls", [NPG, ARS])
def test_a_simulator_with_one_licence(cls, monkeypatch):
    class Licensed(Toy):
        alive = 0

        def __init__(self):
            super().__init__()
            Licensed.alive += 1
            assert Licensed.alive == 1

        def close(self):
            Licensed.alive -= 1

    spec = gym.envs.registration.EnvSpec("Licensed-v0", Licensed)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    quick(cls, n_envs=1, features="rbf").fit(spec.id).score(spec.id)
    assert Licensed.alive == 0


def test_a_discrete_space_of_another_dtype():
    space = Discrete(3, dtype=np.int32)
    assert space.contains(quick(NPG).fit(Toy(None, space)).predict([0, 0]))


def test_info_as_a_list():
    def vector():
        return SyncVectorEnv([Toy] * 2, autoreset_mode=AutoresetMode.SAME_STEP)

    assert quick(NPG).fit(gym.wrappers.vector.DictInfoToList(vector())).n_iter_ > 1


def test_frozen_features():
    scaler = StandardScaler().fit([[0, 0], [2, 4]])
    fitted = quick(NPG, features=FrozenEstimator(scaler)).fit(Toy())
    assert_array_equal(fitted.features_.transform([[1, 2]]), [[0, 0]])


def test_features_that_pick_columns_by_name():
    pick = make_column_transformer((PolynomialFeatures(2), ["x0"]))
    features = make_pipeline(StandardScaler(), pick).set_output(transform="pandas")
    env = guessing(UNIT, lambda x, a: -((a[:, 0] - x[:, 0] ** 2) ** 2))
    fitted = quick(NPG, features=features, total_steps=6000, n_envs=100).fit(env)
    assert fitted.predict([0.9, 0]) > fitted.predict([0, 0]) + 0.3
