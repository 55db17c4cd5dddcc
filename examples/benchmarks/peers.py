"""sklpg against Stable-Baselines3 and MushroomRL: the tables and the picture in the docs.

Usage: python peers.py [classic] [heavy] [overheads] [mushroom]

All parts take about an hour. Races run two at a time, on one thread each.
"""

import importlib.util
import sys
import tempfile
import timeit
import warnings
from time import perf_counter

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from common import CLASSIC, RESULTS, THRESHOLDS, report
from joblib import Parallel, delayed
from race import median_seconds, race_ours, summary
from scipy.stats import gmean
from settings import ENTRIES, HEAVY, describe
from sklearn.model_selection import GridSearchCV
from zoo import build, race_peer

import sklpg

PEERS = "ppo", "trpo", "ars"
LIKE_FOR_LIKE = {"CartPole-v1": {}, "Acrobot-v1": {}, "Pendulum-v1": {"features": "rbf"}}
CAPS = dict.fromkeys(CLASSIC, 25) | {"LunarLander-v3": 60, "Swimmer-v5": 60, "Hopper-v5": 180}
FIRST_SEED = 1000  # no setting was tuned on these seeds


def run(entry, task, seed):
    """An entry is a peer's name, or our estimator's name, its settings and the form of env."""
    cap, first_look = CAPS[task], 0.0 if task in CLASSIC else 2.0
    if entry in PEERS:
        return race_peer(entry, task, seed, cap, first_look)
    name, settings, instance = entry
    race_ours(name, settings, task, 0, 0.0, instance)  # the first call pays for imports
    return race_ours(name, settings, task, seed, cap, instance, first_look)


def run_all(entries, n_seeds):
    """From ``{(task, label): entry}`` to the results of each.

    An entry whose first seeds all fail, and are the majority, has the cap as its median. It stops.
    """
    results, majority = {key: [] for key in entries}, n_seeds // 2 + 1
    for seeds in range(majority), range(majority, n_seeds):
        keys = [key for key, old in results.items() if not old or any(r.solved for r in old)]
        jobs = [(key, FIRST_SEED + seed) for seed in seeds for key in keys]
        calls = (delayed(run)(entries[key], key[0], seed) for key, seed in jobs)
        for (key, _), result in zip(jobs, Parallel(2, batch_size=1)(calls)):
            results[key].append(result)
    return results


def contenders(ours):
    entries = {(task, peer): peer for task in ours for peer in PEERS}
    entries |= {(task, "id"): (*entry, False) for task, entry in ours.items()}
    return entries | {(task, "instance"): (*entry, True) for task, entry in ours.items()}


def speedup(results, task, ours, peers=PEERS):
    fastest = min(median_seconds(results[task, peer]) for peer in peers)
    return fastest / median_seconds(results[task, ours])


def report_race(name, results, tasks):
    rows = []
    for task in tasks:
        rows.append([f"{task}, {THRESHOLDS[task]}", *(summary(results[task, p]) for p in PEERS)])
        for form in "id", "instance":
            rows[-1] += [summary(results[task, form]), f"**{speedup(results, task, form):.1f}**"]
    if tasks is CLASSIC:
        means = [gmean([speedup(results, t, form) for t in tasks]) for form in ("id", "instance")]
        rows.append(
            ["Geometric mean", "", "", "", "", f"**{means[0]:.1f}**", "", f"**{means[1]:.1f}**"]
        )
    ours = ["sklpg by id", "Ratio", "sklpg on an instance", "Ratio"]
    report(name, ["Task, threshold", *(f"SB3 {peer.upper()}" for peer in PEERS), *ours], rows)


def draw(results):
    figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
    sides = {
        "Stable-Baselines3, fastest of PPO, TRPO and ARS": (PEERS, "0.6"),
        "sklpg on a Gymnasium instance": (["instance"], "#8fbfe0"),
        "sklpg by id": (["id"], "#1f6fb2"),
    }
    for i, (label, (keys, colour)) in enumerate(sides.items()):
        seconds = [min(median_seconds(results[task, key]) for key in keys) for task in CLASSIC]
        bars = ax.barh(np.arange(5) + 0.27 * (i - 1), seconds, 0.27, color=colour, label=label)
        texts = [f"{'over ' * (s == CAPS[t])}{s:.2g} s" for s, t in zip(seconds, CLASSIC)]
        ax.bar_label(bars, texts, padding=3, fontsize=8)
    ax.set(xscale="log", xlim=(0.008, 80), xlabel="Seconds to a working policy (log scale)")
    ax.set_yticks(range(5), CLASSIC)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8.5)
    figure.savefig(RESULTS / "race.png", dpi=130)


def classic():
    entries = contenders(ENTRIES)
    pairs = [(task, name) for task in LIKE_FOR_LIKE for name in ("TRPO", "PPO")]
    entries |= {(task, name): (name, LIKE_FOR_LIKE[task], False) for task, name in pairs}
    results = run_all(entries, 5)
    report_race("race_classic", results, CLASSIC)
    draw(results)
    rows = [
        [task, name, summary(results[task, name.lower()]), summary(results[task, name])]
        + [f"**{speedup(results, task, name, [name.lower()]):.1f}**"]
        for task, name in pairs
    ]
    report("like_for_like", ["Task", "Method", "SB3", "sklpg by id", "Ratio"], rows)


def heavy():
    report_race("race_heavy", run_all(contenders(HEAVY), 3), list(HEAVY))


def microseconds(predict):
    return 1e6 * min(timeit.repeat(predict, number=1000, repeat=7)) / 1000


def share_in_step(task):
    """Of a whole fit. The clock sits outside Gymnasium's own wrappers, as a caller's would."""
    inside = [0.0]

    class Timed(gym.Wrapper):
        def step(self, action):
            start = perf_counter()
            result = self.env.step(action)
            inside[0] += perf_counter() - start
            return result

    name, settings = HEAVY.get(task, ("NPG", {}))
    estimator = getattr(sklpg, name)(random_state=FIRST_SEED).set_params(**settings)
    estimator.set_params(total_steps=50_000)
    start = perf_counter()
    estimator.fit(lambda: Timed(gym.make(task)))
    share = inside[0] / (perf_counter() - start)
    return [f"Share of a fit inside `env.step`, {name} on {task}", f"{share:.0%}", "", ""]


def overheads():
    rows = []
    for task, settings in ("CartPole-v1", {}), ("Pendulum-v1", {"features": "rbf"}):
        obs, policy = gym.make(task).reset(seed=0)[0], sklpg.PPO(**settings).fit(task)
        with tempfile.TemporaryDirectory() as folder:
            model = build("ppo", task, 0, folder)[0]
            theirs = microseconds(lambda: model.predict(obs, deterministic=True))  # noqa: B023
        ours = microseconds(lambda: policy.predict(obs))  # noqa: B023
        title = f"`predict` on one observation, {task}"
        rows.append([title, f"{ours:.1f} µs", f"{theirs:.0f} µs", f"**{theirs / ours:.1f}**"])

    searches, fits = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        npg = sklpg.NPG(target_return=475, random_state=seed)
        search = GridSearchCV(npg, {"step_size": [0.003, 0.01, 0.03, 0.1, 0.3]})
        start = perf_counter()
        search.fit(sklpg.make_envs("CartPole-v1"))
        searches.append(perf_counter() - start)
        fits.append(run("ppo", "CartPole-v1", seed))
    ours, theirs = np.median(searches), 3 * median_seconds(fits)
    title = "A search of 5 step sizes x 5 folds on CartPole-v1, against three PPO fits"
    rows.append([title, f"{ours:.1f} s", f"{theirs:.1f} s", f"**{theirs / ours:.1f}**"])
    rows += [share_in_step(task) for task in ("Swimmer-v5", "Hopper-v5", "HalfCheetah-v5")]
    report("overheads", ["Measure", "sklpg", "SB3 PPO", "Ratio"], rows)


def mushroom():
    if not importlib.util.find_spec("mushroom_rl"):
        print("MushroomRL is not installed, so its race is left out.")
        return
    import mushroom as peer

    rows, seeds, cap = [], range(FIRST_SEED, FIRST_SEED + 5), 4
    for name in peer.METHODS:
        jobs = [
            delayed(peer.race_peer)(name, size, s, cap) for size in peer.STEP_SIZES for s in seeds
        ]
        jobs += [delayed(peer.race_ours)(name, seed, cap) for seed in seeds]
        results = Parallel(2)(jobs)
        *tries, ours = [results[i : i + len(seeds)] for i in range(0, len(jobs), len(seeds))]
        theirs = min(tries, key=median_seconds)
        ratio = median_seconds(theirs) / median_seconds(ours)
        rows.append([name, summary(theirs), summary(ours), f"**{ratio:.1f}**"])
    report("mushroom", ["Method", "MushroomRL", "sklpg", "Ratio"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [[task, describe(*entry)] for task, entry in (ENTRIES | HEAVY).items()]
    report("settings", ["Task", "Our entry"], rows, measured=False)
    for part in classic, heavy, overheads, mushroom:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
