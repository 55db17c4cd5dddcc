"""Fit AutoPolicy on suites of tasks, and compare two runs task by task.

    python bench.py run new.jsonl new-tuning guard-plants --seeds 0 1
    PYTHONPATH=<a checkout of a release> python bench.py run old.jsonl new-tuning guard-plants
    python bench.py show new.jsonl
    python bench.py compare old.jsonl new.jsonl

Rows are appended as they finish, and a second run goes on from them.
"""

import argparse
import json
import traceback
import warnings
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import wraps
from itertools import islice
from pathlib import Path
from time import process_time
from unittest.mock import patch

import numpy as np
from common import read
from joblib import Parallel, delayed, parallel_config
from scipy import stats
from suites import SUITES
from threadpoolctl import threadpool_limits

import sklpg

MOST_GAIN = 2.0  # No pair of fits counts for more than this, either way.
NOTABLE = 0.3  # A task is named as worse if it loses this much, even if it is still solved.
GAIN = f"""\
A gain is positive where B is better. It is the fall in asinh(shortfall), so 0.88 is the way from
barely solved to the reference. Without a reference it is the difference of the returns over their
mean size. It is held within {MOST_GAIN:g} either way, which is also what an exception costs.
Intervals are Student's, at 95%, over the pairs of fits with the same task, budget and seed."""


@contextmanager
def timing(env):
    """Count the CPU seconds inside the environment and its copies, in the list that is yielded.

    The methods are replaced on the classes, since a wrapper would change what the fit is given.
    """
    seconds, is_inside = [0.0], False

    def timed(method):
        @wraps(method)
        def call(*args, **kwargs):
            nonlocal is_inside
            if is_inside:
                return method(*args, **kwargs)
            is_inside, began = True, process_time()
            try:
                return method(*args, **kwargs)
            finally:
                is_inside = False
                seconds[0] += process_time() - began

        return call

    with ExitStack() as stack:
        for cls in {type(env), type(getattr(env, "unwrapped", env))}:
            for name in "reset", "step":
                stack.enter_context(patch.object(cls, name, timed(getattr(cls, name))))
        yield seconds


def fit(estimator, env):
    """Fit the estimator, and return what that cost and what the fit says of itself."""
    with warnings.catch_warnings(record=True) as caught, timing(env) as inside:
        warnings.simplefilter("always")
        began = process_time()
        estimator.fit(env)
        row = {"seconds": process_time() - began, "env_seconds": inside[0]}
    report = estimator.report_
    row |= {
        "steps": estimator.n_steps_,
        "warned": any(x.category.__name__ == "ConvergenceWarning" for x in caught),
        "codes": [x.code for x in report.findings],
        "findings": [x.message for x in report.findings],
        "estimate": report.mean_return,
        "interval": report.interval,
        "n_episodes": report.n_episodes,
        "verdict": report.target,
        "best_estimator": " ".join(repr(getattr(estimator, "best_estimator_", estimator)).split()),
    }
    if hasattr(estimator, "tracked_"):
        row["tracked"] = estimator.tracked_
    return row


def judge(policy, task):
    """Return how the fitted policy does on the task's fixed episodes."""
    returns = np.asarray(task.returns(policy), float)
    mean, (low, high) = float(returns.mean()), interval_of(returns[:20])
    row = {"mean": mean, "width_of_20": high - low}
    if task.reference:
        reference = task.reference()
        best, nothing, threshold = reference.best, reference.nothing, reference.threshold
        row |= {
            "solved": bool(mean >= threshold),
            # In tolerances: 0 is as good as the reference, and up to 1 is solved.
            "shortfall": (best - mean) / (best - threshold or 1e-12),
            "progress": (mean - nothing) / (best - nothing) if best != nothing else np.nan,
            "reference": asdict(reference),
        }
    if task.details:
        row |= task.details(policy, returns)
    return row


def plain(value):
    """Return what JSON can hold in the place of a value that it cannot."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def line_of(suite, task, seed):
    """Fit once, and return the row as a line of JSON. An exception becomes the row's ``error``."""
    row = {"suite": suite, "task": task.name, "budget": task.total_steps, "seed": seed}
    row["sklpg"] = sklpg.__version__
    try:
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            auto = sklpg.AutoPolicy(total_steps=task.total_steps, random_state=seed, **task.options)
            row |= fit(auto, task.make_env())
            row |= judge(auto, task)
    except Exception as error:
        row |= {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
        if task.reference:
            row["solved"] = False
    return json.dumps(row, default=plain, skipkeys=True)


def fits_in(path):
    """Return the last row of each suite, task, budget and seed."""
    return {(x["suite"], x["task"], x["budget"], x["seed"]): x for x in read(path)}


def run(path, suites, seeds=(0,), only=(), first=None, jobs=-1, steps=None, retry=False):
    """Append a row for each fit that the file lacks."""
    done = {key for key, row in fits_in(path).items() if not (retry and "error" in row)}
    tasks = []
    for suite in dict.fromkeys(suites):
        chosen = (x for x in SUITES[suite]() if not only or any(part in x.name for part in only))
        for task in islice(chosen, first):
            tasks.append((suite, replace(task, total_steps=steps or task.total_steps)))
    left = [
        (suite, task, seed)
        for seed in dict.fromkeys(seeds)
        for suite, task in tasks
        if (suite, task.name, task.total_steps, seed) not in done
    ]
    print(f"{len(left)} fits to run, of {len(tasks)} tasks, with {Path(sklpg.__file__).parent}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file, parallel_config("loky", inner_max_num_threads=1):
        if file.tell() and not path.read_bytes().endswith(b"\n"):  # A run was cut off in a row.
            print(file=file)
        in_parallel = Parallel(jobs, batch_size=1, return_as="generator_unordered")
        for i, line in enumerate(in_parallel(delayed(line_of)(*job) for job in left), 1):
            print(line, file=file, flush=True)
            row = json.loads(line)
            outcome = row.get("error") or (
                f"return {row['mean']:.5g}, shortfall {median([row], 'shortfall', '.2f')}, "
                f"{row['seconds']:.1f} s"
            )
            print(f"{i}/{len(left)} {row['task']}, seed {row['seed']}: {outcome}", flush=True)


def interval_of(values):
    """Return Student's 95% interval of the mean."""
    if len(values) < 2:
        return -np.inf, np.inf
    radius = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5
    return float(np.mean(values) - radius), float(np.mean(values) + radius)


def gain_of(a, b):
    """Return how much better row ``b`` is than row ``a``, on the scale that `GAIN` describes."""
    a_broke, b_broke = ("error" in x or not np.isfinite(x["mean"]) for x in (a, b))
    if a_broke or b_broke:
        return MOST_GAIN * (int(a_broke) - int(b_broke))
    if "shortfall" in a and "shortfall" in b:
        gain = np.arcsinh(a["shortfall"]) - np.arcsinh(b["shortfall"])
    else:
        gain = 2 * (b["mean"] - a["mean"]) / (abs(a["mean"]) + abs(b["mean"]) or 1)
    return float(np.clip(gain, -MOST_GAIN, MOST_GAIN))


def values(rows, name):
    return [row[name] for row in rows if name in row]


def median(rows, name, style):
    return format(np.median(found), style) if (found := values(rows, name)) else "-"


def count(rows, name):
    return f"{sum(found)}/{len(found)}" if (found := values(rows, name)) else "-"


def by_suite(keys):
    """Group the keys of fits by suite, and then by task and budget, with numbers in order."""
    suites = defaultdict(lambda: defaultdict(list))
    for key in sorted(keys, key=lambda x: (x[0], x[1].rstrip("0123456789"), len(x[1]), x)):
        suites[key[0]][key[1:3]].append(key)
    return suites


def print_table(header, lines):
    cells = [[str(x) for x in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for line in cells:
        print("  ".join(x.ljust(width) for x, width in zip(line, widths)).rstrip())


def totals_of(rows):
    """Say in a line how a suite went."""
    parts = [f"{len(rows)} fits"]
    flags = "solved", "harmed", "stable", "reference_stable"
    parts += [f"{x.replace('_', ' ')} {count(rows, x)}" for x in flags if values(rows, x)]
    if values(solved := [x for x in rows if x.get("solved")], "lasts"):
        parts.append(f"of the solved, last {count(solved, 'lasts')}")
    for name in "shortfall", "cost_ratio", "seconds", "env_seconds":
        if values(rows, name):
            parts.append(f"median {name.replace('_', ' ')} {median(rows, name, '.2f')}")
    claims = [(*x["interval"], x["mean"], 1e-9 * abs(x["mean"])) for x in rows if "mean" in x]
    holds = sum(low - slack <= mean <= high + slack for low, high, mean, slack in claims)
    finite = sum(np.isfinite(high - low) for low, high, *_ in claims)
    parts.append(f"interval holds {holds}/{len(claims)} ({finite} finite)")
    return ", ".join([*parts, f"errors {len(values(rows, 'error'))}"])


def show(path):
    """Print a line for each task, with medians over its seeds, and totals for each suite."""
    fits, totals = fits_in(path), []
    for suite, tasks in by_suite(fits).items():
        lines = []
        for (task, budget), keys in tasks.items():
            rows = [fits[key] for key in keys]
            notes = {code for codes in values(rows, "codes") for code in codes}
            notes |= {error.splitlines()[0][:80] for error in values(rows, "error")}
            line = [task, budget, count(rows, "solved"), median(rows, "mean", ".5g")]
            line += [median(values(rows, "reference"), "best", ".5g")]
            line += [median(rows, x, ".2f") for x in ("shortfall", "seconds", "env_seconds")]
            lines.append([*line, ", ".join(sorted(notes))])
        header = ["Steps", "Solved", "Return", "Reference", "Shortfall", "Seconds", "In env"]
        print_table([suite, *header, "Findings"], lines)
        print()
        totals.append(f"{suite}: {totals_of([fits[x] for keys in tasks.values() for x in keys])}")
    print("\n".join(totals))


def gain_in_words(gains):
    low, high = interval_of(gains)
    return f"{np.mean(gains):+.2f}" + f" ({low:+.2f} to {high:+.2f})" * (len(gains) > 1)


def compare(path_a, path_b):
    """Print how run B differs from run A, on the fits that both have."""
    fits_a, fits_b, totals = fits_in(path_a), fits_in(path_b), []

    def paired(keys):
        a, b = [fits_a[x] for x in keys], [fits_b[x] for x in keys]
        return a, b, list(map(gain_of, a, b))

    for suite, tasks in by_suite(fits_a.keys() & fits_b.keys()).items():
        lines, worse = [], []
        for (task, budget), keys in tasks.items():
            a, b, gains = paired(keys)
            line = [task, budget, f"{count(a, 'solved')} > {count(b, 'solved')}"]
            for name, style in ("mean", ".5g"), ("shortfall", ".2f"), ("seconds", ".1f"):
                line.append(f"{median(a, name, style)} > {median(b, name, style)}")
            lines.append([*line, gain_in_words(gains)])
            signs = {
                "solved less often": sum(values(b, "solved")) < sum(values(a, "solved")),
                "beyond noise": interval_of(gains)[1] < -1e-6,
                "error": len(values(b, "error")) > len(values(a, "error")),
            }
            reasons = [x for x in signs if signs[x]]
            if reasons or np.mean(gains) <= -NOTABLE:
                worse.append(f"{task} ({', '.join([f'{np.mean(gains):+.2f}', *reasons])})")
        header = ["Steps", "Solved", "Return", "Shortfall", "Seconds", "Gain"]
        print_table([f"{suite}, A > B", *header], lines)
        print()
        a, b, gains = paired([key for keys in tasks.values() for key in keys])
        low, high = interval_of(gains)
        verdict = "better" if low > 0 else "worse" if high < 0 else "within noise"
        timed = [(x["seconds"], y["seconds"]) for x, y in zip(a, b) if "seconds" in x.keys() & y]
        before, after = np.median(timed, axis=0) if timed else (np.nan, np.nan)
        totals += [
            f"{suite}: {len(gains)} pairs, solved {count(a, 'solved')} > {count(b, 'solved')}, "
            f"median seconds {before:.2f} > {after:.2f} (A/B {before / max(after, 1e-9):.2f}), "
            f"gain {gain_in_words(gains)}: {verdict}",
            f"  Got worse: {'; '.join(worse) or 'none'}",
        ]
    print("\n".join([GAIN, "", *totals]))
    if alone := len(fits_a.keys() ^ fits_b.keys()):
        print(f"{alone} fits are in only one of the runs, and were left out.")


def existing(name):
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"There is no file {name}.")
    return Path(name)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("run", help=run.__doc__).add_argument
    add("path", type=Path)
    add("suites", nargs="+", choices=SUITES, metavar="suite", help=", ".join(SUITES))
    add("--seeds", nargs="+", type=int, default=[0], help="the random states of the fits")
    add("--only", nargs="+", default=[], help="keep the tasks whose names hold any of these")
    add("--first", type=int, help="keep only so many tasks of each suite")
    add("--jobs", type=int, default=-1, help="fits at a time; by default one for each core")
    add("--steps", type=int, help="a budget in the place of each task's own")
    add("--retry", action="store_true", help="repeat the fits that raised an exception")
    actions.add_parser("show", help="Print a run.").add_argument("path", type=existing)
    add = actions.add_parser("compare", help=compare.__doc__).add_argument
    add("path_a", type=existing)
    add("path_b", type=existing)
    given = vars(parser.parse_args(arguments))
    {"run": run, "show": show, "compare": compare}[given.pop("action")](**given)


if __name__ == "__main__":
    main()
