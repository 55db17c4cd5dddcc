"""The three programs that show what the library is for."""

import pickle

import gymnasium as gym
import pytest
from everyone import short_fits
from sklearn.kernel_approximation import RBFSampler
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklpg import NPG, PPO, TRPO, make_envs, model_selection
from sklpg.features import OnObservations, RBFFeatures


@pytest.mark.slow
def test_fit_predict_score_and_pickle():
    env = gym.make("CartPole-v1")
    policy = NPG(random_state=0).fit(env)
    obs, _ = env.reset(seed=0)
    env.step(policy.predict(obs))
    assert policy.score(env) >= 475
    assert pickle.loads(pickle.dumps(policy)).predict(obs) == policy.predict(obs)


@pytest.mark.slow
@short_fits  # as those with the smallest step are
def test_grid_searches():
    search = GridSearchCV(PPO(random_state=0), {"step_size": [0.003, 0.03, 0.3]}, n_jobs=2)
    assert search.fit(make_envs("CartPole-v1")).best_score_ >= 475
    search = model_selection.GridSearchCV(PPO(random_state=0), {"step_size": [0.003, 0.03]})
    assert search.fit("CartPole-v1").best_estimator_.score("CartPole-v1") >= 475


def test_features_and_pipelines():
    features = make_pipeline(StandardScaler(), RBFSampler(gamma=0.5))
    trpo = TRPO(features=features, target_return=-180, random_state=0)
    assert trpo.fit("Pendulum-v1").score("Pendulum-v1") >= -200
    pipe = make_pipeline(
        OnObservations(StandardScaler(), random_state=0),
        RBFFeatures(n_components=100, random_state=0),
        TRPO(target_return=-180, random_state=0),
    )
    assert pipe.fit("Pendulum-v1").score("Pendulum-v1") >= -200
    assert pipe.predict([[1.0, 0.0, 0.0]]).shape == (1, 1)
