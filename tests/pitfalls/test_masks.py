"""A task that publishes masks, with the default ``mask_actions="auto"``."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from everyone import ON_CATEGORIES, quick, short_fits
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklpg import (
    CMAES,
    NPG,
    SARSA,
    AutoPolicy,
    Controller,
    Dyna,
    Episodes,
    OffPAC,
    evaluate,
    evaluate_off_policy,
    rollout,
)
from sklpg.export import to_c
from sklpg.features import OnObservations

pytestmark = short_fits
MASKS = 1 - np.eye(3, dtype=np.int8)
SPACES = {
    "table": Discrete(3),
    "board": Box(0, 1, (3,)),
    "in obs": Dict(observation=Discrete(3), action_mask=MultiBinary(3)),
}


class Doors(gym.Env):
    """Door ``i`` is locked in room ``i``. Any other costs something, and the next costs least."""

    action_space = Discrete(3)

    def __init__(self, form="table", masks=MASKS):
        self.form, self.masks, self.observation_space = form, masks, SPACES[form]
        self.n_steps = self.n_forbidden = 0

    def look(self, room):
        self.room, mask = room, self.masks[room]
        if self.form == "in obs":
            return {"observation": room, "action_mask": mask}, {}
        obs = room if self.form == "table" else np.eye(3, dtype=np.float32)[room]
        return obs, {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(2, 5))
        return self.look(int(self.np_random.integers(3)))

    def step(self, action):
        self.n_steps, self.left = self.n_steps + 1, self.left - 1
        self.n_forbidden += action == self.room
        reward = -float((action - self.room) % 3)
        obs, info = self.look(int(self.np_random.integers(3)))
        return obs, reward, not self.left, False, info


def small(cls, **params):
    params = {"total_steps": 400, "max_episode_steps": 4, "random_state": 0} | params
    if cls is Dyna:
        return Dyna(quick(NPG, total_steps=600), **params | {"total_steps": 200})
    if cls is AutoPolicy:
        return AutoPolicy(candidates=[quick(SARSA), quick(NPG)], **params)
    return quick(cls, **params)


def avoids_the_locked_doors(fitted, form="table"):
    return all(fitted.predict(Doors(form).look(room)[0]) != room for room in range(3))


@pytest.mark.parametrize("cls", [*ON_CATEGORIES, Dyna, AutoPolicy])
def test_no_forbidden_action_is_sent_and_predict_needs_no_mask(cls):
    fitted = small(cls).fit(env := Doors())
    fitted.score(env)
    assert env.n_steps > 100 and not env.n_forbidden
    assert avoids_the_locked_doors(fitted)


@pytest.mark.parametrize("form", ["table", "board"])
@pytest.mark.parametrize("cls", [NPG, SARSA, CMAES])
def test_the_weights_themselves_avoid_forbidden_actions(cls, form):
    fitted = pickle.loads(pickle.dumps(small(cls).fit(env := Doors(form))))
    assert (fitted.coef_.T + fitted.intercept_).argmax(axis=1).tolist() == [
        fitted.predict(env.look(room)[0], action_mask=MASKS[room]) for room in range(3)
    ]
    assert evaluate(lambda obs: fitted.predict(obs), env).mean == fitted.score(env)
    assert "action_mask" not in to_c(fitted)


def test_workers_send_back_the_masks_that_they_met():
    with parallel_config("threading"):
        assert avoids_the_locked_doors(small(CMAES, n_jobs=2).fit(Doors))


@pytest.mark.parametrize("mask_actions", ["auto", True])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_mask_in_the_observation(mode, mask_actions):
    parts = [Doors("in obs") for _ in range(3)]
    makers = [lambda x=x: x for x in parts]
    env = parts[0] if mode is None else SyncVectorEnv(makers, autoreset_mode=mode)
    fitted = small(NPG, mask_actions=mask_actions).fit(env)
    fitted.score(env)
    assert parts[0].n_steps > 100 and not any(x.n_forbidden for x in parts)
    for door, only in enumerate(1 - MASKS):
        obs = {"observation": door, "action_mask": only}
        assert fitted.predict(obs) == fitted.sample(obs) == Controller(fitted)(obs) == door


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_in_the_info_of_a_vector_environment(mode):
    env = SyncVectorEnv([Doors] * 3, autoreset_mode=mode)
    assert avoids_the_locked_doors(small(SARSA).fit(env))
    assert not any(x.n_forbidden for x in env.envs)


def test_a_missing_mask_allows_everything_and_a_broken_one_is_reported():
    small(NPG).fit([Doors(masks=[None] * 3), masked := Doors()])
    assert masked.n_steps and not masked.n_forbidden
    with pytest.warns(UserWarning, match="An action mask was ignored"):
        small(NPG).fit(Doors(masks=np.ones((3, 2))))


def test_false_ignores_masks():
    fitted = small(NPG, mask_actions=False).fit(env := Doors())
    assert env.n_forbidden and fitted.predict([0, 1, 2]).tolist() == [0, 1, 2]
    assert Controller(fitted)(0, {"action_mask": MASKS[0]}) == 0


def test_logs_with_masks_and_without():
    logs = rollout(fitted := small(NPG, total_steps=100).fit(Doors()), Doors(), n_episodes=200)
    assert evaluate_off_policy(fitted, logs).effective_sample_size == pytest.approx(200)
    assert avoids_the_locked_doors(quick(OffPAC).fit(logs))
    table = logs.to_dataframe()
    names = ["reward", "episode", "terminated", "log_probability"]
    spaces = {"observation_space": Discrete(3), "action_space": Discrete(3)}
    bare = Episodes(table["x0"], table["action"], **{x: table[x] for x in names}, **spaces)
    assert fitted.score(bare) == pytest.approx(fitted.score(logs), rel=0.01)
    quick(OffPAC).fit(bare).score(env := Doors())
    assert not env.n_forbidden


def test_logs_of_a_controller_that_broke_the_masks_can_be_imitated():
    logs = rollout(lambda room: (0, 2, 0)[room], Doors(), n_episodes=30)
    fitted = small(NPG, initial_policy=logs, step_size=1e-9).fit(Doors())
    assert_array_equal(fitted.predict([1, 2]), [2, 0])


@pytest.mark.parametrize("cls", [NPG, AutoPolicy])
def test_the_steps_of_a_pipeline_are_masked_and_counted(cls):
    steps = (OnObservations(StandardScaler(), n_samples=n) for n in (200, 100))
    pipe = make_pipeline(*steps, small(cls, mask_actions=True, total_steps=300))
    pipe.fit(env := Doors())
    assert not env.n_forbidden and (pipe[0].n_steps_, pipe[1].n_steps_) == (200, 100)
    assert pipe[-1].n_steps_ == env.n_steps
