"""Take out each of the parts that a smaller strategy would lack, and repeat the same fits."""

import warnings
from contextlib import nullcontext
from functools import partial
from time import process_time
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, report
from generated import Plant
from joblib import Parallel, delayed
from suites import old_plant

from sklpg import NPG, AutoPolicy, evaluate
from sklpg._auto import proposer
from sklpg._auto.designs import Designs
from sklpg._auto.on_model import OnModel
from sklpg._auto.regulator import Regulator
from sklpg._training.validation import Validator

CAP = 20  # seconds
SEEDS, PLANTS = range(200, 203), range(100, 116)


def seconds_to_target(task, seed):
    auto = AutoPolicy(total_steps=10**6, target_return=THRESHOLDS[task], random_state=seed)
    began = process_time()
    auto.fit(gym.make(task), callback=lambda _: process_time() - began > CAP)
    return min(process_time() - began, CAP)


def return_after(n_steps, task, seed):
    auto = AutoPolicy(total_steps=n_steps, random_state=seed).fit(gym.make(task))
    return evaluate(auto, task, n_episodes=20).mean


def number_of_sums(seed):
    auto = AutoPolicy(total_steps=2000, memory="auto", random_state=seed).fit(Plant(seed).as_env())
    return len(getattr(auto.best_estimator_.memory, "sums", None) or ())


def error_of_report(seed):
    """Return the error of the return in NPG's report, in percent of the true one."""
    npg = NPG(total_steps=30_000, random_state=seed).fit(Plant(seed).as_env())
    truth = old_plant(seed).returns(npg).mean()
    return min(100 * abs(npg.report_.mean_return / truth - 1), 100)


def without(part):
    owner, name, value = {
        "The LQR": (Regulator, "cost", lambda *_: np.inf),
        "Estimators on the model": (OnModel, "suits", lambda *_: False),
        "A miss costs more on a large budget": (proposer, "_COST_OF_A_MISS", 0.0),
        "Dropping sums that do not pay": (Designs, "_with_few_sums", lambda _, x: x.policy),
        "A named estimator's last race": (Validator, "choose", lambda *_, **__: None),
    }[part]
    return patch.object(owner, name, value)


def timed(part, task):
    return part, f"{task}, median seconds", partial(seconds_to_target, task), SEEDS, np.median


ROWS = [
    timed("The LQR", "CartPole-v1"),
    timed("The LQR", "InvertedPendulum-v5"),
    timed("A miss costs more on a large budget", "Acrobot-v1"),
    (
        "Estimators on the model",
        "Pendulum-v1, median return after 1,000 steps",
        partial(return_after, 1000, "Pendulum-v1"),
        SEEDS,
        np.median,
    ),
    ("Dropping sums that do not pay", "16 regulators, mean sums", number_of_sums, PLANTS, np.mean),
    (
        "A named estimator's last race",
        "16 regulators, mean error of `NPG`'s report in percent",
        error_of_report,
        PLANTS,
        np.mean,
    ),
]


def measured(part, measure, seed):
    warnings.simplefilter("ignore")
    with without(part) if part else nullcontext():
        return measure(seed)


if __name__ == "__main__":
    rows = []
    for part, label, measure, seeds, summary in ROWS:
        jobs = [delayed(measured)(x, measure, seed) for x in (None, part) for seed in seeds]
        both = np.reshape(Parallel(-1, batch_size=1)(jobs), (2, -1))
        rows.append([part, label, *(f"{summary(x):.3g}" for x in both)])
    report("ablation", ["Part", "Measure", "With it", "Without it"], rows)
