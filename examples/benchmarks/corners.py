"""Does a controller of a generated plant stay stable over the whole range of a `Perturb`?"""

from itertools import product

import numpy as np
from common import cached
from generated import Plant
from references import best_designs, lqr, pid, reference_of

from sklpg import Controller
from sklpg.wrappers import Perturb

RANGES = {"gain": (0.8, 1.3), "delay": (0, 1)}
N_RUNS, LONG = 3, 10  # at each corner; and their length, in episodes
RIPPLE, OFFSET = 0.05, 1.0  # that a settled output stays within. Set points are about 1.


def stays_stable(plant, new_law, n_copies=1):
    """For each copy of the law: does every long run without noise settle, at all four corners?"""
    is_stable = np.ones(n_copies * N_RUNS, bool)
    for gain, delay in product(*RANGES.values()):
        corner, law, outputs = Perturb(plant, gain=gain, delay=delay), new_law(), []
        noise = np.random.default_rng(0).standard_normal((N_RUNS, corner.n_initial_noise))
        states = corner.initial(np.tile(noise, (n_copies, 1)))
        calm = np.zeros((len(states), corner.n_step_noise))
        for _ in range(LONG * plant.horizon):
            states, _, failed = corner.step(states, law(corner.observe(states)), calm)
            outputs.append(plant.errors(states[:, -plant.cuts[-1] - 1 :]))
            is_stable &= ~failed
        last = np.array(outputs[-plant.horizon :])
        is_stable &= np.all((np.ptp(last, axis=0) < RIPPLE) & (np.abs(last[-1]) < OFFSET), axis=1)
    return is_stable.reshape(n_copies, -1).all(axis=1)


def in_the_spaces_units(plant, law):
    def converted(obs):
        inputs = law((obs - plant.obs_offset) / plant.obs_unit).clip(-1, 1)
        return plant.action_offset + plant.action_unit * inputs

    return converted


@cached
def qualifies(seed):
    """Whether it shows only its outputs, and the best PID holds once its gains are turned down."""
    plant = Plant(seed)
    if plant.sees_state or plant.on_off:
        return False
    factors = np.array(list(product([1, 0.6, 0.3, 0.1], [1, 0.3, 0], [1, 0.4, 0])))
    gains = (best_designs(plant)[0] * factors.repeat(len(plant.C), axis=1)).repeat(N_RUNS, axis=0)
    law = lambda: in_the_spaces_units(plant, pid(plant, gains))  # noqa: E731
    return stays_stable(plant, law, len(factors)).any()


def cost_ratio(plant, mean):
    """Bounded rewards count by what they lack of 1 a step."""
    top = plant.horizon * (plant.reward == "bounded")
    return (top - mean) / (top - max(reference_of(plant.seed)[:2]))


@cached
def reference_is_stable(seed):
    plant, reference = Plant(seed), reference_of(seed)
    gains, design = best_designs(plant)

    def law():
        better = pid(plant, gains) if reference.pid > reference.lqr else lqr(plant, *design)
        return in_the_spaces_units(plant, better)

    return bool(stays_stable(plant, law)[0])


def policy_is_stable(seed, policy):
    def law():
        controllers = [Controller(policy) for _ in range(N_RUNS)]
        return lambda obs: np.array([act(x) for act, x in zip(controllers, obs)])

    return bool(stays_stable(Plant(seed), law)[0])
