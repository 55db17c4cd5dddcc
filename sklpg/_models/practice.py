"""The version of a learned simulator that policies train on."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .._maths import mean_and_std, reciprocal, whiten
from .._utils import Array
from ..simulators import Simulator
from ..simulators._simulator import names_of, scenarios_of
from .dynamics import pick
from .simulator import LearnedSimulator, has_networks, learned_of

_MOST_KNOWN = 256  # logged states, drawn at random, from which novelty is measured
_FAR = 0.05  # of the width of some bounds, beyond which a step costs a deviation of the rewards


class Variant(Simulator):
    """A model with other starts or other rewards."""

    n_batches = 0  # of steps so far, which is what takes the time

    def __init__(self, model: LearnedSimulator, initial: Any, step: Any, horizon: int) -> None:
        super().__init__(
            model.observation_space,
            model.action_space,
            initial=initial,
            step=step,
            observe=model.observe,
            action_mask=model.action_mask,
            n_initial_noise=2,
            n_step_noise=model.n_step_noise,
            max_episode_steps=horizon,
        )
        self._names, self._scenarios = names_of(model), scenarios_of(model)


def curiosity(model: LearnedSimulator, horizon: int) -> Variant:
    """It pays for the distance from the nearest logged state (Lehman and Stanley, 2011).

    Half of its episodes begin in the middle of a logged one, and so nearer to the unknown.
    """
    learned = learned_of(model)
    visited = learned.visited[:, : learned.terms.source.size]
    mean, std = mean_and_std(visited)
    known = whiten(visited[:_MOST_KNOWN], mean, std)

    def initial(noise: Array) -> Array:
        states, moved = model.initial(noise), noise[:, 1] < 0
        states[moved] = learned.good[pick(ndtr(noise[moved, 0]), len(learned.good))]
        return states

    def step(states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:
        task.n_batches += 1
        following, _, *rest = model.step(states, actions, noise)
        return following, cdist(whiten(following[:, : len(mean)], mean, std), known).min(1), *rest

    task = Variant(model, initial, step, horizon)
    task._scenarios = None  # those have the model's own reward
    return task


def practice(
    model: LearnedSimulator,
    horizon: int,
    caution: float,
    penalty: float,
    bounds: Array | None = None,
) -> Variant:
    """Where the data do not support a step, ``caution`` deviations come off its reward.

    That is as in Yu et al. (2020). An ending costs a further ``penalty``: or else a poor policy
    learns to fail at once, and never finds its way back. Observations beyond any ``bounds`` cost
    more the further out they are.
    """
    learned = learned_of(model)
    terms = learned.terms

    def step(states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:
        task.n_batches += 1
        following, rewards, ended, *rest = model.step(states, actions, noise)
        if caution:
            doubt = learned.dynamics.doubt(states[:, : terms.size], terms.actions.flatten(actions))
            rewards = rewards - caution * learned.reward_std * doubt
        if bounds is not None:
            obs, (low, high) = following[:, : terms.source.size], bounds
            beyond = np.maximum(low - obs, obs - high).clip(0) * reciprocal(high - low)
            rewards = rewards - learned.reward_std * beyond.max(axis=1) / _FAR
        return following, rewards - penalty * ended, ended, *rest

    task = Variant(model, model.initial, step, horizon)
    if has_networks(model):
        task._scenarios = partial(scenarios_of(model), penalty=penalty)
    return task
