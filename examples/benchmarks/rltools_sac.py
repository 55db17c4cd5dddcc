"""RLtools' side of the race: its SAC with its own defaults, compiled before the clock starts."""

import os
import re
from functools import cache

import numpy as np
import rltools
from gymnasium import Wrapper
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import RecordEpisodeStatistics, RescaleAction, TimeLimit
from race import Race, episode

_MOST_STEPS = 300_000  # more than it can take within any of the time caps
_instances = []  # that RLtools has made for the present run


class Bare(Wrapper):
    """Some tasks take no ``options``, reuse one ``info``, or use a dtype that RLtools refuses."""

    def reset(self, *, seed=None, options=None):
        return np.array(self.env.reset(seed=seed)[0], np.float32), {}

    def step(self, action):
        obs, *rest, _ = self.env.step(action)
        return np.array(obs, np.float32), *rest, {}


@cache
def compiled(track):
    def make():
        env = with_a_declared_limit(Bare(track.make()))
        env = RescaleAction(env, np.float32(-1), np.float32(1))
        _instances.append(RecordEpisodeStatistics(env, buffer_length=_MOST_STEPS))
        return _instances[-1]

    os.environ["RL_TOOLS_IGNORE_TORCH_WARNING"] = "1"  # it is fastest with MKL, so that stays on
    name = re.sub(r"\W", "_", track.name)
    return rltools.SAC(make, interface_name=name, enable_evaluation=False, STEP_LIMIT=_MOST_STEPS)


def with_a_declared_limit(env):
    """RLtools reads it from the spec. Where there is none, doing nothing lasts a whole episode."""
    if not getattr(env.env.spec, "max_episode_steps", None):
        zero = np.zeros(env.action_space.shape, env.action_space.dtype)
        env.unwrapped.spec = EnvSpec("Plant-v0")
        env = TimeLimit(env, episode(env, lambda _: zero, 0)[1])
    return env


def training_episodes():
    return [x for env in _instances for x in zip(env.return_queue, env.length_queue)]


def race_rltools(track, seed, to_beat):
    _instances.clear()
    state, space = compiled(track).State(seed), track.make().action_space

    def predict(obs):
        actions = [state.action(row) for row in np.atleast_2d(obs)]
        shares = (np.reshape(actions, (*obs.shape[:-1], -1)) + 1) / 2
        return (space.low + shares * (space.high - space.low)).astype(space.dtype)

    race, steps = Race(track, to_beat, training_episodes), 0
    while not race.is_over(predict, steps):
        for _ in range(100):
            state.step()
        steps += 100
    return race.result
