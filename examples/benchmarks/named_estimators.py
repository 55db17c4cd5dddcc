"""The core estimators, with their defaults, against the best gain matrix of generated plants.

    python named_estimators.py run fits.jsonl
    python named_estimators.py table fits.jsonl

Rows are appended as they finish, and a second run goes on from them.
"""

import json
import math
import sys
import warnings
from itertools import count, islice, product
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from common import THRESHOLDS, read, report
from generated import STOP, Plant
from joblib import Parallel, delayed
from plants import FourTanks
from references import N_EPISODES, best_gain_matrix

import sklpg

NAMES = "REINFORCE", "ENAC", "NPG", "TRPO", "PPO", "PGPE", "SPSA", "KieferWolfowitz", "PEGASUS"
BUDGET, FIRST_SEED = 100_000, 41_000  # no default was tuned on these seeds
WITH_RBFS = "CartPole-v1", "Pendulum-v1"


def plants_in_full_view(first_seed, n_plants):
    """The seeds of plants whose whole state is observed."""
    return list(islice((x for x in count(first_seed) if not Plant(x).hides_state), n_plants))


class PlainPlant(gym.Env):
    """A `Plant` in full view as users write one: it takes single steps, and truncates itself.

    ``as_env`` has the same equations, but takes several times as long for a step.
    """

    def __init__(self, plant):
        self.plant = plant
        self.observation_space, self.action_space = plant.observation_space, plant.action_space
        self.sensors = plant.obs_unit[:, None] * plant.sensors

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        plant, draw = self.plant, self.np_random.standard_normal
        first = plant.start(draw((1, plant.n_initial_noise)))
        _, self.x, _, self.goal, *_ = np.split(first[0], plant.cuts)
        on_sensors, on_inputs = np.hsplit(draw((plant.horizon, plant.n_step_noise)), [plant.n_obs])
        added = plant.dials @ self.goal + plant.noise * on_sensors
        self.added = plant.obs_offset + plant.obs_unit * added
        self.pushes, self.t = plant.process_noise * on_inputs / np.abs(plant.gains), 0
        return plant.observe(first)[0], {}

    def step(self, action):
        plant, x, t = self.plant, self.x, self.t
        if plant.on_off:
            u = 2.0 * np.ravel(action) - 1
        else:
            u = (action - plant.action_offset) / plant.action_unit
        push = (u + plant.curve * u * u if plant.curve else u) + self.pushes[t]
        new = plant.A.dot(x) + plant.B.dot(push)
        if plant.drag:
            new -= plant.drag / plant.time_constant * x * np.abs(x)
        if max(map(abs, new.tolist())) > STOP:
            new = new.clip(-STOP, STOP)
        self.x, self.t = new, t + 1
        reward, failed = self.reward((self.goal - plant.C.dot(new)).tolist(), u.tolist())
        return self.sensors.dot(new) + self.added[t], reward, failed, self.t == plant.horizon, {}

    def reward(self, errors, inputs):
        plant, failed = self.plant, max(map(abs, errors)) > self.plant.limit
        if plant.reward == "absolute":
            power, weight, error, effort = 1, 1 / 4, sum(map(abs, errors)), sum(map(abs, inputs))
        else:
            power, weight, error, effort = 2, 1, math.hypot(*errors) ** 2, math.hypot(*inputs) ** 2
        if plant.reward == "bounded":
            return math.exp(-4 * (error + 0.1 * plant.effort * effort) / len(inputs)), failed
        cost = error + weight * plant.effort * (not plant.on_off) * effort
        return -cost - failed * plant.penalty * 3.0**power * plant.horizon, failed


class PlainTanks(gym.Env):
    """The four tanks, with nothing that declares their time limit."""

    def __init__(self):
        self.inner, self.length = FourTanks().as_env().unwrapped, FourTanks.horizon
        self.observation_space = self.inner.observation_space
        self.action_space = self.inner.action_space

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.inner.reset(seed=seed)

    def step(self, action):
        obs, reward, terminated, _, info = self.inner.step(action)
        self.t += 1
        return obs, reward, terminated, self.t == self.length, info


def shortfall(estimator, plant):
    """From the best gain matrix, in tolerances: up to 1 is solved."""
    best, threshold = best_gain_matrix(plant.seed)
    mean = sklpg.evaluate(estimator, plant.on_fixed_episodes(N_EPISODES), n_episodes=N_EPISODES)
    return (best - mean.mean) / (best - threshold)


def fit_one(name, task, seed):
    warnings.simplefilter("ignore")
    options = {"features": "rbf"} if task in WITH_RBFS else {"total_steps": BUDGET}
    estimator = getattr(sklpg, name)(random_state=seed, **options)
    if task in WITH_RBFS:
        result = sklpg.evaluate(estimator.fit(task), task, n_episodes=200).mean
    elif task == "tanks":
        result = FourTanks().return_of(estimator.fit(PlainTanks()))
    else:
        plant = Plant(seed)
        estimator.set_params(max_episode_steps=plant.horizon if task == "declared" else None)
        result = shortfall(estimator.fit(PlainPlant(plant)), plant)
    return {"job": [name, task, seed], "result": result}


def run(path):
    seeds = plants_in_full_view(FIRST_SEED, 40)
    Parallel(-1)(map(delayed(best_gain_matrix), seeds))  # once, and not in each worker
    tasks = [("generated", x) for x in seeds] + [("declared", x) for x in seeds[:10]]
    tasks += [("tanks", FIRST_SEED + i) for i in range(3)]
    tasks += product(WITH_RBFS, range(FIRST_SEED, FIRST_SEED + 5))
    done = [row["job"] for row in read(path)]
    jobs = [[name, *task] for task, name in product(tasks, NAMES)]
    fits = (delayed(fit_one)(*job) for job in jobs if job not in done)
    for row in Parallel(-1, batch_size=1, return_as="generator_unordered")(fits):
        with path.open("a") as file:
            print(json.dumps(row), file=file)


def cells(rows, name):
    generated, declared, tanks, *with_rbfs = (
        np.array([x["result"] for x in rows if x["job"][:2] == [name, task]])
        for task in ("generated", "declared", "tanks", *WITH_RBFS)
    )
    changed = np.sum((declared <= 1) != (generated[: len(declared)] <= 1))
    return (
        f"{np.sum(generated <= 1)} of {len(generated)}",
        f"{changed} of {len(declared)}",
        f"{np.median(tanks):.1f} ({tanks.min():.1f})",
        *(f"{np.sum(x >= THRESHOLDS[task])} of {len(x)}" for task, x in zip(WITH_RBFS, with_rbfs)),
    )


def table(path):
    fits = sorted(read(path), key=lambda x: x["job"])
    rows = [[name, *cells(fits, name)] for name in NAMES]
    header = (
        "Estimator",
        "Plants solved",
        "Changed by a declared limit",
        "Four tanks: median (worst)",
        *(f"{task}, with RBFs" for task in WITH_RBFS),
    )
    report("named_estimators", header, rows)
    draw(rows)


def draw(rows):
    figure, ax = plt.subplots(figsize=(6.5, 2.8), layout="constrained")
    bars = ax.barh(range(len(rows)), [int(row[1].split()[0]) for row in rows], color="#1f6fb2")
    ax.bar_label(bars, padding=3, fontsize=8)
    ax.set(xlim=(0, 42), xlabel="Plants solved in 100,000 steps, out of 40 unseen ones")
    ax.set_yticks(range(len(rows)), NAMES)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[2] / "doc" / "core_estimators.png", dpi=110)


if __name__ == "__main__":
    {"run": run, "table": table}[sys.argv[1]](*map(Path, sys.argv[2:]))
