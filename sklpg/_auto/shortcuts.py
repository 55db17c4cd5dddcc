"""Before the race: policies that cost a fraction of a second, and are often enough."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any

from .._algorithms.npg import NPG
from .._base.estimator import holding
from .._experience import Budget
from .._learned.endings import ends_by_failing
from .._learned.modeller import Modeller
from .._learned.opening import open_real, take_short_episodes
from .._learned.real import Trial, noise_for
from .._learned.regulator import regulator_for
from .._logs.episodes import episodes_of
from .._utils import seeded_clone
from .plan import SMALL_BUDGET, features_for, has_a_quick_model
from .settings import chooses_memory, name_of
from .survey import Survey
from .turns import Entry

REGULATOR = "a linear quadratic regulator"
_DESIGNS = 3  # of a regulator, each on the steps of those before
_EFFORT = 240  # batches of steps on a model

Show = Callable[[Any], bool]  # takes each policy on the way, and says whether the fit is to stop


def shortcuts(
    survey: Survey, auto: Any, env: Any, budget: Budget, show: Show
) -> Generator[Entry, None, None]:
    """Entries that are fitted already. Their real steps join the survey's."""
    own = auto.candidates, auto.initial_policy, auto.cost_limit
    if any(x is not None for x in own) or auto.mask_actions:
        return
    recipe = NPG(max_episode_steps=auto.max_episode_steps)
    with open_real(env, recipe, auto.total_steps, survey.log) as real:
        real.budget = budget
        if auto.memory is None or chooses_memory(auto):
            is_numeric = survey.can_be_modelled and not survey.is_discrete
            if is_numeric and ends_by_failing(survey.log.batch):
                yield from _regulators(survey, real, show)
            if auto.target_return is not None and has_a_quick_model(survey, auto):
                yield from _sketches(survey, budget, show)
        _see_an_ending(survey, real)


def _regulators(survey: Survey, real: Any, show: Show) -> Iterator[Entry]:
    """One that has held the task up. A later Dyna finds them all among the survey's trials."""
    campaign = survey.campaign
    reason = "episodes end by failing, and the task is nearly linear where they start"
    for design in range(_DESIGNS):
        log = campaign.log
        if (weights := regulator_for(log)) is None:
            return
        estimator = holding(seeded_clone(NPG(), campaign.rng), weights, episodes_of(log))
        if not (is_over := show(estimator)):
            outputs = log.batch.obs[log.batch.starts] @ weights[0].T + weights[1]
            trial = Trial(estimator, noise=noise_for(real.actions, outputs, 0.3))
            take_short_episodes(campaign, real, trial, trial.actor(noisy=True))
        # The first design rests on random steps, which are seldom near the start.
        if is_over or (design and not campaign.log.batch.terminated[len(log.batch) :].any()):
            yield Entry(estimator, REGULATOR, reason)
            return


def _sketches(survey: Survey, budget: Budget, show: Show) -> Iterator[Entry]:
    """Policies that have had a little training on the survey's model."""
    modeller = Modeller([NPG()], None, survey.campaign, survey.horizon, budget)
    modeller.model = survey.model
    has_bumps = features_for(survey) == "rbf" and not survey.is_flat
    for recipe in [NPG()] + [NPG(features="rbf")] * has_bumps:
        estimator = modeller.train(recipe, _EFFORT, callback=show)
        yield Entry(estimator, f"{name_of(recipe)} on the survey's model", "that is quick")


def _see_an_ending(survey: Survey, real: Any) -> None:
    """The survey's episodes are short. Where steps allow, one is run to its end."""
    is_cheap = real.budget.left > max(SMALL_BUDGET, 20 * survey.horizon)
    if is_cheap and not (any(survey.campaign.whole) or survey.is_flat):
        survey.campaign.run(real, Trial(None), None, 1, math.inf)
        survey.horizon = survey.campaign.time_limit(survey.horizon)
