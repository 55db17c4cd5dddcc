"""How many of ten seeds reach a threshold with default parameters.

Usage: python reliability.py [ESTIMATOR ...]
"""

import sys

import numpy as np
from common import THRESHOLDS, Regulator, report
from joblib import Parallel, delayed

import sklpg

SEEDS = range(100, 110)
REGULATORS = {
    "regulator": Regulator(),
    "regulator, 1000 x + 1000": Regulator(1000, 1000),
}
BLACK_BOX = "PGPE SPSA KieferWolfowitz FiniteDifferences PEGASUS ARS REPS RWR PoWER"
RBF = {"features": "rbf"}
# Estimators, task, threshold (for a regulator, on the cost over Riccati's), settings.
CASES = [
    (f"REINFORCE ENAC NPG TRPO PPO {BLACK_BOX}", "CartPole-v1", None, {}),
    ("ActorCritic NAC ImportanceSampledPG", "CartPole-v1", None, {}),
    ("NPG TRPO PPO PGPE ARS", "Acrobot-v1", None, {}),
    ("NPG TRPO PPO", "Pendulum-v1", None, RBF),
    ("GuidedPolicySearch", "Pendulum-v1", -250, RBF),
    ("PGPE ARS", "MountainCarContinuous-v0", None, {}),
    ("PGPE ARS", "MountainCar-v0", None, RBF),
    ("SARSA", "MountainCar-v0", -120, RBF),
    ("SARSA OffPAC", "FrozenLake-v1", 0.6, {}),
    *[("NPG TRPO PPO", task, 1.05, {}) for task in REGULATORS],
    (BLACK_BOX, "regulator, 1000 x + 1000", 1.1, {}),
    ("ActorCritic NAC DPG ImportanceSampledPG GuidedPolicySearch", "regulator", 1.1, {}),
]


def result(name, task, settings, seed):
    estimator = getattr(sklpg, name)(random_state=seed, **settings)
    if task in REGULATORS:
        return REGULATORS[task].cost_ratio(estimator.fit(REGULATORS[task].simulator))
    if task == "FrozenLake-v1":  # 20 episodes that pay 0 or 1 would measure mostly luck
        return sklpg.evaluate(estimator.fit(task), task, n_episodes=500).mean
    return estimator.fit(task).score(task)


def row(name, task, threshold, settings):
    threshold = threshold or THRESHOLDS[task]
    results = np.array(Parallel(-1)(delayed(result)(name, task, settings, s) for s in SEEDS))
    sign = -1 if task in REGULATORS else 1
    solved, worst = np.sum(sign * results >= sign * threshold), sign * np.min(sign * results)
    task += "".join(f", `{key}={value!r}`" for key, value in settings.items())
    return [
        task,
        threshold,
        name,
        f"{solved}/{len(SEEDS)}",
        f"{np.median(results):.4g}",
        f"{worst:.4g}",
    ]


if __name__ == "__main__":
    only = sys.argv[1:]
    rows = [
        row(name, *case)
        for names, *case in CASES
        for name in names.split()
        if name in only or not only
    ]
    header = ["Task", "Threshold", "Estimator", "Solved", "Median", "Worst"]
    report("reliability", header, rows, save=not only)
