import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklpg import NPG, evaluate, make_envs
from sklpg._experience import resolve
from sklpg._policies.transforms import as_function
from sklpg.features import FourierFeatures, OnObservations, RBFFeatures

X = np.random.default_rng(0).normal(3, [1, 10, 0.1], (200, 3))


def quick(**params):
    return NPG(total_steps=400, random_state=0, **params)


@parametrize_with_checks([RBFFeatures(5), FourierFeatures(5), OnObservations(StandardScaler())])
def test_on_arrays_they_are_ordinary_transformers(estimator, check):
    check(estimator)


def test_formulas():
    rbf, fourier = RBFFeatures(7).fit(X), FourierFeatures(7).fit(X)
    distances = cdist((X - X.mean(axis=0)) / X.std(axis=0), rbf.centers_, "sqeuclidean")
    assert_allclose(rbf.transform(X), np.exp(-distances / (2 * rbf.width_**2)), atol=1e-12)
    assert_allclose(fourier.transform(X), np.cos(X @ fourier.frequencies_ + fourier.phases_))


@pytest.mark.parametrize("cls", [RBFFeatures, FourierFeatures])
def test_units_do_not_matter(cls):
    other = X * [1e4, 1e-4, 1] + 1000
    expected = cls(random_state=0).fit_transform(X)
    assert_allclose(cls(random_state=0).fit_transform(other), expected, atol=1e-6)


@pytest.mark.parametrize(
    "transformer",
    [
        make_pipeline(StandardScaler(), "passthrough", RBFSampler()),
        MinMaxScaler(),
        PolynomialFeatures(3),
        StandardScaler(with_mean=False),
        PCA(2),
    ],
    ids=repr,
)
def test_the_quick_path_equals_transform(transformer):
    assert_allclose(as_function(transformer.fit(X))(X), transformer.transform(X), atol=1e-12)


@short_fits
def test_features_are_cloned_seeded_and_may_be_sparse():
    features = make_pipeline(SplineTransformer(sparse_output=True), RBFSampler(n_components=9))
    a, b = (quick(max_episode_steps=20, features=features).fit("Pendulum-v1") for _ in "ab")
    assert_array_equal(a.predict(X), b.predict(X))
    assert features[1].random_state is None and not hasattr(features[1], "random_weights_")
    assert not hasattr(a, "coef_")
    assert quick(max_episode_steps=20, features=features[0]).fit("Pendulum-v1").predict(
        X
    ).shape == (200, 1)


def test_features_that_are_not_finite_are_named():
    features = FunctionTransformer(lambda x: np.where(x > 0, x, np.nan))
    with pytest.raises(ValueError, match="FunctionTransformer gave NaN"):
        quick(features=features).fit("Pendulum-v1")


@short_fits
def test_nested_parameters_reach_through_a_name():
    npg = quick().set_params(features__n_components=7, features="rbf")
    assert clone(npg).fit("Pendulum-v1").features_.centers_.shape == (7, 3)
    assert quick(features="fourier").get_params()["features__n_components"] == 100
    with pytest.raises(ValueError, match="features='linear' has no parameters"):
        quick().set_params(features__n_components=7)


def test_a_step_keeps_the_simulator_and_the_form():
    step = RBFFeatures(6).fit("Pendulum-v1")
    assert resolve(step.transform("Pendulum-v1"))[0].source.simulator is not None
    assert len(step.transform(make_envs("Pendulum-v1", 3))) == 3
    obs = gym.make("Pendulum-v1").reset(seed=0)[0]
    assert_allclose(step.transform(gym.make("Pendulum-v1")).reset(seed=0)[0], step.transform(obs))
    with pytest.raises(ValueError, match="step was fitted on"):
        quick().fit(step.transform("CartPole-v1"))


@pytest.mark.parametrize("name", ["Pendulum-v1", "Blackjack-v1"])
@short_fits
def test_a_pipeline_scores_what_it_predicts(name):
    pipe = make_pipeline(
        OnObservations(StandardScaler(), n_samples=300), FourierFeatures(8), quick()
    )
    pipe = pickle.loads(pickle.dumps(pipe.fit(gym.make(name))))

    class Opaque:
        predict = pipe.predict

    assert evaluate(Opaque(), name).mean == pytest.approx(pipe.score(name), rel=1e-4)


@short_fits
def test_set_output_leaves_environments_alone():
    pipe = make_pipeline(OnObservations(StandardScaler()), RBFFeatures(5), quick())
    pipe.set_output(transform="pandas").fit("Pendulum-v1")
    assert isinstance(pipe[:-1].transform(X), pd.DataFrame)
    with config_context(transform_output="pandas"):
        assert pipe.fit("Pendulum-v1").predict(X).shape == (200, 1)
        assert quick(features=PCA(2)).fit("Pendulum-v1").predict(X).shape == (200, 1)


@short_fits
def test_a_warm_start_notices_a_refitted_step():
    pipe = make_pipeline(RBFFeatures(5, random_state=0), quick(warm_start=True))
    assert pipe.fit("Pendulum-v1").fit("Pendulum-v1")[-1].n_steps_ > 3000
    with pytest.raises(ValueError, match="pipeline step .* has changed"):
        pipe.set_params(rbffeatures__random_state=1).fit("Pendulum-v1")


def test_an_unwrapped_transformer_gets_advice():
    with pytest.raises(TypeError, match="OnObservations"):
        make_pipeline(StandardScaler(), quick()).fit(make_envs("Pendulum-v1"))
