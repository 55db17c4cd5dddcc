"""n_jobs, with joblib's own backends and with a Dask cluster."""

import contextlib
import os
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client, LocalCluster
from everyone import short_fits
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

import sklpg
from sklpg import ARS, NPG, REINFORCE, make_envs
from sklpg._base import ParameterSpaceSearch

pytestmark = short_fits
PARAMETER_SPACE = [
    cls for _, cls in sklpg.all_estimators() if issubclass(cls, ParameterSpaceSearch)
]


def fitted(cls, env="Pendulum-v1", callback=None, **params):
    settings = {"total_steps": 5000, "max_episode_steps": 10, "use_simulator": False}
    return cls(random_state=0, **settings | params).fit(env, callback=callback)


def assert_same(a, b):
    assert a.n_iter_ == b.n_iter_ > 1 and a.n_steps_ == b.n_steps_
    assert_array_equal(a._training.policy.theta, b._training.policy.theta)
    assert_array_equal(a._training.active.theta, b._training.active.theta)


def logging_env(folder, crash_once=False):
    """Each copy writes what happens to it, and in which process. A file can make it crash."""
    folder, home = str(folder), os.getpid()

    class Logging(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("Pendulum-v1"))
            self.log("made")

        def log(self, event):
            with open(os.path.join(folder, "log"), "a") as file:
                print(event, os.getpid(), threading.get_ident(), file=file)

        def reset(self, **kwargs):
            self.log("reset")
            if os.getpid() != home and os.path.exists(os.path.join(folder, "crash")):
                if crash_once:
                    with contextlib.suppress(FileNotFoundError):  # the other worker was first
                        os.remove(os.path.join(folder, "crash"))
                os._exit(1)
            return super().reset(**kwargs)

        def close(self):
            self.log("closed")

    return Logging


def events(folder, kind):
    lines = [line.split() for line in (folder / "log").read_text().splitlines()]
    return [(int(pid), int(thread)) for event, pid, thread in lines if event == kind]


@pytest.mark.slow
@pytest.mark.parametrize("cls", [*PARAMETER_SPACE, REINFORCE])
def test_the_policy_does_not_depend_on_n_jobs(cls):
    assert_same(fitted(cls), fitted(cls, n_jobs=2))


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "rbf"])
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_nor_on_the_backend_for_an_instance(backend, features):
    with parallel_config(backend=backend):
        parallel = fitted(ARS, gym.make("Pendulum-v1"), n_jobs=3, features=features)
    assert_same(fitted(ARS, gym.make("Pendulum-v1"), features=features), parallel)


@pytest.mark.slow
def test_workers_keep_their_environments(tmp_path):
    ars = fitted(ARS, logging_env(tmp_path), n_jobs=2, total_steps=10_000)
    assert {pid for pid, _ in events(tmp_path, "reset")} - {os.getpid()}
    # Each of the three processes needs 16 lanes at most.
    assert len(events(tmp_path, "made")) <= 3 * 16 and len(events(tmp_path, "reset")) > 800
    assert ars.n_steps_ <= 10_000


def test_workers_environments_are_closed(tmp_path):
    with parallel_config(backend="threading"):
        fitted(ARS, logging_env(tmp_path), n_jobs=2)
    assert len(events(tmp_path, "closed")) == len(events(tmp_path, "made"))


def test_workers_sample_distinct_streams_reproducibly():
    batches = []

    class Spy(NPG):
        class _learner(NPG._learner):
            def update(self, policy, pi, batch):
                batches.append(batch)
                super().update(policy, pi, batch)

    assert_same(*(fitted(Spy, n_jobs=2, batch_size=320) for _ in range(2)))
    assert len(batches[0]) == 320
    assert len(np.unique(batches[0].actions)) == len(np.unique(batches[0].obs, axis=0)) == 320


def test_npg_learns_in_workers():
    npg = NPG(n_jobs=2, use_simulator=False, target_return=475, random_state=0)
    assert npg.fit("CartPole-v1").n_steps_ < npg.total_steps / 2


def test_a_parallel_search_starts_no_further_workers(tmp_path):
    ars = ARS(total_steps=2000, max_episode_steps=10, n_jobs=2)
    search = GridSearchCV(ars, {"step_size": [0.5, 1]}, cv=2, n_jobs=2, refit=False)
    search.fit(make_envs(logging_env(tmp_path), 2))
    assert len(set(events(tmp_path, "reset"))) <= 2


SCRIPT = """
import gymnasium as gym, sklpg
from gymnasium.envs.classic_control import PendulumEnv
class Mine(PendulumEnv):
    pass
gym.register("ByName-v0", "__main__:Mine", max_episode_steps=10)
gym.register("ByClass-v0", Mine, max_episode_steps=10)
for env in "ByName-v0", "ByClass-v0", lambda: gym.make("ByName-v0"):
    assert sklpg.ARS(n_jobs=2).fit(env, callback=lambda ars: ars.n_iter_ == 2).n_iter_ == 2
"""


@pytest.mark.slow
def test_environments_registered_in_the_main_script():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)


@pytest.mark.slow
def test_a_dead_worker_gives_an_error_and_leaves_the_best_policy(tmp_path):
    ars = ARS(total_steps=20_000, max_episode_steps=10, n_jobs=2, random_state=0)

    def sabotage(ars):
        if ars.n_iter_ == 10:
            (tmp_path / "crash").touch()

    with pytest.raises(RuntimeError, match="worker process died.*warm_start"):
        ars.fit(logging_env(tmp_path), callback=sabotage)
    assert ars.n_iter_ == 10 and ars._training.active is ars._training.best
    assert ars.set_params(warm_start=True, total_steps=2000).fit("Pendulum-v1").n_iter_ > 10


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_policy_even_if_a_worker_dies(tmp_path):
    def sabotage(ars):
        if ars.n_iter_ == 3:
            (tmp_path / "crash").touch()

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(host="127.0.0.1", **settings) as cluster,
        Client(cluster),
        parallel_config(backend="dask"),
    ):
        remote = fitted(ARS, logging_env(tmp_path, crash_once=True), sabotage, n_jobs=-1)
    assert not (tmp_path / "crash").exists()
    assert len({pid for pid, _ in events(tmp_path, "reset")}) >= 3
    assert_same(remote, fitted(ARS))
