"""AutoPolicy on five tasks of the DeepMind Control Suite, and on Reacher, with few steps.

It needs: pip install dm-control
"""

import os
import warnings
from time import process_time

import gymnasium as gym
import numpy as np
from common import report
from joblib import Parallel, delayed

from sklpg import AutoPolicy, evaluate

SUITE = ["cartpole-swingup", "pendulum-swingup", "reacher-easy", "ball_in_cup-catch", "cheetah-run"]
STEPS = dict.fromkeys(SUITE, 12_500) | {"Reacher-v5": 5000}
SEEDS, REPEAT = range(320, 323), 2


class SuiteTask(gym.Env):
    """From states. A step holds its action for two of the suite's own, as is usual."""

    def __init__(self, name):
        os.environ["MUJOCO_GL"] = "disable"
        from dm_control import suite

        self.inner = suite.load(*name.split("-"))
        limits, size = self.inner.action_spec(), len(self.flat(self.inner.reset()))
        self.action_space = gym.spaces.Box(limits.minimum, limits.maximum, limits.shape, float)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), float)

    @staticmethod
    def flat(moment):
        return np.concatenate([np.ravel(x) for x in moment.observation.values()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inner.task.random.seed(self.np_random.integers(2**32))
        return self.flat(self.inner.reset()), {}

    def step(self, action):
        moments = [self.inner.step(action) for _ in range(REPEAT)]
        reward = float(sum(x.reward for x in moments))
        return self.flat(moments[-1]), reward, False, moments[-1].last(), {}


def make(task):
    return SuiteTask(task) if task in SUITE else gym.make(task)


def result(task, seed):
    warnings.simplefilter("ignore")
    env, began = make(task), process_time()
    auto = AutoPolicy(total_steps=STEPS[task], random_state=seed).fit(env)
    seconds = process_time() - began
    return evaluate(auto, env, n_episodes=20).mean, seconds


if __name__ == "__main__":
    jobs = [delayed(result)(task, seed) for task in STEPS for seed in SEEDS]
    returns, seconds = np.reshape(Parallel(-1, batch_size=1)(jobs), (len(STEPS), -1, 2)).T
    medians = np.median(returns, axis=0)
    rows = [
        [task, f"{n:,}", ", ".join(f"{x:.3g}" for x in each), f"{median:.3g}", f"{longest:.0f}"]
        for (task, n), each, median, longest in zip(
            STEPS.items(), returns.T, medians, seconds.max(axis=0)
        )
    ]
    rows.insert(len(SUITE), ["Mean of the five", "", "", f"{medians[: len(SUITE)].mean():.0f}", ""])
    report("control_suite", ["Task", "Steps", "Seeds", "Median", "Most seconds"], rows)
