"""One fit on each of many generated plants: is it solved, and is what the fit claims true?

    python fresh_plants.py run fits.jsonl            # add --target for fits with a target_return
    PYTHONPATH=<a checkout of the baseline> python fresh_plants.py run baseline.jsonl
    python fresh_plants.py tables fits.jsonl baseline.jsonl

Rows are appended as they finish, and a second run goes on from them.
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
from common import report
from generated import Plant
from joblib import Memory, Parallel, delayed
from references import N_EPISODES, reference_for

from sklpg import CMAES, NPG, AutoPolicy, Dyna, Evaluation, evaluate

METHODS = {
    "NPG": lambda hidden: NPG(memory="pid" if hidden else None),
    "CMAES": lambda hidden: CMAES(memory="pid" if hidden else None),
    "Dyna": lambda hidden: Dyna(NPG(memory="pid" if hidden else None)),
    "AutoPolicy": lambda hidden: AutoPolicy(memory="auto" if hidden else None),
}
BUDGETS = 1000, 10_000


@Memory(Path.home() / ".cache" / "sklpg", verbose=0).cache
def reference_of(seed):
    return reference_for(Plant(seed))


def measure(estimator, seed, with_target=False, penalty=1.0):
    """Fit on the plant as a plain environment, and hold the result against the truth."""
    plant, reference = Plant(seed), reference_of(seed)
    target = reference.threshold if with_target else None
    estimator.set_params(random_state=seed, target_return=target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began = process_time()
        estimator.fit(Plant(seed, penalty).as_env())
    seconds = process_time() - began
    truth = evaluate(estimator, plant.on_fixed_episodes(N_EPISODES), n_episodes=N_EPISODES)
    gain = Evaluation(truth.returns[:200] - reference.nothing[:200], truth.lengths[:200])
    low, high = Evaluation(truth.returns[:20], truth.lengths[:20]).confidence_interval
    best, nothing = max(reference.pid, reference.lqr), reference.nothing.mean()
    row = {
        "mean": truth.mean,
        "solved": truth.mean >= reference.threshold,
        # In tolerances: 0 is as good as the reference, and up to 1 is solved.
        "shortfall": (best - truth.mean) / (best - reference.threshold),
        "progress": (truth.mean - nothing) / (best - nothing),
        "harmed": bool(gain.confidence_interval[1] < -1e-9 * abs(nothing)),
        "warned": any(x.category.__name__ == "ConvergenceWarning" for x in caught),
        "width_of_20": high - low,
        "seconds": seconds,
    }
    if claim := getattr(estimator, "report_", None):  # the baseline has none
        row |= {"interval": claim.interval, "estimate": claim.mean_return, "verdict": claim.target}
        row |= {"n_episodes": claim.n_episodes, "codes": [x.code for x in claim.findings]}
    return row


def fit_one(method, budget, seed, with_target):
    estimator = METHODS[method](Plant(seed).hides_state).set_params(total_steps=budget)
    return {"job": [method, budget, seed, with_target]} | measure(estimator, seed, with_target)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(path, methods, budgets, seeds, with_target):
    done = [row["job"] for row in read(path)]
    jobs = [[x, n, seed, with_target] for seed, x, n in product(seeds, methods, budgets)]
    fits = (delayed(fit_one)(*job) for job in jobs if job not in done)
    for row in Parallel(-1, batch_size=1, return_as="generator_unordered")(fits):
        with path.open("a") as file:
            print(json.dumps(row), file=file)


def column(rows, method, budget, name, with_target=False):
    chosen = (x for x in rows if x["job"][:2] == [method, budget] and x["job"][3] == with_target)
    return np.array([x[name] for x in sorted(chosen, key=lambda x: x["job"])])


def count(flags):
    return f"{np.sum(flags)} of {len(flags)}" if len(flags) else ""


def median(values):
    return f"{np.median(values):.1f}" if len(values) else ""


def tables(rows, baseline, save):
    results, claims, alarms = [], [], []
    for budget, method in product(sorted({x["job"][1] for x in rows}), METHODS):
        new, old = (
            lambda name, x=x, job=(method, budget): column(x, *job, name) for x in (rows, baseline)
        )
        label = [method, f"{budget:,}"]
        if len(mean := new("mean")):
            results.append(
                label + [count(x(name)) for name in ("solved", "harmed") for x in (new, old)]
            )
            results[-1] += [
                median(x(name)) for name in ("shortfall", "seconds") for x in (new, old)
            ]
            (low, high), slack = new("interval").T, 1e-9 * np.abs(mean)
            widths = (high - low) / np.maximum(new("width_of_20"), 1e-12)
            holds = (low - slack <= mean) & (mean <= high + slack)
            claims.append(
                [*label, count(holds), count(np.isfinite(widths)), f"{np.median(widths):.1f}"]
            )
        names = "solved", "warned", "verdict"
        solved, warned, verdict = (column(rows, method, budget, x, True) for x in names)
        if len(solved):
            flags = ~warned[~solved], warned[solved], verdict[~solved] == "met"
            alarms.append(label + list(map(count, flags)))
    header = ["Solved", "Baseline", "Harmed", "Baseline", "Median shortfall", "Baseline"]
    header += ["Seconds", "Baseline"]
    report("fresh_plants", ["Estimator", "Steps", *header], results, save)
    header = ["Interval holds the truth", "Finite", "Median width"]
    report("fresh_intervals", ["Estimator", "Steps", *header], claims, save)
    header = ["Failed in silence", "Solved and warned", 'Failed and "met"']
    report("fresh_targets", ["Estimator", "Steps", *header], alarms, save)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["run", "tables", "print"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--budgets", nargs="+", type=int, default=BUDGETS)
    parser.add_argument("--seeds", nargs=2, type=int, default=[10_000, 10_100])
    parser.add_argument("--target", action="store_true")
    given = parser.parse_args()
    if given.action == "run":
        run(given.files[0], given.methods, given.budgets, range(*given.seeds), given.target)
    else:
        tables(*map(read, given.files), save=given.action == "tables")
