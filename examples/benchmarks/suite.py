"""Estimators with their defaults on the plant suite, each plant as one plain Gymnasium instance.

On the larger budget, methods that run whole episodes get the simulator itself. It makes no
difference to their rule, and takes far less time.

Usage: python suite.py [STEPS ESTIMATOR ...]
"""

import sys
import warnings

import numpy as np
from common import report
from joblib import Parallel, delayed
from plants import HELD_OUT, TUNING, ServoTerms

import sklpg

SEEDS = range(100, 105)
PLANTS = [cls() for cls in TUNING + HELD_OUT]
ENTRIES = {
    20_000: "NPG TRPO PPO CMAES",
    100_000: "NPG TRPO PPO REINFORCE ENAC CMAES ARS PGPE SPSA KieferWolfowitz PEGASUS",
}


def mean_return(estimator, plant, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        batched = estimator.total_steps > 20_000 and not hasattr(estimator, "batch_size")
        estimator.set_params(random_state=seed).fit(plant if batched else plant.as_env())
    return plant.mean_return(estimator.predict)


def median_return(estimator, plant):
    return np.median(Parallel(-1)(delayed(mean_return)(estimator, plant, x) for x in SEEDS))


def row(name, steps):
    estimator = getattr(sklpg, name)(total_steps=steps)
    ratios = np.array([median_return(estimator, x) / x.reference_return for x in PLANTS])
    solved = [f"{np.sum(x <= 1.1)}/{len(x)}" for x in np.split(ratios, [len(TUNING)])]
    cells = [f"{x:.2f}" if x < 10 else f"{x:.0f}" if x < 1000 else "over 1000" for x in ratios]
    rough = median_return(estimator.set_params(initial_policy=ServoTerms.rough), ServoTerms())
    return [f"{steps:,}", name, *solved, *cells, f"{rough:.1f}"]


if __name__ == "__main__":
    entries = {int(sys.argv[1]): " ".join(sys.argv[2:])} if sys.argv[1:] else ENTRIES
    rows = [row(name, steps) for steps, names in entries.items() for name in names.split()]
    plants = [type(plant).__name__ for plant in PLANTS]
    header = ["Steps", "Estimator", "Tuned on", "Held out", *plants, "Return from `rough`"]
    report("suite", header, rows, save=not sys.argv[1:])
