"""The returns that linear and RBF policies reach on Box2D and MuJoCo tasks, on three seeds.

Usage: python returns.py [goals] [gaits]
"""

import sys
import warnings

import numpy as np
from common import report
from joblib import Parallel, delayed
from settings import HEAVY, describe

import sklpg

SEEDS = range(100, 103)
# Task, goal, estimator, settings, and the number of short starts to go on from the best of.
LONG = {"total_steps": 1_500_000}
LANDER = {"max_episode_steps": 400, "adapt_radius": False, "radius": 0.3, "n_best": 16}
CHEETAH = {"step_size": 0.1, "gamma": 0.98, "gae_lambda": 0.9, "batch_size": 4096}
CASES = {
    "goals": [
        ("Hopper-v5", 2000, "NPG", {"total_steps": 1_000_000}, 1),
        ("Swimmer-v5", 350, "ARS", {"n_directions": 4, "n_best": 2} | LONG, 1),
        (
            "LunarLanderContinuous-v3",
            200,
            "NPG",
            {"features": "fourier", "total_steps": 600_000},
            1,
        ),
        ("LunarLander-v3", 200, "ARS", LANDER, 1),
    ],
    "gaits": [
        ("Hopper-v5", 3000, "NPG", HEAVY["Hopper-v5"][1] | LONG, 1),
        ("HalfCheetah-v5", 4500, "NPG", CHEETAH | LONG, 5),
    ],
}
START_STEPS = 200_000
# A validation has few episodes, so a fit aims past the goal by about their noise.
MARGINS = {"Hopper-v5": 200, "HalfCheetah-v5": 100, "Swimmer-v5": 4}


def result(task, goal, name, settings, n_starts, seed):
    """The score on unseen episodes, and all the steps taken."""
    warnings.simplefilter("ignore")
    target = goal + MARGINS.get(task, 50)
    fits = [
        getattr(sklpg, name)(target_return=target, random_state=seed + 1000 * i).set_params(
            **settings
        )
        for i in range(n_starts)
    ]
    best = fits[0]
    if n_starts > 1:
        for start in fits:
            start.fit(task, callback=lambda fitting: fitting.n_steps_ >= START_STEPS)
        best = max(fits, key=lambda start: np.mean(start.history_["mean_return"][-4:]))
    best.set_params(warm_start=True).fit(task)
    score = best.set_params(max_episode_steps=None).score(task)
    return score, sum(fitted.n_steps_ for fitted in fits)


if __name__ == "__main__":
    for group in sys.argv[1:] or CASES:
        jobs = [delayed(result)(*case, seed) for case in CASES[group] for seed in SEEDS]
        results = np.reshape(Parallel(-1, batch_size=1)(jobs), (-1, len(SEEDS), 2))
        rows = []
        for (task, goal, name, settings, n_starts), runs in zip(CASES[group], results):
            how = describe(name, settings) + f", best of {n_starts} starts" * (n_starts > 1)
            scores, steps = runs.T
            each = ", ".join(f"{score:.0f}" for score in scores)
            medians = f"**{np.median(scores):.0f}**", f"{np.median(steps) / 1000:,.0f}k"
            rows.append([f"{task}, {goal}", how, each, *medians])
        report(f"returns_{group}", ["Task, goal", "Settings", "Seeds", "Median", "Steps"], rows)
