"""Whole fits of AutoPolicy against the best of Stable-Baselines3, RLtools and cma.

    python peers.py run race.jsonl [task ...]
    python peers.py tables race.jsonl

It takes about an hour. Two tasks run at a time, on one thread each. Rows are appended as they
finish, and a second run goes on from them.
"""

import json
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, report
from fresh_plants import read
from joblib import Parallel, delayed
from linear_peer import race_cma
from race import Race, Result, median_seconds, summary
from rltools_sac import race_rltools
from scipy.stats import gmean
from zoo import race_peer

from sklpg import AutoPolicy
from sklpg._auto import campaign, finishing, real_task, training

CAPS = dict.fromkeys(THRESHOLDS, 30) | {"LunarLander-v3": 50, "Swimmer-v5": 45, "Hopper-v5": 90}
BUDGET, SMALL_BUDGETS = 1_000_000, (1000, 4000, 16_000)
SEEDS = range(5000, 5005)  # no setting was tuned on these
PEERS = {"`cma`": race_cma, "RLtools SAC": race_rltools} | {
    f"SB3 {name.upper()}": partial(race_peer, name) for name in ("ppo", "trpo", "ars", "sac")
}
PARTS = {  # of a fit, and the functions in which their time is spent
    "Evaluating on the task": [(real_task.RealTask, "play")],
    "Learning on the task": [(real_task.RealTask, "train")],
    "Fitting models": [(campaign, "learn")],
    "Training on them": [(training, "_fit")],
    "Judging on them": [(campaign, "forecast"), (finishing, "mark_divergence")],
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
    env, parts = gym.make(task), Counter()
    with ExitStack() as stack:
        for name, places in PARTS.items():
            for owner, key in places:
                stack.enter_context(patch.object(owner, key, timed(vars(owner)[key], name, parts)))
        began = perf_counter()
        auto.fit(env, callback=lambda _: perf_counter() - began > cap)
        seconds = perf_counter() - began
    solved = seconds <= cap and Race(task, cap).passes(auto.predict)
    result = Result(seconds if solved else min(cap, 1e9), auto.n_steps_, solved)
    return result, {name: x / seconds for name, x in parts.items()}


def results_of(rows, task, entry):
    return [Result(*x["result"]) for x in rows if x["job"][:2] == [task, entry]]


def run_task(task, path):
    warnings.simplefilter("ignore")

    def once(entry, seed, run):
        if [task, entry, seed] not in [x["job"] for x in read(path)]:
            result, parts = run()
            row = {"job": [task, entry, seed], "result": list(map(float, result)), "parts": parts}
            with path.open("a") as file:
                print(json.dumps(row), file=file)
        return results_of(read(path), task, entry)

    AutoPolicy(total_steps=100).fit(gym.make(task))  # the first call pays for imports
    for seed in SEEDS:
        once("AutoPolicy", seed, partial(whole_fit, task, seed, CAPS[task]))
    cap, is_box = CAPS[task], isinstance(gym.make(task).action_space, gym.spaces.Box)
    for name in [x for x in PEERS if is_box or "SAC" not in x]:
        for seed in SEEDS:
            results = once(name, seed, lambda: (PEERS[name](task, seed, cap), {}))  # noqa: B023
            if sum(not x.solved for x in results) >= 3:  # which settles the median
                break
        cap = min(cap, median_seconds(results))  # a slower peer cannot be the best
    for budget in SMALL_BUDGETS:
        for seed in SEEDS:
            once(budget, seed, partial(whole_fit, task, seed, budget=budget))


def run(path, *tasks):
    Parallel(2, batch_size=1)(delayed(run_task)(task, path) for task in tasks or THRESHOLDS)


def race_row(rows, task):
    peers = {name: x for name in PEERS if (x := results_of(rows, task, name))}
    solvers = [name for name, x in peers.items() if sum(each.solved for each in x) >= 3]
    best = min(solvers, key=lambda name: median_seconds(peers[name]), default=None)
    theirs = min(median_seconds(peers[best]), CAPS[task]) if best else CAPS[task]
    ours = results_of(rows, task, "AutoPolicy")
    # Were learning free, a fit would still take one confirmation: the quickest that was seen.
    confirming = [x.confirming for each in peers.values() for x in each if x.solved]
    limit = f"{theirs / min(confirming):.1f}" if confirming else ""
    peer = f"{best}: {summary(peers[best])}" if best else f"None within {theirs} s"
    return [task, peer, summary(ours), theirs / median_seconds(ours), limit]


def tables(path):
    rows = read(path)
    tasks = [task for task in THRESHOLDS if results_of(rows, task, "SB3 ARS")]
    race = [race_row(rows, task) for task in tasks]
    race.append(["Geometric mean", "", "", gmean([x[3] for x in race]), ""])
    header = ["Task", "The best peer", "AutoPolicy", "Speed ratio", "If learning were free"]
    report("race_seconds", header, [[*x[:3], f"**{x[3]:.2f}**", x[4]] for x in race])

    def passed(task, budget):
        results = results_of(rows, task, budget)
        return f"{sum(x.solved for x in results):.0f} of {len(results)}" if results else "not run"

    header = ["Task", *(f"{budget:,} steps" for budget in SMALL_BUDGETS)]
    report("race_steps", header, [[x, *(passed(x, n) for n in SMALL_BUDGETS)] for x in tasks])

    def share(task, part):
        fits = [x["parts"] for x in rows if x["job"][:2] == [task, "AutoPolicy"]]
        return f"{np.mean([x.get(part, 0) for x in fits]):.0%}"

    report("race_shares", ["Task", *PARTS], [[x, *(share(x, y) for y in PARTS)] for x in tasks])


if __name__ == "__main__":
    {"run": run, "tables": tables}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
