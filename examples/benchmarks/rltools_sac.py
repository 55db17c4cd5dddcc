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

_MOST_STEPS = 200_000  # more than it can take within any of the time caps
_instances = []  # that RLtools has made for the present run


class WithoutInfo(Wrapper):
    """Some tasks reuse one ``info``, which the recorder of episodes refuses."""

    def step(self, action):
        return *self.env.step(action)[:4], {}


@cache
def compiled(track):
    def make():
        env = RescaleAction(with_a_declared_limit(track.make()), np.float32(-1), np.float32(1))
        _instances.append(RecordEpisodeStatistics(WithoutInfo(env), buffer_length=_MOST_STEPS))
        return _instances[-1]

    os.environ["RL_TOOLS_IGNORE_TORCH_WARNING"] = "1"  # it is fastest with MKL, so that stays on
    name = re.sub(r"\W", "_", track.name)
    return rltools.SAC(make, interface_name=name, enable_evaluation=False, STEP_LIMIT=_MOST_STEPS)


def with_a_declared_limit(env):
    """RLtools reads it from the spec. Where there is none, doing nothing lasts a whole episode."""
    if not getattr(env.spec, "max_episode_steps", None):
        zero = np.zeros(env.action_space.shape, env.action_space.dtype)
        env.unwrapped.spec = EnvSpec("Plant-v0")
        env = TimeLimit(env, episode(env, lambda _: zero, 0)[1])
    return env


def training_episodes():
    return [x for env in _instances for x in zip(env.return_queue, env.length_queue)]


def race_rltools(track, seed, to_beat):
    _instances.clear()
    state, high = compiled(track).State(seed), track.make().action_space.high

    def predict(obs):
        actions = [state.action(row) for row in np.atleast_2d(obs)]
        return high * np.reshape(actions, (*obs.shape[:-1], -1)).astype(high.dtype)

    race, steps = Race(track, to_beat, training_episodes), 0
    while not race.is_over(predict, steps):
        for _ in range(100):
            state.step()
        steps += 100
    return race.result
