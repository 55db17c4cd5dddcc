"""The version of a learned simulator that policies train on."""

from functools import partial
from typing import Any

from scipy.spatial.distance import cdist
from scipy.special import ndtr

from .._maths import mean_and_std, whiten
from .._utils import Array
from ..simulators import Simulator
from ..simulators._simulator import names_of, scenarios_of
from .dynamics import pick
from .objective import Objective
from .simulator import LearnedSimulator, learned_of

_MOST_KNOWN = 256  # logged states, drawn at random, from which novelty is measured


class Variant(Simulator):
    """A model with other starts or other rewards."""

    n_batches = 0  # of steps so far, which is what takes the time

    def __init__(
        self, model: LearnedSimulator, initial: Any, step: Any, horizon: int, scenarios: Any = None
    ) -> None:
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
        self._names, self._scenarios = names_of(model), scenarios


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
    return task


def practice(model: LearnedSimulator, horizon: int, objective: Objective) -> Variant:
    """Return the model with the objective in the place of its rewards, and of their gradients."""
    learned = learned_of(model)
    terms = learned.terms

    def step(states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:
        task.n_batches += 1
        following, rewards, ended, *rest = model.step(states, actions, noise)
        before = states[:, : terms.size], terms.actions.flatten(actions)
        penalties = objective.penalties(learned, *before, following[:, : terms.source.size], ended)
        return following, rewards - penalties, ended, *rest

    scenarios = scenarios_of(model) and partial(scenarios_of(model), objective=objective)
    task = Variant(model, model.initial, step, horizon, scenarios)
    return task
