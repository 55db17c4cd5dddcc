"""Dyna."""

from copy import copy

import gymnasium as gym
import numpy as np
import pytest
from everyone import guessing_for, short_fits
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from test_costs_and_masks import Guarded, disc
from test_models import LOGS, PLANT, ratio

from sklpg import (
    CMAES,
    NPG,
    Controller,
    Dyna,
    Episodes,
    FunctionPolicy,
    evaluate,
    make_envs,
    rollout,
)
from sklpg.export import to_c
from sklpg.features import RBFFeatures
from sklpg.plotting import WeightsDisplay
from sklpg.simulators import LearnedSimulator


def small(estimator=None, **params):
    estimator = (estimator or NPG()).set_params(total_steps=1000)
    return Dyna(estimator, total_steps=150, random_state=0).set_params(**params)


def test_from_logs_alone_it_finds_the_riccati_gain():
    dyna = Dyna(NPG(total_steps=100_000), random_state=0).fit(LOGS)
    assert ratio(dyna) < 1.02 and dyna.n_steps_ == 0
    # A model knows only the logged starts, whose mean cost may be far from the plant's.
    starts = LOGS.to_dataframe().groupby("episode")[["x0", "x1"]].first().to_numpy()
    plant = copy(PLANT)
    plant.initial = lambda noise: np.resize(starts, (len(noise), 2))
    real = evaluate(dyna, plant, n_episodes=10 * len(starts)).mean
    assert dyna.expected_return_.mean == pytest.approx(real, rel=0.4)


def test_a_few_real_steps_are_enough_and_all_are_counted():
    dyna = Dyna(total_steps=240, random_state=0).fit(PLANT.as_env())
    assert ratio(dyna) < 1.05 and dyna.n_steps_ == dyna.episodes_.lengths.sum() == 240


@pytest.mark.slow
def test_a_pendulum_swings_up_after_a_thousand_steps():
    dyna = Dyna(NPG(features="rbf"), total_steps=1000, random_state=0).fit(gym.make("Pendulum-v1"))
    assert dyna.score("Pendulum-v1") > -200


@short_fits
def test_a_good_start_is_kept_and_explored_gently():
    dyna = small(NPG(step_size=30.0), initial_policy=PLANT.optimal_gain()).fit(PLANT)
    assert ratio(dyna) < 1.05
    assert dyna.episodes_[:2].returns.mean() > 5 * PLANT.expected_return(PLANT.optimal_gain())


@short_fits
@pytest.mark.slow
def test_it_composes():
    first, second = (small().fit(PLANT) for _ in range(2))
    assert_array_equal(first.coef_, second.coef_)
    assert to_c(first) == to_c(first.estimator_) and WeightsDisplay.from_estimator(first)
    assert not hasattr(clone(first), "coef_") and hasattr(first, "sample")
    pipe = make_pipeline(RBFFeatures(4, random_state=0), small(total_steps=60)).fit(PLANT)
    assert np.isfinite(pipe.score(PLANT))
    search = GridSearchCV(small(total_steps=60), {"estimator__step_size": [0.1]}, cv=2)
    assert search.fit(make_envs(PLANT, 2)).predict([0, 0]).shape == (1,)
    assert Controller(small(NPG(memory="pid")).fit(PLANT))([0, 0]).shape == (1,)
    law = FunctionPolicy(lambda theta, obs: (theta * obs).sum(1), [0, 0], vectorized=True)
    assert small(CMAES(policy=law)).fit(PLANT).theta_.max() < 0
    assert small(target_return=-1e9, total_steps=9000).fit(PLANT).n_steps_ < 1500
    assert len(small().fit(PLANT, callback=lambda dyna: True).history_["steps"]) == 1


@pytest.mark.slow
@short_fits
def test_spaces_masks_and_costs():
    space = Dict(a=Box(-1, 1, (2,)), b=Discrete(3), c=MultiBinary(2))
    toy = Toy(space, space, lambda obs, action: action["a"].sum(), length=3)
    assert space.contains(small(total_steps=40).fit(toy).predict(space.sample()))
    assert small(NPG(mask_actions=True), max_episode_steps=4).fit(Guarded()).score(Guarded()) > 0
    limited = Dyna(NPG(cost_limit=0.25), total_steps=60, max_episode_steps=1)
    actions = [limited.set_params(random_state=x).fit(disc()).predict([0]) for x in range(5)]
    assert_allclose(np.median(actions, axis=0), [0.4, 0.3], atol=0.06)  # some seeds stay short


@short_fits
def test_bad_input():
    for params, message in (
        ({"estimator": "NPG"}, "estimator must be"),
        ({"total_steps": 0}, "of Dyna"),
    ):
        with pytest.raises(ValueError, match=message):
            Dyna(**params).fit(PLANT)
    with pytest.raises(TypeError, match="sklpg.rollout"):
        LearnedSimulator().fit(PLANT)
    with pytest.raises(NotFittedError):
        NPG().fit(LearnedSimulator())
    with pytest.raises(NotFittedError):
        Dyna().predict([0, 0])
    with pytest.warns(ConvergenceWarning, match="did not reach target_return=1"):
        small(target_return=1).fit(guessing_for(NPG))


def test_an_environment_that_keeps_its_own_time_sets_the_models_limit():
    class Timed(gym.Wrapper):
        def reset(self, **kwargs):
            self.t = 0
            return super().reset(**kwargs)

        def step(self, action):
            self.t += 1
            return *super().step(action)[:3], self.t == 7, {}

    assert set(small().fit(Timed(PLANT.as_env().unwrapped)).expected_return_.lengths) == {7}


def test_a_fit_on_logs_keeps_their_names_and_its_warnings():
    frame = LOGS.to_dataframe()
    logs = Episodes.from_dataframe(frame, cost="x0", observation=["x1", "x0"])
    with pytest.warns(ConvergenceWarning, match="no policy within cost_limit"):
        dyna = small(NPG(cost_limit=-1e9)).fit(logs)
    assert_array_equal(dyna.predict(frame[["x0", "x1"]]), dyna.predict(frame[["x1", "x0"]]))


@short_fits
def test_a_warm_start_keeps_the_steps_for_another_memory_and_refuses_other_spaces():
    dyna = small(warm_start=True).fit(PLANT).set_params(estimator__memory="pid")
    assert dyna.fit(PLANT).coef_.shape == (1, 6) and dyna.n_steps_ == 300
    with pytest.raises(ValueError, match="same spaces"):
        dyna.fit("CartPole-v1")
    with pytest.raises(ValueError, match="reward gets a batch"):
        evaluate(dyna, LearnedSimulator(reward=lambda obs, a, then: np.sum(then)).fit(LOGS))


def test_of_a_list_the_best_on_the_model_is_kept():
    weak, strong = (NPG(step_size=x, total_steps=6000) for x in (1e-9, 0.15))
    for estimators in [weak, strong], [strong, weak]:
        assert (
            Dyna(estimators, total_steps=120, random_state=0).fit(PLANT).estimator_.step_size
            == 0.15
        )
    with pytest.raises(ValueError, match="same cost_limit"):
        Dyna([NPG(), NPG(cost_limit=1)]).fit(PLANT)


@pytest.mark.slow
def test_a_useless_model_does_no_harm():
    dyna = small(simulator=LearnedSimulator(DummyRegressor()), total_steps=600)
    with pytest.warns(ConvergenceWarning, match="nothing clearly better than its start"):
        dyna.set_params(initial_policy=PLANT.optimal_gain()).fit(PLANT)
    assert ratio(dyna) == pytest.approx(1)


def test_logs_without_noise_leave_the_logged_controller():
    logs = rollout(lambda obs: [-0.3 * obs[0] - 0.5 * obs[1]], PLANT)
    with pytest.warns(ConvergenceWarning, match="some noise in the actions"):
        assert_allclose(small().fit(logs).coef_, [[-0.3, -0.5]], atol=0.01)


@pytest.mark.slow
def test_while_it_has_seen_no_reward_it_seeks_out_new_states():
    dyna = Dyna(total_steps=2000, random_state=0).fit(gym.make("MountainCar-v0"))
    assert dyna.score("MountainCar-v0") > -160
