"""From an unfitted estimator, a recipe, to one that is ready to train, and on to a candidate."""

import re
from collections import Counter
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from .._base.estimator import holding
from .._judge import Candidate, Report
from .._logs.episodes import episodes_of
from .._policies import Terms, TunedLaw, tuned
from .._policies.memory import as_memory
from .._predictor import policy_of, training_of
from .._utils import seeded_clone
from .campaign import Campaign

_HANDED_DOWN = "initial_policy policy cost_limit mask_actions max_episode_steps n_jobs"
_OF_THE_FITTED_POLICY = "features memory fit_intercept policy critic random_state"
_EPISODES_FOR_UNITS = 8


def name_of(recipe: Any) -> str:
    """Its class and its own parameters. It is the same in every process, so it has no addresses."""
    blank = type(recipe)()
    bare = clone(recipe).set_params(**{x: getattr(blank, x) for x in _HANDED_DOWN.split()})
    return re.sub(r" at 0x\w+", "", " ".join(repr(bare).split()))


def numbered(names: Iterable[str]) -> list[str]:
    """Return the names, with a number after any that has come before."""
    counts, unique = Counter[str](), []
    for name in names:
        counts[name] += 1
        unique.append(f"{name} #{counts[name]}" if counts[name] > 1 else name)
    return unique


def law_of(campaign: Campaign) -> TunedLaw:
    """Return the user's own law as it is set now, at its start or the nearest allowed numbers."""
    seen = seen_by(campaign.recipe, *campaign.spaces)
    law = tuned(campaign.recipe.policy, seen.observations, seen.actions)
    law.terms = seen.terms
    return law


def seen_by(recipe: Any, observations: Any, actions: Any) -> Any:
    """The observations and actions of an estimator's policy, and the terms of its memory."""
    memory = as_memory(recipe.memory)
    terms = memory and Terms(memory, observations, actions)
    observations = terms.output if terms else observations
    return SimpleNamespace(observations=observations, actions=actions, terms=terms)


def from_the_start(recipe: Any, campaign: Campaign) -> Any:
    """A clone that begins where the user has said, unless it has a start of its own."""
    estimator, start = seeded_clone(recipe, campaign.record.rng), campaign.record.start
    has_own_start = estimator.initial_policy is not None or estimator.policy is not None
    if start and start.start == "given" and not has_own_start:
        # An imitation of the user's controller may be better in this estimator's features.
        original = campaign.recipe.initial_policy if campaign.record.controller else None
        estimator.set_params(initial_policy=start.policy if original is None else original)
    return estimator


def starting_from(estimator: Any, fitted: Any) -> Any:
    """Set it to go on from a fitted estimator of its own form."""
    if estimator.policy is None:
        return estimator.set_params(initial_policy=fitted)
    known = policy_of(fitted)
    law = tuned(estimator.policy, known.observations, known.actions)
    return estimator.set_params(policy=law.starting_at(law.numbers_like(known)))


def holding_numbers(theta: Any, campaign: Campaign) -> Any:
    """A fitted estimator that runs the user's law with these numbers."""
    return holding_law(law_of(campaign).starting_at(theta), campaign)


def holding_law(law: Any, campaign: Campaign) -> Any:
    """A fitted estimator that runs this law."""
    return held(seeded_clone(campaign.recipe, campaign.record.rng).set_params(policy=law), campaign)


def with_own_settings(fitted: Any, recipe: Any) -> Any:
    """Undo the settings of its turn, so that a clone of it is a fit like any other."""
    own = recipe.get_params(deep=False)
    training_of(fitted).report = Report()  # what it scored on a model is no claim about the task
    return fitted.set_params(**{x: own[x] for x in own if x not in _OF_THE_FITTED_POLICY.split()})


def for_any_task(fitted: Any, campaign: Campaign) -> Any:
    """The same policy in an estimator that can go on learning without a simulator."""
    needs = [get_tags(x).task_tags.needs_simulator for x in (fitted, campaign.recipe)]
    if needs != [True, False]:
        return fitted
    form = {x: getattr(fitted, x) for x in ("features", "memory", "fit_intercept")}
    holder = seeded_clone(campaign.recipe, campaign.record.rng)
    return held(holder.set_params(**form, initial_policy=fitted), campaign)


def held(estimator: Any, campaign: Campaign) -> Any:
    """Fit it to its ``initial_policy`` as that is, in the units of the latest episodes."""
    return holding(estimator, episodes_of(campaign.record.log)[-_EPISODES_FOR_UNITS:])


def candidate_of(fitted: Any, origin: str, from_a_model: bool = False) -> Candidate:
    complexity = (fitted.features != "linear") + (fitted.memory is not None)
    complexity += 2 * bool(getattr(fitted.memory, "n_actions", 0))
    return Candidate(fitted, origin, complexity=int(complexity), from_a_model=from_a_model)
