"""Each model, proposer and rule of Dyna and AutoPolicy is taken out in turn.

Usage: python ablation.py [plants] [tasks] [penalty]. The tasks need dm-control.
"""

import sys
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import plants as suite
from common import report
from control_suite import SUITE, SuiteTask
from fresh_plants import METHODS, measure
from generated import Plant
from joblib import Parallel, delayed

from sklpg import AutoPolicy, evaluate
from sklpg._auto import forecast, on_model, portfolio, scheduler, training
from sklpg._auto.campaign import Campaign
from sklpg._models import learned, selection
from sklpg._models.clocks import Clocks
from sklpg._pathwise import windows

PLANTS, STEPS = range(100, 130), 1000


def without_rows(is_left_out):
    rows = [row for row in portfolio.portfolio() if not is_left_out(row)]
    return patch.object(portfolio, "portfolio", lambda: rows)


def named(name, where):
    return lambda row: (type(row.estimator).__name__, row.where) == (name, where)


def has_a_long_memory(row):
    return bool(getattr(row.estimator.memory, "n_actions", 0))


def replacing(module, name, value):
    return lambda: patch.object(module, name, value)


def in_the_portfolio(is_left_out):
    return lambda: without_rows(is_left_out)


def has_features(where):
    return lambda row: (
        row.where == where
        and isinstance(row.estimator.features, str)
        and (row.estimator.features != "linear")
    )


RULES = {
    "nothing": nullcontext,
    "the linear model": replacing(selection, "_WORTH_THE_GRADIENTS", 0),
    "SVG": in_the_portfolio(named("SVG", "model")),
    "SVG's long memory": in_the_portfolio(has_a_long_memory),
    "the choice of sums": replacing(on_model, "with_fewest_sums", lambda _, full: full),
    "real episodes in a forecast": replacing(forecast, "_correct", lambda *_: None),
    "the penalty for failing": replacing(training, "failure_penalty", lambda *_: 0.0),
    "the networks": replacing(learned, "FEWEST_STEPS", np.inf),
    "rounds with noise": replacing(scheduler, "practise", lambda *_: None),
    "windows that go on": replacing(windows, "_GOING_ON", 0.0),
    "clocks": replacing(Clocks, "of", lambda *_: None),
    "the regression's memory": replacing(selection, "_MOST_COMPONENTS", 0),
    "seeking new states": replacing(Campaign, "should_explore", lambda _: False),
    "CMAES on the model": in_the_portfolio(named("CMAES", "model")),
    "RBF features on the model": in_the_portfolio(has_features("model")),
    "SARSA": in_the_portfolio(named("SARSA", "task")),
}
ON_PLANTS = list(RULES)[:6]
# Rules that the generated plants seldom call on: a task, its budget, its seeds, and the rules.
ON_TASKS = [
    ("cartpole-swingup", 12_500, 1, ["the networks", "rounds with noise", "windows that go on"]),
    ("reacher-easy", 12_500, 1, ["the networks", "rounds with noise"]),
    ("Office", 5000, 1, ["the networks", "clocks"]),
    ("Servo", 3000, 2, ["the regression's memory"]),
    ("Pendulum-v1, no speed", 3000, 2, ["the regression's memory"]),
    ("Pendulum-v1", 900, 3, ["RBF features on the model"]),
    ("InvertedDoublePendulum-v5", 900, 3, ["CMAES on the model"]),
    ("Acrobot-v1", 1000, 3, ["seeking new states"]),
    ("MountainCarContinuous-v0", 900, 3, ["seeking new states"]),
    ("FrozenLake-v1", 100_000, 3, ["SARSA"]),
]


def on_a_plant(rule, seed):
    auto = METHODS["AutoPolicy"](Plant(seed).hides_state).set_params(total_steps=STEPS)
    with RULES[rule]():
        row = measure(auto, seed)
    terms = auto.coef_.shape[1] if auto.best_estimator_.features == "linear" else np.nan
    return row | {"terms": terms}


def plants():
    rows, whole = [], None
    for rule in ON_PLANTS:
        fits = Parallel(-1)(delayed(on_a_plant)(rule, seed) for seed in PLANTS)
        losses = np.log1p([max(x["shortfall"], 0) for x in fits])
        gaps = losses - (whole := losses if whole is None else whole)
        change = f"{gaps.mean():+.2f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.2f}"
        counts = (sum(x[name] for x in fits) for name in ("solved", "harmed"))
        terms = f"{np.nanmean([x['terms'] for x in fits]):.1f}"
        rows.append([rule, *counts, change * bool(gaps.any()), terms])
    report("ablation", ["Without", "Solved", "Harmed", "Loss", "Mean number of terms"], rows)


def on_a_task(task, n_steps, rule, seed):
    warnings.simplefilter("ignore")
    if plant := getattr(suite, task, None):
        env = plant().as_env()
    elif task.endswith("no speed"):
        space = gym.spaces.Box(-1, 1, (2,))
        env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], space)
    else:
        env = SuiteTask(task) if task in SUITE else gym.make(task)
    memory = "auto" if plant in suite.HIDDEN or task.endswith("no speed") else None
    with RULES[rule]():
        auto = AutoPolicy(total_steps=n_steps, memory=memory, random_state=200 + seed).fit(env)
    return f"{evaluate(auto, env, n_episodes=10 if task in SUITE else 50).mean:.4g}"


def tasks():
    jobs = [
        (task, n_steps, rule, seed)
        for task, n_steps, n_seeds, rules in ON_TASKS
        for rule in ["nothing", *rules]
        for seed in range(n_seeds)
    ]
    returns = {}
    for job, x in zip(jobs, Parallel(-1, batch_size=1)(delayed(on_a_task)(*x) for x in jobs)):
        returns.setdefault((job[0], job[2]), []).append(x)
    rows = [
        [rule, task, f"{n_steps:,}", *(", ".join(returns[task, x]) for x in ("nothing", rule))]
        for task, n_steps, _, rules in ON_TASKS
        for rule in rules
    ]
    report("ablation_tasks", ["Rule", "Task", "Steps", "With it", "Without it"], rows)


def with_a_small_penalty(rule, seed):
    estimator = METHODS["Dyna"](Plant(seed).hides_state).set_params(total_steps=STEPS)
    with RULES[rule]():
        return measure(estimator, seed, penalty=0.01)["shortfall"]


def penalty():
    """On plants whose own penalty for failing is too small. They are measured with the full one."""
    drawn = map(Plant, range(100, 400))
    seeds = [x.seed for x in drawn if x.limit < np.inf and x.reward != "bounded"][:30]
    rules = "nothing", "the penalty for failing"
    jobs = (delayed(with_a_small_penalty)(rule, seed) for rule in rules for seed in seeds)
    shortfalls = np.reshape(Parallel(-1)(jobs), (2, -1))
    gaps = np.diff(np.log1p(shortfalls.clip(0)), axis=0)[0]
    change = f"{gaps.mean():+.2f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.2f}"
    row = [*(shortfalls <= 1).sum(axis=1), change]
    report("ablation_penalty", ["Solved with the rule", "Solved without it", "Loss"], [row])


if __name__ == "__main__":
    for part in plants, tasks, penalty:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
