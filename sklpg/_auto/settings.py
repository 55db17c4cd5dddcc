"""Handing AutoPolicy's own parameters on to its candidates."""

from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from .._base import PolicySearch
from .._base.start import is_controller
from .._learned.dyna import Dyna, estimators_of
from .._logs.episodes import as_log
from .._parameters import check_parameters
from .._policies import Terms
from .._policies.memory import as_memory
from .._training.first_policy import coef_and_intercept
from .survey import Survey

_OF_THE_TASK = "cost_limit", "mask_actions", "max_episode_steps", "target_return"


def chooses_memory(auto: Any) -> bool:
    return isinstance(auto.memory, str) and auto.memory == "auto"


def check_candidates(auto: Any, real: Any) -> None:
    """Refuse, before any step is taken, what would fail or be overruled later."""
    for candidate in auto.candidates or ():
        inner = estimators_of(candidate) if isinstance(candidate, Dyna) else [candidate]
        for each, name in product([candidate, *inner], _OF_THE_TASK):
            own = getattr(each, name, None)
            if own is not None and own is not False and own != getattr(auto, name):
                raise ValueError(
                    f"A candidate has {name}={own}. All must meet the same task, so set that on "
                    "AutoPolicy instead."
                )
        for each in filter(lambda x: isinstance(x, PolicySearch), inner):
            check_parameters(each)
            if not (real.log or (tags := get_tags(each).task_tags).needs_simulator):
                tags.check(each, real)


def as_result(estimator: Any, auto: Any) -> Any:
    """Without the settings of its last turn, so that a clone of it is a fit like any other."""
    names = "total_steps", "target_return", "max_time", "max_episode_steps"
    own = {name: getattr(auto, name) for name in names}
    return estimator.set_params(warm_start=False, initial_policy=None, **own)


def prepared(candidate: Any, auto: Any, survey: Survey, start: Any = None) -> Any:
    """A clone for this task, which goes on from ``start`` if there is one."""
    candidate = clone(candidate).set_params(
        max_episode_steps=auto.max_episode_steps, warm_start=False
    )
    if isinstance(candidate, Dyna):
        inner = [_for_the_task(clone(x), auto, survey) for x in estimators_of(candidate)]
        candidate.set_params(estimator=inner)
    else:
        _for_the_task(candidate, auto, survey).set_params(n_jobs=auto.n_jobs or candidate.n_jobs)
    return candidate if start is None else candidate.set_params(initial_policy=start)


def _for_the_task(estimator: Any, auto: Any, survey: Survey) -> Any:
    estimator.set_params(cost_limit=auto.cost_limit, mask_actions=auto.mask_actions)
    if estimator.memory is None and not chooses_memory(auto):
        estimator.set_params(memory=auto.memory)
    start = auto.initial_policy
    if start is None or estimator.initial_policy is not None or estimator.policy is not None:
        return estimator
    if auto.memory is None or chooses_memory(auto):
        start = _with_columns_for(estimator.memory, start, survey)
    return estimator.set_params(initial_policy=start)


def _with_columns_for(memory: Any, start: Any, survey: Survey) -> Any:
    """Weights on the observation get zeros for the terms of a memory."""
    if (memory := as_memory(memory)) is None or is_controller(start) or as_log(start):
        return start
    coef, intercept = coef_and_intercept(start)
    terms = Terms(memory, survey.log.observations, survey.log.actions)
    return np.pad(coef, ((0, 0), (0, terms.size - survey.size))), intercept


def name_of(candidate: Any) -> str:
    """Its method and its form, in a line."""
    if isinstance(candidate, Dyna):
        return f"Dyna({', '.join(map(name_of, estimators_of(candidate)))})"
    return " ".join(repr(candidate).split())


def form_of(estimator: Any) -> str:
    """Its method, features and memory, in a line."""
    return (
        f"{type(estimator).__name__}(features={estimator.features!r}, memory={estimator.memory!r})"
    )
