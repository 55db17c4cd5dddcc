"""The drives of gym-electric-motor, against the cascades of PI controllers that it ships.

A name gives the converter (continuous, or a finite set of switch states), what is controlled
(current, torque or speed) and the motor. The set points wander at random, as the package has them.
"""

from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np

from .entry import Entry, cost_threshold, load

PACKAGE = "gym-electric-motor"
KNOWN_FAMILIES = {"SeriesDc", "PermExDc", "PMSM"}
threshold = cost_threshold

_N_STEPS = 500
# The package's controllers do not run on torque or speed control of PermExDc, nor on a three-phase
# motor with a finite converter. On the other missing drives they break a limit, or do not beat
# doing nothing by enough to count.
_DRIVES = {
    "SeriesDc": ["Cont-CC", "Cont-TC", "Cont-SC", "Finite-CC", "Finite-TC"],
    "ShuntDc": ["Cont-CC", "Cont-TC", "Finite-CC"],
    "ExtExDc": ["Cont-CC", "Cont-TC", "Cont-SC", "Finite-CC", "Finite-TC"],
    "PermExDc": ["Cont-CC", "Finite-CC"],
    "PMSM": ["Cont-CC", "Cont-TC", "Cont-SC"],
    "SynRM": ["Cont-CC", "Cont-TC", "Cont-SC"],
    "SCIM": ["Cont-CC", "Cont-TC"],
}
# On these the controller breaks a limit early in episodes. The charge for that would make it
# easy to match, so its set points are limited.
_GUARDED = {"Cont-CC-PermExDc", "Cont-CC-SCIM"}


def make_env(name, n_steps=_N_STEPS):
    """Make the drive with a time limit. It shows its state and then its set points."""
    gem, extras = load("gym_electric_motor"), {}
    if name.endswith("SCIM"):
        # An induction motor's controller needs the flux, so the policy is shown that too.
        extras["physical_system_wrappers"] = (gem.physical_system_wrappers.FluxObserver(),)
    env = gem.make(f"{name}-v0", visualization=(), disable_env_checker=True, **extras)
    return gym.wrappers.FlattenObservation(gym.wrappers.TimeLimit(env, n_steps))


def lengthened(name, factor):
    return make_env(name, factor * _N_STEPS), _N_STEPS


def charge(n_steps):
    """Each step that is lost to a broken limit costs 1, which is the most that a step can."""
    return float(_N_STEPS - n_steps)


class Cascade:
    """The package's controller, designed by the symmetric optimum with the parameter ``a``.

    The settings may also limit the size of the set point that it is given, and its change per step.
    """

    def __init__(self, name, env, settings):
        diagrams = "gem_controllers.block_diagrams.block_diagram", "build_block_diagram"
        package, drive = load("gem_controllers", without=diagrams), env.unwrapped
        # The torque controller reads this range for its plots, and three-phase motors lack it.
        package.stages.clipping_stages.SquaredClippingStage.action_range = ((), ())
        self.n_states = len(drive.state_names)
        self.largest, self.rate = settings.get("largest", np.inf), settings.get("rate", np.inf)
        self.cascade = package.GemController.make(
            drive, f"{name}-v0", a=settings["a"], block_diagram=False
        )

    def reset(self):
        self.cascade.reset()
        self.goal = 0.0

    def __call__(self, obs):
        state, goal = obs[: self.n_states], obs[self.n_states :]
        goal = goal / max(1.0, np.linalg.norm(goal) / self.largest)
        self.goal = goal.clip(self.goal - self.rate, self.goal + self.rate)
        return self.cascade.control(state, self.goal)


def tune(entry):
    """The package's default is 4, with which some of the drives break their current limit."""
    if entry.name in _GUARDED:
        grid = product((1.5, 2, 4), (0.6, 0.9), (0.02, 0.2))
        return entry.best_of([dict(zip(("a", "largest", "rate"), x)) for x in grid], n_episodes=20)
    return entry.best_of([{"a": a} for a in (4, 1.5, 2, 3)], n_episodes=8)


ENTRIES = [
    Entry(
        name,
        motor,
        partial(make_env, name),
        20,
        tune,
        partial(Cascade, name),
        charge,
        lengthened=partial(lengthened, name),
    )
    for motor, kinds in _DRIVES.items()
    for name in (f"{kind}-{motor}" for kind in kinds)
]
