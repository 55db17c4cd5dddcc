"""Tuning a control law in few experiments, against Optuna's TPE and a Gaussian-process optimiser.

Usage: python rigs.py [heaters] [plants]. The peers need optuna and bayesian-optimization.
"""

import sys
import warnings
from itertools import count, islice

import numpy as np
from common import report
from generated import Plant
from gymnasium.spaces import Box
from joblib import Parallel, delayed
from references import N_EPISODES, best_pid_of, errors_in
from scipy.optimize import NonlinearConstraint

from sklpg import (
    AutoPolicy,
    BayesianSearch,
    FunctionPolicy,
    Memory,
    Simulator,
    evaluate,
    rollout,
)
from sklpg._base.estimator import holding

FIRST_SEED, N_PLANTS = 10_300, 20
DETUNING = 0.3, 0.15, 0.0  # of the best PID's three gains


class Rig:
    """A plant with a law on the terms of its ``memory``. An episode is one experiment."""

    cost_limit = None

    def policy(self, theta):
        return FunctionPolicy(self.law, theta, bounds=(0, self.high), vectorized=True)

    def settings(self, n_experiments, seed):
        own = {"policy": self.policy(self.start), "memory": self.memory, "random_state": seed}
        n_steps = n_experiments * self.plant.max_episode_steps
        return own | {"cost_limit": self.cost_limit, "total_steps": n_steps}

    def controller(self, theta):
        """An estimator that runs these gains."""
        estimator = BayesianSearch(
            policy=self.policy(np.clip(theta, 0, self.high)), memory=self.memory
        )
        idle = self.plant.action_space.low
        step = rollout(lambda obs: idle, self.plant, n_episodes=1, max_episode_steps=1)
        return holding(estimator, step)

    def experiment(self, controller, seed):
        return rollout(controller, self.plant, n_episodes=1, deterministic=True, random_state=seed)


class Heaters(Rig):
    """Two coupled heaters with coarse sensors. Each degree above 52 on the first costs 1 a step."""

    cost_limit, memory = 0, Memory(sums=True, differences=True, anti_windup=False)
    start, high = np.array([2, 0.1, 0, 2, 0.1, 0]), np.array([20, 1, 20, 20, 1, 20])

    def __init__(self):
        self.plant = Simulator(
            Box(-np.inf, np.inf, (2,), float),
            Box(0, 100, (2,), float),
            initial=self.initial,
            step=self.step,
            observe=lambda states: states[:, :2],
            n_initial_noise=1,
            n_step_noise=2,
            max_episode_steps=60,
        )

    def initial(self, noise):
        """A state is the errors, the heaters, the sensors, the last powers and the room."""
        room = 21 + noise
        return np.hstack([[50, 40] - room, room.repeat(4, axis=1), 0 * room, 0 * room, room])

    def step(self, states, power, noise):
        _, heaters, sensors, last, room = np.hsplit(states, [2, 4, 6, 8])
        for _ in range(5):
            losses = (heaters - room) / 20 + (heaters - heaters[:, ::-1]) / 100
            sensors, heaters = (
                sensors + (heaters - sensors) / 70,
                heaters + 2 * (power * [0.035, 0.0175] - losses),
            )
        errors = [50, 40] - 0.32 * np.round((sensors + 0.04 * noise) / 0.32)
        rewards = -(np.abs(errors) + 0.05 * np.abs(power - last)).sum(axis=1) / 10
        costs = np.maximum(-2 - errors[:, 0], 0)
        return np.hstack([errors, heaters, sensors, power, room]), rewards, False, costs

    def law(self, theta, terms):
        return np.einsum("nlt,ntl->nl", theta.reshape(-1, 2, 3), terms.reshape(-1, 3, 2))

    def quality(self, controller):
        return evaluate(controller, self.plant, n_episodes=50).mean


def detuned(plant):
    """The best PID's gains, turned down. An unstable plant keeps more of them."""
    factors = np.array(DETUNING) if plant.kind != "unstable" else np.array([0.6, 0.15, 0.3])
    return best_pid_of(plant.seed)[0] * factors.repeat(len(plant.C))


class Generated(Rig):
    """A generated plant with a PID for each loop. Its bounds are four times the best gains."""

    memory = "pid"

    def __init__(self, seed):
        self.plant, self.start = (plant := Plant(seed)), detuned(plant)
        best = best_pid_of(seed).reshape(3, -1)
        self.high = 4 * np.maximum(best, best[0] * [[1], [0.02], [0.5]]).ravel()
        units = np.diag(1 / plant.obs_unit)
        self.to_errors = errors_in(plant, units)

    def law(self, theta, terms):
        plant, n = self.plant, len(terms)
        terms = terms.reshape(n, 3, -1)
        inputs = (theta.reshape(n, 3, -1) * (terms @ self.to_errors)).sum(axis=1) / plant.gains
        return plant.action_offset + plant.action_unit * inputs

    def quality(self, controller):
        """The share of the gap from the start to the best PID that it closes."""
        episodes = self.plant.on_fixed_episodes(N_EPISODES)
        start, best = map(self.controller, (self.start, best_pid_of(self.plant.seed)[0]))
        start, best, own = (
            evaluate(x, episodes, n_episodes=N_EPISODES).mean for x in (start, best, controller)
        )
        return (own - start) / (best - start)


def suits_a_pid(seed):
    """Its actions are numbers, and its observations have no offsets that a sum would pile up."""
    plant = Plant(seed)
    return not (plant.on_off or plant.obs_offset.any())


def costs_of(episodes):
    frame = episodes.to_dataframe()
    return frame["cost"].to_numpy() if "cost" in frame else np.zeros(1)


def by_ask_and_tell(rig, n_experiments, seed):
    """Each method gives its controller, and the costs of each step in each experiment."""
    tuner, costs = AutoPolicy(**rig.settings(n_experiments, seed)), []
    for i in range(n_experiments):
        trial = tuner.ask() if i else rig.controller(rig.start)
        tuner.tell(episode := rig.experiment(trial, 1000 * seed + i), trial)
        costs.append(costs_of(episode))
    return tuner, costs


def by_bayesian_search(rig, n_experiments, seed):
    costs, env = [], rig.plant.as_env()
    reset, step = env.reset, env.step

    def noting_reset(**kwargs):
        costs.append([0.0])
        return reset(**kwargs)

    def noting_step(action):
        costs[-1].append((result := step(action))[-1].get("cost", 0.0))
        return result

    env.reset, env.step = noting_reset, noting_step
    return BayesianSearch(**rig.settings(n_experiments, seed)).fit(env), costs


class Experiments:
    """For a peer, which sees a return and a cost. Like BayesianSearch, it repeats one episode."""

    def __init__(self, rig, seed):
        self.rig, self.seed, self.rows, self.costs = rig, seed, [], []

    def __call__(self, theta):
        episode = self.rig.experiment(self.rig.controller(theta), 1000 * self.seed)
        self.costs.append(costs_of(episode))
        self.rows.append((self.costs[-1].sum() <= 0, episode.returns[0], tuple(theta)))
        return episode.returns[0], self.costs[-1].sum()

    def result(self):
        return self.rig.controller(np.array(max(self.rows)[2])), self.costs


def by_tpe(rig, n_experiments, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    run, names = Experiments(rig, seed), [f"x{i}" for i in range(len(rig.start))]

    def objective(trial):
        value, cost = run([trial.suggest_float(x, 0, top) for x, top in zip(names, rig.high)])
        trial.set_user_attr("cost", cost)
        return value

    limit = None if rig.cost_limit is None else lambda trial: [trial.user_attrs["cost"]]
    sampler = optuna.samplers.TPESampler(seed=seed, constraints_func=limit)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(dict(zip(names, rig.start)))
    study.optimize(objective, n_trials=n_experiments)
    return run.result()


def by_gaussian_process(rig, n_experiments, seed):
    """On a unit cube, and with the logarithm of a cost, as a careful user would set it up."""
    from bayes_opt import BayesianOptimization

    run, names = Experiments(rig, seed), [f"x{i}" for i in range(len(rig.start))]
    limit = None if rig.cost_limit is None else NonlinearConstraint(None, -np.inf, 1e-3)
    search = BayesianOptimization(
        None, dict.fromkeys(names, (0, 1)), constraint=limit, random_state=seed, verbose=0
    )
    rng = np.random.default_rng(seed)
    for i in range(n_experiments):
        if i < 5:
            shares = rng.random(len(names)) if i else rig.start / rig.high
        else:
            shares = np.array(list(map(search.suggest().get, names)))
            shares = (shares + 1e-6 * rng.normal(size=len(names))).clip(0, 1)  # it refuses repeats
        value, cost = run(shares * rig.high)
        constraint = {"constraint_value": cost} if limit else {}
        search.register(dict(zip(names, shares)), np.arcsinh(10 * value), **constraint)
    return run.result()


def measured(method, make_rig, n_experiments, seed):
    warnings.simplefilter("ignore")
    controller, costs = method(rig := make_rig(), n_experiments, seed)
    return rig.quality(controller), sum(max(x) > 0 for x in costs), max(map(max, costs))


def entries(n_for_autopolicy):
    return [
        ("AutoPolicy, by `ask` and `tell`", by_ask_and_tell, n_for_autopolicy),
        ("BayesianSearch", by_bayesian_search, 30),
        ("Optuna's TPE", by_tpe, 30),
        ("bayesian-optimization", by_gaussian_process, 30),
    ]


def heaters():
    rows = []
    for name, method, n in entries(15):
        jobs = (delayed(measured)(method, Heaters, n, seed) for seed in range(100, 110))
        returns, n_over, worst = np.transpose(Parallel(-1, batch_size=1)(jobs))
        figures = np.median(returns), returns.min(), np.median(n_over), worst.max()
        rows.append([name, n, *(f"{x:.1f}" for x in figures)])
    header = ["Median return", "Worst return", "Median number over the limit", "Most degrees over"]
    report("rig_heaters", ["Method", "Experiments", *header], rows)


def plants():
    rows, seeds = [], list(islice(filter(suits_a_pid, count(FIRST_SEED)), N_PLANTS))
    for name, method, n in entries(10):
        jobs = (delayed(measured)(method, lambda x=x: Generated(x), n, x) for x in seeds)
        shares = np.transpose(Parallel(-1, batch_size=1)(jobs))[0]
        rows.append([name, n, *(f"{x:.0%}" for x in np.quantile(shares, [0.5, 0.25, 0]))])
    header = ["Median share of the gap closed", "Lower quartile", "Worst"]
    report("rig_plants", ["Method", "Experiments", *header], rows)


if __name__ == "__main__":
    for part in heaters, plants:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
