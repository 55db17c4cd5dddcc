"""From logged steps to what a reward tracks, and to the structure of the plant behind it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._experience import Budget
from .._spaces import Actions
from .._utils import Array
from .angles import changes, find_angles
from .endings import find_limits, fit_endings
from .forward_selection import ForwardSelection, Roles
from .frames import find_frame
from .given import find_given
from .inputs import ACTION_LAGS, OBSERVATION_LAGS, Inputs
from .loop_fit import Law
from .narx import Narx
from .narx_fit import nearness
from .products import Products
from .reward import Reward
from .steps import Steps, inputs_of
from .structure import Structure, set_points_among
from .tracking import explain_rewards

_RARELY = 0.1  # of the steps, at which a signal that moves in jumps does so
_MOST_SET_POINTS = 500  # rows, at whose set points an episode is taken not to end
_RARE = 0.05  # the share of the steps on which a signal of jumps changes, at most


class Identified(NamedTuple):
    structure: Structure
    reward: Reward | None  # it reads the longest inputs
    ends: Any

    @property
    def is_regulator(self) -> bool:
        """Tell whether the task is to keep errors small, which a linear policy can do."""
        return bool(self.reward) and self.structure.is_plain

    def reward_for(self, narx: Narx) -> Reward | None:
        if self.reward is None:
            return None
        longest = Inputs.longest(narx.inputs.n_observed, narx.inputs.n_outputs)
        return replace(self.reward, columns=longest.moved_to(narx.inputs, self.reward.columns))


def identify(
    steps: Steps,
    actions: Actions,
    reads_everything: bool,
    law: Law | None,
    rng: np.random.Generator,
    budget: Budget,
) -> Identified:
    """Find the structure and the reward. The states of the steps are those of the longest memory.

    Only the signals that bear on the rewards and the endings matter, unless some other part of the
    model ``reads_everything``.
    """
    d, ended = steps.obs.shape[1], steps.terminated
    inputs, obs = Inputs.longest(d, actions.size), steps.states[:, :d]
    x = np.hstack([steps.obs, inputs_of(steps.states, steps.actions, d)])
    x = inputs.filled(x, steps.t, steps.actions.mean(axis=0))
    frame = None if actions.groups else find_frame(obs, steps.actions, steps.obs)
    turned = frame(obs[:, frame.angle], steps.actions) if frame else obs[:, :0]
    given, angles = find_given(x, steps.t, inputs, turned), find_angles(obs)
    angles = angles[:, ~given[angles].all(axis=0)]
    # The plant behaves alike at every angle of its frame, so that angle need not be predicted.
    is_frame = np.arange(d) == (frame.angle if frame else -1)
    given[angles], given[is_frame] = False, True
    own = law.errors if law else []
    measured = [x.column for x in law.loops.every] if law and law.loops else []
    measured += [x.measurement for x in own]
    given[[x.set_point for x in own if x.set_point is not None]], given[measured] = True, False

    # A last step may be fined, the change of a first action is not known, and a reward may be
    # computed from a new set point a step before the observation shows it.
    jumps = (steps.obs != obs)[:, given]
    is_before_a_jump = np.roll(jumps[:, jumps.mean(axis=0) < _RARELY].any(axis=1), -1)
    is_usual = ~ended & (steps.t > 0) & ~is_before_a_jump
    is_usual |= is_usual.mean() < 0.5
    found = explain_rewards(x[is_usual], steps.paid[is_usual, 0], inputs, given, rng, budget, own)
    reward, tracked = found or (None, [])
    tracked = own + [x for x in tracked if x.measurement not in measured]
    columns = reward.columns if reward else np.empty(0, int)
    needed = np.isin(np.arange(d), inputs.signals[columns])
    # A function may read any signal.
    if reads_everything or (law and not law.loops) or not np.any(needed & ~given):
        needed[:] = True
    needed[angles], needed[is_frame], needed[measured] = True, True, True
    barred = is_frame | set_points_among(tracked, given)
    # A signal such as an error jumps with a given one, and those few steps would swamp the others.
    has_changed = (steps.obs != obs)[:, given & ~barred]
    jumps = has_changed[:, has_changed.mean(axis=0) < _RARE].any(axis=1)

    def select(needed: Array) -> tuple[Array, Products]:
        roles = Roles(given, needed, barred | frame.turning & ~needed if frame else barred)
        shares, y = nearness(steps, needed & ~given)[0], changes(obs, steps.obs, angles)
        return ForwardSelection(x, y, shares * ~jumps, inputs, roles, budget).run(frame)

    relevant, products = select(needed)
    if not frame and (more := _limited(steps, relevant, given, bool(tracked))).any():
        relevant, products = select(relevant | more)
    lags = _fewest_lags(inputs, np.r_[columns, products.columns])
    structure = Structure(given, relevant, [tuple(x) for x in tracked], angles, products, lags)
    is_read = structure.simulated | ~structure.simulated.any()
    safe = structure.at_set_points(steps.obs[~ended][:: 1 + len(obs) // _MOST_SET_POINTS])
    return Identified(structure, reward, fit_endings(steps.obs, ended, rng, is_read, safe))


def _limited(steps: Steps, relevant: Array, given: Array, is_tracking: bool) -> Array:
    """Return the further signals that endings depend on, although the reward does not."""
    obs, ended = steps.obs * ~given, steps.terminated
    if not 0 < ended.mean() < 1 or find_limits(obs * relevant, ended):
        return np.zeros(len(given), bool)
    if limits := find_limits(obs, ended):
        return np.isfinite([limits.low, limits.high]).any(axis=0) & ~relevant
    return ~given & ~relevant & (not is_tracking)


def _fewest_lags(inputs: Inputs, columns: Array) -> tuple[int, int]:
    """Return the shortest memory of observations and of actions that holds these inputs."""
    lags, is_action = inputs.lags[columns], inputs.is_action[columns]
    seen, acted = lags[~is_action].max(initial=0), lags[is_action].max(initial=0)
    return min(n for n in OBSERVATION_LAGS if n >= seen), min(n for n in ACTION_LAGS if n >= acted)
