"""The shared fit loop."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from sklearn.exceptions import ConvergenceWarning

import sklpg
from sklpg import NPG


def test_the_best_checkpoint_outlasts_a_collapse():
    env, last = Toy(Discrete(1), reward=lambda obs, action: action[0]), []

    def wreck(npg):
        if npg.n_steps_ > 3000:
            npg._training.policy.weights = -np.ones((1, 2))
        last.append(npg.predict(0)[0])

    npg = NPG(total_steps=6000, batch_size=128, step_size=0.01, random_state=0)
    npg.fit(env, callback=wreck)
    assert last[-1] < 0 and npg.predict(0)[0] > 0.5
    assert 5 * npg.predict(0)[0] == pytest.approx(np.nanmax(npg.history_["validation_return"]))
    npg.set_params(warm_start=True).fit(
        env, callback=lambda npg: last.append(npg.predict(0)) or True
    )
    assert last[-1] < 0 and npg.predict(0)[0] > 0.5


def test_validation_takes_a_small_share():
    npg = NPG(batch_size=2048, random_state=0).fit("CartPole-v1")
    assert 0.8 * npg.n_steps_ < npg.n_iter_ * npg.batch_size
    history = pd.DataFrame(npg.history_)
    assert len(history) == npg.n_iter_ and history["validation_return"].count() >= 4
    assert history["steps"].is_monotonic_increasing and history["seconds"].is_monotonic_increasing


@pytest.mark.filterwarnings("error")
def test_reaching_the_target_stops_the_fit():
    npg = NPG(target_return=475, random_state=0).fit("CartPole-v1")
    assert npg.history_["validation_return"][-1] >= 475 and npg.n_steps_ < npg.total_steps / 2


def test_missing_the_target_warns():
    with pytest.warns(ConvergenceWarning, match="target_return=501.*total_steps"):
        NPG(target_return=501, total_steps=10_000).fit("CartPole-v1")


def test_max_time_ends_an_endless_budget():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        npg = NPG(total_steps=1e12, max_time=0.2, target_return=501).fit("CartPole-v1")
    assert npg.n_steps_ < npg.total_steps


@short_fits
def test_progress_bar(capsys):
    NPG(total_steps=5000).fit("CartPole-v1")
    assert capsys.readouterr() == ("", "")
    NPG(total_steps=5000, verbose=1).fit("CartPole-v1")
    assert "return=" in capsys.readouterr().err


@short_fits
def test_a_warm_start_refuses_other_spaces_and_loses_nothing():
    npg = NPG(total_steps=3000, warm_start=True).fit("CartPole-v1")
    coef = npg.coef_
    with pytest.raises(ValueError, match="same spaces"):
        npg.fit("Acrobot-v1")
    assert_array_equal(npg.coef_, coef)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
@short_fits
def test_generators_as_random_state(make):
    a, b = (NPG(total_steps=3000, random_state=make(0)).fit("CartPole-v1") for _ in "ab")
    assert_array_equal(a.coef_, b.coef_)


@short_fits
def test_sample_follows_predict_proba():
    npg = NPG(total_steps=5000, random_state=0).fit("Acrobot-v1")
    obs = gym.make("Acrobot-v1").reset(seed=0)[0] + 1
    p = npg.predict_proba(obs)
    assert p.argmax() == npg.predict(obs)
    assert_allclose(np.bincount(npg.sample(np.tile(obs, (20_000, 1)), 0)) / 20_000, p, atol=0.015)
    assert not hasattr(NPG(total_steps=100).fit("Pendulum-v1"), "predict_proba")


@pytest.mark.parametrize(
    "name, value, takes",
    [
        ("step_size", -1, "a number above 0"),
        ("step_size", np.nan, "a number above 0"),
        ("step_size", "0.1", "a number above 0"),
        ("step_size", True, "a number above 0"),
        ("features", "poly", "'linear', 'rbf', 'fourier', or a scikit-learn transformer"),
        ("gamma", 1.1, "from 0 to 1"),
        ("total_steps", 0.5, "a whole number"),
        ("random_state", -1, "Generator"),
    ],
)
def test_bad_parameters(name, value, takes):
    with pytest.raises(ValueError, match=f"'{name}' parameter of NPG must be .*{takes}"):
        NPG(**{name: value}).fit("CartPole-v1")


@pytest.mark.parametrize("name, cls", sklpg.all_estimators())
def test_every_parameter_is_documented_and_the_class_is_public(name, cls):
    for parameter, default in cls().get_params(deep=False).items():
        (line,) = [x for x in cls.__doc__.splitlines() if x.startswith(parameter + " : ")]
        assert line.endswith(f"default={default!r}")
    assert getattr(sklpg, name) is cls
