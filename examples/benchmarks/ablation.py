"""Each model, proposer and rule of Dyna and AutoPolicy is taken out in turn.

Usage: python ablation.py [plants] [tasks] [penalty] [guards] [learners] [corners] [survival].
The tasks need dm-control.
"""

import sys
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import count, islice
from time import process_time
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import plants as suite
from bench import fit, judge
from common import report
from corners import RANGES, qualifies
from generated import Plant
from joblib import Parallel, delayed
from suites import SUITE, SuiteTask, old_plant, perturbed_plant

from sklpg import NPG, AutoPolicy, Dyna, evaluate
from sklpg._auto import (
    auto_policy,
    designs,
    finishing,
    forecast,
    on_compiled,
    on_model,
    portfolio,
    scheduler,
    training,
)
from sklpg._auto.campaign import Campaign
from sklpg._auto.regulator import Regulator
from sklpg._models import learned, narx, narx_fit, selection
from sklpg._models.clocks import Clocks
from sklpg._pathwise import windows
from sklpg.simulators import LQR

PLANTS, STEPS = range(100, 130), 1000
METHODS = {
    "Dyna": lambda hidden: Dyna(NPG(memory="pid" if hidden else None)),
    "AutoPolicy": lambda hidden: AutoPolicy(memory="auto" if hidden else None),
}


def measure(estimator, seed, penalty=1.0):
    """Fit on the plant as a plain environment, and hold the result against the truth."""
    row = fit(estimator.set_params(random_state=seed), Plant(seed, penalty).as_env())
    return row | judge(estimator, old_plant(seed))


def without_rows(is_left_out):
    rows = [row for row in portfolio.portfolio() if not is_left_out(row)]
    return patch.object(portfolio, "portfolio", lambda: rows)


def named(name, where):
    return lambda row: (type(row.estimator).__name__, row.where) == (name, where)


def is_linear(name, where):
    def is_plain(estimator):
        return estimator.features == "linear" and estimator.memory is None

    return lambda row: named(name, where)(row) and is_plain(row.estimator)


def replacing(module, name, value):
    return lambda: patch.object(module, name, value)


def keeping_all_sums():
    patches = (
        patch.object(x, "with_fewest_sums", lambda _, full, *rest: full)
        for x in (on_model, finishing)
    )
    return all_of(*patches)


def leaving_divergence_unchecked():
    modules = finishing, on_compiled
    return all_of(*(patch.object(x, "bounded", lambda _, winner, *rest: winner) for x in modules))


def without_short_runs():
    return all_of(*(patch.object(x, "_MOST_GROWTH", np.inf) for x in (designs, training)))


@contextmanager
def all_of(*contexts):
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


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
    "the choice of sums": keeping_all_sums,
    "real episodes in a forecast": replacing(forecast, "_correct", lambda *_: None),
    "the penalty for failing": replacing(training, "failure_penalty", lambda *_: 0.0),
    "the networks": replacing(learned, "FEWEST_STEPS", np.inf),
    "rounds with noise": replacing(scheduler, "practise", lambda *_: None),
    "windows that go on": replacing(windows, "_GOING_ON", 0.0),
    "clocks": replacing(Clocks, "of", lambda *_: None),
    "seeking new states": replacing(Campaign, "should_explore", lambda _: False),
    "CMAES on the model": in_the_portfolio(named("CMAES", "model")),
    "RBF features on the model": in_the_portfolio(has_features("model")),
    "SARSA": in_the_portfolio(named("SARSA", "task")),
    "leaving out runaways": replacing(learned, "without_runaways", lambda log: log),
    "short runs first": without_short_runs,
    "a floor under the residuals": replacing(narx_fit, "_EXACT", 1e-12),
    "a regulator's bar for networks": replacing(selection, "_ON_A_REGULATOR", 2.0),
    "the price of computing": replacing(scheduler, "_PRICE", 0.0),
    "NPG on the model": in_the_portfolio(is_linear("NPG", "model")),
    "NPG from the start": in_the_portfolio(is_linear("NPG", "task")),
    "NPG from the leader": in_the_portfolio(named("NPG", "leader")),
    "CMAES from the start": in_the_portfolio(named("CMAES", "task")),
    "CMAES from the leader": in_the_portfolio(named("CMAES", "leader")),
    "the margin on the gain": replacing(narx, "_MARGIN", 1.0),
    "the corners": replacing(narx.Narx, "at_the_corners", lambda model, *_: model),
    "the check for divergence": leaving_divergence_unchecked,
    "NPG with memory": in_the_portfolio(lambda row: row.where == "task" and row.estimator.memory),
    "NPG with features": in_the_portfolio(has_features("task")),
    "the regulator": replacing(Regulator, "is_due", lambda *_: False),
}
ON_PLANTS = list(RULES)[:3]
# Rules that the generated plants seldom call on: a task, its budget, its seeds, and the rules.
ON_TASKS = [
    ("cartpole-swingup", 12_500, 1, ["the networks", "rounds with noise", "windows that go on"]),
    ("reacher-easy", 12_500, 1, ["the networks", "rounds with noise"]),
    ("Office", 5000, 1, ["the networks", "clocks"]),
    ("Pendulum-v1", 900, 3, ["RBF features on the model"]),
    ("InvertedDoublePendulum-v5", 900, 3, ["CMAES on the model"]),
    ("Acrobot-v1", 1000, 3, ["seeking new states"]),
    ("MountainCarContinuous-v0", 900, 3, ["seeking new states"]),
    ("FrozenLake-v1", 100_000, 3, ["SARSA"]),
]
GUARDS = [
    ("unstable LQR", 600, 3, ["leaving out runaways", "short runs first"]),
    ("very unstable LQR", 600, 3, ["leaving out runaways"]),
    ("noise-free LQR", 300, 3, ["a floor under the residuals"]),
    ("FourTanks", 4000, 2, ["a regulator's bar for networks"]),
    ("FrozenLake-v1", 5000, 3, ["NPG on the model"]),
    ("Acrobot-v1, in 10 seconds", 1_000_000, 3, ["the price of computing"]),
    ("Pendulum-v1, no model", 100_000, 2, ["NPG with features"]),
    ("Reacher-v5, no model", 100_000, 1, ["NPG with features"]),
]
LQRS = {
    "unstable LQR": ([[1.25, 0.2], [0, 1.1]], [[0.2], [0.5]], 0.02, 60),
    "very unstable LQR": ([[1.5, 0.3], [0, 1.2]], np.eye(2), 0.02, 60),
    "noise-free LQR": (np.diag([0.95, 1.02]), np.diag([1, 0.5]), 0.0, 15),
}
LEARNERS = [f"{x} from the {start}" for x in ("NPG", "CMAES") for start in ("start", "leader")]


def without_a_model():
    return patch.object(auto_policy, "can_be_modelled", lambda *_: False)


def on_a_plant(rule, seed):
    auto = METHODS["AutoPolicy"](Plant(seed).hides_state).set_params(total_steps=STEPS)
    with RULES[rule]():
        row = measure(auto, seed)
    terms = auto.coef_.shape[1] if auto.best_estimator_.features == "linear" else np.nan
    return row | {"terms": terms}


def change_in(losses, whole):
    gaps = losses - whole
    return f"{gaps.mean():+.2f} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.2f}" * bool(gaps.any())


def losses_of(fits):
    return np.log1p([max(x["shortfall"], 0) for x in fits])


def plants():
    rows, whole = [], None
    for rule in ON_PLANTS:
        fits = Parallel(-1)(delayed(on_a_plant)(rule, seed) for seed in PLANTS)
        whole = losses_of(fits) if whole is None else whole
        counts = (sum(x[name] for x in fits) for name in ("solved", "harmed"))
        terms = f"{np.nanmean([x['terms'] for x in fits]):.1f}"
        rows.append([rule, *counts, change_in(losses_of(fits), whole), terms])
    report("ablation", ["Without", "Solved", "Harmed", "Loss", "Mean number of terms"], rows)


def on_the_task_alone(rule, seed):
    auto = METHODS["AutoPolicy"](Plant(seed).hides_state).set_params(total_steps=60_000)
    with RULES[rule](), without_a_model():
        return measure(auto, seed)


def learners():
    """The estimators that learn on the real task, with the models switched off."""
    rows, whole = [], None
    for rule in "nothing", *LEARNERS, "NPG with memory":
        fits = Parallel(-1)(delayed(on_the_task_alone)(rule, seed) for seed in PLANTS[:10])
        whole = losses_of(fits) if whole is None else whole
        rows.append([rule, sum(x["solved"] for x in fits), change_in(losses_of(fits), whole)])
    report("ablation_learners", ["Without", "Solved", "Loss"], rows)


def at_the_corners(rule, seed):
    task = perturbed_plant(seed, RANGES)
    auto = AutoPolicy(total_steps=3000, random_state=seed, **task.options)
    with RULES[rule]():
        fit(auto, task.make_env())
    row = judge(auto, task)
    return row["stable"], row["cost_ratio"]


def corners():
    """The rules for a fit on `Perturb`."""
    rows, seeds = [], list(islice(filter(qualifies, count(100)), 8))
    for rule in "nothing", "the margin on the gain", "the corners", "the check for divergence":
        stable, ratios = np.transpose(Parallel(-1)(delayed(at_the_corners)(rule, x) for x in seeds))
        rows.append([rule, f"{stable.sum():.0f} of {len(seeds)}", f"{np.median(ratios):.2f}"])
    report("ablation_corners", ["Without", "Stable at all corners", "Median cost ratio"], rows)


def on_a_task(task, n_steps, rule, seed):
    warnings.simplefilter("ignore")
    task, _, variant = task.partition(", ")
    if plant := getattr(suite, task, None):
        env = plant().as_env()
    elif task in LQRS:
        A, B, noise, length = LQRS[task]
        env = LQR(A, B, initial_std=0.3, noise_std=noise, max_action=5, max_episode_steps=length)
        env = env.as_env()
    else:
        env = SuiteTask(task) if task in SUITE else gym.make(task)
    auto = AutoPolicy(
        total_steps=n_steps,
        memory="auto" if plant in suite.HIDDEN else None,
        max_time=10 if variant == "in 10 seconds" else None,
        random_state=200 + seed,
    )
    with RULES[rule](), without_a_model() if variant == "no model" else nullcontext():
        auto.fit(env)
    return f"{evaluate(auto, env, n_episodes=10 if task in SUITE else 50).mean:.4g}"


def table_of_tasks(name, tasks):
    jobs = [
        (task, n_steps, rule, seed)
        for task, n_steps, n_seeds, rules in tasks
        for rule in ["nothing", *rules]
        for seed in range(n_seeds)
    ]
    returns = {}
    for job, x in zip(jobs, Parallel(-1, batch_size=1)(delayed(on_a_task)(*x) for x in jobs)):
        returns.setdefault((job[0], job[2]), []).append(x)
    rows = [
        [rule, task, f"{n_steps:,}", *(", ".join(returns[task, x]) for x in ("nothing", rule))]
        for task, n_steps, _, rules in tasks
        for rule in rules
    ]
    report(name, ["Rule", "Task", "Steps", "With it", "Without it"], rows)


def tasks():
    table_of_tasks("ablation_tasks", ON_TASKS)


def guards():
    table_of_tasks("ablation_guards", GUARDS)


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
    row = [*(shortfalls <= 1).sum(axis=1), change_in(*np.log1p(shortfalls.clip(0))[::-1])]
    report("ablation_penalty", ["Solved with the rule", "Solved without it", "Loss"], [row])


def survives(rule, seed):
    """Whether it lasts 95% of an episode, and the fit's seconds. Each step is rewarded with 1."""
    warnings.simplefilter("ignore")
    env = gym.wrappers.TransformReward(Plant(seed).as_env(), lambda _: 1.0)
    target, began = 0.95 * Plant(seed).horizon, process_time()
    with RULES[rule]():
        auto = AutoPolicy(target_return=target, max_time=30, random_state=seed).fit(env)
    seconds = process_time() - began
    return evaluate(auto, env, n_episodes=30).mean >= target, seconds


def survival():
    """On unstable plants that can fail, and whose whole state is observed."""
    drawn = (x for x in map(Plant, count(100)) if x.kind == "unstable" and x.limit < np.inf)
    seeds, rows = [x.seed for x in islice((x for x in drawn if not x.hides_state), 20)], []
    for rule in "nothing", "the regulator":
        held, seconds = np.transpose(Parallel(-1)(delayed(survives)(rule, x) for x in seeds))
        rows.append([rule, f"{held.sum():.0f} of {len(seeds)}", f"{np.median(seconds):.1f}"])
    report("ablation_survival", ["Without", "Held", "Median seconds"], rows)


if __name__ == "__main__":
    for part in plants, tasks, penalty, guards, learners, corners, survival:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
