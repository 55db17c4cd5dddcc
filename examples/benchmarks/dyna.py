"""Dyna with its defaults, on one plain instance, with few real steps."""

import warnings
from time import process_time

import gymnasium as gym
import numpy as np
from common import THRESHOLDS, report
from joblib import Parallel, delayed
from plants import HELD_OUT, TUNING, ServoTerms

from sklpg import NPG, Dyna, evaluate, rollout, simulators

SEEDS = range(100, 105)
GYMNASIUM = {
    "CartPole-v1": 1000,
    "InvertedPendulum-v5": 1000,
    "Pendulum-v1": 1000,
    "Acrobot-v1": 2000,
    "MountainCarContinuous-v0": 10_000,
}


def on_gymnasium(task, seed):
    npg = NPG(features="rbf" if task == "Pendulum-v1" else "linear")
    dyna = Dyna(npg, total_steps=GYMNASIUM[task], random_state=seed).fit(gym.make(task))
    if model := getattr(simulators, task.partition("-")[0], None):  # the same, but quicker
        return evaluate(dyna, model(), n_episodes=200).mean
    return dyna.score(task)


def on_a_plant(plant, start, seed):
    dyna = Dyna(total_steps=3000, initial_policy=start, random_state=seed)
    return plant.return_of(dyna.fit(plant.as_env()))


def on_logs(seed):
    plant, rng = ServoTerms(), np.random.default_rng(seed)
    logs = rollout(
        lambda obs: plant.rough @ obs + rng.normal(), plant, n_episodes=100, random_state=seed
    )
    return plant.return_of(Dyna(random_state=seed).fit(logs))


def timed(function, *args):
    began = process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args), process_time() - began


def row(name, steps, threshold, *call):
    returns, seconds = np.transpose(Parallel(-1)(delayed(timed)(*call, seed) for seed in SEEDS))
    solved = f"{np.sum(returns >= threshold)}/{len(SEEDS)}"
    figures = f"{np.median(returns):.4g}", f"{np.median(seconds):.0f}"
    return [name, f"{steps:,}", f"{threshold:.4g}", solved, *figures]


if __name__ == "__main__":
    rows = [row(x, n, THRESHOLDS[x], on_gymnasium, x) for x, n in GYMNASIUM.items()]
    for plant in (cls() for cls in TUNING + HELD_OUT):
        rows.append(
            row(type(plant).__name__, 3000, 1.1 * plant.reference_return, on_a_plant, plant, None)
        )
    rows.append(
        row("ServoTerms from `rough`", 3000, -9, on_a_plant, ServoTerms(), ServoTerms.rough)
    )
    rows.append(row("ServoTerms from 100 logged episodes", 0, -10, on_logs))
    report("dyna", ["Task", "Real steps", "Threshold", "Solved", "Median", "Seconds"], rows)
