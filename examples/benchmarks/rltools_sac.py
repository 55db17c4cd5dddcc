"""RLtools' side of the race: its SAC with its own defaults, compiled before the clock starts."""

import os
from functools import cache

import gymnasium as gym
import numpy as np
import rltools
from gymnasium.wrappers import RescaleAction
from race import Race

_MOST_STEPS = 200_000  # more than it can take within any of the time caps


@cache
def compiled(task):
    def make():
        return RescaleAction(gym.make(task), np.float32(-1), np.float32(1))

    os.environ["RL_TOOLS_IGNORE_TORCH_WARNING"] = "1"  # it is fastest with MKL, so that stays on
    name = task.replace("-", "_")
    return rltools.SAC(make, interface_name=name, enable_evaluation=False, STEP_LIMIT=_MOST_STEPS)


def race_rltools(task, seed, cap):
    state, high = compiled(task).State(seed), gym.make(task).action_space.high

    def predict(obs):
        actions = [state.action(row) for row in np.atleast_2d(obs)]
        return high * np.reshape(actions, (*obs.shape[:-1], -1)).astype(high.dtype)

    race, steps = Race(task, cap), 0
    while not race.is_over(predict, steps):
        for _ in range(100):
            state.step()
        steps += 100
    return race.result
