"""The gaits that AutoPolicy finds in three million steps, by id, on three seeds."""

import warnings

from common import report
from joblib import Parallel, delayed

from sklpg import AutoPolicy

SEEDS = range(100, 103)
# A fit stops once it has confirmed the second figure, which leaves room for the score's noise.
GOALS = {"Hopper-v5": (3000, 3100), "HalfCheetah-v5": (4500, 4550), "Swimmer-v5": (350, 352)}


def result(task, seed):
    """The score on unseen episodes, and the steps taken."""
    warnings.simplefilter("ignore")
    auto = AutoPolicy(total_steps=3_000_000, target_return=GOALS[task][1], random_state=seed)
    score = auto.fit(task).score(task)
    print(task, seed, score, auto.leaderboard_, flush=True)
    return score, auto.n_steps_


def is_settled(runs, goal):
    """If two seeds are on one side of the goal, so is the median of three."""
    return len({score >= goal for score, _ in runs}) == 1


if __name__ == "__main__":
    runs = {task: [] for task in GOALS}
    for seeds in SEEDS[:2], SEEDS[2:]:
        left = [task for task in GOALS if not is_settled(runs[task], GOALS[task][0])]
        jobs = [(task, seed) for task in left for seed in seeds]
        for (task, _), run in zip(
            jobs, Parallel(-1, batch_size=1)(delayed(result)(*x) for x in jobs)
        ):
            runs[task].append(run)
    rows = [
        [
            f"{task}, {GOALS[task][0]}",
            ", ".join(f"{x:.0f} after {n / 1e6:.1f}M" for x, n in runs[task]),
        ]
        for task in GOALS
    ]
    report("gaits", ["Task, goal", "Each seed's return and steps"], rows, save=False)
