"""A tape holds every step, however the lanes are run."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import Clock

from sklpg import CMAES, NPG, ActorCritic
from sklpg._experience import Tape, resolve, tape

ENVS = {
    "instance": lambda: Clock((3, 4), terminates=True),
    "function": lambda: lambda: Clock((3, 4), terminates=True),
    **{
        mode.name: lambda mode=mode: gym.vector.SyncVectorEnv(
            [lambda: Clock((3, 4), terminates=True)] * 3, autoreset_mode=mode
        )
        for mode in gym.vector.AutoresetMode
    },
}


def recorded(estimator, env):
    own = Tape()
    estimator.fit([replace(task, tape=own, supervised=True) for task in resolve(env)])
    return own.take()


@pytest.mark.parametrize("form", ENVS)
@pytest.mark.parametrize(
    "estimator", [NPG(memory="pid"), NPG(), CMAES(), ActorCritic(form="online")]
)
def test_episodes_are_whole_and_in_order(form, estimator):
    ((results, batch),) = recorded(estimator.set_params(total_steps=300), ENVS[form]())
    assert_array_equal(batch.obs[:, 0], batch.t)
    assert_array_equal(batch.final_obs[:, 0], results.lengths)
    assert_array_equal(results.returns, results.lengths)
    assert_array_equal(results.whole, results.lengths == 3 + batch.final_obs[:, 1] % 2)
    assert_array_equal(results.terminated, results.whole)
    assert form not in ("instance", "function") or len(batch) == estimator.n_steps_


@pytest.mark.slow
def test_workers_send_their_steps_back():
    recordings = recorded(npg := NPG(total_steps=600, max_episode_steps=3, n_jobs=2), Clock)
    assert sum(len(x.batch) for x in recordings) == npg.n_steps_


def test_past_the_limit_only_the_latest_steps_stay(monkeypatch):
    monkeypatch.setattr(tape, "MOST_STEPS", 50)
    ((results, batch),) = recorded(npg := NPG(total_steps=300), Clock())
    assert results.returns.sum() == npg.n_steps_ and 45 < len(batch) < 55
    assert np.array_equal(batch.obs[:, 0], batch.t)
