"""A policy as a chain of plain array operations, which each format then writes out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from .._maths import reciprocal
from .._running import chain_of
from .._spaces import Actions, Observations
from .._utils import Array
from ..features import FourierFeatures, OnObservations, RBFFeatures


@dataclass
class OneHot:
    """``y[i] = x[source[i]]``; where ``is_category[i]``, whether that equals ``value[i]``."""

    source: Array
    is_category: Array
    value: Array


@dataclass
class Scale:
    """``y = (x - mean) * factor``."""

    mean: Array
    factor: Array


@dataclass
class Bumps:
    """``y[i] = exp(-|x - centres[i]|**2 / 2)``."""

    centres: Array


@dataclass
class Linear:
    """``y = coef @ x + intercept``, or the cosine of that."""

    coef: Array
    intercept: Array
    cosine: bool = False


Stage = OneHot | Scale | Bumps | Linear


@dataclass
class Choice:
    """An action component: ``start`` plus the place of the largest of some outputs."""

    outputs: slice
    start: int


@dataclass
class Numbers:
    """Action components: some outputs, clipped, and rounded if they are ``whole``."""

    outputs: slice
    low: Array
    high: Array
    whole: bool


@dataclass
class Program:
    """From the observation's components, through ``stages``, to the action's ``parts``."""

    observations: Observations
    stages: list[Stage]
    parts: list[Choice | Numbers]
    actions: Actions

    @classmethod
    def of(cls, policy: Any) -> "Program":
        observations, transformers, own = chain_of(policy)
        stages: list[Stage] = []
        if any(leaf.groups for leaf in observations.leaves):
            stages.append(_one_hot(observations))
        for transformer in transformers:
            stages += _stages(transformer)
        actor = own.actor()
        stages.append(Linear(actor.coef.T, actor.intercept))
        return cls(observations, stages, _parts(own.actions), own.actions)


def _one_hot(observations: Observations) -> OneHot:
    columns, first = [], 0
    for leaf in observations.leaves:
        for i in range(leaf.size):
            if leaf.choices is None:
                columns.append((first + i, False, 0))
            else:
                columns += [(first + i, True, leaf.start[i] + k) for k in range(leaf.choices[i])]
        first += leaf.size
    return OneHot(*map(np.array, zip(*columns)))


def _stages(step: Any) -> list[Stage]:
    kind = type(step)  # a subclass may compute something else
    if kind is OnObservations:
        return _stages(step.transformer_)
    if kind is RBFFeatures:
        factor = reciprocal(step.scale_) / step.width_
        return [Scale(step.mean_, factor), Bumps(step.centers_ / step.width_)]
    if kind is FourierFeatures:
        return [Linear(step.frequencies_.T, step.phases_, cosine=True)]
    if kind is StandardScaler:
        ones = np.ones(step.n_features_in_)
        mean = step.mean_ if step.with_mean else 0 * ones
        return [Scale(mean, 1 / step.scale_ if step.with_std else ones)]
    raise ValueError(
        f"{kind.__name__} cannot be exported. Fit with features='linear', 'rbf' or 'fourier'; of "
        "other transformers, only StandardScaler is covered."
    )


def _parts(actions: Actions) -> list[Choice | Numbers]:
    parts: list[Choice | Numbers] = []
    for leaf in actions.leaves:
        if leaf.choices is None:
            low, high = actions.low[leaf.columns], actions.high[leaf.columns]
            parts.append(Numbers(leaf.columns, low, high, leaf.space.dtype.kind != "f"))
        else:
            parts += [Choice(group, int(start)) for group, start in zip(leaf.groups, leaf.start)]
    return parts
