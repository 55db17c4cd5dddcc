"""From what a user gives as ``initial_policy`` to what a fit starts from."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from .._declared import differ
from .._experience import Experience
from .._logs.episodes import as_log, episodes_of
from .._policies import ChainedActor, TunedLaw, is_pid
from .._running import actor_for, chain_of, own_policy, spaces_of


def is_controller(initial: Any) -> bool:
    is_estimator = hasattr(initial, "fit") or hasattr(initial, "predict")
    return callable(initial) or is_estimator or is_pid(initial)


def clone_with_start(estimator: Any, stock_clone: Any) -> Any:
    """A clone whose ``initial_policy`` stays fitted."""
    if not is_controller(estimator.initial_policy):
        return stock_clone()
    twin = clone(copy(estimator).set_params(initial_policy=None))
    return twin.set_params(initial_policy=estimator.initial_policy)


def spaces_of_start(initial: Any) -> Any:
    """A fitted start decides the order of the keys in a ``Dict`` space."""
    try:
        return spaces_of(initial) if is_controller(initial) else None
    except NotFittedError:
        raise NotFittedError(
            "initial_policy is an estimator that is not fitted. Fit it first. If it is in a "
            "parameter grid, wrap it in sklearn.frozen.FrozenEstimator, because scikit-learn "
            "clones the values of a grid, and a clone is unfitted."
        ) from None


def as_start(initial: Any, experience: Experience, features: Any) -> Any:
    """Weights or a Policy where a controller can be kept exactly, and otherwise its actor."""
    if (log := as_log(initial)) and log.batch.masks is not None and not obeys_masks(log):
        # A forbidden action has no probability, so it could not be imitated with these masks.
        return episodes_of(replace(log, batch=replace(log.batch, masks=None)))
    if not is_controller(initial):
        return initial
    own = own_policy(initial)
    actor, terms = actor_for(initial, experience, True), experience.terms
    if own and not isinstance(own, TunedLaw) and not chain_of(initial)[1]:
        if own.features is None and _labels(own.terms) <= _labels(terms):
            coef = np.zeros((own.actions.size, experience.observations.size))
            places = (
                [terms.roles.index(x) for x in own.terms.roles]
                if own.terms
                else range(own.source.size)
            )
            coef[:, places] = own.actor().coef.T
            return coef, own.actor().intercept
        same = (
            _labels(own.terms) == _labels(terms)
            and own.actions.centred == experience.actions.centred
        )
        if same and not differ(features, own.features):
            return own
    if (is_pid(initial) or (own and own.has_memory)) and experience.log:
        raise ValueError(
            "When fitting on logged Episodes, initial_policy needs the same memory and features "
            "as the estimator that is being fitted. Give both the same settings."
        )
    size = experience.source.size  # the first terms are the observation
    return ChainedActor(actor, lambda seen: seen[:, :size])


def obeys_masks(log: Any) -> bool:
    """Whether it has masks, and they allow every logged action."""
    return log.batch.masks is not None and bool((log.batch.actions <= log.batch.masks).all())


def _labels(terms: Any) -> set[Any]:
    return set(terms.roles) if terms else set()
