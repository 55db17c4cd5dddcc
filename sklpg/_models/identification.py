"""From logged steps to what a reward tracks, and to the structure of the plant behind it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._experience import Budget
from .._spaces import Actions
from .._utils import Array
from .angles import changes, find_angles
from .endings import find_limits, fit_endings
from .frames import find_frame
from .given import find_given
from .inputs import ACTION_LAGS, OBSERVATION_LAGS, Inputs
from .narx import Narx
from .narx_fit import nearness
from .reward import Reward
from .steps import Steps, inputs_of
from .structure import Products, Structure, find_structure
from .tracking import find_reward

_OF_SOME_USE = 0.9  # the share of the rewards' spread that their model may leave unexplained


class Identified(NamedTuple):
    structure: Structure
    reward: Reward | None  # it reads the longest inputs
    reward_error: float
    ends: Any

    @property
    def is_regulator(self) -> bool:
        """Tell whether the task is to keep errors small, which a linear policy can do."""
        structure = self.structure
        is_plain = bool(structure.tracked) or not len(structure.products)
        return bool(self.reward) and is_plain and not structure.angles.size

    def reward_for(self, narx: Narx) -> Reward | None:
        longest = Inputs.longest(narx.inputs.n_observed, narx.inputs.n_outputs)
        return self.reward and replace(
            self.reward, columns=longest.moved_to(narx.inputs, self.reward.columns)
        )


def identify(
    steps: Steps, actions: Actions, reads_everything: bool, rng: np.random.Generator, budget: Budget
) -> Identified:
    """The states of the steps are the terms of the longest memory.

    Only the signals that bear on the rewards and the endings matter, unless some other part of the
    model ``reads_everything``.
    """
    d, ended, rewards = steps.obs.shape[1], steps.terminated, steps.paid[:, 0]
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
    # A last step may be fined, and the change of a first action is not known.
    is_usual = ~ended & (steps.t > 0)
    is_usual |= is_usual.mean() < 0.5
    reward, tracked, error = None, [], 1.0
    if np.ptp(rewards[is_usual]):
        reward, tracked, error = find_reward(
            x[is_usual], rewards[is_usual], inputs, given, rng, budget
        )
    if not (reward and len(reward.columns) and error < _OF_SOME_USE):
        reward, tracked = None, []
    is_set_point = np.isin(np.arange(d), [x.set_point for x in tracked]) & given
    needed, fewest_lags = np.ones(d, bool), (0, 0)
    if reward:
        lags, is_action = inputs.lags[reward.columns], inputs.is_action[reward.columns]
        seen, acted = lags[~is_action].max(initial=0), lags[is_action].max(initial=0)
        fewest_lags = (
            min(n for n in OBSERVATION_LAGS if n >= seen),
            min(n for n in ACTION_LAGS if n >= acted),
        )
        is_moved = np.append(~given, np.zeros(actions.size, bool))[inputs.signals[reward.columns]]
        if is_moved.any() and not reads_everything:
            needed = np.isin(np.arange(d), inputs.signals[reward.columns]) | is_frame
            needed[angles] = True

    def structure_for(needed: Array) -> tuple[Array, Products]:
        shares, y = nearness(steps, needed & ~given)[0], changes(obs, steps.obs, angles)
        roles = (
            given,
            needed,
            is_set_point | is_frame | (frame.turning & ~needed if frame else False),
        )
        chosen, products = find_structure(x, y, shares, inputs, roles, frame, budget)
        return chosen | needed, products

    relevant, products = structure_for(needed)
    # A limit may be on a signal that the reward does not depend on.
    if (
        ended.any()
        and not ended.all()
        and not (frame or find_limits(steps.obs * (relevant & ~given), ended))
    ):
        limits = find_limits(steps.obs * ~given, ended)
        is_read = (
            np.isfinite([limits.low, limits.high]).any(axis=0) if limits else ~given & (not tracked)
        )
        if np.any(is_read & ~relevant):
            relevant, products = structure_for(relevant | is_read)
    structure = Structure(
        given, relevant, [tuple(x) for x in tracked], angles, products, fewest_lags
    )
    is_read = relevant & ~given if np.any(relevant & ~given) else True
    ends = fit_endings(
        steps.obs, ended, rng, is_read, structure.at_set_points(steps.obs[:: 1 + len(obs) // 500])
    )
    return Identified(structure, reward, error, ends)
