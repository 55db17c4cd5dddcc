"""What a PID's integrals held when a trace began, since a plant is often running by then."""

import numpy as np

from .._policies.loops import Loops
from .._utils import Array
from .steps import Steps

_N_STEPS = 10  # over which a test signal is averaged out
_CLEARLY = 0.03  # of the actions' spread


def standing_actions(steps: Steps, loops: Loops, gains: Array) -> Array:
    """Return for each step the action at which the plant was resting, had an episode begun there.

    It is NaN at the beginning of an episode in which the PID's integrals started from 0. The
    ``gains`` are those that ran in each episode.
    """
    d, m = steps.obs.shape[1], steps.actions.shape[1]
    totals, rows = steps.actions.cumsum(axis=0), np.arange(len(steps.t))
    n = np.minimum(np.minimum(steps.t, rows), _N_STEPS - 1) + 1
    standing = (totals - totals[rows - n + 1] + steps.actions[rows - n + 1]) / n[:, None]
    for first in np.flatnonzero(steps.t == 0):
        own, state, gaps = gains[steps.episodes[first]], np.zeros(loops.n_states), []
        for row in range(first, min(first + _N_STEPS, len(rows))):
            if steps.episodes[row] == steps.episodes[first]:
                asked, state = loops.step(own, state, steps.states[row, :d])
                gaps.append(steps.actions[row] - asked)
        offset, noise = np.mean(gaps, axis=0), np.std(gaps, axis=0)
        is_fresh = np.abs(offset) <= noise + _CLEARLY * steps.actions.std(axis=0)
        rested = steps.actions[first] - _kicks(loops, own, steps.states[first, :d])
        # The kick is known only if the PID explains the actions, which those of a step test are not.
        has_run = noise < steps.actions[first : first + len(gaps)].std(axis=0)
        standing[first] = np.where(
            is_fresh, np.nan, np.where(has_run, rested, steps.actions[first])
        )
    return standing.reshape(-1, m)


def _kicks(loops: Loops, gains: Array, obs: Array) -> Array:
    """Return what the actions jump by, if the set points have just stepped to these errors."""
    kicks = []
    for cascade in loops.cascades:
        outer = cascade[0]
        wanted = outer.constant if outer.set_point is None else obs[outer.set_point]
        kick = wanted - outer.sign * obs[outer.column]
        for loop in cascade:
            kp, ki, _, _ = loop.coefficients(gains)
            kick *= kp * loop.weight + ki
        kicks.append(kick)
    return np.array(kicks)
