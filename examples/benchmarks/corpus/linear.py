"""The linear systems of controlgym, against the LQG controller that it ships."""

import warnings
from functools import partial

import numpy as np

from .entry import Entry, cost_threshold, load

PACKAGE = "controlgym"
KNOWN_FAMILIES = {"aircraft", "helicopter"}
threshold = cost_threshold

_N_STEPS = 100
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


def make_env(name, limit, n_steps=_N_STEPS):
    """Make the system with episodes of 100 steps, and otherwise with the package's defaults."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return _package().make(name, n_steps=n_steps, action_limit=float(limit))


def lengthened(name, limit, factor):
    return make_env(name, limit, factor * _N_STEPS), _N_STEPS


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


class ExactLQG(LQG):
    """The same regulator on a Kalman filter that knows the true noise and the initial spread.

    The package's filter has a fixed gain, and assumes noise on sensors that have none. It can cost
    many times as much as this one.
    """

    def __init__(self, env):
        super().__init__(env, {})
        A, B1, C, D21 = (np.asarray(x, float) for x in (env.A, env.B1, env.C, env.D21))
        # One disturbance enters both the state and the measurement, so their noises are correlated.
        pushes, shared, noise = (env.noise_cov * x for x in (B1 @ B1.T, B1 @ D21.T, D21 @ D21.T))
        noise = noise + 1e-9 * np.eye(len(C))
        spread = env.random_init_state_cov * np.eye(len(A))

        # The first observation measures the initial state, and so does the one after it.
        self.first = np.linalg.solve(C @ spread @ C.T + noise, C @ spread).T
        spread, self.gains = spread - self.first @ C @ spread, []
        for _ in range(env.n_steps):
            cross = A @ spread @ C.T + shared
            gain = np.linalg.solve(C @ spread @ C.T + noise, cross.T).T
            spread = A @ spread @ A.T + pushes - gain @ cross.T
            spread = (spread + spread.T) / 2
            self.gains.append(gain)
        self.A, self.B, self.C = A, env.B2, C

    def reset(self):
        super().reset()
        self.coming = iter(self.gains)

    def __call__(self, obs):
        surprise = obs - self.C @ self.estimate
        if self.action is None:
            self.estimate = self.estimate + self.first @ surprise
        else:
            predicted = self.A @ self.estimate + self.B @ self.action
            self.estimate = predicted + next(self.coming) @ surprise
        self.action = self.design.select_action(self.estimate).clip(-self.limit, self.limit)
        return self.action


def tune(entry):
    """The design follows from the system's matrices, so there is nothing to tune."""
    return {}


ENTRIES = [
    Entry(
        name,
        family,
        partial(make_env, name, limit),
        150,
        tune,
        LQG,
        optimal=ExactLQG,
        lengthened=partial(lengthened, name, limit),
    )
    for family, systems in _SYSTEMS.items()
    for name, limit in systems.items()
]
