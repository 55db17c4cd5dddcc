"""Pickles, checkpoints and seeds."""

import os
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from everyone import ALL, assert_same, guessing_for, quick, short_fits
from numpy.testing import assert_array_equal

from sklpg import NPG, SARSA, _storage, save

pytestmark = short_fits
OBS = np.random.default_rng(0).uniform(-1, 1, (20, 2))
GO_ON = """
import pickle, sys
saved = pickle.load(sys.stdin.buffer)
predictions = [estimator.predict(obs) for estimator, _, obs in saved]
assert not {"problems", "everyone"} & set(sys.modules)
assert not any("classic_control" in name for name in sys.modules)
fits = [estimator.set_params(warm_start=True).fit(env) for estimator, env, _ in saved]
pickle.dump((predictions, fits), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_a_checkpoint_from_a_callback_goes_on_in_a_new_process():
    saved, expected = [], []
    for cls in ALL:
        env, obs = ("MountainCar-v0", OBS) if cls is SARSA else ("MountainCarContinuous-v0", OBS)

        def keep(fitting, env=env, obs=obs):
            if fitting.n_iter_ == 2:
                saved.append((pickle.loads(pickle.dumps(fitting)), env, obs))
                expected.append(fitting.predict(obs))

        fitted = quick(cls, max_episode_steps=4, total_steps=6000)
        fitted.fit(env, callback=lambda fitting: keep(fitting))
        assert saved[-1][0].n_iter_ == 2 < fitted.n_iter_
    run = subprocess.run(
        [sys.executable, "-c", GO_ON], input=pickle.dumps(saved), stdout=subprocess.PIPE, check=True
    )
    for (here, env, _), actions, predicted, there in zip(
        saved, expected, *pickle.loads(run.stdout)
    ):
        assert_array_equal(predicted, actions)
        assert_same(here.set_params(warm_start=True).fit(env), there)


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.slow
def test_predict_score_and_saving_change_nothing(cls, tmp_path):
    model = guessing_for(cls)
    used, idle = (quick(cls, warm_start=True).fit(lambda: model) for _ in range(2))
    before = pickle.dumps(used)
    used.predict(OBS), used.score(model), getattr(used, "sample", len)(OBS)
    assert pickle.dumps(used) == before
    joblib.dump(used, tmp_path / "policy")
    loaded = joblib.load(tmp_path / "policy")
    idle.fit(model)
    assert_same(used.fit(model), idle)
    assert_same(loaded.fit(model), idle)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "FORMAT", _storage.FORMAT + 1)
        future = pickle.dumps(NPG())
    with pytest.raises(ValueError, match=f"format {_storage.FORMAT + 1}.*Upgrade sklpg"):
        pickle.loads(future)


@pytest.mark.parametrize("cls", ALL)
def test_a_step_size_that_is_text(cls):
    with pytest.raises(
        ValueError, match=f"'step_size' parameter of {cls.__name__} must be .*a num"
    ):
        cls(step_size="0.1").fit("CartPole-v1")


@pytest.mark.skipif(os.name != "posix", reason="It needs POSIX permissions.")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_save_keeps_the_mode_of_the_file(mode, tmp_path):
    save(1, path := tmp_path / "policy")
    path.chmod(mode)
    save(2, path)
    assert path.stat().st_mode & 0o777 == mode and pickle.loads(path.read_bytes()) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_saves_that_are_killed_leave_one_temporary_file_at_most(tmp_path):
    save("old", path := tmp_path / "policy[1]")
    (tmp_path / "policy[1].mine.tmp").touch()
    for _ in range(3):
        if not (child := os.fork()):
            os.fsync = lambda descriptor: os._exit(0)  # which, like a kill, cleans nothing up
            try:
                save("new", path)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert len(os.listdir(tmp_path)) == 3 and pickle.loads(path.read_bytes()) == "old"
    save("new", path)
    assert sorted(os.listdir(tmp_path)) == ["policy[1]", "policy[1].mine.tmp"]


def test_a_save_survives_another_to_the_same_path(tmp_path, monkeypatch):
    def save_meanwhile(descriptor):
        monkeypatch.undo()
        save("other", tmp_path / "policy")

    monkeypatch.setattr(os, "fsync", save_meanwhile)
    save("ours", path := tmp_path / "policy")
    assert os.listdir(tmp_path) == ["policy"] and pickle.loads(path.read_bytes()) == "ours"
