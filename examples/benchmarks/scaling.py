"""What ten times the steps, lanes or observation size cost in time and memory."""

import resource
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

import numpy as np
from common import report
from gymnasium.spaces import Box

from sklpg import ARS, NPG, Simulator
from sklpg.features import RBFFeatures


def plant(size):
    """A stable plant whose own cost is linear in ``size``."""
    return Simulator(
        Box(-np.inf, np.inf, (size,), np.float64),
        Box(-1, 1, (1,)),
        initial=lambda noise: noise,
        step=lambda x, u, noise: (0.9 * x + 0.1 * u, -(x[:, 0] ** 2), False),
        max_episode_steps=100,
    )


def cost(cls, size=20, total_steps=50_000, **settings):
    estimator, seconds = cls(total_steps=total_steps, random_state=0, **settings), []
    for _ in range(2):
        start = perf_counter()
        estimator.fit(plant(size))
        seconds.append(perf_counter() - start)
    tracemalloc.start()
    estimator.fit(plant(size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([min(seconds), peak])


def hopper_megabytes():
    """The whole process, at the size that the default batch grows to."""
    warnings.simplefilter("ignore")
    NPG(features=RBFFeatures(2000), batch_size=8192, total_steps=50_000, random_state=0).fit(
        "Hopper-v5"
    )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


CASES = [
    (NPG, {"batch_size": 2048}, "total_steps", 50_000),
    (ARS, {}, "total_steps", 50_000),
    (NPG, {"batch_size": 8192}, "n_envs", 25),
    (ARS, {}, "n_directions", 16),
    (NPG, {}, "size", 20),
    (NPG, {"total_steps": 20_000}, "size", 200),
    (NPG, {"total_steps": 6_000}, "size", 2000),
    (ARS, {}, "size", 20),
    (ARS, {}, "size", 200),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        hopper = pool.submit(hopper_megabytes).result()
    rows = []
    for cls, settings, name, value in CASES:
        small, large = (cost(cls, **settings, **{name: n}) for n in (value, 10 * value))
        what = "observation size" if name == "size" else f"`{name}`"
        change = f"{what} {value:,} to {10 * value:,}"
        rows.append([cls.__name__, change, *(f"x {ratio:.1f}" for ratio in large / small)])
    rows.append(["NPG", "2,000 RBF features on Hopper-v5", "", f"{hopper:,.0f} MB"])
    report("scaling", ["Estimator", "Change", "Time", "Peak memory"], rows)
