"""No work, memory or cores are lost."""

import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from everyone import guessing, guessing_for, quick, short_fits
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal
from problems import Toy
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

from sklpg import ARS, NPG, GuidedPolicySearch, KieferWolfowitz, Simulator, make_envs, save
from sklpg._experience import workers

pytestmark = short_fits


def test_a_save_that_fails_leaves_the_last_one(tmp_path):
    class FullDisk:
        def __reduce__(self):
            raise OSError("No space left on device")

    save([1], tmp_path / "policy")
    with pytest.raises(OSError):
        save([bytes(10**6), FullDisk()], tmp_path / "policy")
    assert [pickle.loads(path.read_bytes()) for path in tmp_path.iterdir()] == [[1]]


def wide(n, action_space=None):
    return Simulator(
        Box(-9, 9, (n,), np.float64),
        action_space or Box(-1, 1, (1,)),
        initial=lambda noise: noise,
        step=lambda x, a, noise: (x, -x[:, 0] * np.ravel(a), False),
        max_episode_steps=20,
    )


def many_rows():
    fitted = quick(NPG, features="rbf", features__n_components=1000, total_steps=8000)
    fitted.fit(guessing_for(NPG)).predict(np.zeros((300_000, 2)))


JOBS = {
    "rows": many_rows,
    "start": lambda: quick(NPG, initial_policy=np.zeros((1, 20_000))).fit(wide(20_000)),
    "actions": lambda: NPG(batch_size=20_000).fit(guessing(Discrete(20_000), lambda x, a: a)),
    "weights": lambda: KieferWolfowitz(total_steps=20_000).fit(wide(11_000)),
    "guides": lambda: GuidedPolicySearch(total_steps=100_000).fit(wide(1000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_a_large_job_fits_in_a_gigabyte_or_is_refused(job):
    tracemalloc.start()
    try:
        JOBS[job]()
    except ValueError as error:
        assert "above the limit" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1e9


@pytest.mark.slow
def test_a_search_on_dask_gives_the_serial_scores():
    from distributed import Client
    from joblib import parallel_config

    envs, npg = make_envs("CartPole-v1", 2), quick(NPG, use_simulator=False)
    with Client(processes=False, dashboard_address=None), parallel_config("dask"):
        scores = cross_val_score(npg, envs, cv=2, n_jobs=2)
    assert_array_equal(scores, cross_val_score(npg, envs, cv=2))


def test_an_interrupt_starts_no_more_work(monkeypatch):
    calls = []

    def interrupted(self, jobs):
        calls.append(jobs)
        raise KeyboardInterrupt

    monkeypatch.setattr(workers.Parallel, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ARS(n_jobs=2, max_episode_steps=5).fit(Toy)
    assert len(calls) == 1


def test_fits_that_overlap_leave_blas_as_it_was():
    inside, second_began = threading.Event(), threading.Event()

    def first(npg):
        inside.set()
        return second_began.wait()

    def second(npg):
        second_began.set()
        thread.join()
        return True

    model = guessing_for(NPG)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        thread = threading.Thread(target=lambda: quick(NPG).fit(model, callback=first))
        thread.start()
        inside.wait()
        quick(NPG).fit(model, callback=second)
        assert threadpool_info() == before
