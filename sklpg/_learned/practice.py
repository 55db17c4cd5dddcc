"""The version of a learned simulator that policies train on."""

from typing import Any

from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .._maths import mean_and_std, whiten
from .._utils import Array
from ..simulators import Simulator
from .dynamics import Table, pick
from .simulator import LearnedSimulator, learned_of


class Variant(Simulator):
    """A model with other starts or other rewards."""

    n_batches = 0  # of steps so far, which is what takes the time
    n_trials = 0  # a fit need not validate on it, since its result is rehearsed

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


def practice(
    model: LearnedSimulator,
    horizon: int,
    anywhere: float,
    caution: float,
    curious: bool,
    fine: float,
) -> Variant:
    """A share of its episodes begin anywhere in the better logged ones, so that few starts will do.

    Where the data do not vouch for a step, ``caution`` deviations come off its reward (Yu et al.,
    2020). If ``curious``, the reward is instead for getting far from the data. An ending costs a
    further ``fine``: or else a poor policy learns to fail at once, and never finds its way back.
    """
    learned = learned_of(model)
    terms, is_table = learned.terms, isinstance(learned.dynamics, Table)
    mean, std = mean_and_std(visited := learned.visited[:, : terms.source.size])
    known = whiten(visited[:256], mean, std)

    def initial(noise: Array) -> Array:
        states, moved = model.initial(noise), ndtr(noise[:, 1]) < anywhere
        states[moved] = learned.good[pick(ndtr(noise[moved, 0]), len(learned.good))]
        return states

    def doubt(states: Array, actions: Any) -> Array:
        return learned.dynamics.doubt(states[:, : terms.size], terms.actions.flatten(actions))

    def step(states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:
        task.n_batches += 1
        following, rewards, ended, *rest = model.step(states, actions, noise)
        if curious and is_table:
            rewards = doubt(states, actions)
        elif curious:
            rewards = cdist(whiten(following[:, : len(mean)], mean, std), known).min(axis=1)
        elif caution:
            rewards = rewards - caution * learned.reward_std * doubt(states, actions)
        return following, rewards - fine * ended, ended, *rest

    return (task := Variant(model, initial, step, horizon))
