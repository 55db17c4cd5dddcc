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
    d = steps.obs.shape[1]
    totals, rows = steps.actions.cumsum(axis=0), np.arange(len(steps.t))
    n = np.minimum(np.minimum(steps.t, rows), _N_STEPS - 1) + 1
    standing = (totals - totals[rows - n + 1] + steps.actions[rows - n + 1]) / n[:, None]
    lengths = np.diff(firsts := np.flatnonzero(steps.t == 0), append=len(rows))
    for first, length in zip(firsts, np.minimum(lengths, _N_STEPS)):
        obs, actions = (x[first : first + length] for x in (steps.states[:, :d], steps.actions))
        own = gains[steps.episodes[first]]
        gaps, free_gaps = (actions - _outputs(x, own, obs) for x in (loops, loops.without_limits()))
        margin = gaps.std(axis=0) + _CLEARLY * steps.actions.std(axis=0)
        # The kick is known only if the PID explains the actions, as it does not in a step test.
        has_run = free_gaps.std(axis=0) < actions.std(axis=0)
        rested = actions[0] - has_run * _kicks(loops, own, obs[0])
        standing[first] = np.where(np.abs(gaps.mean(axis=0)) <= margin, np.nan, rested)
    return standing


def _outputs(loops: Loops, gains: Array, observations: Array) -> Array:
    state, outputs = [0.0] * loops.n_states, []
    for obs in observations:
        actions, state = loops.step(gains, state, obs)
        outputs.append(actions)
    return np.array(outputs)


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
