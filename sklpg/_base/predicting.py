"""What a fitted estimator offers."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Dict
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from .._policies import Policy
from .._policies.actors import draw_noise
from .._seeding import make_rng
from .._typing import Array


def _is_stochastic(estimator: Any) -> bool:
    return estimator._stochastic


def _has_probabilities(estimator: Any) -> bool:
    policy = vars(estimator).get("_active")
    return estimator._stochastic and (policy is None or policy.actions.is_discrete)


class Predictor:
    """Predictions from the policy in place: the last iterate during a fit, then the best."""

    _stochastic: ClassVar[Any] = False
    _active: Policy
    _history: dict[str, list[float]]

    def __sklearn_is_fitted__(self) -> bool:
        return "_active" in vars(self)

    def _fitted_policy(self) -> Policy:
        try:
            return self._active
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit with an environment."
            ) from None

    def predict(self, obs: Any) -> Any:
        """Compute the deterministic action.

        Parameters
        ----------
        obs : observation or batch of observations
            Input with exactly the space's structure and shape is one observation. A batch is a
            list of them, the rows of a DataFrame, or Gymnasium's batched form.

        Returns
        -------
        action : action or batch of actions
            A member of the action space, or Gymnasium's batched form.
        """
        policy = self._fitted_policy()
        flat, single = policy.observations.parse(obs)
        actions = policy.actions.decode(policy.actor().outputs(flat))
        return policy.actions.split(actions, 1)[0] if single else actions

    @available_if(_is_stochastic)
    def sample(self, obs: Any, random_state: Any = None) -> Any:
        """Draw an action from the stochastic policy.

        Parameters
        ----------
        obs : observation or batch of observations
            As for `predict`.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draw. In a loop pass a Generator, since an int repeats its noise.

        Returns
        -------
        action : action or batch of actions
            As from `predict`.
        """
        policy = self._fitted_policy()
        flat, single = policy.observations.parse(obs)
        actor: Any = policy.actor(noisy=True)
        noise = draw_noise(policy.actions, actor.std, (len(flat),), make_rng(random_state))
        actions = policy.actions.decode(actor.outputs(flat) + noise)
        return policy.actions.split(actions, 1)[0] if single else actions

    @available_if(_has_probabilities)
    def predict_proba(self, obs: Any) -> Array:
        """Compute the probability of each action of a ``Discrete`` space.

        Parameters
        ----------
        obs : observation or batch of observations
            As for `predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_actions,) or (n_observations, n_actions)
            Column ``i`` is for the action ``start + i``.
        """
        policy = self._fitted_policy()
        flat, single = policy.observations.parse(obs)
        probabilities = np.ascontiguousarray(policy.distribution(flat).probabilities)
        return probabilities[0] if single else probabilities

    def _linear_policy(self) -> Policy:
        policy = self._fitted_policy()
        if policy.features is not None:
            raise AttributeError("coef_ and intercept_ exist only with features='linear'.")
        return policy

    @property
    def coef_(self) -> Array:
        """Weights of shape (n_outputs, n_features), in the spaces' own units."""
        return self._linear_policy().actor().coef.T.copy()

    @property
    def intercept_(self) -> Array:
        """The outputs at an observation of zeros."""
        return self._linear_policy().actor().intercept.copy()

    @property
    def features_(self) -> Any:
        """The fitted transformer, or None for linear features."""
        return self._fitted_policy().features

    @property
    def history_(self) -> dict[str, Array]:
        """Arrays of equal length, with a row per update."""
        self._fitted_policy()
        return {name: np.array(column) for name, column in self._history.items()}

    @property
    def observation_space_(self) -> Any:
        """The observation space seen in `fit`."""
        return self._fitted_policy().observations.space

    @property
    def action_space_(self) -> Any:
        """The action space seen in `fit`."""
        return self._fitted_policy().actions.space

    @property
    def n_features_in_(self) -> int:
        """The size of a flattened observation."""
        return self._fitted_policy().observations.size

    @property
    def feature_names_in_(self) -> Array:
        """Names for the columns of ``coef_``, if the observations have keys or column names."""
        observations = self._fitted_policy().observations
        if observations.names is None and not isinstance(observations.space, Dict):
            raise AttributeError("feature_names_in_ needs a Dict space, or logs from a DataFrame.")
        return np.array(observations.column_names(observations.component_names()), object)
