"""Whole fits of AutoPolicy against the best of Stable-Baselines3, RLtools and cma.

    python peers.py gymnasium race.jsonl [task ...]
    python peers.py corpus race.jsonl [task ...]
    python peers.py tables race.jsonl

Each race takes up to an hour. Two tasks run at a time, on one thread each. Rows are appended as
they finish, and a second run goes on from them.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, read, report
from joblib import Parallel, delayed
from linear_peer import race_cma
from race import Result, median_seconds, median_steps, summary
from rltools_sac import race_rltools
from scipy.stats import gmean
from tracks import drawn_from_the_corpus, track_of
from zoo import race_peer

from sklpg import AutoPolicy, Controller
from sklpg._auto import strategy

BUDGET, OURS = 1_000_000, "AutoPolicy"
PEERS = {"`cma`": race_cma, "RLtools SAC": race_rltools} | {
    f"SB3 {name.upper()}": partial(race_peer, name) for name in ("ars", "trpo", "ppo")
}


def whole_fit(track, seed):
    """Time it from the call to its return. A fit past the cap is stopped, and has failed."""
    options = {"target_return": track.threshold, "memory": track.memory, "random_state": seed}
    auto, env, confirming = AutoPolicy(total_steps=BUDGET, **options), track.make(), np.zeros(2)

    def counted(campaign, meets_target=strategy.meets_target):
        confirming[:] -= perf_counter(), campaign.budget.spent
        try:
            return meets_target(campaign)
        finally:
            confirming[:] += perf_counter(), campaign.budget.spent

    with patch.object(strategy, "meets_target", counted):
        began = perf_counter()
        auto.fit(env, callback=lambda _: perf_counter() - began > track.cap)
        seconds = perf_counter() - began
    passes = bool(track.passes(Controller(auto) if track.memory else auto.predict))
    solved, steps = passes and seconds <= track.cap, auto.n_steps_ - confirming[1]
    sums = getattr(auto.best_estimator_.memory, "sums", None)
    notes = {"passes": passes, "errors": sums if isinstance(sums, list) else auto.tracked_}
    return Result(seconds if solved else track.cap, steps, solved, confirming[0]), notes


def peer_run(peer, to_beat, track, seed):
    return peer(track, seed, to_beat), {}


def rows_of(path, task, entry):
    return [x for x in read(path) if x["job"][:2] == [task, entry]]


def results_of(path, task, entry):
    return [Result(*x["result"]) for x in rows_of(path, task, entry)]


def once(path, job, run):
    """Run the job, unless the file has its row."""
    if job not in [x["job"] for x in read(path)]:
        result, notes = run()
        with path.open("a") as file:
            print(json.dumps({"job": job, "result": list(map(float, result))} | notes), file=file)


def has_solved(results, track):
    return 2 * sum(x.solved for x in results) > len(track.seeds)


def run_seeds(path, track, name, run):
    """Run an entry's seeds, until so many have failed that the median is settled."""
    for seed in track.seeds:
        once(path, [track.name, name, seed], partial(run, track, seed))
        results = results_of(path, track.name, name)
        if 2 * sum(not x.solved for x in results) > len(track.seeds):
            break
    return results


def race_on(task, path):
    warnings.simplefilter("ignore")
    track = track_of(task)
    AutoPolicy(total_steps=100).fit(track.make())  # the first call pays for imports
    run_seeds(path, track, OURS, whole_fit)
    if track.memory:  # cma is told the errors that we found, of which it gets the sums
        errors = max((x["errors"] for x in rows_of(path, task, OURS)), key=len)
        peers = {x: PEERS[x] for x in ("`cma`", "RLtools SAC", "SB3 PPO")}
        peers["`cma`"] = partial(race_cma, errors=errors)
    else:
        is_box = isinstance(track.make().action_space, gym.spaces.Box)
        peers = {name: x for name, x in PEERS.items() if is_box or "SAC" not in name}
    # Only the race on the corpus is also about steps.
    to_beat = Result(track.cap, np.inf if track.memory else 0, True)
    for name, peer in peers.items():
        results = run_seeds(path, track, name, partial(peer_run, peer, to_beat))
        if has_solved(results, track):
            seconds, steps = median_seconds(results), median_steps(results)
            to_beat = Result(min(to_beat.seconds, seconds), min(to_beat.steps, steps), True)


def race(path, tasks):
    Parallel(2, batch_size=1)(delayed(race_on)(task, path) for task in tasks)


def row_of(path, task):
    """Return the cells about the best peer and us, and the ratios of seconds and of steps."""
    track, ours = track_of(task), results_of(path, task, OURS)
    peers = {name: x for name in PEERS if (x := results_of(path, task, name))}
    solvers = {name: x for name, x in peers.items() if has_solved(x, track)}
    best = min(solvers, key=lambda name: median_seconds(solvers[name]), default=None)
    seconds = min(median_seconds(solvers[best]), track.cap) if best else track.cap
    steps = min(map(median_steps, (solvers or peers).values()))
    ratios = np.array([seconds / median_seconds(ours), steps / median_steps(ours)])
    if not has_solved(ours, track):  # a failure is never a win
        ratios = np.minimum(ratios, 1) if best else np.ones(2)
    peer = f"{best}: {summary(solvers[best])}" if best else f"None within {track.cap} s"
    return [task.rpartition("/")[2], peer, summary(ours)], ratios


def table(path, name, tasks, n_ratios):
    if not all(results_of(path, x, "SB3 PPO") for x in tasks):
        return
    cells, ratios = zip(*(row_of(path, x) for x in tasks))
    rows = zip([*cells, ["**Geometric mean**", "", ""]], [*ratios, gmean(ratios)])
    header = ["Task", "The quickest peer", OURS, *["Speed ratio", "Step ratio"][:n_ratios]]
    report(name, header, [[*x, *(f"{y:.2f}" for y in own[:n_ratios])] for x, own in rows])


if __name__ == "__main__":
    action, path, tasks = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    if action == "tables":
        table(path, "race_gymnasium", list(THRESHOLDS), 1)
        table(path, "race_corpus", drawn_from_the_corpus(), 2)
    elif action == "corpus":
        race(path, tasks or drawn_from_the_corpus())
    else:
        race(path, tasks or sorted(THRESHOLDS, key=lambda x: track_of(x).cap, reverse=True))
