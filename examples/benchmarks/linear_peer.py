"""What a user would write around the cma package: a linear policy and a loop of episodes."""

from functools import partial

import cma
import gymnasium as gym
import numpy as np
from race import Race, episode

_PER_STEP = 0.1  # of an error, which its sum gains
_N_STARTS = 5  # whose observations give the size of each component that is larger than 1


def controller(theta, space):
    """A linear policy, for one observation or a batch."""
    discrete = isinstance(space, gym.spaces.Discrete)
    weights = np.reshape(theta, (-1, space.n if discrete else space.shape[0]))
    slopes, bias = weights[:-1], weights[-1]
    if discrete:
        return lambda obs: (obs @ slopes + bias).argmax(axis=-1)
    return lambda obs: (obs @ slopes + bias).clip(space.low, space.high)


class GainsAndSums:
    """A linear policy on an observation and the sums of some errors, all in their usual ``sizes``.

    An error is a set point, which is a position or else a constant, and a measurement's position.
    """

    def __init__(self, theta, space, errors, sizes):
        self.weights, self.space = np.reshape(theta, (-1, space.shape[0])), space
        self.errors, self.sizes = errors, sizes

    def reset(self):
        self.sums = np.zeros(len(self.errors))

    def __call__(self, obs):
        output = np.concatenate([obs / self.sizes, self.sums, [1]]) @ self.weights
        if np.abs(output).max() < 1:  # the sums do not wind up
            for i, (wanted, j) in enumerate(self.errors):
                error = (obs[wanted] if isinstance(wanted, int) else wanted) - obs[j]
                self.sums[i] += _PER_STEP * error / self.sizes[j]
        low, high = self.space.low, self.space.high
        return (low + (high - low) * (output.clip(-1, 1) + 1) / 2).astype(low.dtype)


def race_cma(track, seed, to_beat, errors=None):
    """With a list of ``errors``, even an empty one, the policy is a `GainsAndSums`."""
    env, seen, steps = track.make(), [], 0
    space, rng = env.action_space, np.random.default_rng(seed)
    policy = partial(controller, space=space)
    if errors is not None:
        sizes = np.abs([env.reset(seed=i)[0] for i in range(_N_STARTS)]).mean(axis=0).clip(1)
        policy = partial(GainsAndSums, space=space, errors=errors, sizes=sizes)
    n_inputs = env.observation_space.shape[0] + len(errors or ()) + 1
    race, start = Race(track, to_beat, seen.copy), np.zeros(n_inputs * gym.spaces.flatdim(space))
    search = cma.CMAEvolutionStrategy(start, 0.5, {"seed": seed, "verbose": -9})
    while True:
        thetas, scenario = search.ask(), int(rng.integers(2**30))
        played = [episode(env, policy(x), scenario) for x in thetas]
        seen += played
        returns, lengths = np.transpose(played)
        search.tell(thetas, list(-returns))
        steps += int(lengths.sum())
        if race.is_over(policy(search.mean), steps):
            return race.result
