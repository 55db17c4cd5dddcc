"""A policy as a chain of plain array operations, which each format then writes out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from .._maths import reciprocal
from .._policies import AntiWindup, Terms, TunedFunction, TunedPID
from .._policies.loops import Loops
from .._predictor import masking_of
from .._running import chain_of, unwrap
from .._spaces import Actions, Layout, Observations
from .._utils import Array
from ..features import FourierFeatures, OnObservations, RBFFeatures, RotatingFeatures
from ..features._step import input_of


@dataclass
class OneHot:
    """``y[i] = x[source[i]]``; where ``is_category[i]``, whether that equals ``value[i]``."""

    source: Array
    is_category: Array
    value: Array


@dataclass
class Scale:
    """``y = (x - mean) * factor``, whose typical size is ``spread``."""

    mean: Array
    factor: Array
    spread: Array


@dataclass
class Bumps:
    """``y[i] = exp(-|(x - centres[i]) * factor|**2 / 2)``."""

    centres: Array
    factor: Array


@dataclass
class Products:
    """``y[i]`` is the product of ``x[factors[i]]``, where an index of -1 stands for 1."""

    factors: Array


@dataclass
class Linear:
    """``y = coef @ x + intercept``, or the cosine of that."""

    coef: Array
    intercept: Array
    cosine: bool = False


@dataclass
class Beside:
    """``y`` is ``x``, followed by what ``stages`` make of it."""

    stages: list["Stage"]


@dataclass
class Remember:
    """``y`` is the terms of a memory. Its state is the last ``y``, action and errors of pairs."""

    terms: Terms
    applied: OneHot  # from the components of the last action
    anti_windup: AntiWindup | None


@dataclass
class Regulate:
    """The loops of a PID, with their gains."""

    loops: Loops
    gains: Array


Stage = OneHot | Scale | Bumps | Products | Linear | Beside | Remember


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
    masked: bool
    pid: Regulate | None = None  # which follows the stages

    @property
    def memory(self) -> Remember | None:
        return next((stage for stage in self.stages if isinstance(stage, Remember)), None)

    @classmethod
    def of(cls, policy: Any) -> "Program":
        observations, transformers, own = chain_of(policy)
        if isinstance(own, TunedFunction):
            raise ValueError(
                "A FunctionPolicy is Python code, and cannot be exported. Write its function in "
                "your target's language with the numbers in theta_, or fit a PID or a linear "
                "policy."
            )
        if steps := _opened(transformers):
            observations = input_of(steps[0])  # a frozen step hides the space that it takes
        stages: list[Stage] = []
        if any(leaf.groups for leaf in observations.leaves):
            stages.append(_one_hot(observations))
        stages += _stages(steps)
        if isinstance(own, TunedPID):
            pid = Regulate(own.loops, own.gains)
            return cls(observations, _fused(stages), _parts(own.actions), own.actions, False, pid)
        actor = own.actor()
        if own.terms:
            stages.append(Remember(own.terms, _one_hot(own.actions), own.terms.anti_windup(actor)))
        inner = _stages([own.features])
        stages += [Beside(_fused(inner))] if own.passthrough else inner
        last = Linear(actor.coef.T, actor.intercept)
        stages += _centred(last, own.mean, own.std) if own.adapts else [last]
        needs_mask = masking_of(unwrap(policy)[0]) == "required"
        return cls(observations, _fused(stages), _parts(own.actions), own.actions, needs_mask)


def _centred(linear: Linear, mean: Array, std: Array) -> list[Stage]:
    """The same function, with the mean taken off first, so that no large terms have to cancel."""
    intercept = linear.intercept + linear.coef @ mean
    return [Scale(mean, np.ones(len(mean)), std), replace(linear, intercept=intercept)]


def _fused(stages: list[Stage]) -> list[Stage]:
    """Fold a Scale into a subtraction that follows, so that the offset goes before any rounding."""
    fused: list[Stage] = []
    for stage in stages:
        last = fused[-1] if fused else None
        if isinstance(last, Scale) and last.factor.all() and isinstance(stage, Scale | Bumps):
            factor = last.factor * stage.factor
            if isinstance(stage, Scale):
                fused[-1] = Scale(last.mean + stage.mean / last.factor, factor, stage.spread)
            else:
                fused[-1] = Bumps(last.mean + stage.centres / last.factor, factor)
        else:
            fused.append(stage)
    return fused


def _one_hot(layout: Layout) -> OneHot:
    columns, first = [], 0
    for leaf in layout.leaves:
        for i in range(leaf.size):
            if leaf.choices is None:
                columns.append((first + i, False, 0))
            else:
                columns += [(first + i, True, leaf.start[i] + k) for k in range(leaf.choices[i])]
        first += leaf.size
    return OneHot(*map(np.array, zip(*columns)))


def _opened(steps: list[Any]) -> list[Any]:
    """The transformers inside Pipelines and FrozenEstimators, in order."""
    found = []
    for step in steps:
        if type(step) is Pipeline:
            found += _opened([inner for _, inner in step.steps])
        elif type(step) is FrozenEstimator:
            found += _opened([step.estimator])
        elif step not in (None, "passthrough"):
            found.append(step)
    return found


def _stages(steps: list[Any]) -> list[Stage]:
    return [stage for step in _opened(steps) for stage in _translate(step)]


def _translate(step: Any) -> list[Stage]:
    kind = type(step)  # a subclass may compute something else
    if kind is OnObservations:
        return _stages([step.transformer_])
    if kind is RBFFeatures:
        centres = step.mean_ + step.centers_ * step.scale_
        return [Bumps(centres, reciprocal(step.scale_) / step.width_)]
    if kind is FourierFeatures:
        waves = Linear(step.frequencies_.T, step.phases_, cosine=True)
        return _centred(waves, step.mean_, step.scale_)
    if kind is RotatingFeatures:
        return _rotation(step.n_features_in_, step.angle_, step.frequency_)
    if kind is StandardScaler:
        ones = np.ones(step.n_features_in_)
        mean = step.mean_ if step.with_mean else 0 * ones
        return [Scale(mean, 1 / step.scale_ if step.with_std else ones, ones)]
    if kind is PolynomialFeatures:
        powers = step.powers_
        factors = np.full((len(powers), max(1, powers.sum(axis=1).max())), -1)
        for row, power in zip(factors, powers):
            row[: power.sum()] = np.repeat(np.arange(len(power)), power)
        return [Products(factors)]
    raise ValueError(
        f"{kind.__name__} cannot be exported. Fit with features='linear', 'rbf' or 'fourier'; of "
        "other transformers, only RotatingFeatures, StandardScaler and PolynomialFeatures are "
        "covered."
    )


def _rotation(n: int, angle: int, frequency: float) -> list[Stage]:
    """Put the cosine and the sine after the ``n`` inputs, and then multiply the inputs by each."""
    coef = np.zeros((2, n))
    coef[:, angle] = frequency
    waves = Linear(coef, np.array([0, -np.pi / 2]), cosine=True)  # a sine is a delayed cosine
    factors = [(wave, column) for wave in (n, n + 1) for column in (*range(n), -1)]
    return [Beside([waves]), Products(np.array(factors))]


def _parts(actions: Actions) -> list[Choice | Numbers]:
    parts: list[Choice | Numbers] = []
    for leaf in actions.leaves:
        if leaf.choices is None:
            low, high = actions.low[leaf.columns], actions.high[leaf.columns]
            parts.append(Numbers(leaf.columns, low, high, leaf.space.dtype.kind != "f"))
        else:
            parts += [Choice(group, int(start)) for group, start in zip(leaf.groups, leaf.start)]
    return parts
