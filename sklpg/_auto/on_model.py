"""The proposer that trains on a model of the record."""

import math
from time import perf_counter
from typing import Any

from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._declared import differ
from .._experience import Task
from .._experience.sources import as_source
from .._judge import Candidate
from .._models.endings import failure_penalty
from .._models.practice import practice
from .campaign import Campaign
from .recipes import candidate_of, from_the_start, name_of, starting_from, with_own_settings

_N_LANES = 128  # on a model, where more lanes cost little more
_BATCHES = 20  # of model steps, times the square root of the number of real ones
_MOST_BATCHES = 800
_FEWEST_FOR_LANES = 40_000  # steps, below which so many lanes would leave too few updates
_ANYWHERE = 0.5  # the share of episodes on the model that begin in the middle of a real one
_FOR_RETURNS = 5  # times as many steps for a search by returns, which learns less from each
_LONGEST_FOR_RETURNS = 250  # steps of an episode on the model


class OnModel:
    """Estimators train on the model, and the best of them on that model is proposed.

    One that loses sits out twice as many turns as it did the last time.
    """

    def __init__(self, recipes: list[Any]) -> None:
        self.recipes, self.name = recipes, f"Dyna({', '.join(map(name_of, recipes))})"

    def propose(self, campaign: Campaign, effort: float = 1.0, caution: float = 0.0) -> Candidate:
        """``caution`` is the penalty for steps that the data do not support."""
        entry, n = campaign.record.entry(self.name), len(self.recipes)
        entry.losses, waits = entry.losses or [0] * n, entry.waits or [0] * n
        entry.waits = [max(wait - min(waits) - 1, 0) for wait in waits]
        best, trained = campaign.record.leader, dict[int, Candidate]()
        campaign.forecast([best])
        for i in (i for i in range(n) if waits[i] == min(waits)):
            estimator = from_the_start(self.recipes[i], campaign)
            # A search by returns is at its best from a working policy, but may be stuck near it.
            if entry.losses[i] % 2 == 0 and not best.start and _can_polish(estimator, best.policy):
                starting_from(estimator, best.policy)
            _train(estimator, campaign, effort, caution)
            trained[i] = candidate_of(with_own_settings(estimator, self.recipes[i]), self.name)
            campaign.forecast([trained[i]])
            best = campaign.judge.choose([best, trained[i]])
            if perf_counter() > (campaign.began + campaign.budget.deadline) / 2:
                break  # half of max_time is spent, and the policy has yet to be tried
        for i, candidate in trained.items():
            entry.losses[i] = 0 if candidate is best else entry.losses[i] + 1
            entry.waits[i] = 2 ** entry.losses[i] - 1
        return campaign.judge.choose(list(trained.values()))


def _searches_by_returns(estimator: Any) -> bool:
    return get_tags(estimator).task_tags.functions


def _can_polish(estimator: Any, fitted: Any) -> bool:
    """Whether it searches by returns, and can take the fitted policy over exactly."""
    form = "features", "memory", "fit_intercept"
    is_alike = not any(differ(getattr(estimator, x), getattr(fitted, x)) for x in form)
    is_alike &= (estimator.policy is None) == (fitted.policy is None)
    return is_alike and _searches_by_returns(estimator)


def _train(estimator: Any, campaign: Campaign, effort: float, caution: float) -> None:
    log, horizon, anywhere = campaign.record.log, campaign.record.horizon, _ANYWHERE
    n_batches = min(_BATCHES * len(log.batch) ** 0.5, _MOST_BATCHES) * effort
    if by_returns := _searches_by_returns(estimator):  # a return means most from a real start
        n_batches, horizon = n_batches * _FOR_RETURNS, min(horizon, _LONGEST_FOR_RETURNS)
        anywhere = 0.0
    penalty = failure_penalty(log.batch, horizon)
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
    # A population whose episodes end early runs few lanes at a time, and so takes long.
    estimator.fit(task, callback=lambda _: by_returns and model.n_batches > n_batches)


def _batch_sizes(estimator: Any) -> dict[str, Any]:
    """For a model's many lanes, where the user has left them open."""
    settings: dict[str, Any] = {}
    if estimator.total_steps < _FEWEST_FOR_LANES:
        return settings
    if _searches_by_returns(estimator):
        settings = {"n_episodes": 3, "population_size": _N_LANES // 3}
    elif hasattr(estimator, "batch_size"):
        settings = {"n_envs": _N_LANES, "batch_size": 10 * _N_LANES}
        settings |= {"step_size": 0.15} if isinstance(estimator, NPG) else {}
    given = estimator.get_params(deep=False)
    return {name: x for name, x in settings.items() if given.get(name, "") in (None, "auto")}
