"""AutoPolicy against the best of Stable-Baselines3 and cma: the tables and the picture in the docs.

Usage: python peers.py [race] [overheads] [mushroom]

All parts take about an hour. Tasks run two at a time, on one thread each.
"""

import importlib.util
import sys
import tempfile
import timeit
import warnings
from functools import partial
from time import perf_counter

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from against_cma import race_cma
from common import CLASSIC, RESULTS, THRESHOLDS, report
from joblib import Parallel, delayed
from race import Race, Result, median_seconds, median_steps, race_ours, summary
from scipy.stats import gmean
from settings import ENTRIES, describe
from sklearn.model_selection import GridSearchCV
from zoo import build, race_peer

import sklpg

SB3 = "ppo", "trpo", "ars", "sac"
TASKS, SMALL = list(THRESHOLDS), list(THRESHOLDS)[:7]
CAPS = dict.fromkeys(SMALL, 30) | {"LunarLander-v3": 50, "Swimmer-v5": 45, "Hopper-v5": 90}
SAC_CAP = 80  # it is slow, and may yet need the fewest steps
BUDGET, LADDER = 1_000_000, [500 * 2**i for i in range(12)]
FIRST_SEED = 3000  # no setting was tuned on these seeds


def three_seeds(run):
    """If the first two fail, the median is settled."""
    results = [run(FIRST_SEED), run(FIRST_SEED + 1)]
    return [*results, run(FIRST_SEED + 2)] if any(x.solved for x in results) else results


def is_solved(results):
    return 2 * sum(x.solved for x in results) > len(results)


def peers_on(task, first_look):
    """A peer is stopped once another of its library has beaten it in both seconds and steps."""
    results = {
        "cma": three_seeds(
            partial(race_cma, task, cap=CAPS[task], first_look=first_look, growth=1.2)
        )
    }
    is_box = isinstance(gym.make(task).action_space, gym.spaces.Box)
    for name in SB3 if is_box and task in SMALL else SB3[:3]:
        solved = [x for peer, x in results.items() if peer != "cma" and is_solved(x)]
        beaten = [min(map(f, solved), default=np.inf) for f in (median_seconds, median_steps)]
        beaten[1] *= task in SMALL  # elsewhere only seconds count
        cap = SAC_CAP if name == "sac" else CAPS[task]
        results[name] = three_seeds(
            partial(race_peer, name, task, cap=cap, first_look=first_look, beaten=beaten)
        )
    return results


def fit_and_judge(estimator, task, seed):
    env, began = gym.make(task), perf_counter()
    estimator.set_params(random_state=seed).fit(env)
    seconds = perf_counter() - began
    return Result(seconds, estimator.n_steps_, Race(task, 0).passes(estimator.predict))


def fewest_steps(task):
    """The smallest budget on the ladder at which two of three seeds pass."""
    for budget in LADDER:
        auto = sklpg.AutoPolicy(total_steps=budget, target_return=THRESHOLDS[task])
        passes = [fit_and_judge(auto, task, FIRST_SEED + i).solved for i in range(2)]
        if all(passes) or (any(passes) and fit_and_judge(auto, task, FIRST_SEED + 2).solved):
            return budget
    return np.inf


def run_task(task):
    warnings.simplefilter("ignore")
    first_look, cap = 0.01 if task in SMALL else 3.0, CAPS[task]
    settings = {"total_steps": BUDGET, "target_return": THRESHOLDS[task]}
    race_ours("AutoPolicy", settings, task, 0, 0.0, True)  # the first call pays for imports
    ours = partial(
        race_ours, "AutoPolicy", settings, task, cap=cap, instance=True, first_look=first_look
    )
    results = {"auto": three_seeds(ours), **peers_on(task, first_look)}
    if task in SMALL:
        results["ladder"] = fewest_steps(task)
        results["whole"] = three_seeds(partial(fit_and_judge, sklpg.AutoPolicy(**settings), task))
    if task in CLASSIC:
        results["id"] = three_seeds(partial(race_ours, *ENTRIES[task], task, cap=cap))
    if task == "Pendulum-v1":
        dyna = sklpg.Dyna(sklpg.NPG(features="rbf"), total_steps=1000)
        results["dyna"] = three_seeds(partial(fit_and_judge, dyna, task))
    print(task, results, flush=True)
    return results


def best_seconds(results, peers=("cma", *SB3)):
    """A peer that failed counts with its cap, unless another solved the task."""
    ran = [results[peer] for peer in peers if peer in results]
    return min(map(median_seconds, list(filter(is_solved, ran)) or ran))


def best_steps(results):
    """On the ladder. A peer that was stopped counts with the steps that it had taken."""
    steps = min(median_steps(results[peer]) for peer in ("cma", *SB3) if peer in results)
    return 500 * 2 ** max(int(np.ceil(np.log2(steps / 500))), 0)


def with_mean(name, header, rows):
    """The last column is a ratio, which is 0 where we never passed."""
    ratios = [row[-1] for row in rows if row[-1]]
    label = "Geometric mean" + f" of the other {len(ratios)}" * (len(ratios) < len(rows))
    rows = [*rows, [label, *[""] * (len(header) - 2), gmean(ratios)]]
    report(
        name,
        header,
        [[*x[:-1], f"**{x[-1]:.{1 + (x[-1] < 1)}f}**" if x[-1] else "**lost**"] for x in rows],
    )


def race():
    slowest_first = TASKS[::-1]
    done = Parallel(2, batch_size=1)(map(delayed(run_task), slowest_first))
    results = dict(zip(TASKS, done[::-1]))
    rows = [
        [f"{task}, {THRESHOLDS[task]}"]
        + [summary(x[name]) if name in x else "" for name in (*SB3, "cma", "auto")]
        + [best_seconds(x) / median_seconds(x["auto"])]
        for task, x in results.items()
    ]
    names = [*map(str.upper, SB3), "`cma`", "AutoPolicy"]
    with_mean("race_seconds", ["Task, threshold", *names, "Ratio"], rows)
    steps = {task: (best_steps(results[task]), results[task]["ladder"]) for task in SMALL}
    rows = [
        [task, f"{a:,}", f"{b:,}" if b < np.inf else "never", a / b]
        for task, (a, b) in steps.items()
    ]
    with_mean("race_steps", ["Task", "The best peer", "AutoPolicy", "Ratio"], rows)
    rows = [[task, summary(results[task]["whole"]).removeprefix("over ")] for task in SMALL]
    report("race_whole_fits", ["Task", "AutoPolicy, until it stops by itself"], rows)
    rows = []
    for task in CLASSIC:
        theirs, ours = best_seconds(results[task], SB3), results[task]["id"]
        entry = describe(*ENTRIES[task])
        rows.append([task, entry, f"{theirs:.3g} s", summary(ours), theirs / median_seconds(ours)])
    with_mean("race_by_id", ["Task", "Our entry", "The fastest of SB3", "Ours", "Ratio"], rows)
    sac, dyna = (results["Pendulum-v1"][name] for name in ("sac", "dyna"))
    row = [summary(sac), summary(dyna), f"**{median_seconds(sac) / median_seconds(dyna):.1f}**"]
    report("dyna_against_sac", ["SAC, until it passes", "Dyna's whole fit", "Ratio"], [row])
    draw(results, steps)


def draw(results, steps):
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained", sharey=True)
    seconds = [(best_seconds(x), median_seconds(x["auto"])) for x in results.values()]
    sides = {"The best of PPO, TRPO, ARS, SAC and cma": "0.6", "AutoPolicy": "#1f6fb2"}
    for ax, pairs, unit in zip(axes, (seconds, list(steps.values())), ("Seconds", "Steps")):
        for i, ((label, colour), values) in enumerate(zip(sides.items(), np.transpose(pairs))):
            places = np.arange(len(values)) + 0.4 * i - 0.2
            values = np.nan_to_num(values, posinf=0)
            bars = ax.barh(places, values, 0.4, color=colour, label=label * (unit == "Steps"))
            texts = [f"{x:,.0f}" if x >= 10 else f"{x:.2g}" for x in values]
            if unit == "Seconds":
                texts = [
                    "over " * int(x == CAPS[t]) + text for x, t, text in zip(values, TASKS, texts)
                ]
            ax.bar_label(bars, texts, padding=3, fontsize=8)
            for place in places[values == 0]:
                ax.text(
                    0.01, place, "never", transform=ax.get_yaxis_transform(), va="center", size=8
                )
        ax.set(xscale="log", xlabel=f"{unit} to a working policy (log scale)")
        ax.set_xlim(np.min(pairs) / 2, np.ma.masked_invalid(pairs).max() * 3)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(TASKS)), TASKS)
    axes[0].invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(RESULTS / "race.png", dpi=130)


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

    estimator = sklpg.NPG(total_steps=50_000, batch_size=2048, random_state=FIRST_SEED)
    start = perf_counter()
    estimator.fit(lambda: Timed(gym.make(task)))
    share = inside[0] / (perf_counter() - start)
    return [f"Share of a fit inside `env.step`, NPG on {task}", f"{share:.0%}", "", ""]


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
        fits.append(race_peer("ppo", "CartPole-v1", seed, 30))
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
    for part in race, overheads, mushroom:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
