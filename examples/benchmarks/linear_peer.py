"""What a user would write around the cma package: a linear policy and a loop of episodes."""

import cma
import gymnasium as gym
import numpy as np
from race import Race, episode


def controller(theta, space):
    """A linear policy, for one observation or a batch."""
    discrete = isinstance(space, gym.spaces.Discrete)
    weights = np.reshape(theta, (-1, space.n if discrete else space.shape[0]))
    slopes, bias = weights[:-1], weights[-1]
    if discrete:
        return lambda obs: (obs @ slopes + bias).argmax(axis=-1)
    return lambda obs: (obs @ slopes + bias).clip(space.low, space.high)


def race_cma(task, seed, cap):
    env, seen, steps = gym.make(task), [], 0
    race = Race(task, cap, seen.copy)
    space, rng = env.action_space, np.random.default_rng(seed)
    start = np.zeros((env.observation_space.shape[0] + 1) * gym.spaces.flatdim(space))
    search = cma.CMAEvolutionStrategy(start, 0.5, {"seed": seed, "verbose": -9})
    while True:
        thetas, scenario = search.ask(), int(rng.integers(2**30))
        played = [episode(env, controller(x, space), scenario) for x in thetas]
        seen += played
        returns, lengths = np.transpose(played)
        search.tell(thetas, list(-returns))
        steps += int(lengths.sum())
        if race.is_over(controller(search.mean, space), steps):
            return race.result
