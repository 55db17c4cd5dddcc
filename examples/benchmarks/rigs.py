"""Tuning a PID in few experiments, against tuning rules and Optuna's TPE.

Usage: python rigs.py [plants] [limit]. TPE needs optuna.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import report
from joblib import Parallel, delayed
from pid_loops import STEP, Cascade, Generated, ProcessLoop, seeds_of
from tuning_rules import by_relay, by_simc

from sklpg import AutoPolicy
from sklpg._predictor import policy_of

N_PLANTS = {Generated: 25, ProcessLoop: 25, Cascade: 20}
SMALL_DERIVATIVE = 0.15  # of the best PID's, like the start's integral gain


def by_ask_and_tell(rig, start, n_experiments, most_overshoot=None):
    """Return the gains to install, and what became of each trial."""
    limit = None if most_overshoot is None else 0
    law, trials = rig.law(start), []
    tuner = AutoPolicy(policy=law, cost_limit=limit, random_state=rig.seed)
    tuner.tell(rig.experiment(law, 1000 * rig.seed, most_overshoot), law)
    for i in range(1, n_experiments):
        trial = tuner.ask()
        tuner.tell(
            episode := rig.experiment(trial.law_, 1000 * rig.seed + i, most_overshoot), trial
        )
        low, high = trial.report_.interval
        is_over = limit == 0 and episode.to_dataframe()["cost"].any()
        trials.append((policy_of(trial).gains, is_over, low <= episode.returns[0] <= high))
    return policy_of(tuner.best_estimator_).gains, trials


def by_tpe(rig, start, n_experiments):
    """It searches up to four times the best gains, and repeats one episode so that luck cancels."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    (kp, ti, td), is_on = rig.best.T, start[:, 2] > 0
    tops = 4 * np.column_stack(
        [kp, kp * np.maximum(1 / ti, 0.02), kp * np.maximum(td, 0.5) * is_on]
    )
    names = [f"x{i}" for i in range(tops.size)]

    def gains_of(shares):
        p, i, d = (tops * np.reshape([shares[x] for x in names], tops.shape)).T
        return np.column_stack([p, p / i, d / p])

    def objective(trial):
        gains = gains_of({x: trial.suggest_float(x, 1e-6, 1) for x in names})
        return rig.experiment(rig.law(gains), 1000 * rig.seed).returns[0]

    first = start[:, :1] * np.column_stack([np.ones(len(start)), 1 / start[:, 1], start[:, 2]])
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=rig.seed)
    )
    study.enqueue_trial(dict(zip(names, (first / np.where(tops, tops, 1)).clip(1e-6).ravel())))
    study.optimize(objective, n_trials=n_experiments)
    return gains_of(study.best_params), []


def with_a_derivative(rig):
    start = rig.start
    start[:, 2] = start[:, 2] if rig.is_unstable else SMALL_DERIVATIVE / 0.3 * rig.best[:, 2]
    return start


METHODS = {
    "AutoPolicy, 5 experiments": lambda rig: by_ask_and_tell(rig, rig.start, 5),
    "The same, from a start with a small derivative": lambda rig: by_ask_and_tell(
        rig, with_a_derivative(rig), 5
    ),
    "SIMC, from a step test": lambda rig: (by_simc(rig), []),
    "Ziegler and Nichols, from a relay test": lambda rig: (by_relay(rig), []),
    "TPE, 30 experiments": lambda rig: by_tpe(rig, rig.start, 30),
    "TPE, with a derivative": lambda rig: by_tpe(rig, with_a_derivative(rig), 30),
}


def under_a_limit(rig):
    most = rig.run(rig.best_of_its_terms[None])[1].max() + 0.1 * STEP
    return by_ask_and_tell(rig, rig.start, 8, most)


def measured(method, kind, seed):
    warnings.simplefilter("ignore")
    gains, trials = method(rig := kind(seed))
    tried = [x[0] for x in trials]
    start, own, alike, best, *costs = rig.costs(
        np.array([rig.start, gains, rig.best_of_its_terms, rig.best, *tried])
    )
    return {
        "is_cascade": kind is Cascade,
        "of its terms": (start - own) / max(start - alike, 1e-3 * start),
        "of all": (start - own) / max(start - best, 1e-3 * start),
        "trials": len(trials),
        "bad": sum(not rig.is_stable(x) or y > 3 * start for x, y in zip(tried, costs)),
        "over": sum(x[1] for x in trials),
        "foretold": sum(x[2] for x in trials),
    }


def results_of(method):
    jobs = [(kind, seed) for kind, n in N_PLANTS.items() for seed in seeds_of(kind, n)]
    return pd.DataFrame(Parallel(-1, batch_size=1)(delayed(measured)(method, *x) for x in jobs))


def shares(fits, column):
    """Give the median and the lower quartile, for the single loops and for the cascades."""
    groups = fits.groupby("is_cascade")[column]
    return [f"{x.median():.0%} ({x.quantile(0.25):.0%})" for _, x in groups]


def counted(fits, column):
    return f"{fits[column].sum()} of {n}" if (n := fits["trials"].sum()) else ""


SHARES = ["Single loops", "Cascades", "Single loops, against a full PID", "Cascades, likewise"]


def plants():
    rows = []
    for name, method in METHODS.items():
        fits = results_of(method)
        alike = (
            ["", ""] if "derivative" in name or "relay" in name else shares(fits, "of its terms")
        )
        rows.append(
            [name, *alike, *shares(fits, "of all"), counted(fits, "bad"), counted(fits, "foretold")]
        )
    report("rig_plants", ["Method", *SHARES, "Bad trials", "Within the interval"], rows)


def limit():
    fits = results_of(under_a_limit)
    row = [*shares(fits, "of its terms"), *shares(fits, "of all"), counted(fits, "over")]
    report("rig_limit", [*SHARES, "Trials over the limit"], [row])


if __name__ == "__main__":
    for part in plants, limit:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
