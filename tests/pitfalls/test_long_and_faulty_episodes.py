"""Episodes that outlast the default limit, and episodes with a faulty reading."""

import pickle
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from joblib import parallel_config

from sklpg import ARS, NPG, AutoPolicy, Dyna, Episodes, evaluate, rollout
from sklpg._auto.real_task import RealTask
from sklpg._experience import Environments, resolve
from sklpg._logs.episodes import as_log
from sklpg._models.glitches import find_glitches, mended
from sklpg._policies import LinearActor, RandomActor
from sklpg.simulators import LearnedSimulator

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


@pytest.mark.slow
def test_dyna_reports_on_the_environments_own_episodes(no_cut):
    fitted = Dyna(NPG(total_steps=2000), total_steps=5000, random_state=0).fit(Shift(1200))
    assert fitted.report_.mean_return == pytest.approx(1200)


class Spring(gym.Env):
    """``faults`` maps the number of a reading in its life to a sensor and a false value."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), float), Box(-3, 3, (1,), float)

    def __init__(self, faults=(), pays_by_reading=True):
        self.faults, self.pays_by_reading, self.age = dict(faults), pays_by_reading, -1

    def read(self):
        self.age, obs = self.age + 1, self.x.copy()
        if self.age in self.faults:
            obs[self.faults[self.age][0]] = self.faults[self.age][1]
        return obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.age = self.np_random.normal(size=2), 0, self.age - (seed == 0)
        return self.read(), {}

    def step(self, u):
        self.x = np.array([[1, 0.1], [-0.05, 0.97]]) @ self.x + [0, 0.1 * u[0]]
        self.x, self.t = self.x + 0.02 * self.np_random.normal(size=2), self.t + 1
        obs = self.read()
        paid = obs if self.pays_by_reading else self.x
        return obs, -(paid @ paid + 0.1 * u[0] ** 2), False, self.t >= 50, {}


def spring_logs(*args, n_episodes=6):
    rng = np.random.default_rng(0)
    return rollout(lambda obs: rng.uniform(-1, 1, 1), Spring(*args), n_episodes=n_episodes)


def codes(fitted):
    return [x.code for x in fitted.report_.findings]


FAULTS = {
    "once": {30: (0, -9999)},
    "mild": {30: (1, 100)},
    "first": {51: (0, 100)},
    "last": {101: (0, 100)},
    "both sensors": {30: (slice(None), 100)},
    "in a row": dict.fromkeys([30, 31, 32], (0, 100)),
    "nearly in a row": dict.fromkeys([30, 32], (0, 100)),
    "several": {5: (0, -9999), 70: (0, 100), 71: (1, -50), 200: (0, 30)},
    "a code, often": dict.fromkeys(range(5, 300, 13), (0, -9999)),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("pays_by_reading", [True, False])
def test_false_readings_and_their_rewards_are_mended(name, pays_by_reading):
    log, clean = (as_log(spring_logs(x, pays_by_reading)) for x in (FAULTS[name], ()))
    assert {51 * x.episode + x.t for x in find_glitches(log)} == set(FAULTS[name])
    batch = mended(log).batch
    assert batch.all_obs == pytest.approx(clean.batch.all_obs, abs=0.3)
    assert batch.rewards == pytest.approx(clean.batch.rewards, abs=0.6)


T = np.arange(600)
NOISE = np.random.default_rng(0).normal(0, 0.01, 600)
REAL = {
    "a set point": ([5.0 * (T > 250), NOISE], NOISE),
    "a set point at the last step": ([5.0 * (T == 599), NOISE], NOISE),
    "an error that is removed at once": ([5.0 * (T >= 250), 5 * (T == 250) + NOISE], NOISE),
    "a kick that fades": ([50 * 0.4 ** np.abs(T - 250) * (T >= 250) + NOISE], NOISE),
    "a bounce": ([np.where(T < 250, -1, 1) + NOISE, 200 * (T == 250) + NOISE], NOISE),
    "a pulse in each episode": ([100 * (T % 100 == 40) + NOISE], NOISE),
    "frequent pulses": ([100 * ((T < 200) & (T % 17 == 3)) + NOISE], NOISE),
    "a pulse of the action": ([20 * (T == 251) + NOISE], 1.0 * (T == 250)),
    "a flag": ([1.0 * (T == 250), NOISE], NOISE),
    "far starts": ([50 * (T % 100 == 0) + NOISE], NOISE),
    "a runaway": ([3.0 ** (T - 590.0).clip(-30) + NOISE], NOISE),
    "a swinging runaway": ([(-3.0) ** (T - 590).clip(-30) + NOISE], NOISE),
    "heavy tails": ([np.random.default_rng(0).standard_t(2, 600)], NOISE),
}


@pytest.mark.parametrize("name", REAL)
def test_real_jumps_are_no_glitches(name):
    sensors = {f"x{i}": x for i, x in enumerate(REAL[name][0])}
    table = pd.DataFrame(sensors | {"action": REAL[name][1], "reward": NOISE, "episode": T // 100})
    assert not find_glitches(as_log(Episodes.from_dataframe(table, observation=list(sensors))))


def test_a_simulator_learns_the_clean_model():
    with pytest.warns(UserWarning, match="-9999 for component 0 at step 30 of episode 0"):
        model = LearnedSimulator(random_state=0).fit(spring_logs(FAULTS["once"]))
    clean = LearnedSimulator(random_state=0).fit(spring_logs())
    assert model.score(spring_logs()) > clean.score(spring_logs()) - 0.002 > 0.95


@pytest.mark.parametrize("fault", ["once", "first", "last"])
def test_a_told_glitch_decides_nothing_and_stays_in_the_episodes(fault):
    def told(faults):
        logs = rollout(idle, Spring(faults), n_episodes=4)
        return AutoPolicy(random_state=0).tell(logs, [[0.0, 0.0]]).tell(logs, [[0.0, 0.0]])

    clean, faulty = told(()), pickle.loads(pickle.dumps(told(FAULTS[fault])))
    assert faulty.report_.mean_return == pytest.approx(clean.report_.mean_return, rel=0.01)
    assert (codes(clean), codes(faulty), faulty.n_steps_) == ([], ["bad_reading"], 200)
    assert np.abs(as_log(faulty.episodes_).batch.all_obs).max() >= 100


def test_an_episode_counts_as_cut_where_the_reaction_to_a_glitch_has_thrown_the_plant():
    env = Spring({81: (0, 1000)})
    env.action_space = Box(-np.inf, np.inf, (1,), float)
    task, _ = real_task(env, 1000)
    gains = LinearActor(task.envs.actions, None, np.array([[-1.0], [-1.0]]), np.zeros(1))
    task.play(gains, np.arange(1, 5))
    assert task.record.results.whole.tolist() == [True, False, True, True]
    assert task.record.results.returns.min() > -100


def test_a_fit_with_a_glitch_does_as_well_as_a_clean_one():
    fitted = AutoPolicy(total_steps=600, random_state=0).fit(Spring(FAULTS["once"]))
    assert evaluate(fitted, Spring(), n_episodes=40).mean > -25
    assert fitted.report_.mean_return > -60
    assert "step 30 of episode 0" in fitted.report_.findings[-1].message


def test_a_fit_on_logs_with_a_glitch_does_as_well_as_a_clean_one():
    fitted = AutoPolicy(random_state=0).fit(spring_logs(FAULTS["mild"]))
    assert evaluate(fitted, Spring(), n_episodes=40).mean > -27
    assert codes(fitted) == ["bad_reading"]
