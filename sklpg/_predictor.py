"""What a fitted estimator offers."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Dict
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from ._judge import Report
from ._policies import Policy, TunedLaw, TunedPID, draw_noise
from ._spaces import (
    Observations,
    holds_masks,
    masked,
    masks_in,
    parse_masks,
    takes_masks,
    usable_masks,
)
from ._training import Training
from ._utils import Array, in_blocks, make_rng


def training_of(estimator: Any) -> Training:
    """The state of an estimator's fit, for the tools that work on fitted estimators."""
    if not estimator.__sklearn_is_fitted__():
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted yet. Call fit with an environment."
        )
    return estimator._training


def policy_of(estimator: Any) -> Policy:
    return training_of(estimator).active


def masking_of(estimator: Any) -> Any:
    """How a fitted estimator treats masks: ``"auto"``, ``"required"``, or None to ignore them."""
    policy = policy_of(estimator)
    # Not getattr: a pickle that lacks the parameter must not take the class's default.
    if vars(estimator).get("mask_actions") == "auto":
        return "auto" if takes_masks(policy.actions) else None
    return "required" if policy.masked else None


def policy_on_logs(estimator: Any, log: Any) -> Policy:
    """With ``"auto"``, it applies the masks that the logs have, and does without any otherwise."""
    policy = policy_of(estimator)
    if masking_of(estimator) != "auto":
        return policy
    return replace(policy, masked=log.batch.masks is not None)


def masks_for(
    estimator: Any, given: Any, observations: Observations, flat: Array, info: Any = None
) -> Array | None:
    """The ``given`` masks, or else those in ``info`` or in the observations."""
    actions = policy_of(estimator).actions
    if given is not None:
        return parse_masks(actions, given, len(flat))
    if not (actions.groups and (masking := masking_of(estimator))):
        return None
    found: Any = None
    if info and info.get("action_mask") is not None:
        found = [info["action_mask"]]
    elif holds_masks(observations):
        found = masks_in(observations, flat)
    if found is not None:
        is_strict = masking == "required"
        return parse_masks(actions, found, len(flat)) if is_strict else usable_masks(actions, found)
    if masking == "required":
        raise ValueError(
            "This policy was fitted with mask_actions=True, and does not act without a mask. Pass "
            "action_mask= to the estimator, or run it (or its search) with sklpg.Controller."
        )
    return None


def _inputs(estimator: Any, obs: Any, action_mask: Any) -> tuple[Array, Array | None, bool]:
    """Flat observations, their masks, and whether there was a single one."""
    if (policy := policy_of(estimator)).has_memory:
        raise ValueError(
            "This policy has memory, so its action depends on earlier steps, which an estimator "
            "does not store. Run it with sklpg.Controller(policy), and call the controller's "
            "reset at the start of each episode."
        )
    flat, single = policy.observations.parse(obs)
    return flat, masks_for(estimator, action_mask, policy.observations, flat), single


def _is_stochastic(estimator: Any) -> bool:
    if estimator.__sklearn_is_fitted__():
        return policy_of(estimator).log_std is not None
    return get_tags(estimator).task_tags.stochastic


def _has_probabilities(estimator: Any) -> bool:
    unfitted = not estimator.__sklearn_is_fitted__()
    return _is_stochastic(estimator) and (unfitted or policy_of(estimator).actions.is_discrete)


class Predictor:
    """Predictions from the policy in place: the last iterate during a fit, then the best."""

    _training: Training

    def __sklearn_is_fitted__(self) -> bool:
        return "_training" in vars(self)

    def predict(self, obs: Any, *, action_mask: Any = None) -> Any:
        """Compute the deterministic action.

        Parameters
        ----------
        obs : observation or batch of observations
            An input with exactly the structure and shape of the observation space is treated as one
            observation. A batch may be a list of observations, a DataFrame with one in each row, or
            a batch in the form that Gymnasium's vector environments use.
        action_mask : array-like, default=None
            The flags of the allowed actions: one mask, or one for each observation. By default
            it is ``obs["action_mask"]``, if there is one. ``mask_actions=True`` requires a mask.

        Returns
        -------
        action : action or batch of actions
            One action for one observation. For a batch, a batch of actions in the form that
            Gymnasium's vector environments use.
        """
        policy = policy_of(self)
        flat, masks, single = _inputs(self, obs, action_mask)
        actions = policy.actions.decode(masked(policy.actor().outputs(flat), masks))
        return policy.actions.split(actions, 1)[0] if single else actions

    @available_if(_is_stochastic)
    def sample(self, obs: Any, random_state: Any = None, *, action_mask: Any = None) -> Any:
        """Draw an action from the stochastic policy.

        Parameters
        ----------
        obs : observation or batch of observations
            As for `predict`.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the random draw. When you call this in a loop, pass a Generator, because an int
            gives the same noise at every call.
        action_mask : array-like, default=None
            As for `predict`.

        Returns
        -------
        action : action or batch of actions
            As from `predict`.
        """
        policy = policy_of(self)
        flat, masks, single = _inputs(self, obs, action_mask)
        actor: Any = policy.actor(noisy=True)
        noise = draw_noise(policy.actions, actor.std, (len(flat),), make_rng(random_state))
        actions = policy.actions.decode(masked(actor.outputs(flat) + noise, masks))
        return policy.actions.split(actions, 1)[0] if single else actions

    @available_if(_has_probabilities)
    def predict_proba(self, obs: Any, *, action_mask: Any = None) -> Array:
        """Compute the probability of each action of a ``Discrete`` space.

        Parameters
        ----------
        obs : observation or batch of observations
            As for `predict`.
        action_mask : array-like, default=None
            As for `predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_actions,) or (n_observations, n_actions)
            Column ``i`` is the probability of the action ``action_space_.start + i``.
        """
        policy = policy_of(self)
        flat, masks, single = _inputs(self, obs, action_mask)

        def block(x: Array, masks: Any = None) -> Array:
            return replace(policy, masked=True).distribution(x, masks=masks).probabilities

        columns = [flat] if masks is None else [flat, masks]
        probabilities = in_blocks(block, len(policy.mean), *columns)
        return probabilities[0] if single else probabilities

    def _linear_policy(self) -> Policy:
        policy = policy_of(self)
        if policy.features is not None or isinstance(policy, TunedLaw):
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
    def theta_(self) -> Array:
        """The fitted numbers of a `PID` or a `FunctionPolicy`."""
        if not isinstance(policy := policy_of(self), TunedLaw):
            raise AttributeError("theta_ exists only with a PID or a FunctionPolicy as policy=.")
        return policy.own_numbers

    @property
    def law_(self) -> Any:
        """The tuned `PID`, or the list of them."""
        if not isinstance(policy := policy_of(self), TunedPID):
            raise AttributeError("law_ exists only with a PID as policy=.")
        return policy.starting_at(policy.own_numbers)

    @property
    def features_(self) -> Any:
        """The fitted transformer, or None for linear features."""
        return policy_of(self).features

    @property
    def history_(self) -> dict[str, Array]:
        """Arrays of equal length, with a row per update."""
        return {name: np.array(column) for name, column in training_of(self).history.items()}

    @property
    def n_steps_(self) -> int:
        """Environment steps taken."""
        return training_of(self).n_steps

    @n_steps_.setter
    def n_steps_(self, value: int) -> None:
        training_of(self).n_steps = value

    @property
    def n_iter_(self) -> int:
        """Updates made."""
        return training_of(self).n_iter

    @n_iter_.setter
    def n_iter_(self, value: int) -> None:
        training_of(self).n_iter = value

    @property
    def best_return_(self) -> float:
        """The estimated mean return of the fitted policy, as given in `report_`."""
        return self.report_.mean_return

    @property
    def report_(self) -> Report:
        """The `Report` on the fitted policy: its mean return, and any problems detected."""
        return training_of(self).report

    @property
    def observation_space_(self) -> Any:
        """The observation space seen in `fit`."""
        return policy_of(self).source.space

    @property
    def action_space_(self) -> Any:
        """The action space seen in `fit`."""
        return policy_of(self).actions.space

    @property
    def n_features_in_(self) -> int:
        """The size of a flattened observation."""
        return policy_of(self).source.size

    @property
    def feature_names_in_(self) -> Array:
        """Names for a flattened observation, if it has keys or column names."""
        observations = policy_of(self).source
        if observations.names is None and not isinstance(observations.space, Dict):
            raise AttributeError("feature_names_in_ needs a Dict space, or logs from a DataFrame.")
        return np.array(observations.flat_names(), object)
