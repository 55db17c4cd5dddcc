"""Each rule of Dyna and AutoPolicy that has no source is taken out in turn.

Usage: python ablation.py [model] [penalty] [curiosity] [portfolio]
"""

import sys
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from common import report
from fresh_plants import METHODS, measure
from generated import Plant
from joblib import Parallel, delayed

from sklpg import AutoPolicy, evaluate, simulators
from sklpg._auto import forecast, on_model, portfolio
from sklpg._auto.campaign import Campaign
from sklpg._models import selection

PLANTS, STEPS, SEEDS = range(100, 130), 1000, range(100, 103)
CLASSIC = {"CartPole-v1": "linear", "Pendulum-v1": "rbf"}


def without_rows(is_left_out):
    rows = [row for row in portfolio.portfolio() if not is_left_out(row)]
    return patch.object(portfolio, "portfolio", lambda: rows)


def named(name, where):
    return lambda row: (type(row.estimator).__name__, row.where) == (name, where)


def has_a_long_memory(row):
    return bool(getattr(row.estimator.memory, "n_actions", 0))


def replacing(module, name, value):
    return lambda: patch.object(module, name, value)


RULES = {
    ("Dyna", "nothing"): nullcontext,
    ("Dyna", "the linear model"): replacing(selection, "_WORTH_THE_GRADIENTS", 0),
    ("Dyna", "starts in mid-episode"): replacing(on_model, "_ANYWHERE", 0.0),
    ("Dyna", "the penalty for failing"): replacing(on_model, "failure_penalty", lambda *_: 0.0),
    ("Dyna", "real episodes in a forecast"): replacing(forecast, "_correct", lambda *_: None),
    ("AutoPolicy", "nothing"): nullcontext,
    ("AutoPolicy", "SVG"): lambda: without_rows(named("SVG", "model")),
    ("AutoPolicy", "SVG's long memory"): lambda: without_rows(has_a_long_memory),
}
ROWS = {("FrozenLake-v1", 0.6, "SARSA"): named("SARSA", "task")}


def on_a_plant(rule, seed):
    with RULES[rule]():
        return measure(
            METHODS[rule[0]](Plant(seed).hides_state).set_params(total_steps=STEPS), seed
        )


def on_a_classic_task(rule, task, seed):
    warnings.simplefilter("ignore")
    estimator = METHODS[rule[0]](False).set_params(total_steps=STEPS, random_state=seed)
    if rule[0] == "Dyna":
        estimator.set_params(estimator__features=CLASSIC[task])
    with RULES[rule]():
        estimator.fit(gym.make(task))
    return evaluate(estimator, getattr(simulators, task[:-3])(), n_episodes=200).mean


def model():
    rows, whole = [], {}
    for rule in RULES:
        fits = Parallel(-1)(delayed(on_a_plant)(rule, seed) for seed in PLANTS)
        losses = np.log1p([max(x["shortfall"], 0) for x in fits])
        gaps = losses - whole.setdefault(rule[0], losses)
        change = f"{gaps.mean():+.2f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.2f}"
        jobs = (delayed(on_a_classic_task)(rule, task, seed) for task in CLASSIC for seed in SEEDS)
        returns = np.reshape(Parallel(-1)(jobs), (len(CLASSIC), -1)).mean(axis=1)
        counts = (sum(x[name] for x in fits) for name in ("solved", "harmed"))
        rows.append([*rule, *counts, change * bool(gaps.any()), *(f"{x:.0f}" for x in returns)])
        print(rows[-1], flush=True)
    report("ablation", ["Estimator", "Without", "Solved", "Harmed", "Loss", *CLASSIC], rows)


def with_a_small_penalty(rule, seed):
    estimator = METHODS["Dyna"](Plant(seed).hides_state).set_params(total_steps=STEPS)
    with RULES["Dyna", rule]():
        return measure(estimator, seed, penalty=0.01)["shortfall"]


def penalty():
    """On plants whose own penalty for failing is too small. They are measured with the full one."""
    plants = map(Plant, range(100, 400))
    seeds = [x.seed for x in plants if x.limit < np.inf and x.reward != "bounded"][:30]
    rules = "nothing", "the penalty for failing"
    jobs = (delayed(with_a_small_penalty)(rule, seed) for rule in rules for seed in seeds)
    shortfalls = np.reshape(Parallel(-1)(jobs), (2, -1))
    gaps = np.diff(np.log1p(shortfalls.clip(0)), axis=0)[0]
    change = f"{gaps.mean():+.2f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.2f}"
    row = [*(shortfalls <= 1).sum(axis=1), change]
    report("ablation_penalty", ["Solved with the rule", "Solved without it", "Loss"], [row])


def with_a_sparse_reward(task, is_curious, seed):
    warnings.simplefilter("ignore")
    with nullcontext() if is_curious else patch.object(Campaign, "should_explore", lambda _: False):
        auto = AutoPolicy(total_steps=2000, random_state=seed).fit(gym.make(task))
    return f"{evaluate(auto, getattr(simulators, task[:-3])(), n_episodes=200).mean:.0f}"


def curiosity():
    rows = []
    for task in "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0":
        jobs = (delayed(with_a_sparse_reward)(task, x, seed) for x in (1, 0) for seed in SEEDS)
        returns = Parallel(-1)(jobs)
        rows.append([task, ", ".join(returns[:3]), ", ".join(returns[3:])])
    report("ablation_curiosity", ["Task", "With it", "Without it"], rows)


def with_a_large_budget(row, is_left_out, seed):
    warnings.simplefilter("ignore")
    with without_rows(ROWS[row]) if is_left_out else nullcontext():
        auto = AutoPolicy(total_steps=150_000, target_return=row[1], random_state=seed).fit(row[0])
    return f"{evaluate(auto, row[0], n_episodes=100).mean:.3g}"


def rows_of_the_portfolio():
    rows = []
    for row in ROWS:
        jobs = (delayed(with_a_large_budget)(row, x, seed) for x in (0, 1) for seed in SEEDS)
        returns = Parallel(-1)(jobs)
        rows.append([row[0], row[2], ", ".join(returns[:3]), ", ".join(returns[3:])])
    report("ablation_portfolio", ["Task", "Row", "With it", "Without it"], rows)


if __name__ == "__main__":
    parts = {
        "model": model,
        "penalty": penalty,
        "curiosity": curiosity,
        "portfolio": rows_of_the_portfolio,
    }
    for name, part in parts.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            part()
