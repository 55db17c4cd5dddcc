"""AutoPolicy on the plant suite in 20,000 steps, and on discrete tasks at its default budget."""

import warnings
from time import process_time

import numpy as np
from common import report
from joblib import Parallel, delayed
from plants import HELD_OUT, HIDDEN, TUNING

from sklpg import AutoPolicy, evaluate

SEEDS = range(100, 103)
DISCRETE = {"FrozenLake-v1": 0.7, "Taxi-v4": 7.5}


def result(task, seed):
    warnings.simplefilter("ignore")
    auto, began = AutoPolicy(random_state=seed), process_time()
    if task in DISCRETE:
        return evaluate(auto.fit(task), task, n_episodes=1000).mean, process_time() - began
    plant = task()
    auto.set_params(total_steps=20_000, memory="auto" if task in HIDDEN else None)
    best = auto.fit(plant.as_env()).best_estimator_
    seconds = process_time() - began
    return plant.cost_ratio(best), seconds


if __name__ == "__main__":
    tasks = [*TUNING, *HIDDEN, *HELD_OUT, *DISCRETE]
    jobs = [delayed(result)(task, seed) for task in tasks for seed in SEEDS]
    results, rows = np.reshape(Parallel(-1, batch_size=1)(jobs), (-1, len(SEEDS), 2)), []
    for task, (figures, seconds) in zip(tasks, results.swapaxes(1, 2)):
        median = np.median(figures)
        is_solved = median >= DISCRETE[task] if task in DISCRETE else median <= 1.1
        name = f"{task}, {DISCRETE[task]}" if task in DISCRETE else task.__name__
        each = ", ".join(f"{x:.2f}" for x in figures)
        rows.append([name, each, "yes" if is_solved else "**no**", f"{np.median(seconds):.0f}"])
    report("auto_suite", ["Task", "Seeds", "Solved", "Seconds"], rows)
