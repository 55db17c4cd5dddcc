"""What makes a transformer of observations work as a Pipeline step on environments."""

from abc import abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._experience import Extras, is_env
from .._experience.tasks import PipelineStep, behind
from .._logs.episodes import as_log, episodes_of, open_experience
from .._parameters import COUNT
from .._policies import RandomActor, Transform, as_function, named, picks_by_name, unit_of
from .._spaces import Observations
from .._storage import Stored
from .._utils import Array, check_batch, check_matrix, make_rng, one_thread, seeded_clone

N_SAMPLES = 4096


class _OnArrays(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The ordinary transformer, whose output `set_output` converts."""

    _n_features_out: int
    _observations: Observations | None
    _as_function: Any

    def transform(self, X: Any) -> Any:
        if self._observations is None:
            X = validate_data(self, X, reset=False, dtype=float)
        else:
            X = self._observations.parse(X)[0]
        advice = "Transform fewer rows at a time, or pass the transformer as features=."
        check_matrix("the features", len(X), self._n_features_out, advice)
        return self._as_function()(X)


class _OnEnvironments:
    """Takes environments past `set_output`, which wraps only the methods of its own subclasses."""

    _observations: Observations | None
    _fingerprint: Array
    _unit = 0.0  # see Observations.unit
    _as_function: Any
    fit: Any

    def transform(self, X: Any) -> Any:
        """Compute features, or put the transformer in front of an environment.

        Parameters
        ----------
        X : observations or environment
            After fitting on an environment, anything that an estimator's ``predict`` or ``fit``
            takes. After fitting on an array, an array of shape (n_samples, n_features).

        Returns
        -------
        Xt : ndarray or environment
            The features, in one dimension for one observation. For an environment, the same
            environment with features as its observations.
        """
        return self._transform(X, 0)

    def _transform(self, X: Any, n_sampled: int) -> Any:
        check_is_fitted(self)
        observations, log = self._observations, as_log(X)
        if log is None and not is_env(X):
            if observations is not None:
                flat, single = observations.parse(X)
                if single:
                    return self._as_function()(flat)[0]
            return super().transform(X)  # type: ignore[misc]
        if observations is None:
            with open_experience(X) as experience:
                observations = experience.observations
        step = PipelineStep(
            observations, self._as_function(), self._fingerprint, self._unit, n_sampled
        )
        if log is not None:
            log = log.like(step.observations, log.actions)
            step.check_fits(log.observations)
            check_batch(len(log.batch), self._fingerprint.shape[1])
            return episodes_of(log.through(step.transform, step.output))
        return behind(step, X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, then transform.

        Parameters
        ----------
        X : array-like or environment
            As for `fit`.
        y : None
            Ignored.

        Returns
        -------
        Xt : ndarray or environment
            As from `transform`.
        """
        if not is_env(X):
            return self.fit(X, y).transform(X)
        return self._transform(X, self.fit(X, y).n_steps_)


class ObservationTransformer(Stored, _OnEnvironments, _OnArrays):
    """Base of the transformers that fit on an array, or on an environment by sampling it."""

    random_state: Any
    _kind = "transformer"

    def fit(self, X: Any, y: Any = None) -> Any:
        """Fit on observations.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), environment or Episodes
            An environment is sampled with random actions that its masks allow. These steps are
            outside any estimator's ``total_steps``, and ``n_steps_`` counts them.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        return self._fit_with_names(X, None)

    def _fit_with_names(self, X: Any, names: Any) -> Any:
        """`fit`, with the names of an array's columns, which need no DataFrame this way."""
        n_samples = self._check_parameters()
        rng, observations, n_steps = make_rng(self.random_state), None, 0
        with one_thread():
            if is_env(X) or as_log(X):
                with open_experience(X, extras=Extras(masks="auto")) as experience:
                    actor = RandomActor(experience.measured_actions(n_samples, rng))
                    observations, X = (
                        experience.observations,
                        experience.survey(actor, n_samples, rng),
                    )
                n_steps = experience.budget.spent
            X = validate_data(self, X, dtype=float)
            self._observations, self.n_steps_ = observations, n_steps
            self._note_names(names)
            self._fit(X, rng)
        self._fingerprint = self._as_function()(X[:: max(1, len(X) // 3)])
        self._n_features_out = self._fingerprint.shape[1]
        return self

    def _note_names(self, names: Any) -> None:
        """Most transformers have no use for the names of the columns."""

    @abstractmethod
    def _check_parameters(self) -> int:
        """Check the parameters, and say how many steps to sample."""

    @abstractmethod
    def _fit(self, X: Array, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def _as_function(self) -> Transform: ...


as_function.register(ObservationTransformer, lambda step: step._as_function())
unit_of.register(ObservationTransformer, lambda step: step._unit)


def input_of(step: Any) -> Observations:
    """What a fitted transformer takes."""
    known = step._observations if isinstance(step, ObservationTransformer) else None
    space = gym.spaces.Box(-np.inf, np.inf, (step.n_features_in_,), np.float64)
    return known or Observations(space)


class OnObservations(ObservationTransformer):
    """Make any scikit-learn transformer a Pipeline step for environments.

    Parameters
    ----------
    transformer : transformer
        It is cloned, and fitted on flattened observations.
    n_samples : int, default=4096
        Environment steps to sample.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sampling, and every ``random_state=None`` in the transformer.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone.
    n_steps_ : int
        Environment steps taken by `fit`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklpg import NPG
    >>> from sklpg.features import OnObservations
    >>> pipe = make_pipeline(OnObservations(StandardScaler()), NPG(total_steps=10_000))
    >>> pipe.fit("CartPole-v1").predict([[0.0, 0.0, 0.1, 1.0]]).shape
    (1,)
    """

    def __init__(
        self, transformer: Any, *, n_samples: int = N_SAMPLES, random_state: Any = None
    ) -> None:
        self.transformer, self.n_samples, self.random_state = transformer, n_samples, random_state

    def _check_parameters(self) -> int:
        COUNT.check("The 'n_samples' parameter of OnObservations", self.n_samples)
        if not (hasattr(self.transformer, "fit") and hasattr(self.transformer, "transform")):
            raise ValueError(
                "The 'transformer' parameter of OnObservations must be a scikit-learn "
                f"transformer; got {self.transformer!r}."
            )
        return self.n_samples

    def _fit(self, X: Array, rng: np.random.Generator) -> None:
        seen = self._observations
        names = seen.flat_names() if seen else getattr(self, "feature_names_in_", None)
        self.transformer_ = fit_on_arrays(self.transformer, X, rng, names)

    def _as_function(self) -> Transform:
        return as_function(self.transformer_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the wrapped transformer's names for its output.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input features.

        Returns
        -------
        names : ndarray of str
            A name per output.
        """
        check_is_fitted(self)
        if input_features is None:
            input_features = getattr(self, "feature_names_in_", None)
        if not hasattr(self.transformer_, "get_feature_names_out"):
            return super().get_feature_names_out(input_features)
        return self.transformer_.get_feature_names_out(input_features)


def fit_on_arrays(transformer: Any, X: Array, rng: np.random.Generator, names: Any = None) -> Any:
    """A seeded, fitted clone. It meets DataFrames only if it picks columns by their ``names``."""
    clone, X = seeded_clone(transformer, rng), X.copy()
    if picks_by_name(clone) and not isinstance(clone, FrozenEstimator):
        X = named(X, [f"x{i}" for i in range(X.shape[1])] if names is None else names)
        clone.set_output(transform="pandas")
    with config_context(transform_output="default"):
        # A subclass that overrides fit must still have it called.
        if getattr(type(clone), "fit", None) is ObservationTransformer.fit:
            return clone._fit_with_names(X, names)
        return clone.fit(X, None)
