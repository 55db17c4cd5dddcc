"""The core estimators, with their defaults, against the best gain matrix of generated plants.

    python named_estimators.py run fits.jsonl
    python named_estimators.py table fits.jsonl

Rows are appended as they finish, and a second run goes on from them.
"""

import json
import sys
import warnings
from itertools import count, islice, product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import read, report
from generated import Plant
from joblib import Parallel, delayed
from plants import FourTanks
from references import N_EPISODES, best_gain_matrix

import sklpg

NAMES = "REINFORCE", "ENAC", "NPG", "TRPO", "PPO", "PGPE", "SPSA", "KieferWolfowitz", "PEGASUS"
BUDGET, FIRST_SEED = 100_000, 40_000  # no default was tuned on these seeds


def plants_in_full_view(first_seed, n_plants):
    """The seeds of plants whose whole state is observed."""
    return list(islice((x for x in count(first_seed) if not Plant(x).hides_state), n_plants))


def shortfall(estimator, plant):
    """From the best gain matrix, in tolerances: up to 1 is solved."""
    best, threshold = best_gain_matrix(plant.seed)
    mean = sklpg.evaluate(estimator, plant.on_fixed_episodes(N_EPISODES), n_episodes=N_EPISODES)
    return (best - mean.mean) / (best - threshold)


def fit_one(name, task, seed):
    warnings.simplefilter("ignore")
    estimator = getattr(sklpg, name)(total_steps=BUDGET, random_state=seed)
    if task == "tanks":
        result = FourTanks().return_of(estimator.fit(FourTanks()))
    else:
        result = shortfall(estimator.fit(Plant(seed)), Plant(seed))
    return {"job": [name, task, seed], "result": result}


def run(path):
    tasks = [("generated", seed) for seed in plants_in_full_view(FIRST_SEED, 40)]
    tasks += [("tanks", FIRST_SEED + i) for i in range(5)]
    done = [row["job"] for row in read(path)]
    jobs = [[name, *task] for task, name in product(tasks, NAMES)]
    fits = (delayed(fit_one)(*job) for job in jobs if job not in done)
    for row in Parallel(-1, batch_size=1, return_as="generator_unordered")(fits):
        with path.open("a") as file:
            print(json.dumps(row), file=file)


def cells(rows, name):
    generated, tanks = (
        np.array([x["result"] for x in rows if x["job"][:2] == [name, task]])
        for task in ("generated", "tanks")
    )
    solved = f"{np.sum(generated <= 1)} of {len(generated)}"
    return solved, f"{np.median(tanks):.1f} ({tanks.min():.1f})"


def table(path):
    rows = [[name, *cells(read(path), name)] for name in NAMES]
    report("named_estimators", ["Estimator", "Plants solved", "Four tanks: median (worst)"], rows)
    draw(rows)


def draw(rows):
    figure, ax = plt.subplots(figsize=(6.5, 2.8), layout="constrained")
    bars = ax.barh(range(len(rows)), [int(row[1].split()[0]) for row in rows], color="#1f6fb2")
    ax.bar_label(bars, padding=3, fontsize=8)
    ax.set(xlim=(0, 42), xlabel="Plants solved in 100,000 steps, out of 40 unseen ones")
    ax.set_yticks(range(len(rows)), NAMES)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[2] / "doc" / "core_estimators.png", dpi=110)


if __name__ == "__main__":
    {"run": run, "table": table}[sys.argv[1]](*map(Path, sys.argv[2:]))
