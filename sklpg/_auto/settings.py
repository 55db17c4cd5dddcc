"""Handing AutoPolicy's own parameters on to its candidates."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._base.start import is_controller
from .._learned.dyna import Dyna, estimators_of
from .._logs.episodes import as_log
from .._policies import Terms
from .._policies.memory import as_memory
from .survey import Survey


def chooses_memory(auto: Any) -> bool:
    return isinstance(auto.memory, str) and auto.memory == "auto"


def prepared(candidate: Any, auto: Any, survey: Survey, start: Any = None) -> Any:
    """A clone for this task, which goes on from ``start`` if there is one."""
    candidate = clone(candidate).set_params(
        target_return=auto.target_return, max_episode_steps=auto.max_episode_steps, warm_start=False
    )
    if isinstance(candidate, Dyna):
        inner = [_for_the_task(clone(x), auto, survey) for x in estimators_of(candidate)]
        return candidate.set_params(estimator=inner)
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
    is_pair = isinstance(start, tuple) and len(start) == 2 and np.ndim(start[0]) > 0
    coef, intercept = start if is_pair else (start, 0.0)
    terms = Terms(memory, survey.log.observations, survey.log.actions)
    return np.pad(
        np.array(coef, float, ndmin=2), ((0, 0), (0, terms.size - survey.size))
    ), intercept


def name_of(candidate: Any) -> str:
    """Its method and its form, in a line."""
    if isinstance(candidate, Dyna):
        return f"Dyna({', '.join(map(name_of, estimators_of(candidate)))})"
    return " ".join(repr(candidate).split())
