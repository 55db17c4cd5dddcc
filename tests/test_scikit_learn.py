"""What scikit-learn's own machinery expects of an estimator."""

import numpy as np
import pytest
from everyone import short_fits
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr, get_tags
from sklearn.utils.validation import check_is_fitted

from sklpg import NPG, make_envs
from sklpg.features import OnObservations, RBFFeatures

pytestmark = short_fits


def test_tags_and_the_fitted_state():
    npg = NPG(total_steps=100)
    tags = get_tags(npg)
    assert tags.requires_fit and not tags.target_tags.required and tags.estimator_type is None
    with pytest.raises(NotFittedError):
        check_is_fitted(npg)
    assert "NPG" in estimator_html_repr(npg) and repr(npg) == "NPG(total_steps=100)"
    check_is_fitted(npg.fit("CartPole-v1"))
    assert "NPG" in estimator_html_repr(npg)
    assert "RBFFeatures" in estimator_html_repr(
        npg.set_params(features=RBFFeatures()).fit("CartPole-v1")
    )


@pytest.mark.parametrize("routing", [False, True])
def test_a_callback_is_routed_through_a_search_and_a_pipeline(routing):
    calls, npg = [], NPG(total_steps=3000)
    with config_context(enable_metadata_routing=routing):
        if routing:
            assert list(npg.get_metadata_routing().fit.requests) == ["callback"]
            assert list(npg.get_metadata_routing().predict.requests) == ["action_mask"]
            npg.set_fit_request(callback=True)
        search = GridSearchCV(make_pipeline(RBFFeatures(4), npg), {}, cv=2, error_score="raise")
        name = "callback" if routing else "npg__callback"
        search.fit(make_envs("CartPole-v1", 2), **{name: lambda npg: calls.append(npg) or True})
        assert search.predict(np.zeros((3, 4))).shape == (3,)
    assert len(calls) == 3


def test_feature_names_pass_through_a_pipeline():
    pipe = make_pipeline(OnObservations(StandardScaler()), RBFFeatures(2), NPG(total_steps=100))
    pipe.fit("MountainCar-v0")
    assert list(pipe[:1].get_feature_names_out(["x", "v"])) == ["x", "v"]
    assert list(pipe[:-1].get_feature_names_out(["x", "v"])) == ["rbffeatures0", "rbffeatures1"]
