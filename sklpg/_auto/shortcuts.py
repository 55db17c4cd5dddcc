"""Policies that cost a fraction of a second, and are often enough."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from .._algorithms.npg import NPG
from .._base.estimator import holding
from .._experience import Budget
from .._learned.modeller import Modeller
from .._learned.opening import open_real, take_short_episodes
from .._learned.real import Trial, noise_for
from .._learned.regulator import ends_by_failing, regulator_for
from .._logs.episodes import episodes_of
from .._utils import seeded_clone
from .plan import SMALL_BUDGET, Candidate, features_for, has_a_quick_model
from .settings import prepared
from .survey import Survey

_DESIGNS = 3  # of a regulator, each on the steps of those before
_EFFORT = 120  # batches of steps on a model; features get twice as many

Show = Callable[[Any], bool]  # takes each policy on the way, and says whether to stop


def regulators(survey: Survey, auto: Any, env: Any, budget: Budget, show: Show) -> Iterator[Any]:
    """A regulator that has held the task up, if failing is what ends its episodes.

    Its steps stay with the survey's, so that a later model learns from them and holds its own
    policies against it.
    """
    campaign, recipe = survey.campaign, prepared(NPG(), auto, survey)
    is_free = recipe.initial_policy is recipe.memory is recipe.cost_limit is None
    is_free &= not (recipe.mask_actions or survey.is_discrete)
    if not (is_free and survey.can_be_modelled and ends_by_failing(survey.log)):
        return
    with open_real(env, recipe, auto.total_steps, campaign.log) as real:
        real.budget = budget
        for design in range(_DESIGNS):
            if (weights := regulator_for(campaign.log)) is None:
                return
            estimator = seeded_clone(recipe, campaign.rng).set_params(initial_policy=weights)
            holding(estimator, episodes_of(campaign.log)).set_params(initial_policy=None)
            if show(estimator):
                return
            batch = campaign.log.batch
            trial = Trial(estimator)
            outputs = trial.actor().outputs(batch.obs[batch.starts])  # type: ignore[attr-defined]
            trial.noise = noise_for(real.actions, outputs, 0.3)
            take_short_episodes(campaign, real, trial, trial.actor(noisy=True))
            if not trial.episodes:
                return
            if design and not campaign.log.batch.terminated[len(batch) :].any():
                yield Candidate(estimator, "episodes end by failing, so it holds the start")
                return


def see_an_ending(survey: Survey, auto: Any, env: Any, budget: Budget) -> None:
    """The survey's episodes are short. Where steps allow, one is run to its end."""
    campaign, recipe = survey.campaign, prepared(NPG(), auto, survey)
    is_cheap = budget.left > max(SMALL_BUDGET, 20 * survey.horizon)
    if is_cheap and not (any(campaign.whole) or survey.is_flat or auto.initial_policy is not None):
        with open_real(env, recipe, auto.total_steps, campaign.log) as real:
            real.budget = budget
            campaign.run(real, Trial(None), None, 1, math.inf)
        survey.horizon = campaign.time_limit(survey.horizon)


def sketches(survey: Survey, auto: Any, env: Any, budget: Budget, show: Show) -> Iterator[Any]:
    """Policies that have had a little training on the survey's model."""
    if auto.target_return is None or not has_a_quick_model(survey, auto):
        return
    modeller = Modeller([prepared(NPG(), auto, survey)], None, survey.campaign, survey.horizon, budget)
    modeller.model = survey.model
    for features in "linear", "rbf":
        if features == "linear" or (features == features_for(survey) and not survey.is_flat):
            recipe = prepared(NPG(features=features), auto, survey)
            effort = _EFFORT * (1 + (features == "rbf"))
            estimator = modeller.train(recipe, effort, callback=show)
            yield Candidate(estimator, "a short fit on the model may be enough")
