"""The linear systems of controlgym, against the LQG controller that it ships."""

import warnings
from functools import partial

from .entry import Entry, cost_threshold, load

PACKAGE = "controlgym"
KNOWN_FAMILIES = {"aircraft", "helicopter"}
threshold = cost_threshold

# Each system has the limit of its actions, which the package leaves to the user. It is the first of
# 5, 10, 20, 50 and 100 that leaves the LQG about all the room it needs. The LQG cannot be designed
# for ac1, ac2 and rea, and does not beat doing nothing on ac7, bdt1, dis2, dlr, he4, lah and pas.
_SYSTEMS = {
    "aircraft": {"ac3": 5, "ac4": 5, "ac5": 5, "ac6": 5, "ac8": 20, "ac9": 20, "ac10": 5},
    "helicopter": {"he1": 5, "he2": 5, "he3": 10, "he5": 5, "he6": 5},
    "jet engine": {"je1": 100, "je2": 10},
    "cable and mass": {"cm1": 5, "cm2": 5},
    "disc player": {"cdp": 5},
    "decentralised system": {"dis1": 5},
    "power system": {"psm": 5},
    "underwater vehicle": {"umv": 10},
    "toy": {"toy": 5},
}


def _package():
    # The package's PPO is all that needs PyTorch.
    return load("controlgym", without=("controlgym.controllers.ppo", "PPO"))


def make_env(name, limit):
    """Make the system with episodes of 100 steps, and otherwise with the package's defaults."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return _package().make(name, n_steps=100, action_limit=float(limit))


class LQG:
    """The package's LQG. Its estimate starts at the mean initial state, and not at the true one."""

    def __init__(self, env, settings):
        self.design = _package().controllers.LQG(env)
        self.start, self.limit = env.init_state, env.action_limit

    def reset(self):
        self.estimate, self.action = self.start, None

    def __call__(self, obs):
        # A step returns the measurement of the state before it, which is what the filter expects.
        if self.action is not None:
            self.estimate = self.design.evolve_state_estimate(self.estimate, self.action, obs)
        self.action = self.design.select_action(self.estimate).clip(-self.limit, self.limit)
        return self.action


def tune(entry):
    """The design follows from the system's matrices, so there is nothing to tune."""
    return {}


ENTRIES = [
    Entry(name, family, partial(make_env, name, limit), 150, tune, LQG)
    for family, systems in _SYSTEMS.items()
    for name, limit in systems.items()
]
