"""Episodes that outlast the default limit, and episodes with a faulty reading."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from joblib import parallel_config

from sklpg import ARS, NPG, AutoPolicy, Dyna, evaluate, rollout
from sklpg._auto.real_task import RealTask
from sklpg._experience import Environments, resolve
from sklpg._policies import RandomActor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CUT = "truncated at 1000 steps"


class Shift(gym.Env):
    """Pays 1 for each step, and declares no limit. Its episodes have the ``lengths`` in turn."""

    observation_space, action_space = Box(-9, 9, (1,), float), Box(-1, 1, (1,), float)

    def __init__(self, *lengths, terminates=False, steps=None):
        self.lengths, self.terminates = list(lengths or [np.inf]), terminates
        self.steps = [] if steps is None else steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.uniform(-1, 1, 1), {}

    def step(self, action):
        self.t += 1
        self.steps.append(self.t)
        if is_over := self.t >= self.lengths[0]:
            self.lengths.append(self.lengths.pop(0))
        ends = is_over and self.terminates, is_over and not self.terminates
        return self.np_random.uniform(-1, 1, 1), 1.0, *ends, {}


def idle(obs):
    return np.zeros(1)


FORMS = {
    "instance": lambda make: make(),
    "function": lambda make: make,
    "vector": lambda make: gym.vector.SyncVectorEnv([make] * 2),
}


@pytest.fixture
def no_cut():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", f".*{CUT}")
        yield


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("terminates", [False, True])
def test_an_environment_is_evaluated_to_its_own_end(form, terminates, no_cut):
    env = FORMS[form](partial(Shift, 1600, terminates=terminates))
    assert evaluate(idle, env, n_episodes=2).returns.tolist() == [1600, 1600]


def test_episodes_of_several_lengths_are_recorded_whole(no_cut):
    logs = rollout(idle, Shift(30, 1200, 4000), n_episodes=3).to_dataframe()
    assert logs.groupby("episode").size().tolist() == [30, 1200, 4000]


@pytest.mark.parametrize("form", ["instance", "function"])
def test_an_endless_environment_costs_one_long_episode(form):
    steps = []
    with pytest.warns(UserWarning, match=CUT):
        logs = rollout(idle, FORMS[form](partial(Shift, steps=steps)), n_episodes=5)
    assert logs.to_dataframe().groupby("episode").size().tolist() == [1000] * 5
    assert len(steps) == 4 * 1000 + 10_000


def test_a_late_failure_is_on_the_same_scale_as_the_endless_episodes():
    with pytest.warns(UserWarning, match=CUT):
        result = evaluate(idle, Shift(1300, np.inf, terminates=True), n_episodes=2)
    assert result.returns.tolist() == [1000, 1000]


@pytest.mark.parametrize(("length", "expected"), [(1200, 1200), (np.inf, 1000)])
@pytest.mark.filterwarnings(f"ignore:.*{CUT}")
def test_workers_give_episodes_of_the_same_length(length, expected):
    tasks = resolve(partial(Shift, length))
    with (
        parallel_config("threading"),
        Environments(tasks, None, 20_000, n_jobs=2, n_envs=1) as envs,
    ):
        for _ in range(2):
            lengths = envs.episodes(RandomActor(envs.actions), np.arange(2)).lengths
            assert lengths.tolist() == [expected] * 2


@pytest.mark.parametrize(("cls", "form"), [(NPG, "instance"), (NPG, "function"), (ARS, "instance")])
def test_an_estimator_reports_on_the_environments_own_episodes(cls, form, no_cut):
    fitted = cls(total_steps=30_000, random_state=0).fit(FORMS[form](partial(Shift, 1200)))
    assert fitted.report_.mean_return == 1200


def test_an_estimator_cuts_episodes_that_its_budget_cannot_afford():
    with pytest.warns(UserWarning, match=f"after 3000 steps.*{CUT}"):
        fitted = NPG(total_steps=15_000, random_state=0).fit(Shift(4000))
    assert fitted.report_.mean_return == 1000


def real_task(env, total_steps, record=None):
    campaign = AutoPolicy(total_steps=total_steps, random_state=0)._campaign(record)
    task = RealTask(env, campaign)
    campaign.resume([], task.envs.horizon)
    return task, RandomActor(task.envs.actions)


def test_the_horizon_follows_the_longest_episode_and_a_cut_one_is_not_whole(no_cut):
    task, actor = real_task(Shift(4000), 10_000)
    for n_steps, horizon in (300, 1000), (1000, 1000), (1500, 1500), (4500, 4000):
        task.play_briefly(actor, n_steps)
        assert task.record.horizon == task.trials.length() == task.envs.horizon == horizon
    assert task.record.results.whole.tolist() == [False, False, False, True]


@pytest.mark.parametrize("runs", [(1500, 5000), (4000, 4000, 2000)], ids=["outlasts", "budget"])
def test_a_record_falls_back_to_the_default_length(runs):
    task, actor = real_task(Shift(), 10_000)
    with pytest.warns(UserWarning, match=CUT):
        [task.play_briefly(actor, n_steps) for n_steps in runs]
    assert task.record.horizon == task.trials.length() == 1000
    assert task.record.seen()[0].tolist() == [1000] * len(runs)


@pytest.mark.filterwarnings(f"ignore:.*{CUT}")
@pytest.mark.parametrize(("total_steps", "seen"), [(4000, [1000, 1000]), (10_000, [3000])])
def test_a_warm_start_waits_again_only_with_a_larger_budget(total_steps, seen):
    task, actor = real_task(Shift(3000), 4000)
    task.play_briefly(actor, 4000)
    task, actor = real_task(Shift(3000), total_steps, task.record)
    task.play_briefly(actor, 4000)
    assert task.record.seen()[0].tolist() == seen


def test_dyna_reports_on_the_environments_own_episodes(no_cut):
    fitted = Dyna(NPG(total_steps=2000), total_steps=5000, random_state=0).fit(Shift(1200))
    assert fitted.report_.mean_return == pytest.approx(1200)
