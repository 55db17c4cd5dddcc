"""The seconds of a step of NPG on one instance, learning included, over those of a bare loop."""

import warnings
from time import perf_counter

import gymnasium as gym
import numpy as np
from common import report
from linear_peer import controller
from race import episode

from sklpg import NPG

TASKS = "CartPole-v1", "Acrobot-v1", "InvertedPendulum-v5", "InvertedDoublePendulum-v5"


def step_cost(task, n_steps=50_000):
    env, began = gym.make(task), perf_counter()
    npg = NPG(total_steps=n_steps, batch_size=2048, random_state=0).fit(env)
    ours, began, steps = (perf_counter() - began) / npg.n_steps_, perf_counter(), 0
    act = controller(np.vstack([npg.coef_.T, npg.intercept_]), env.action_space)
    while steps < n_steps:
        steps += episode(env, act)[1]
    return ours * steps / (perf_counter() - began)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [[task, f"{np.median([step_cost(task) for _ in range(3)]):.2f}"] for task in TASKS]
    report("step_cost", ["Task", "A step of NPG over a bare one"], rows)
