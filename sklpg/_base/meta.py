"""The base of the estimators that fit others, and then act for one of them."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from .._parameters import check_parameters
from .._running import StandIn
from .._storage import Stored
from .estimator import PolicySearch
from .start import clone_with_start

_SHARED = """coef_ intercept_ theta_ features_ n_features_in_ feature_names_in_ observation_space_
action_space_"""


def _inner_has(method: str) -> Any:
    return available_if(lambda self: all(hasattr(x, method) for x in self._may_stand_for()))


class MetaSearch(Stored, StandIn, BaseEstimator):
    """Predicts and scores as the estimator that it stands for."""

    __metadata_request__fit = {"env": UNUSED}
    __metadata_request__score = {"env": UNUSED, "sample_weight": None}
    __metadata_request__predict = __metadata_request__predict_proba = {"obs": UNUSED}

    initial_policy: Any

    def _may_stand_for(self) -> list[Any]:
        return [self.stands_for()]

    def _check_as_an_estimator(self, names: str) -> None:
        """These parameters mean what an estimator's do."""
        try:
            check_parameters(PolicySearch(**{name: getattr(self, name) for name in names.split()}))
        except ValueError as error:
            raise ValueError(str(error).replace("PolicySearch", type(self).__name__, 1)) from None

    def _fitted(self) -> Any:
        if (estimator := self.stands_for()) is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit with an environment."
            )
        return estimator

    def predict(self, obs: Any, *, action_mask: Any = None) -> Any:
        """Compute the deterministic action, as `NPG.predict` does."""
        return self._fitted().predict(obs, action_mask=action_mask)

    @_inner_has("sample")
    def sample(self, obs: Any, random_state: Any = None, *, action_mask: Any = None) -> Any:
        """Draw an action, as `NPG.sample` does."""
        return self._fitted().sample(obs, random_state, action_mask=action_mask)

    @_inner_has("predict_proba")
    def predict_proba(self, obs: Any, *, action_mask: Any = None) -> Any:
        """Compute the probability of each action, as `NPG.predict_proba` does."""
        return self._fitted().predict_proba(obs, action_mask=action_mask)

    def score(self, env: Any, y: None = None) -> float:
        """Compute the mean return, as `NPG.score` does. On logs, that needs probabilities."""
        return self._fitted().score(env)

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED.split():
            return getattr(self._fitted(), name)
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self.stands_for() is not None

    def __sklearn_clone__(self) -> Any:
        return clone_with_start(self, super().__sklearn_clone__)
