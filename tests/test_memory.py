"""Memory gives the same terms wherever the steps come from, and wherever the policy runs."""

import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from everyone import ON_ENVIRONMENTS, guessing_for, quick, short_fits
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from plants import Servo
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklpg
from sklpg import DPG, NPG, Controller, Dyna, Episodes, Memory, evaluate, make_envs, rollout
from sklpg._experience import Environments, Extras, resolve
from sklpg._logs.episodes import as_log
from sklpg._policies import RandomActor, Terms
from sklpg._spaces import Actions, Observations
from sklpg.critics import RidgeCritic
from sklpg.features import RBFFeatures
from sklpg.plotting import PolicyDisplay, TrajectoryDisplay, ValueDisplay, WeightsDisplay
from sklpg.simulators import LearnedSimulator

EVERYTHING = Memory(sums=True, differences=True, n_observations=2, n_actions=2, anti_windup=False)


class Squares(gym.Env):
    """It shows 1, 4, 9 and so on, for a random number of steps."""

    observation_space, action_space = Box(0, 99, (1,), float), Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 1, self.np_random.integers(1, 6)
        return np.ones(1), {}

    def step(self, action):
        self.t += 1
        return np.array([self.t**2.0]), 0.0, self.t > self.length, False, {}


def by_hand(batch):
    n, actions = batch.t + 1, np.clip(batch.actions[:, 0], -1, 1)
    past = [np.maximum(n - lag, 1) ** 2 for lag in (1, 2)]
    done = [np.roll(actions, lag) * (batch.t >= lag) for lag in (1, 2)]
    return np.column_stack([n**2, n * (n + 1) * (2 * n + 1) / 6, n**2 - past[0], *past, *done])


FORMS = {
    "instance": Squares,
    "function": lambda: Squares,
    **{x.name: lambda x=x: SyncVectorEnv([Squares] * 3, autoreset_mode=x) for x in AutoresetMode},
}


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("form", FORMS)
def test_terms_start_afresh_with_every_episode(form, limit):
    tasks, extras = resolve(FORMS[form]()), Extras(EVERYTHING)
    with Environments(tasks, extras=extras, max_episode_steps=limit) as envs:
        actor = RandomActor(envs.actions)
        stream = envs.transitions(actor, 200, np.random.default_rng(0))
        whole = envs.episodes(actor, np.arange(9), record=True).batch
    for batch in stream, whole:
        assert_allclose(batch.obs, by_hand(batch))


def test_logs_and_controllers_give_the_same_terms():
    weights = np.linspace(-0.02, 0.03, 7)[None] * [1, 1, 1, 1, 1, 20, 20]
    npg = NPG(memory=EVERYTHING, initial_policy=weights, target_return=0).fit(Squares)
    log = as_log(rollout(Controller(npg), Squares, deterministic=True))
    batch, controller = log.remembered(npg._training.policy.terms).batch, Controller(npg)
    assert_allclose(batch.obs, by_hand(batch))
    assert_allclose(batch.actions, batch.obs @ weights.T)
    for t, obs, action in zip(batch.t, log.batch.obs, batch.actions):
        if t == 0:
            controller.reset()
        assert_allclose(controller(obs), np.clip(action, -1, 1))


@pytest.mark.parametrize("cls", ON_ENVIRONMENTS)
@short_fits
def test_every_estimator_takes_memory(cls):
    task = guessing_for(cls, length=4)
    fitted = quick(cls, memory="pid", total_steps=1500).fit(task)
    assert fitted.coef_.shape[1] == 6 and fitted.n_features_in_ == 2
    with pytest.raises(ValueError, match="Controller"):
        fitted.predict([0, 0])
    loaded = pickle.loads(pickle.dumps(fitted))
    assert loaded.score(task) == fitted.score(task)
    assert loaded.set_params(warm_start=True).fit(task).n_iter_ > fitted.n_iter_
    with pytest.raises(ValueError, match="cannot change memory"):
        loaded.set_params(memory=None).fit(task)


@short_fits
def test_it_composes():
    npg, task = quick(NPG, memory="pid", max_episode_steps=9, total_steps=600), "Pendulum-v1"
    search = GridSearchCV(npg, {"memory__n_observations": [1, 2]}, cv=2).fit(make_envs(task, 2))
    assert search.best_estimator_.memory.sums and search.best_estimator_.coef_.shape[1] in (12, 15)
    pipe = make_pipeline(RBFFeatures(4, random_state=0), npg).fit(task)
    assert npg.coef_.shape == (1, 12) and Controller(pipe)([1, 0, 0]).shape == (1,)
    logs = rollout(pipe, task, n_episodes=40)
    assert sklpg.evaluate_off_policy(pipe, logs).effective_sample_size == pytest.approx(40)
    assert quick(DPG, memory="pid").fit(logs).coef_.shape == (1, 9)
    assert quick(NPG, memory="pid", initial_policy=logs).fit(task).coef_.shape == (1, 9)
    assert np.isfinite(RidgeCritic(total_steps=400).fit(task, pipe).predict(np.zeros(12)))


@pytest.mark.slow
@short_fits
def test_workers_remember_too():
    ars = quick(sklpg.ARS, memory=EVERYTHING, max_episode_steps=9, use_simulator=False)
    alone = ars.fit("Pendulum-v1").coef_
    assert_array_equal(ars.set_params(n_jobs=2).fit("Pendulum-v1").coef_, alone)


@short_fits
def test_pictures_name_the_terms():
    plant, names = Servo(), {"feature_names": ["angle"]}
    npg = quick(NPG, memory=Memory(sums=True, n_observations=2, n_actions=1)).fit(plant)
    assert WeightsDisplay.from_estimator(npg, **names).feature_names == [
        "angle",
        "sum of angle",
        "angle, 1 step ago",
        "angle, 2 steps ago",
        "action, 1 step ago",
    ]
    assert PolicyDisplay.from_estimator(npg, plant, **names).ylabel == "sum of angle"
    critic = RidgeCritic(total_steps=999)
    assert ValueDisplay.from_estimator(npg, plant, critic=critic, **names).xlabel == "angle"
    first = TrajectoryDisplay.from_estimator(npg, plant, name="$npg", **names)
    second = TrajectoryDisplay.from_estimator(lambda obs: -obs, plant, name="P", ax=first.ax_)
    assert first.labels == ["angle", "action", "reward"] and len(first.ax_[0].lines) == 2
    assert first.lines_[0][0].get_color() != second.lines_[0][0].get_color()
    assert first.episodes[0][:, 2].sum() == pytest.approx(evaluate(npg, plant, n_episodes=1).mean)


def test_bad_memory():
    for memory, message in ("PID", "'pid', or a"), (Memory(n_actions=-1), "n_actions"):
        with pytest.raises(ValueError, match=message):
            NPG(memory=memory).fit("Pendulum-v1")
    for memory, message in (
        (Memory(sums=[3]), "positions from 0 to 2"),
        (Memory(differences=["speed"]), "any of the names .'x0'"),
        (Memory(sums=1), "or a list"),
        (Memory(sums=[True, False, True]), "positions or names"),
        (Memory(smoothing=1), "below 1"),
    ):
        with pytest.raises(ValueError, match=message):
            NPG(memory=memory).fit("Pendulum-v1")
    with pytest.raises(ValueError, match="shorter memory"):
        NPG(memory=Memory(n_observations=10**9)).fit("Pendulum-v1")
    with pytest.raises(ValueError, match="neither memory nor cost_limit. Use NPG"):
        sklpg.GuidedPolicySearch(memory="pid").fit("Pendulum-v1")


def holding(weights, memory, task):
    """A fitted estimator with exactly these weights."""
    return NPG(memory=memory, initial_policy=weights, target_return=-1e9).fit(task)


def test_chosen_components_and_a_filter():
    memory = Memory(sums=[2, 0], differences=np.array([-2]), smoothing=0.75)
    npg = holding(np.zeros((1, 6)), memory, "Pendulum-v1")
    controller, seen = Controller(npg), []
    for obs in [1, 0, 3], [0, 1, 4], [0, 1, 5]:
        controller(obs)
        seen.append(controller.state[0][0, 3:])
    assert_allclose(seen, [[1, 3, 0], [1, 7, 0.25], [1, 12, 0.1875]])
    assert WeightsDisplay.from_estimator(npg).feature_names[3:] == [
        "sum of x0",
        "sum of x2",
        "change of x1, smoothed by 0.75",
    ]


def test_components_are_picked_by_key():
    space = Dict(mode=Discrete(3), position=Box(-1, 1, (2,)), speed=Box(-1, 1, (1,)))
    memory = Memory(sums=["position"], differences=["speed", 0])
    names = Terms(memory, Observations(space), Actions(Discrete(2))).names()[6:]
    changes = [f"change of {x}" for x in ("mode=0", "mode=1", "mode=2", "speed")]
    assert names == ["sum of position[0]", "sum of position[1]", *changes]


@short_fits
def test_a_logs_column_is_picked_by_name_also_through_a_model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 4)), columns=["level", "error", "valve", "reward"])
    logs = Episodes.from_dataframe(
        table.assign(episode=np.arange(60) // 10), observation=["level", "error"], action="valve"
    )
    npg = NPG(memory=Memory(sums=["error"]), total_steps=500)
    for fitted in Dyna(npg).fit(logs), clone(npg).fit(LearnedSimulator().fit(logs)):
        assert WeightsDisplay.from_estimator(fitted).feature_names[2:] == ["sum of error"]


def test_cartpole_without_its_speeds():
    def blind():
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], Box(-5, 5, (2,)))

    npg = NPG(memory=Memory(differences=True), target_return=475, random_state=0)
    assert npg.fit(blind).score(blind) >= 475
