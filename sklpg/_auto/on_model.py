"""The proposer that trains on a model of the record."""

import math
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._algorithms.svg import SVG
from .._declared import differ
from .._experience import Task
from .._experience.sources import as_source
from .._judge import Candidate
from .._models.endings import failure_penalty
from .._models.practice import curiosity, practice
from .._models.simulator import learned_of
from .._policies.memory import Memory, Terms, as_memory
from .._predictor import policy_of
from ..simulators._simulator import scenarios_of
from .campaign import Campaign
from .recipes import (
    candidate_of,
    for_any_task,
    from_the_start,
    name_of,
    starting_from,
    with_own_settings,
)

_N_LANES = 128  # on a model, where more lanes cost little more
_BATCHES = 20  # of model steps, times the square root of the number of real ones
_MOST_BATCHES = 800
_FEWEST_FOR_LANES = 40_000  # steps, below which so many lanes would leave too few updates
_ANYWHERE = 0.5  # the share of episodes on the model that begin in the middle of a real one
_FOR_RETURNS = 5  # times as many steps for a search by returns, which learns less from each
_LONGEST_FOR_RETURNS = 250  # steps of an episode on the model
_LEAST_GAIN, _MOST_UPDATES = 0.08, 6  # by gradients, training ends at the first of these


class OnModel:
    """Estimators train on the model, and the best of them on that model is proposed.

    One that loses sits out twice as many turns as it did the last time. The last one that follows
    gradients never does: it is quick, and its memory has the most to gain from a better model.
    """

    def __init__(self, recipes: list[Any]) -> None:
        self.recipes, self.name = recipes, f"Dyna({', '.join(map(name_of, recipes))})"

    def propose(self, campaign: Campaign, effort: float = 1.0, caution: float = 0.0) -> Candidate:
        """``caution`` is the penalty for steps that the data do not support."""
        if not caution and campaign.should_explore():
            first = next((x for x in self.recipes if not _follows_gradients(x)), None)
            return self.trained(first or _by_samples(self.recipes[0]), None, campaign, 1.0, None)
        entry, n = campaign.record.entry(self.name), len(self.recipes)
        entry.losses, entry.waits = entry.losses or [0] * n, entry.waits or [0] * n
        best, trained = campaign.record.leader, dict[int, Candidate]()
        campaign.forecast([best])
        recipes = self.suited(campaign)
        least = min(entry.waits[i] for i in recipes)
        fullest = max((i for i in recipes if _follows_gradients(recipes[i])), default=None)
        for i, recipe in recipes.items():
            if entry.waits[i] > least and i != fullest:
                entry.waits[i] -= least + 1
                continue
            # A local search is at its best from a working policy, but may be stuck near it.
            start = best.policy if entry.losses[i] % 2 == 0 and not best.start else None
            trained[i] = self.trained(recipe, start, campaign, effort, caution)
            best = campaign.judge.choose([best, trained[i]])
            if perf_counter() > (campaign.began + campaign.budget.deadline) / 2:
                break  # half of max_time is spent, and the policy has yet to be tried
        winner = campaign.judge.choose(list(trained.values()))
        for i, candidate in trained.items():
            entry.losses[i] = 0 if candidate is best else entry.losses[i] + 1
            entry.waits[i] = 0 if candidate is winner else 2 ** entry.losses[i] - 1
        return winner

    def trained(
        self, recipe: Any, start: Any, campaign: Campaign, effort: float, caution: float | None
    ) -> Candidate:
        """A candidate with its forecast. ``caution=None`` trains it to seek out new states."""
        estimator = from_the_start(recipe, campaign)
        if start and _can_polish(estimator, start):
            starting_from(estimator, start)
        _train(estimator, campaign, effort, caution)
        estimator = for_any_task(with_own_settings(estimator, recipe), campaign)
        campaign.forecast([candidate := candidate_of(estimator, self.name)])
        return candidate

    def suited(self, campaign: Campaign) -> dict[int, Any]:
        """The recipes that may train on the present model, by their number."""
        can_dim = scenarios_of(campaign.model()) or not campaign.record.log.actions.groups
        return {
            i: x if can_dim or not _follows_gradients(x) else _by_samples(x)
            for i, x in enumerate(self.recipes)
        }

    def check(self, actions: Any) -> None:
        """Refuse now, before any real step, what no model would let a recipe do."""
        has = dict.fromkeys(("has_simulator", "has_gradients", "takes_seeds"), True)
        for recipe in self.recipes:
            model: Any = SimpleNamespace(actions=actions, log=None, terms=recipe.memory, **has)
            get_tags(recipe).task_tags.check(recipe, model)


class OnAnyModel(OnModel):
    """For the portfolio, whose rows are meant for different kinds of model."""

    def __init__(self, recipes: list[Any]) -> None:
        super().__init__(recipes)
        self.name = f"Dyna({', '.join(dict.fromkeys(type(x).__name__ for x in recipes))})"

    def suited(self, campaign: Campaign) -> dict[int, Any]:
        """Gradients, if the model has them.

        The other estimators join if SVG has not beaten the start, or if actions are on or off.
        """
        model, record = campaign.model(), campaign.record
        by_gradients = bool(scenarios_of(model)) and any(map(_follows_gradients, self.recipes))
        has_failed = record.leader.start and record.entry(self.name).since_gain
        by_samples = bool(not by_gradients or has_failed or record.log.actions.groups)
        dead_time = getattr(learned_of(model).dynamics.moves, "dead_time", 0)
        return {
            i: _covering(x, dead_time, record.leader.policy) if campaign.chooses_memory else x
            for i, x in enumerate(self.recipes)
            if (by_gradients if _follows_gradients(x) else by_samples)
        }


def _covering(recipe: Any, dead_time: int, leader: Any) -> Any:
    """If it remembers actions, with those that are still on their way, and the leader's."""
    own, leaders = (getattr(x.memory, "n_actions", 0) for x in (recipe, leader))
    return (
        clone(recipe).set_params(memory__n_actions=max(own + dead_time, leaders)) if own else recipe
    )


def _by_samples(recipe: Any) -> NPG:
    """What stands in for SVG where there are no gradients to follow."""
    shared = "features memory fit_intercept initial_policy mask_actions random_state"
    return NPG(**{name: getattr(recipe, name) for name in shared.split()})


def _follows_gradients(estimator: Any) -> bool:
    return isinstance(estimator, SVG)


def _searches_by_returns(estimator: Any) -> bool:
    return get_tags(estimator).task_tags.functions


def _can_polish(estimator: Any, fitted: Any) -> bool:
    """Whether it needs no noise in its actions, and can take the fitted policy over exactly."""
    is_alike = not any(
        differ(getattr(estimator, x), getattr(fitted, x)) for x in ("features", "fit_intercept")
    )
    is_alike &= (estimator.policy is None) == (fitted.policy is None)
    if estimator.features == "linear" and estimator.policy is None:
        policy = policy_of(fitted)
        own = as_memory(estimator.memory)
        terms = Terms(own or Memory(), policy.source, policy.actions)
        is_alike &= not policy.terms or set(policy.terms.roles) <= set(terms.roles)
    else:
        is_alike &= not differ(estimator.memory, fitted.memory)
    return is_alike and (_searches_by_returns(estimator) or _follows_gradients(estimator))


def _train(estimator: Any, campaign: Campaign, effort: float, caution: float | None) -> None:
    log, horizon, anywhere = campaign.record.log, campaign.record.horizon, _ANYWHERE
    n_batches = min(_BATCHES * len(log.batch) ** 0.5, _MOST_BATCHES) * effort
    if by_returns := _searches_by_returns(estimator):  # a return means most from a real start
        n_batches, horizon = n_batches * _FOR_RETURNS, min(horizon, _LONGEST_FOR_RETURNS)
        anywhere = 0.0
    elif _follows_gradients(estimator):
        n_batches, horizon, anywhere = math.inf, min(horizon, _LONGEST_FOR_RETURNS), 0.0
    penalty = failure_penalty(log.batch, horizon)
    if caution is None:
        model = curiosity(campaign.model(), horizon)
    else:
        model = practice(campaign.model(), horizon, anywhere, caution, penalty)
    seconds = campaign.budget.deadline - perf_counter()
    campaign.budget.check_time()
    estimator.set_params(
        **_batch_sizes(estimator),
        total_steps=int(min(n_batches * _N_LANES, estimator.total_steps)),
        max_time=seconds / 2 if seconds < math.inf else None,
        max_episode_steps=None,
        n_jobs=None,
    )
    # Under a cost limit the iterates swing about it, so the fit must pick one that is within.
    task = Task(as_source(model), supervised=True, validates=estimator.cost_limit is not None)

    def has_done_enough(fitted: Any) -> bool:
        if not _follows_gradients(fitted) or fitted.published:
            # A population whose episodes end early runs few lanes at a time, and so takes long.
            return by_returns and model.n_batches > n_batches
        return fitted.history_["gain"][-1] < _LEAST_GAIN / effort or fitted.n_iter_ >= _MOST_UPDATES

    estimator.fit(task, callback=has_done_enough)


def _batch_sizes(estimator: Any) -> dict[str, Any]:
    """For a model's many lanes, where the user has left them open."""
    settings: dict[str, Any] = {}
    if estimator.total_steps < _FEWEST_FOR_LANES:
        return settings
    if _follows_gradients(estimator):
        settings = {"n_episodes": 48, "n_gradients": 20}
    elif _searches_by_returns(estimator):
        settings = {"n_episodes": 3, "population_size": _N_LANES // 3}
    elif hasattr(estimator, "batch_size"):
        settings = {"n_envs": _N_LANES, "batch_size": 10 * _N_LANES}
        settings |= {"step_size": 0.15} if isinstance(estimator, NPG) else {}
    given = estimator.get_params(deep=False)
    return {name: x for name, x in settings.items() if given.get(name, "") in (None, "auto")}
