"""What the corpus records of a task, and how a controller is run on it."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import gymnasium as gym
import numpy as np

# The seeds of the fixed episodes start here. References are tuned on seeds that start at zero.
FIRST_FIXED_SEED = 2**30


@dataclass(frozen=True)
class Entry:
    """A task of the corpus, with all that is needed to make its reference.

    Attributes
    ----------
    name : str
        The name of the task within its package.
    family : str
        The kind of plant. A family is set aside as a whole, or not at all.
    make_env : callable
        Returns a new environment.
    n_episodes : int
        The number of fixed episodes.
    tune : callable
        Takes the entry and returns the settings of its reference, which JSON can hold.
    controller : callable
        Takes an environment and those settings, and returns the reference controller.
    charge : callable or None
        Takes the number of steps that an episode lasted, and returns the charge for the rest.
    optimal : callable or None
        Takes an environment and returns a controller that is about the best possible, if one is
        known. Its return is stored beside the reference's, and does not decide what is solved.
    lengthened : callable or None
        Takes a factor, and returns an environment whose episodes are so much longer, and the steps
        of a usual episode.
    """

    name: str
    family: str
    make_env: Callable[[], gym.Env]
    n_episodes: int
    tune: Callable[["Entry"], dict]
    controller: Callable[[gym.Env, dict], Callable]
    charge: Callable[[int], float] | None = None
    optimal: Callable[[gym.Env], Callable] | None = None
    lengthened: Callable[[int], tuple[gym.Env, int]] | None = None

    def returns(self, env, controller, seeds):
        """Run a controller, which maps observations to actions, for an episode with each seed."""
        totals = []
        for seed in seeds:
            controller.reset()
            obs, done, rewards = env.reset(seed=seed)[0], False, []
            while not done:
                obs, reward, terminated, truncated, _ = env.step(controller(obs))
                rewards.append(float(reward))
                done = terminated or truncated
            totals.append(sum(rewards) - (self.charge(len(rewards)) if self.charge else 0.0))
        return np.array(totals)

    @property
    def fixed_seeds(self):
        """Those of the episodes by which the task is judged."""
        return range(FIRST_FIXED_SEED, FIRST_FIXED_SEED + self.n_episodes)

    def fixed_returns(self, controller):
        return self.returns(self.make_env(), controller, self.fixed_seeds)

    def best_of(self, candidates, n_episodes):
        """Choose the settings of the reference that do best on the episodes for tuning."""
        env, seeds = self.make_env(), range(n_episodes)
        return max(
            candidates, key=lambda x: self.returns(env, self.controller(env, x), seeds).mean()
        )


class Nothing:
    """The action zero, which applies no voltage, orders no goods or holds a valve halfway."""

    def __init__(self, space):
        self.zero = np.zeros(space.shape, space.dtype)

    def reset(self):
        pass

    def __call__(self, obs):
        return self.zero.copy()[()]


def cost_threshold(best, nothing):
    """Where the reward is minus a cost, a cost within 10% of the reference's solves the task."""
    return best - abs(best) / 10


def bounded_threshold(best, nothing):
    """Where rewards are bounded, nine tenths of the reference's lead over doing nothing do."""
    return best - (best - nothing) / 10


def load(package, without=None):
    """Import a package quietly, and undo what it does to the filters of warnings.

    ``without`` names a module of the package that is not needed and has heavy dependencies, and
    the name that the package imports from it. An empty module takes its place.
    """
    if package not in sys.modules:
        if without:
            module, name = without
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import_module(package)
    return sys.modules[package]
