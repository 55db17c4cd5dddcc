"""Fitted transformers as plain functions, without validation that costs more than a step."""

from collections.abc import Callable
from functools import partial, singledispatch
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

from .._utils import Array

_KNOWN = StandardScaler, MinMaxScaler, RBFSampler, PolynomialFeatures
Transform = Callable[[Array], Array]


@singledispatch
def as_function(transformer: Any) -> Transform:
    """``transformer.transform``, from rows of floats to dense rows of floats. It can be pickled."""
    kind = type(transformer)
    if kind is FrozenEstimator:
        return as_function(transformer.estimator)
    if kind is Pipeline and not picks_by_name(transformer):
        steps = [step for _, step in transformer.steps if step not in (None, "passthrough")]
        return chain([as_function(step) for step in steps])
    if kind is StandardScaler and transformer.with_mean and transformer.with_std:
        return partial(_affine, 1 / transformer.scale_, -transformer.mean_ / transformer.scale_)
    if kind is MinMaxScaler and not transformer.clip:
        return partial(_affine, transformer.scale_, transformer.min_)
    if kind is RBFSampler:
        return partial(_cosines, transformer)
    if kind is PolynomialFeatures and transformer.powers_.size <= 200:
        return partial(_monomials, transformer.powers_)
    return partial(_checked, transformer)


@singledispatch
def unit_of(transformer: Any) -> float:
    """The one natural size of its features, or 0 if they need whitening."""
    return 0.0


@singledispatch
def turning_of(transformer: Any) -> tuple[int, float] | None:
    """The position and the period of the angle, if it turns its inputs into a rotating frame."""
    return None


def chain(functions: list[Transform]) -> Transform:
    return functions[0] if len(functions) == 1 else partial(_chain, functions)


def beside_input(function: Any) -> Transform:
    return partial(_beside_input, function)


def _beside_input(function: Transform, x: Array) -> Array:
    return np.concatenate([x, function(x)], axis=1)


def picks_by_name(transformer: Any) -> bool:
    """Whether a step needs DataFrames: it was fitted on one, or it asks for columns by name."""
    if isinstance(transformer, Pipeline):
        return any(picks_by_name(step) for _, step in transformer.steps)
    if isinstance(transformer, ColumnTransformer):
        columns = [np.ravel(x) for _, _, x in transformer.transformers]
        return any(x.dtype.kind in "UO" and not isinstance(x[0], slice) for x in columns)
    return hasattr(transformer, "feature_names_in_") and type(transformer) not in _KNOWN


def named(x: Array, names: Any) -> Any:
    return import_module("pandas").DataFrame(x, columns=names)


def _chain(functions: list[Transform], x: Array) -> Array:
    for function in functions:
        x = function(x)
    return x


def _affine(factor: Array, offset: Array, x: Array) -> Array:
    return x * factor + offset


def _cosines(sampler: RBFSampler, x: Array) -> Array:
    phase = x @ sampler.random_weights_ + sampler.random_offset_
    return np.cos(phase) * (2 / sampler.n_components) ** 0.5


def _monomials(powers: Array, x: Array) -> Array:
    return (x[:, None, :] ** powers).prod(axis=2)


def _checked(transformer: Any, x: Array) -> Array:
    names, copy = getattr(transformer, "feature_names_in_", None), x.copy()  # some work in place
    with config_context(transform_output="default", skip_parameter_validation=True):
        features = transformer.transform(copy if names is None else named(copy, names))
    features = np.asarray(features.toarray() if issparse(features) else features, float)
    if not np.isfinite(features).all():
        row = np.argwhere(~np.isfinite(features))[0, 0]
        raise ValueError(
            f"{type(transformer).__name__} gave NaN or inf features for the observation "
            f"{x[row]}. Use features that are finite wherever the environment can go."
        )
    return features
