"""Whole fits of AutoPolicy against the best of Stable-Baselines3, RLtools and cma.

    python peers.py race race.jsonl [task ...]
    python peers.py budgets race.jsonl [task ...]
    python peers.py tables race.jsonl

The race and the small budgets take up to an hour each. Two tasks run at a time, on one thread each.
Rows are appended as they finish, and a second run goes on from them.
"""

import json
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, read, report
from joblib import Parallel, delayed
from linear_peer import race_cma
from race import Race, Result, median_seconds, summary
from rltools_sac import race_rltools
from scipy.stats import gmean
from zoo import race_peer

from sklpg import AutoPolicy
from sklpg._auto import campaign, finishing, real_task, scheduler, training

CAPS = dict.fromkeys(THRESHOLDS, 30) | {"LunarLander-v3": 50, "Swimmer-v5": 45, "Hopper-v5": 90}
BUDGET, SMALL_BUDGETS = 1_000_000, (1000, 4000, 16_000)
SEEDS = range(6000, 6005)  # no setting was tuned on these
PEERS = {"`cma`": race_cma, "RLtools SAC": race_rltools} | {
    f"SB3 {name.upper()}": partial(race_peer, name) for name in ("ars", "trpo", "ppo", "sac")
}
PARTS = {  # of a fit, and the functions in which their time is spent
    "Evaluating on the task": [(real_task.RealTask, "play")],
    "Learning on the task": [(real_task.RealTask, "train")],
    "Fitting models": [(campaign, "learn")],
    "Training on models": [(training, "_fit")],
    "Comparing on models": [(campaign, "forecast"), (finishing, "mark_divergence")],
}


def timed(function, name, seconds):
    def call(*args, **kwargs):
        began, before = perf_counter(), seconds.total()
        try:
            return function(*args, **kwargs)
        finally:  # less the parts that it has called
            seconds[name] += perf_counter() - began - (seconds.total() - before)

    return call


def whole_fit(task, seed, cap=np.inf, budget=BUDGET):
    """From the call to its return. A fit past the cap is stopped after its turn, and has failed."""
    auto = AutoPolicy(total_steps=budget, target_return=THRESHOLDS[task], random_state=seed)
    env, parts, checks = gym.make(task), Counter(), Counter()
    confirm = timed(scheduler.Scheduler.meets_target, "confirming", checks)
    with ExitStack() as stack:
        stack.enter_context(patch.object(scheduler.Scheduler, "meets_target", confirm))
        for name, places in PARTS.items():
            for owner, key in places:
                stack.enter_context(patch.object(owner, key, timed(vars(owner)[key], name, parts)))
        began = perf_counter()
        auto.fit(env, callback=lambda _: perf_counter() - began > cap)
        seconds = perf_counter() - began
    solved = seconds <= cap and Race(task, cap).passes(auto.predict)
    result = Result(seconds if solved else min(cap, 1e9), auto.n_steps_, solved, checks.total())
    return result, {name: x / seconds for name, x in (parts + checks).items()}


def results_of(rows, task, entry):
    return [Result(*x["result"]) for x in rows if x["job"][:2] == [task, entry]]


def once(path, job, run):
    """The results so far of the job's task and entry, its own included."""
    warnings.simplefilter("ignore")
    if job not in [x["job"] for x in read(path)]:
        result, parts = run()
        row = {"job": job, "result": list(map(float, result)), "parts": parts}
        with path.open("a") as file:
            print(json.dumps(row), file=file)
    return results_of(read(path), *job[:2])


def run_peer(name, task, seed, cap):
    return PEERS[name](task, seed, cap), {}


def race_on(task, path):
    warnings.simplefilter("ignore")
    AutoPolicy(total_steps=100).fit(gym.make(task))  # the first call pays for imports
    for seed in SEEDS:
        once(path, [task, "AutoPolicy", seed], partial(whole_fit, task, seed, CAPS[task]))
    cap, is_box = CAPS[task], isinstance(gym.make(task).action_space, gym.spaces.Box)
    for name in [x for x in PEERS if is_box or "SAC" not in x]:
        for seed in SEEDS:
            results = once(path, [task, name, seed], partial(run_peer, name, task, seed, cap))
            if sum(not x.solved for x in results) >= 3:  # which settles the median
                break
        cap = min(cap, median_seconds(results))  # a slower peer cannot be the best


def race(path, *tasks):
    longest_first = sorted(tasks or THRESHOLDS, key=CAPS.get, reverse=True)
    Parallel(2, batch_size=1)(delayed(race_on)(task, path) for task in longest_first)


def budgets(path, *tasks):
    Parallel(2, batch_size=1)(
        delayed(once)(path, [task, n, seed], partial(whole_fit, task, seed, budget=n))
        for n, seed, task in product(SMALL_BUDGETS, SEEDS, tasks or THRESHOLDS)
    )


def race_row(rows, task):
    peers = {name: x for name in PEERS if (x := results_of(rows, task, name))}
    solvers = [name for name, x in peers.items() if sum(each.solved for each in x) >= 3]
    best = min(solvers, key=lambda name: median_seconds(peers[name]), default=None)
    theirs = min(median_seconds(peers[best]), CAPS[task]) if best else CAPS[task]
    ours = results_of(rows, task, "AutoPolicy")
    # Were learning free, a fit would still take a confirmation: ours, or else the peer's.
    passed = [x for x in ours if x.solved] or [x for x in peers.get(best, ()) if x.solved]
    limit = theirs / np.median([x.confirming for x in passed]) if passed else np.nan
    peer = f"{best}: {summary(peers[best])}" if best else f"None within {theirs} s"
    return [task, peer, summary(ours), theirs / median_seconds(ours), limit]


def tables(path):
    rows = read(path)
    tasks = [task for task in THRESHOLDS if results_of(rows, task, "SB3 ARS")]
    lines = [race_row(rows, task) for task in tasks]
    lines.append(["Geometric mean", "", "", *gmean([x[3:] for x in lines], nan_policy="omit")])
    cells = [[*x[:3], f"**{x[3]:.2f}**", f"{x[4]:.1f}".replace("nan", "")] for x in lines]
    header = ["Task", "The best peer", "AutoPolicy", "Speed ratio", "If learning were free"]
    report("race_seconds", header, cells)

    def passed(task, budget):
        results = results_of(rows, task, budget)
        return f"{sum(x.solved for x in results):.0f} of {len(results)}" if results else "not run"

    header = ["Task", *(f"{budget:,} steps" for budget in SMALL_BUDGETS)]
    report("race_steps", header, [[x, *(passed(x, n) for n in SMALL_BUDGETS)] for x in tasks])

    def share(task, part):
        fits = [x["parts"] for x in rows if x["job"][:2] == [task, "AutoPolicy"]]
        return f"{np.mean([x.get(part, 0) for x in fits]):.0%}"

    cells = [[x, *(share(x, part) for part in [*PARTS, "confirming"])] for x in tasks]
    report("race_shares", ["Task", *PARTS, "Confirming the target"], cells)


if __name__ == "__main__":
    actions = {"race": race, "budgets": budgets, "tables": tables}
    actions[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
