"""Versions of a learned simulator to train on, and to try policies out on."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .._maths import mean_and_std, whiten
from .._utils import Array
from ..simulators import Simulator
from .dynamics import Table, pick
from .simulator import LearnedSimulator, advance, learned_of


def variant(model: LearnedSimulator, initial: Any, step: Any, horizon: int) -> Simulator:
    return Simulator(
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


def practice(model: LearnedSimulator, horizon: int, caution: float, curious: bool) -> Simulator:
    """Half of its episodes begin anywhere in the better logged ones, so that few starts will do.

    Where the data do not vouch for a step, ``caution`` deviations come off its reward (Yu et al.,
    2020). If ``curious``, the reward is instead for getting far from the data.
    """
    learned = learned_of(model)
    visited, size = learned.visited, learned.terms.source.size
    mean, std = mean_and_std(visited[:, :size])
    known = whiten(visited[:256, :size], mean, std)

    def initial(noise: Array) -> Array:
        states, anywhere = model.initial(noise), noise[:, 1] > 0
        states[anywhere] = learned.good[pick(ndtr(noise[anywhere, 0]), len(learned.good))]
        return states

    def step(states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:
        following, (obs, paid, terminated, doubt) = advance(model, states, actions, noise)
        rewards = paid[:, 0] - caution * learned.reward_std * doubt
        if curious:
            is_table = isinstance(learned.dynamics, Table)
            rewards = doubt if is_table else cdist(whiten(obs, mean, std), known).min(axis=1)
        return following, rewards, terminated, *paid.T[1:]

    return variant(model, initial, step, horizon)


def from_starts(model: LearnedSimulator, obs: Array, horizon: int) -> Simulator:
    """Its episodes begin at the given observations, in turn."""
    starts = learned_of(model).terms.first(obs)

    def initial(noise: Array) -> Array:
        return starts[np.arange(len(noise)) % len(starts)]

    return variant(model, initial, model.step, horizon)
