"""The two ways to a next policy: train on a model of the record, or learn on the real task."""

import math
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._declared import differ
from .._experience import Task
from .._experience.sources import as_source
from .._judge import Candidate
from .._models.endings import failure_penalty
from .._models.practice import practice
from .._predictor import policy_of
from .._utils import seeded_clone
from .campaign import Campaign
from .real_task import RealTask

_N_LANES = 128  # on a model, where more lanes cost little more
_BATCHES = 20  # of model steps, times the square root of the number of real ones
_MOST_BATCHES = 800
_FEWEST_FOR_LANES = 40_000  # steps, below which so many lanes would leave too few updates
_ANYWHERE = 0.5  # the share of episodes on the model that begin in the middle of a real one
_FOR_RETURNS = 5  # times as many steps for a search by returns, which runs more lanes at once
_LONGEST_FOR_RETURNS = 250  # steps of an episode on the model


def name_of(estimator: Any) -> str:
    """Its class and its parameters, less those that every candidate is handed."""
    shared = ["initial_policy", "cost_limit", "mask_actions", "max_episode_steps", "n_jobs"]
    blank = type(estimator)()
    bare = clone(estimator).set_params(**{x: getattr(blank, x) for x in shared})
    return (
        " ".join(repr(bare).split())
        if bare.policy is None
        else f"{type(bare).__name__}(policy=...)"
    )


def candidate_of(estimator: Any, origin: str) -> Candidate:
    complexity = (estimator.features != "linear") + (estimator.memory is not None)
    return Candidate(estimator, origin, complexity=int(complexity))


def searches_by_returns(estimator: Any) -> bool:
    return get_tags(estimator).task_tags.functions


def starting_from(recipe: Any, fitted: Any) -> Any:
    """The recipe, set to go on from a fitted estimator of its own form."""
    if recipe.policy is None:
        return recipe.set_params(initial_policy=fitted)
    return recipe.set_params(policy=clone(recipe.policy).set_params(theta=fitted.theta_))


def _has_the_form(recipe: Any, fitted: Any) -> bool:
    same = not any(differ(getattr(recipe, x), getattr(fitted, x)) for x in ("features", "memory"))
    return (
        same
        and recipe.fit_intercept == fitted.fit_intercept
        and (recipe.policy is None) == (fitted.policy is None)
    )


def _from_the_start(recipe: Any, campaign: Campaign) -> Any:
    """A clone that begins where the user has said, unless it has a start of its own."""
    estimator, start = seeded_clone(recipe, campaign.record.rng), campaign.record.start
    if (
        estimator.initial_policy is None
        and estimator.policy is None
        and start
        and start.start == "given"
    ):
        # An imitation of the user's controller may be better in this estimator's features.
        own = campaign.recipe.initial_policy if campaign.record.controller else None
        estimator.set_params(initial_policy=start.policy if own is None else own)
    return estimator


def _as_a_result(fitted: Any, recipe: Any) -> Any:
    """With the recipe's own settings again, so that a clone of it is a fit like any other."""
    fixed = "features", "memory", "fit_intercept", "random_state", "critic", "policy"
    own = {k: x for k, x in recipe.get_params(deep=False).items() if k not in fixed}
    return fitted.set_params(**own)


@dataclass(eq=False)
class OnModel:
    """Estimators train on a model of the record, and the best of them on that model is proposed.

    One that loses sits out twice as many turns as it did the last time.
    """

    recipes: list[Any]

    def __post_init__(self) -> None:
        self.name = f"Dyna({', '.join(map(name_of, self.recipes))})"

    def propose(self, campaign: Campaign, effort: float = 1.0, caution: float = 0.0) -> Candidate:
        """``caution`` is the penalty for steps that the data do not support."""
        entry, leader, n = (
            campaign.record.entry(self.name),
            campaign.record.leader,
            len(self.recipes),
        )
        entry.losses, entry.waits = entry.losses or [0] * n, entry.waits or [0] * n
        due = [i for i in range(n) if entry.waits[i] == min(entry.waits)]
        entry.waits = [max(wait - min(entry.waits) - 1, 0) for wait in entry.waits]
        campaign.forecast([leader])
        best, trained = leader, dict[int, Candidate]()
        for i in due:
            estimator = _from_the_start(self.recipes[i], campaign)
            # A search by returns is at its best from a working policy, but may be stuck near it.
            goes_on = searches_by_returns(estimator) and entry.losses[i] % 2 == 0 and not best.start
            if goes_on and _has_the_form(estimator, best.policy):
                starting_from(estimator, best.policy)
            self._train(estimator, campaign, effort, caution)
            trained[i] = candidate_of(_as_a_result(estimator, self.recipes[i]), self.name)
            campaign.forecast([trained[i]])
            best = campaign.judge.choose([best, trained[i]])
            if campaign.budget.deadline - perf_counter() < perf_counter() - campaign.began:
                break  # half of max_time is spent, and the policy has yet to be tried
        for i, candidate in trained.items():
            entry.losses[i] = 0 if candidate is best else entry.losses[i] + 1
            entry.waits[i] = 2 ** entry.losses[i] - 1
        return campaign.judge.choose(list(trained.values()))

    def _train(self, estimator: Any, campaign: Campaign, effort: float, caution: float) -> None:
        log, horizon = campaign.record.log, campaign.record.horizon
        n_batches = min(_BATCHES * len(log.batch) ** 0.5, _MOST_BATCHES) * effort
        n_steps, anywhere = n_batches * _N_LANES, _ANYWHERE
        if searches_by_returns(estimator):  # a return means most from a real start
            n_steps, anywhere, horizon = (
                n_steps * _FOR_RETURNS,
                0.0,
                min(horizon, _LONGEST_FOR_RETURNS),
            )
        model = practice(
            campaign.model(), horizon, anywhere, caution, failure_penalty(log.batch, horizon)
        )
        seconds = campaign.budget.deadline - perf_counter()
        campaign.budget.check_time()
        estimator.set_params(
            **_batch_sizes(estimator),
            total_steps=int(min(n_steps, estimator.total_steps)),
            max_time=seconds / 2 if seconds < math.inf else None,
            max_episode_steps=None,
            n_jobs=None,
        )
        # Under a cost limit the iterates swing about it, so the fit must pick one that is within.
        task = Task(as_source(model), supervised=True, validates=estimator.cost_limit is not None)
        estimator.fit(
            task,
            callback=lambda x: (
                searches_by_returns(x) and model.n_batches > n_batches * _FOR_RETURNS
            ),
        )
        policy = policy_of(estimator)  # a simulator has only spaces, and a log's columns have names
        policy.source.names, policy.actions.names = log.observations.names, log.actions.names


def _batch_sizes(estimator: Any) -> dict[str, Any]:
    """For a model's many lanes, where the user has left them open."""
    if estimator.total_steps < _FEWEST_FOR_LANES:
        return {}
    settings: dict[str, Any] = {"n_episodes": 3, "population_size": _N_LANES // 3}
    if not searches_by_returns(estimator):
        settings = (
            {"n_envs": _N_LANES, "batch_size": 10 * _N_LANES}
            if hasattr(estimator, "batch_size")
            else {}
        )
        settings |= {"step_size": 0.15} if isinstance(estimator, NPG) else {}
    given = estimator.get_params(deep=False)
    return {name: x for name, x in settings.items() if given.get(name, "") in (None, "auto")}


@dataclass(eq=False)
class OnTask:
    """An estimator learns on the real task, and goes on in its next turn where it stopped.

    One that ``refines`` takes up the leader instead, whenever that is another proposer's.
    """

    recipe: Any
    refines: bool = False

    def __post_init__(self) -> None:
        self.name = name_of(self.recipe) + " from the leader" * self.refines
        self.recipes = [self.recipe]

    def propose(
        self, campaign: Campaign, task: RealTask, n_steps: float, planned: float
    ) -> Candidate:
        entry, leader = campaign.record.entry(self.name), campaign.record.leader
        if self.refines and not leader.start and leader.origin != self.name:
            form = {x: getattr(leader.policy, x) for x in ("features", "memory", "fit_intercept")}
            recipe = seeded_clone(clone(self.recipe).set_params(**form), campaign.record.rng)
            entry.learner = starting_from(recipe, leader.policy)
        elif entry.learner is None:
            entry.learner = _from_the_start(self.recipe, campaign)
        task.train(entry.learner.set_params(warm_start=True), n_steps, planned)
        entry.learner.set_params(initial_policy=None)
        return candidate_of(_as_a_result(deepcopy(entry.learner), self.recipe), self.name)
