"""NPG's steps per second on a simulator, learning included, against a bare env.step loop."""

import tracemalloc
from time import perf_counter

import gymnasium as gym
import numpy as np
from common import report

from sklpg import NPG


def bare_rate(name, n_steps=20_000):
    env = gym.make(name)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(n_steps)]
    start = perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return n_steps / (perf_counter() - start)


def training_rate(name, features, seed):
    start = perf_counter()
    steps = NPG(features=features, random_state=seed).fit(name).n_steps_
    return steps / (perf_counter() - start)


def peak_megabytes(name, features, total_steps):
    tracemalloc.start()
    NPG(features=features, total_steps=total_steps, random_state=0).fit(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f}"


if __name__ == "__main__":
    rows = []
    for name, features in [
        ("CartPole-v1", "linear"),
        ("Pendulum-v1", "linear"),
        ("Pendulum-v1", "rbf"),
        ("Acrobot-v1", "linear"),
    ]:
        # In pairs, so that a change in the machine's speed meets both sides.
        rates = np.array([(bare_rate(name), training_rate(name, features, s)) for s in range(5)])
        ratio = np.median(rates[:, 1] / rates[:, 0])
        speeds = [f"{rate:,.0f}" for rate in np.median(rates, axis=0)]
        memory = [peak_megabytes(name, features, steps) for steps in (50_000, 500_000)]
        rows.append([name, features, *speeds, f"{ratio:.1f}", *memory])
    header = ["Task", "Features", "Bare steps/s", "NPG steps/s", "Ratio"]
    report("throughput", [*header, "Peak MB, 50,000 steps", "Peak MB, 500,000 steps"], rows)
