"""TRPO and PPO against the same methods in Stable-Baselines3, with the RL Zoo's settings.

    python named_race.py run race.jsonl [task ...]
    python named_race.py table race.jsonl

Two races run at a time, on one thread each. Rows are appended as they finish, and a second run goes
on from them.
"""

import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter

import numpy as np
from common import THRESHOLDS, report
from joblib import Parallel, delayed
from peers import has_solved, peer_run, results_of, run_seeds
from race import Result, median_seconds, summary
from scipy.stats import gmean
from tracks import GymnasiumTrack
from zoo import race_peer

import sklpg

METHODS, FORMS = ("TRPO", "PPO"), ("by id", "on an instance")
# A linear policy cannot swing a pendulum up, and the two cars need a like manoeuvre.
WITH_RBFS = "Pendulum-v1", "MountainCarContinuous-v0", "MountainCar-v0"


class Track(GymnasiumTrack):
    seeds = GymnasiumTrack.seeds[:3]


def whole_fit(method, form, track, seed):
    """Time it from the call to its return."""
    features = "rbf" if track.name in WITH_RBFS else "linear"
    options = {"features": features, "target_return": track.threshold, "max_time": track.cap}
    estimator = getattr(sklpg, method)(random_state=seed, **options)
    task = track.name if form == "by id" else track.make()
    began = perf_counter()
    estimator.fit(task)
    seconds, solved = perf_counter() - began, track.passes(estimator.predict)
    return Result(seconds if solved else track.cap, estimator.n_steps_, solved), {}


def race_on(task, method, path):
    """The peer runs only where we solve the task, since no other race counts."""
    warnings.simplefilter("ignore")
    track = Track(task)
    getattr(sklpg, method)(total_steps=1000).fit(task)  # the first call pays for imports
    for form in FORMS:
        results = run_seeds(path, track, f"{method} {form}", partial(whole_fit, method, form))
        if not has_solved(results, track):
            return
    peer = partial(peer_run, partial(race_peer, method.lower()), Result(track.cap, 0, True))
    run_seeds(path, track, f"SB3 {method}", peer)


def run(path, *tasks):
    races = product(tasks or THRESHOLDS, METHODS)
    Parallel(2, batch_size=1)(delayed(race_on)(task, method, path) for task, method in races)


def table(path):
    rows, ratios = [], []
    for task, method in product(THRESHOLDS, METHODS):
        peer = results_of(path, task, f"SB3 {method}")
        if not has_solved(peer, Track):
            print(f"{method} on {task}: {'SB3' if peer else 'sklpg'} fails")
            continue
        ours = [results_of(path, task, f"{method} {form}") for form in FORMS]
        training = np.median([x.seconds - x.confirming for x in peer])
        seconds = product((median_seconds(peer), training), map(median_seconds, ours))
        ratios.append([theirs / own for theirs, own in seconds])
        rows.append([task, method, summary(peer), *map(summary, ours)])
    rows.append(["**Geometric mean**", "", "", "", ""])
    cells = [[f"{x[i]:.1f} ({x[i + 2]:.1f})" for i in (0, 1)] for x in [*ratios, gmean(ratios)]]
    header = ["Task", "Method", "SB3", *(f"Ours, {x}" for x in FORMS)]
    header += [f"Ratio, {x}" for x in FORMS]
    report("named_race", header, [row + own for row, own in zip(rows, cells)])


if __name__ == "__main__":
    {"run": run, "table": table}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
