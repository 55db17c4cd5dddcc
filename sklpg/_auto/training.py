"""How long, and in which batches, an estimator trains on a model."""

import math
from copy import deepcopy
from time import perf_counter
from typing import Any

from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._algorithms.svg import SVG
from .._experience import Task
from .._experience.sources import as_source
from .._models.model import Model
from .._models.practice import Variant, curiosity, practice
from .campaign import Campaign
from .designs import first_length
from .recipes import starting_from

_N_LANES = 128  # on a model, where more lanes cost little more
_BATCHES = 20  # of model steps, times the square root of the number of real ones
_MOST_BATCHES = 800
_FEWEST_FOR_LANES = 40_000  # steps, below which so many lanes would leave too few updates
_FOR_RETURNS = 5  # times as many steps for a search by returns, which learns less from each
_LONGEST_EPISODE = 250  # steps on the model, for a method that needs whole episodes
_LEAST_GAIN, _MOST_UPDATES = 0.08, 6  # by gradients, training ends at the first of these
_STEPS_IN_WINDOWS = 220_000


def follows_gradients(estimator: Any) -> bool:
    return isinstance(estimator, SVG)


def searches_by_returns(estimator: Any) -> bool:
    return get_tags(estimator).task_tags.functions


def uses_windows(estimator: Any, model: Model) -> bool:
    is_able = follows_gradients(estimator) and estimator.memory is None and not estimator.published
    return is_able and model.needs_windows


def train(estimator: Any, campaign: Campaign, effort: float) -> None:
    model, horizon = campaign.model(), campaign.horizon
    if searches_by_returns(estimator) or follows_gradients(estimator):
        horizon = min(horizon, _LONGEST_EPISODE)
    objective = campaign.objective(horizon)
    # Once a run has hit the model's bounds it has no slope, so a policy first learns on short ones.
    starts = None, campaign.recipe.initial_policy, getattr(campaign.record.start, "policy", None)
    is_new = follows_gradients(estimator) and any(estimator.initial_policy is x for x in starts)
    if is_new and (short := first_length(model.learned)) < horizon:
        _fit(estimator, practice(model.simulator, math.ceil(short), objective), campaign, effort)
        starting_from(estimator, deepcopy(estimator).set_params(initial_policy=None))
    _fit(estimator, practice(model.simulator, horizon, objective), campaign, effort)


def train_to_explore(estimator: Any, campaign: Campaign) -> None:
    _fit(estimator, curiosity(campaign.model().simulator, campaign.record.horizon), campaign, 1.0)


def _fit(estimator: Any, model: Variant, campaign: Campaign, effort: float) -> None:
    n_batches = min(_BATCHES * len(campaign.record.log.batch) ** 0.5, _MOST_BATCHES) * effort
    settings: dict[str, Any] = {"n_envs": _N_LANES, "batch_size": 10 * _N_LANES}
    n_steps, has_done_enough = n_batches * _N_LANES, None
    if uses_windows(estimator, campaign.model()):
        settings, n_steps = {}, _STEPS_IN_WINDOWS * effort
    elif follows_gradients(estimator) and estimator.published:
        settings, n_steps = {"n_episodes": 48}, math.inf
    elif follows_gradients(estimator):
        settings, n_steps = {"n_episodes": 48, "n_gradients": 20}, math.inf

        def has_done_enough(fitted: Any) -> bool:
            gain = fitted.history_["gain"][-1]
            return gain < _LEAST_GAIN / effort or fitted.n_iter_ >= _MOST_UPDATES

    elif searches_by_returns(estimator):
        settings, n_steps = (
            {"n_episodes": 3, "population_size": _N_LANES // 3},
            n_steps * _FOR_RETURNS,
        )

        # A population whose episodes end early runs few lanes at a time, and so takes long.
        def has_done_enough(fitted: Any) -> bool:
            return model.n_batches > n_batches * _FOR_RETURNS

    elif isinstance(estimator, NPG):
        settings["step_size"] = 0.15
    elif not hasattr(estimator, "batch_size"):
        settings = {}
    if estimator.total_steps >= _FEWEST_FOR_LANES:  # where the user has left them open
        given = estimator.get_params(deep=False)
        estimator.set_params(
            **{k: x for k, x in settings.items() if given.get(k, "") in (None, "auto")}
        )
    seconds = campaign.budget.deadline - perf_counter()
    campaign.budget.check_time()
    estimator.set_params(
        total_steps=int(min(n_steps, estimator.total_steps)),
        max_time=seconds / 2 if seconds < math.inf else None,
        max_episode_steps=None,
        n_jobs=None,
    )
    # Under a cost limit the iterates swing about it, so the fit must pick one that is within.
    task = Task(as_source(model), supervised=True, validates=estimator.cost_limit is not None)
    estimator.fit(task, callback=has_done_enough)
