"""Fitting a model to the real steps so far, and training policies on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._base.action_noise import rewards_tell_states_apart
from .._experience import Budget, Extras
from .._logs.episodes import episodes_of
from .._policies import Memory
from .._predictor import policy_of
from .._utils import seeded_clone
from .endings import cost_of_lasting
from .practice import practice
from .real import Campaign, Trial
from .rehearsal import Verdict, rehearse
from .simulator import LearnedSimulator, learned_of

_ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS = 300, 2, 8
_MOST_COMPONENTS = 12  # beyond these, the past would bring more unknowns than few steps can fix
_NEARLY_EXACT = 0.02  # an error that the past need not mend
_CLEAR_GAIN = 1.15  # in the error, which the past must bring
_N_LANES, LEAST_EFFORT = 128, 320  # an effort is in batches of steps
_EFFORT_OF_RETURNS = 12  # whole returns tell less, and their updates cost next to nothing


@contextmanager
def quietly() -> Iterator[None]:
    """What a fit on the model complains of is no news about the real task."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "An action in these logs|The task has action masks")
        yield


def error_of(model: LearnedSimulator) -> float:
    """The share of a step's change that is not predicted."""
    return learned_of(model).dynamics.error


def models_of(log: Any, rng: np.random.Generator, horizon: int) -> list[LearnedSimulator]:
    """The default model, and then one that sees the past, if that predicts much better."""
    logs = episodes_of(log)
    model = seeded_clone(LearnedSimulator(max_episode_steps=horizon), rng).fit(logs)
    if error_of(model) < _NEARLY_EXACT or log.observations.size > _MOST_COMPONENTS:
        return [model]
    lags = int(np.clip(len(log.batch) // _ROWS_PER_LAG, _FEWEST_LAGS, _MOST_LAGS))
    with quietly():
        longer = clone(model).set_params(memory=Memory(n_observations=lags, n_actions=lags))
        return (
            [model, longer]
            if error_of(longer.fit(logs)) < error_of(model) / _CLEAR_GAIN
            else [model]
        )


def judges_by_returns(estimator: Any) -> bool:
    """Whether it searches in parameter space, and so sees nothing but whole returns."""
    return get_tags(estimator).task_tags.functions


def _cheap_settings(recipe: Any) -> dict[str, Any]:
    """For what the user has left open. On a model, more lanes cost little more."""
    settings: dict[str, Any] = {}
    if recipe.total_steps < LEAST_EFFORT * _N_LANES:  # they would leave too few updates
        return settings
    if judges_by_returns(recipe):
        settings = {"n_episodes": 3, "population_size": _N_LANES // 3}
    elif hasattr(recipe, "batch_size"):
        settings = {"n_envs": _N_LANES, "batch_size": 10 * _N_LANES}
        settings |= {"step_size": 0.15} if isinstance(recipe, NPG) else {}
    given = recipe.get_params(deep=False)
    return {name: x for name, x in settings.items() if given.get(name, "") in (None, "auto")}


class Modeller:
    """Fits models to a campaign's steps, and trains and rehearses policies on the latest."""

    def __init__(
        self,
        estimators: list[Any],
        simulator: Any,
        campaign: Campaign,
        horizon: int,
        budget: Budget,
    ) -> None:
        self.estimators, self.simulator, self.campaign = estimators, simulator, campaign
        self.rng, self.horizon, self.budget = campaign.rng, horizon, budget
        self.cost_limit = estimators[0].cost_limit
        self.extras = Extras(None, "if there", "required" if estimators[0].mask_actions else None)
        self.model: Any = None

    def refit(self) -> LearnedSimulator:
        log, self.horizon = self.campaign.log, self.campaign.time_limit(self.horizon)
        if self.simulator is None:
            self.model = models_of(log, self.rng, self.horizon)[-1]
        else:
            model = seeded_clone(self.simulator, self.rng)
            model.max_episode_steps = model.max_episode_steps or self.horizon
            self.model = model.fit(episodes_of(log))
        return self.model

    def is_curious(self) -> bool:
        log, own = self.campaign.log, self.simulator or LearnedSimulator()
        return not (
            own.reward or own.terminated or rewards_tell_states_apart(log.batch, log.actions)
        )

    def train(
        self,
        recipe: Any,
        effort: float,
        caution: float = 0.0,
        start: Any = None,
        callback: Any = None,
    ) -> Any:
        """Fit a clone of ``recipe`` on the model, for about ``effort`` batches of steps."""
        estimator, by_returns = seeded_clone(recipe, self.rng), judges_by_returns(recipe)
        given, cheap = estimator.get_params(deep=False), _cheap_settings(recipe)
        if start is not None:
            cheap["initial_policy"] = start
        effort *= _EFFORT_OF_RETURNS if by_returns else 1
        estimator.set_params(total_steps=int(min(effort * _N_LANES, recipe.total_steps)), **cheap)
        # A return means most from a real start, and a long episode takes long to tell it.
        horizon, anywhere = (min(self.horizon, 250), 0.0) if by_returns else (self.horizon, 0.5)
        fine = cost_of_lasting(self.campaign.log.batch, horizon)
        task = practice(self.model, horizon, anywhere, caution, self.is_curious(), fine)
        if self.cost_limit is not None:  # the fit itself must pick a policy within the limit
            task.n_trials = 16
        due = (perf_counter() + self.budget.deadline) / 2  # the policy has yet to be tried

        def is_done(_: Any) -> bool:
            if callback and callback(self._named(estimator)):
                return True
            return (by_returns and task.n_batches > effort) or perf_counter() > due

        with quietly():
            estimator.fit(task, callback=is_done)
        return self._named(estimator).set_params(**{name: given[name] for name in cheap})

    def _named(self, estimator: Any) -> Any:
        """A simulator has only spaces, so the names of a log's columns are put back."""
        policy, log = policy_of(estimator), self.campaign.log
        policy.source.names, policy.actions.names = log.observations.names, log.actions.names
        return estimator

    def holding_the_start(self) -> Any:
        estimator = seeded_clone(self.estimators[0], self.rng)
        # The first checkpoint is the start, and with no limit any return meets this target.
        estimator.set_params(total_steps=50 * self.horizon + 5000, target_return=-1e300)
        with quietly():
            estimator.set_params(cost_limit=None).fit(self.model)
        return self._named(estimator).set_params(target_return=None, cost_limit=self.cost_limit)

    def rehearse(self, trials: list[Trial]) -> list[Verdict]:
        return rehearse(self.model, self.campaign, trials, self.horizon, self.extras)
