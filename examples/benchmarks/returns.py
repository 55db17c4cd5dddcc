"""The returns that linear policies reach on Box2D and MuJoCo tasks, on three seeds.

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
LONG = {"total_steps": 3_000_000}
LANDER = {"max_episode_steps": 400, "adapt_radius": False, "radius": 0.3, "n_best": 16}
# Task, goal, estimator and settings.
CASES = {
    "goals": [
        ("Hopper-v5", 2000, "NPG", {"total_steps": 2_000_000}),
        ("Swimmer-v5", 350, "ARS", {"n_directions": 4, "n_best": 2, "total_steps": 1_500_000}),
        ("LunarLanderContinuous-v3", 200, "NPG", {"total_steps": 2_000_000}),
        ("LunarLander-v3", 200, "ARS", LANDER | LONG),
    ],
    "gaits": [
        ("Hopper-v5", 3000, "NPG", HEAVY["Hopper-v5"][1] | {"batch_size": None} | LONG),
        ("HalfCheetah-v5", 4500, "NPG", LONG),
    ],
}
# A validation has few episodes, so a fit aims past the goal by about their noise.
MARGINS = {"Hopper-v5": 200, "HalfCheetah-v5": 100, "Swimmer-v5": 4}


def result(task, goal, name, settings, seed):
    """The score on unseen episodes, and the steps taken."""
    warnings.simplefilter("ignore")
    estimator = getattr(sklpg, name)(target_return=goal + MARGINS.get(task, 50), random_state=seed)
    estimator.set_params(**settings).fit(task)
    return estimator.set_params(max_episode_steps=None).score(task), estimator.n_steps_


if __name__ == "__main__":
    for group in sys.argv[1:] or CASES:
        jobs = [delayed(result)(*case, seed) for case in CASES[group] for seed in SEEDS]
        results = np.reshape(Parallel(-1, batch_size=1)(jobs), (-1, len(SEEDS), 2))
        rows = []
        for (task, goal, name, settings), runs in zip(CASES[group], results):
            scores, steps = runs.T
            each = ", ".join(f"{score:.0f}" for score in scores)
            medians = f"**{np.median(scores):.0f}**", f"{np.median(steps) / 1000:,.0f}k"
            rows.append([f"{task}, {goal}", describe(name, settings), each, *medians])
        report(f"returns_{group}", ["Task, goal", "Settings", "Seeds", "Median", "Steps"], rows)
