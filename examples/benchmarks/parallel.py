"""What a second core gains ARS on Hopper-v5, against what it gains two bare processes."""

import tracemalloc
from time import perf_counter

import gymnasium as gym
import numpy as np
from common import report
from joblib import Parallel, delayed
from throughput import bare_rate

from sklpg import ARS

TASK = "Hopper-v5"


def bare_gain():
    alone = bare_rate(TASK, 10_000)
    return sum(Parallel(2)(delayed(bare_rate)(TASK, 10_000) for _ in range(2))) / alone


def ars_rate(n_jobs, seed):
    start = perf_counter()
    steps = ARS(total_steps=400_000, n_jobs=n_jobs, random_state=seed).fit(TASK).n_steps_
    return steps / (perf_counter() - start)


def peak_megabytes(episode_steps):
    def make():
        return gym.make(TASK, terminate_when_unhealthy=False, max_episode_steps=episode_steps)

    tracemalloc.start()
    ARS(n_directions=4, random_state=0).fit(make, callback=lambda ars: True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.2f}"


if __name__ == "__main__":
    ARS(total_steps=10_000, n_jobs=2).fit(TASK)  # starts the workers
    runs = np.array([(bare_gain(), ars_rate(1, seed), ars_rate(2, seed)) for seed in range(3)])
    rows = [
        ["ARS steps/s, `n_jobs=1`", f"{np.median(runs[:, 1]):,.0f}"],
        ["ARS steps/s, `n_jobs=2`", f"{np.median(runs[:, 2]):,.0f}"],
        ["Gain of ARS", f"{np.median(runs[:, 2] / runs[:, 1]):.2f}"],
        ["Gain of two bare processes", f"{np.median(runs[:, 0]):.2f}"],
        *([f"Peak MB, episodes of {n:,} steps", peak_megabytes(n)] for n in (200, 2000)),
    ]
    report("parallel", ["On Hopper-v5", "Result"], rows)
