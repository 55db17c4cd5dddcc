"""CMAES against a loop around the cma package, on one plain instance, under one stopping rule."""

from itertools import count
from time import perf_counter

import cma
import gymnasium as gym
import numpy as np
from common import report
from joblib import Parallel, delayed
from race import Race, race_ours, summary

import sklpg

TASKS = "CartPole-v1", "Acrobot-v1", "InvertedPendulum-v5", "InvertedDoublePendulum-v5"
SEEDS, CAP, GROWTH = range(100, 110), 15.0, 1.3


def controller(theta, space):
    """A linear policy, for one observation or a batch."""
    discrete = isinstance(space, gym.spaces.Discrete)
    weights = np.reshape(theta, (-1, space.n if discrete else space.shape[0]))
    slopes, bias = weights[:-1], weights[-1]
    if discrete:
        return lambda obs: (obs @ slopes + bias).argmax(axis=-1)
    return lambda obs: (obs @ slopes + bias).clip(space.low, space.high)


def episode(env, act, seed=None):
    obs, total = env.reset(seed=seed)[0], 0.0
    for steps in count(1):
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        total += reward
        if terminated or truncated:
            return total, steps


def race_cma(task, seed, cap=CAP, first_look=0.02, growth=GROWTH):
    env, race, steps = gym.make(task), Race(task, cap, first_look, growth), 0
    space, rng = env.action_space, np.random.default_rng(seed)
    start = np.zeros((env.observation_space.shape[0] + 1) * gym.spaces.flatdim(space))
    search = cma.CMAEvolutionStrategy(start, 0.5, {"seed": seed, "verbose": -9})
    while True:
        thetas, scenario = search.ask(), int(rng.integers(2**30))
        returns, lengths = np.transpose(
            [episode(env, controller(x, space), scenario) for x in thetas]
        )
        search.tell(thetas, list(-returns))
        steps += int(lengths.sum())
        if race.is_over(controller(search.mean, space), steps):
            return race.result


def step_cost(task, n_steps=50_000):
    """The seconds of a step of NPG, learning included, over those of a bare loop."""
    env, space = gym.make(task), gym.make(task).action_space
    began = perf_counter()
    npg = sklpg.NPG(total_steps=n_steps, batch_size=2048, random_state=0).fit(env)
    ours, began, steps = (perf_counter() - began) / npg.n_steps_, perf_counter(), 0
    act = controller(np.vstack([npg.coef_.T, npg.intercept_]), space)
    while steps < n_steps:
        steps += episode(env, act)[1]
    return ours * steps / (perf_counter() - began)


def row(task):
    jobs = [delayed(race_cma)(task, seed) for seed in SEEDS]
    jobs += [delayed(race_ours)("CMAES", {}, task, x, CAP, True, 0.02, GROWTH) for x in SEEDS]
    results = Parallel(2)(jobs)
    cost = np.median([step_cost(task) for _ in range(3)])
    return [task, summary(results[: len(SEEDS)]), summary(results[len(SEEDS) :]), f"{cost:.2f}"]


if __name__ == "__main__":
    header = ["Task", "`cma`", "CMAES", "A step of NPG over a bare one"]
    report("against_cma", header, [row(task) for task in TASKS])
