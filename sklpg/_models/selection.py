"""Which model to fit to some steps."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._experience import Budget, Log, OutOfBudget
from .._policies import Memory
from .._utils import seeded_clone
from .simulator import LearnedSimulator, learn, learned_of

_ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS = 300, 2, 8
_MOST_COMPONENTS = 12  # beyond these, the past would bring more unknowns than few steps can fix
_NEARLY_EXACT = 0.02  # an error that the past need not mend
_CLEAR_GAIN, _HIDDEN_STATE = 1.15, 1.6  # times less error with the past than without


def fit_model(
    log: Log, given: Any, horizon: int, rng: np.random.Generator, budget: Budget
) -> LearnedSimulator:
    """A clone of the ``given`` one. The default one sees the past if that predicts better."""
    model = seeded_clone(given or LearnedSimulator(), rng)
    model.max_episode_steps = model.max_episode_steps or horizon
    learn(model, log, budget)
    if given or _error(model) < _NEARLY_EXACT or log.observations.size > _MOST_COMPONENTS:
        return model
    lags = int(np.clip(len(log.batch) // _ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS))
    longer = learn(
        clone(model).set_params(memory=Memory(n_observations=lags, n_actions=lags)), log, budget
    )
    return longer if _error(longer) < _error(model) / _CLEAR_GAIN else model


def past_helps(model: LearnedSimulator, log: Log, budget: Budget) -> bool:
    """Whether the model predicts so much better with its memory that some state seems hidden."""
    if model.memory is None:
        return False
    try:
        plain = learn(clone(model).set_params(memory=None), log, budget)
    except OutOfBudget:
        return False
    return _error(plain) > _HIDDEN_STATE * _error(model)


def _error(model: LearnedSimulator) -> float:
    """The share of a step's change that is not predicted."""
    return learned_of(model).dynamics.error
