"""Lane keeping from highway-env, against a tuned PID.

The package's other tasks take 4 to 18 ms a step, which is too slow to run again and again.
"""

import gymnasium as gym
import numpy as np
from scipy.optimize import minimize

from .entry import Entry, cost_threshold, load

PACKAGE = "highway-env"
KNOWN_FAMILIES = {"car"}

_N_STEPS = 200


def threshold(best, nothing):
    """A step pays 1 less a squared error without bound, so the cost is what a return lacks."""
    return _N_STEPS + cost_threshold(best - _N_STEPS, nothing - _N_STEPS)


def make_env():
    """Make the task, which shows the state's derivative, the lane's state and the car's state."""
    load("highway_env")
    return gym.wrappers.FlattenObservation(gym.make("lane-keeping-v0", disable_env_checker=True))


class Steering:
    """A PID on the offset from the lane, with further terms for the heading and the yaw rate."""

    def __init__(self, env, settings):
        self.space, self.gains = env.env.observation_space, np.array(settings["gains"])

    def reset(self):
        self.total, self.last = 0.0, None

    def __call__(self, obs):
        parts = gym.spaces.unflatten(self.space, obs)
        offset, heading, _, yaw_rate = (parts["reference_state"] - parts["state"])[:, 0]
        change, self.last = 0.0 if self.last is None else offset - self.last, offset
        output = self.gains @ [offset, (self.total + offset) / 100, change, heading, yaw_rate / 10]
        self.total += offset * (abs(output) < 1)
        return np.clip([output], -1, 1)


def tune(entry):
    env = entry.make_env()

    def cost(gains):
        return -entry.returns(env, Steering(env, {"gains": gains}), range(2)).mean()

    start = np.array([0.2, 0, 0, 1, 0])
    simplex = np.vstack([start, start + 0.4 * np.eye(len(start))])
    options = {"maxfev": 200, "initial_simplex": simplex}
    return {"gains": minimize(cost, start, method="Nelder-Mead", options=options).x.tolist()}


ENTRIES = [Entry("lane-keeping", "car", make_env, 30, tune, Steering)]
