"""All estimators with their defaults, in the race to each classic task's threshold."""

from common import CLASSIC, report
from joblib import Parallel, delayed
from race import race_ours, summary

from sklpg import all_estimators

SEEDS, CAP = range(100, 103), 3.0
NEEDS_RBF = "Pendulum-v1", "MountainCar-v0"


def cell(name, task):
    settings = {"features": "rbf"} if task in NEEDS_RBF or name == "SARSA" else {}
    try:
        results = [race_ours(name, settings, task, seed, CAP, False, 0.02, 1.4) for seed in SEEDS]
    except ValueError as error:
        if type(error).__name__ != "UnsupportedTask":
            raise
        return "refuses"
    return summary(results) if any(result.solved for result in results) else f"0/{len(SEEDS)}"


def main():
    names = [name for name, _ in all_estimators()]
    cells = iter(Parallel(2)(delayed(cell)(name, task) for name in names for task in CLASSIC))
    rows = [[name, *(next(cells) for _ in CLASSIC)] for name in names]
    report("every_estimator", ["Estimator", *CLASSIC], rows)


if __name__ == "__main__":
    main()
