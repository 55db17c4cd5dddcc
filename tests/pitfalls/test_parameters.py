"""A parameter that is set takes effect, or the user hears of it."""

import time

import joblib
import numpy as np
import pytest
from everyone import ALL, guessing_for, quick, short_fits
from problems import Toy

from sklpg import NPG, PPO, RWR, ActorCritic, _experience, _training

pytestmark = short_fits


@pytest.mark.parametrize("cls", ALL)
def test_a_warm_start_refuses_other_features(cls):
    fitted = quick(cls).fit(guessing_for(cls))
    with pytest.raises(ValueError, match="same features.*warm_start=False"):
        fitted.set_params(features="rbf", warm_start=True).fit(guessing_for(cls))
    assert fitted.features_ is None


@pytest.mark.parametrize(
    "cls, given, name",
    [
        (ActorCritic, {"form": "online", "critic": "lstd"}, "critic"),
        (ActorCritic, {"critic_step_size": 0.5}, "critic_step_size"),
        (NPG, {"critic__gamma": 0.5}, "critic__gamma"),
        (NPG, {"max_episode_steps": 99}, "max_episode_steps"),
        (PPO, {"objective": "penalty", "clip_range": 0.4}, "clip_range"),
        (RWR, {"form": "step", "use_ranks": False}, "use_ranks"),
    ],
)
def test_a_parameter_with_no_effect(cls, given, name):
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        quick(cls, **given).fit(guessing_for(cls))


def test_an_online_critic_is_the_one_that_was_trained():
    fitted = quick(ActorCritic, form="online", total_steps=4000)
    fitted.fit(Toy(reward=lambda obs, action: 1.0, length=1))
    assert fitted.critic_.predict([0, 0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("features", ["linear", "rbf"])
def test_max_time_covers_the_whole_fit(features, monkeypatch):
    env = Toy(reward=lambda obs, action: float(action[0]), length=20)
    for module in _experience.interface, _experience.environments, _training.loop:
        monkeypatch.setattr(module, "perf_counter", lambda: began + 0.003 * env.n_steps)
    began = time.perf_counter()
    NPG(features=features, max_time=10, random_state=0).fit(env)
    assert 8 < 0.003 * env.n_steps < 11


@pytest.mark.parametrize("answer", [True, np.True_, 1, "path", None, [1]], ids=repr)
def test_only_true_stops_a_fit(answer):
    fitted = quick(NPG).fit(guessing_for(NPG), callback=lambda npg: answer)
    assert (fitted.n_iter_ == 1) == (answer is True or answer is np.True_)


def test_a_callback_may_return_what_it_saved(tmp_path):
    fitted = quick(NPG).fit(guessing_for(NPG), callback=lambda x: joblib.dump(x, tmp_path / "x"))
    assert joblib.load(tmp_path / "x").n_iter_ == fitted.n_iter_ > 1


def test_a_subclass_that_forgets_its_decorator():
    class Bold(NPG):
        step_size = 0.5

    with pytest.raises(TypeError, match="step_size.*@dataclass"):
        Bold().fit("CartPole-v1")
