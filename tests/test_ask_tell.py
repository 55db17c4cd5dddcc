"""Campaigns in which the user runs each experiment."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from test_models import PLANT, noisy, ratio

from sklpg import CMAES, NPG, AutoPolicy, Dyna, Episodes, FunctionPolicy, rollout, save

TIMID = np.array([[-0.1, -0.2]])
FIRST = rollout(noisy(TIMID), PLANT, n_episodes=3)
ONE_EXPERIMENT = """
import pickle, sys, sklpg
from sklpg.simulators import LQR
plant = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=30)
tuner, seed = pickle.load(open(sys.argv[1], "rb")), int(sys.argv[2])
if seed:  # the last process ended after ask
    trial = tuner.ask()
    run = sklpg.rollout(trial, plant, n_episodes=1, deterministic=True, random_state=seed)
    tuner.tell(run, trial)
tuner.ask()
sklpg.save(tuner, sys.argv[1])
"""


def quick(estimator=None):
    return Dyna(estimator or NPG(total_steps=8000), total_steps=200, random_state=0)


def run(policy, seed):
    return rollout(policy, PLANT, n_episodes=1, deterministic=True, random_state=seed)


@pytest.mark.slow
def test_a_campaign_over_many_processes_ends_as_one_in_a_single_process(tmp_path):
    tuner = AutoPolicy(total_steps=200, random_state=0).tell(FIRST)
    save(tuner, path := tmp_path / "tuner.pkl")
    for seed in range(4):
        subprocess.run([sys.executable, "-c", ONE_EXPERIMENT, path, str(seed)], check=True)
        if seed:
            tuner.tell(run(tuner.ask(), seed), tuner.ask())
    other = pickle.loads(path.read_bytes())
    assert_array_equal(other.coef_, tuner.coef_)
    assert_array_equal(other.ask().predict([1, 2]), tuner.ask().predict([1, 2]))
    assert ratio(tuner) < 1.05 and len(tuner.episodes_) == 6 and other.report_ == tuner.report_


def test_the_logged_controller_stays_until_a_trial_has_beaten_it():
    tuner = quick().tell(FIRST)
    trial = tuner.ask()
    assert tuner.ask() is trial and isinstance(trial, NPG) and ratio(tuner) > 1.5
    tuner.tell(run(trial, 1), pickle.loads(pickle.dumps(trial)))
    assert_array_equal(tuner.coef_, trial.coef_)
    assert tuner.ask() is not trial and tuner.report_.n_episodes == 1 and tuner.n_steps_ == 120


def test_rounded_gains_are_credited_and_the_trial_is_not():
    tuner = quick().tell(FIRST, TIMID)
    assert_allclose(tuner.coef_, TIMID)
    gains = tuner.ask().coef_.round(1)
    assert_allclose(tuner.tell(run(lambda obs: gains @ obs, 1), gains).coef_, gains)


def test_an_episode_that_is_told_twice_is_recorded_once():
    tuner = quick().tell(FIRST + FIRST[0])
    trial, frame = tuner.ask(), FIRST.to_dataframe()
    again = Episodes.from_dataframe(
        frame, action_space=PLANT.action_space, observation_space=PLANT.observation_space
    )
    assert len(tuner.tell(again).episodes_) == 3 and tuner.ask() is trial


@pytest.mark.parametrize("none", [None, []])
def test_a_trial_that_could_not_be_run_is_replaced(none):
    tuner = quick().tell(FIRST)
    trial, before = tuner.ask(), tuner.coef_
    assert not np.array_equal(tuner.tell(none, trial).ask().coef_, trial.coef_)
    assert_array_equal(tuner.coef_, before)


def test_sampled_episodes_say_nothing_of_what_predict_does():
    tuner = quick().tell(FIRST)
    with pytest.warns(UserWarning, match="deterministic=True"):
        tuner.tell(rollout(tuner.ask(), PLANT, n_episodes=3), tuner.ask())
    assert len(tuner.episodes_) == 6 and tuner.report_.n_episodes == 0


def test_a_law_is_tuned_and_takes_its_numbers_back():
    law = FunctionPolicy(lambda theta, obs: (theta * obs).sum(1), TIMID[0], vectorized=True)
    tuner = AutoPolicy(policy=law, total_steps=60, random_state=0).tell(FIRST)
    assert_array_equal(tuner.theta_, TIMID[0])
    for seed in 1, 2:  # which is past total_steps
        theta = tuner.ask().theta_.round(2)
        tuner.tell(run(lambda obs, theta=theta: [theta @ obs], seed), theta)
    assert tuner.score(PLANT) > 0.6 * quick(CMAES(policy=law)).tell(FIRST).score(PLANT)
    with pytest.raises(ValueError, match="the 2 numbers that ran"):
        tuner.tell(run(tuner, 9), [1, 2, 3])
    assert len(tuner.episodes_) == 5


def test_a_warm_start_adds_to_the_record_and_a_plain_fit_begins_a_new_one():
    tuner = quick().tell(FIRST).set_params(total_steps=90, target_return=-1e9)
    assert tuner.set_params(warm_start=True).fit(PLANT).episodes_.lengths.sum() == 180
    assert tuner.set_params(warm_start=False).fit(PLANT).episodes_.lengths.sum() == 90
    assert len(tuner.tell(FIRST).episodes_) > 3


def test_runs_of_the_tuner_itself_give_an_interval_and_a_short_one_does_not_count():
    tuner = quick().tell(rollout(noisy(TIMID), PLANT, n_episodes=6, max_episode_steps=5), TIMID)
    tuner.tell(rollout(tuner, PLANT, n_episodes=8, deterministic=True, random_state=1), tuner)
    low, high = tuner.report_.interval
    assert tuner.report_.n_episodes == 8 and -np.inf < low < PLANT.expected_return(TIMID) < high


def test_a_better_function_is_imitated():
    gains = PLANT.optimal_gain()
    tuner = (
        quick().tell(FIRST, TIMID).tell(run(lambda obs: gains @ obs, 1), lambda obs: gains @ obs)
    )
    assert ratio(tuner) < 1.02 and tuner.report_.n_episodes == 0


def test_declared_spaces_replace_those_guessed_from_a_table():
    tuner = quick().tell(Episodes.from_dataframe(FIRST.to_dataframe()))
    tuner.tell(run(tuner.ask(), 1), tuner.ask())
    assert tuner.ask().action_space_ == PLANT.action_space
    with pytest.raises(ValueError, match="cost="):
        quick(NPG(cost_limit=1)).tell(FIRST)


def test_bad_input_leaves_the_record_as_it_was():
    with pytest.raises(NotFittedError, match="Call tell"):
        quick().ask()
    tuner = quick().tell(FIRST)
    with pytest.raises(TypeError, match="sklpg.Episodes"):
        tuner.tell(FIRST.to_dataframe())
    with pytest.raises(ValueError, match="same spaces"):
        tuner.tell(rollout(lambda obs: 0, "CartPole-v1", n_episodes=1))
    with pytest.raises(ValueError, match="shape"):
        tuner.tell(run(tuner, 1), [[1, 2, 3]])
    assert len(tuner.episodes_) == 3
