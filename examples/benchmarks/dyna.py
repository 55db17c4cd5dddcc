"""Dyna on one plain instance with few real steps, against NPG on many, and on long logs.

Usage: python dyna.py [few] [many] [scaling]
"""

import sys
import tracemalloc
import warnings
from time import process_time

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, report
from joblib import Parallel, delayed
from plants import HELD_OUT, TUNING, ServoTerms

from sklpg import CMAES, NPG, Dyna, evaluate, rollout, simulators

SEEDS = range(100, 110)
BOTH, RBF = [NPG(), CMAES()], NPG(features="rbf")
GYMNASIUM = [
    ("CartPole-v1", 1000, NPG()),
    ("InvertedPendulum-v5", 1000, NPG()),
    ("Pendulum-v1", 1000, RBF),
    ("Acrobot-v1", 2000, NPG()),
    ("MountainCarContinuous-v0", 10_000, NPG()),
    ("InvertedDoublePendulum-v5", 10_000, BOTH),
    ("Reacher-v5", 10_000, RBF),
]
GOALS = THRESHOLDS | {"Reacher-v5": -6}


def on_gymnasium(estimator, task, steps, seed):
    dyna = Dyna(estimator, total_steps=steps, random_state=seed).fit(gym.make(task))
    if model := getattr(simulators, task.partition("-")[0], None):  # the same, but quicker
        return evaluate(dyna, model(), n_episodes=200).mean
    return evaluate(dyna, task, n_episodes=100 if task == "Reacher-v5" else 10).mean


def on_a_plant(estimator, plant, start, seed):
    dyna = Dyna(estimator, total_steps=3000, initial_policy=start, random_state=seed)
    return plant.return_of(dyna.fit(plant.as_env()))


def logs_of(n_episodes, seed):
    plant, rng = ServoTerms(), np.random.default_rng(seed)
    return rollout(
        lambda obs: plant.rough @ obs + rng.normal(),
        plant,
        n_episodes=n_episodes,
        random_state=seed,
    )


def on_logs(estimator, seed):
    return ServoTerms().return_of(Dyna(estimator, random_state=seed).fit(logs_of(100, seed)))


def timed(function, *args):
    began = process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args), process_time() - began


def row(name, steps, threshold, function, estimator, *args):
    jobs = (delayed(timed)(function, estimator, *args, seed) for seed in SEEDS)
    returns, seconds = np.transpose(Parallel(-1)(jobs))
    solved = f"{np.sum(returns >= threshold)}/{len(SEEDS)}"
    figures = f"{np.median(returns):.4g}", f"{np.median(seconds):.0f}"
    print(name, solved, *figures, flush=True)
    return [name, f"`{estimator}`", f"{steps:,}", f"{threshold:.4g}", solved, *figures]


def few():
    rows = [row(x, n, GOALS[x], on_gymnasium, each, x, n) for x, n, each in GYMNASIUM]
    for plant in (cls() for cls in TUNING + HELD_OUT):
        name, threshold = type(plant).__name__, 1.1 * plant.reference_return
        rows.append(row(name, 3000, threshold, on_a_plant, NPG(), plant, None))
    for each in NPG(), BOTH:
        rough = ServoTerms(), ServoTerms.rough
        rows.append(row("ServoTerms from `rough`", 3000, -9, on_a_plant, each, *rough))
        rows.append(row("ServoTerms from 100 logged episodes", 0, -10, on_logs, each))
    header = ["Task", "Estimator", "Real steps", "Threshold", "Solved", "Median", "Seconds"]
    report("dyna", header, rows)


def score_of(estimator, task, seed):
    return estimator.set_params(total_steps=100_000, random_state=seed).fit(task).score(task)


def many():
    rows = []
    for task in "Hopper-v5", "LunarLander-v3":
        jobs = [
            delayed(timed)(score_of, x, task, seed) for x in (Dyna(), NPG()) for seed in SEEDS[:3]
        ]
        scores = np.reshape(Parallel(-1, batch_size=1)(jobs), (2, 3, 2))[..., 0]
        rows.append([task, *(", ".join(f"{x:.0f}" for x in each) for each in scores)])
    report("dyna_many", ["Task", "`Dyna(NPG())`", "`NPG()`"], rows)


def scaling():
    rows = []
    for logs in (logs_of(n_episodes, 0) for n_episodes in (500, 5000)):
        seconds = timed(Dyna(random_state=0).fit, logs)[1]
        tracemalloc.start()
        timed(Dyna(random_state=0).fit, logs)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([f"{logs.lengths.sum():,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}"])
    report("dyna_scaling", ["Logged rows", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    for part in few, many, scaling:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
