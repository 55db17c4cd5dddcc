import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from scipy.linalg import solve_discrete_lyapunov
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from sklpg import NPG, rollout
from sklpg.critics import RidgeCritic
from sklpg.features import OnObservations, RBFFeatures
from sklpg.model_selection import GridSearchCV
from sklpg.plotting import (
    LearningCurveDisplay,
    PolicyDisplay,
    StepSizeDisplay,
    ValueDisplay,
    WeightsDisplay,
)
from sklpg.simulators import LQR

pytestmark = short_fits

PLANT = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=20)


def npg(**params):
    return NPG(total_steps=3000, batch_size=500, random_state=0).set_params(**params)


def holding(gain, env=PLANT):
    return NPG(initial_policy=gain, target_return=-1e9).fit(env)


def test_a_learning_curve_has_students_interval_and_holds_a_fit_that_stopped():
    histories = [
        {"steps": [1, 2, 3, 200], "mean_return": [0.0, 50.0, 4.0, 4.0]},
        {"steps": [1, 50, 100], "mean_return": [0.0, np.nan, 2.0]},
    ]
    display = LearningCurveDisplay.from_histories(histories, name="both")
    assert_allclose(display.line_.get_xydata()[[0, -1]], [[1, 0], [200, 3]])
    x, y = display.band_.get_paths()[0].vertices.T
    assert y[x == 200].max() == pytest.approx(3 + 12.7062, 1e-5)
    assert LearningCurveDisplay.from_histories(histories[0]).band_ is None


def test_learning_curves_use_new_seeds_and_share_an_axis():
    ax, pipe = plt.subplots()[1], make_pipeline(RBFFeatures(3), "passthrough", npg())
    first = LearningCurveDisplay.from_estimator(pipe, PLANT, n_seeds=2, ax=ax)
    again = LearningCurveDisplay.from_estimator(pipe, PLANT, n_seeds=2, name="$^$", ax=ax)
    assert_array_equal(first.returns, again.returns)
    assert (first.returns[0] != first.returns[1]).all() and not hasattr(pipe[-1], "n_iter_")
    assert first.ax_ is ax and ax.get_legend().get_texts()[0].get_text() == "NPG"
    ax.figure.canvas.draw()
    timed = LearningCurveDisplay.from_estimator(npg(), PLANT, n_seeds=1, x="seconds", y="kl")
    assert (timed.ax_.get_xlabel(), timed.ax_.get_ylabel()) == ("Seconds", "kl")


def test_a_search_shows_the_best_candidate_for_each_step_size():
    grid = {"npg__step_size": [0.1, 0.001, -1], "npg__gamma": [0.0, 0.9]}
    with pytest.warns(Warning):
        search = GridSearchCV(make_pipeline(npg()), grid, cv=2).fit(PLANT)
    display = StepSizeDisplay.from_estimator(search)
    best = search.cv_results_["mean_test_score"].reshape(2, 3).max(axis=0)
    assert_allclose(display.line_.get_xydata(), [[0.001, best[1]], [0.1, best[0]]])
    assert display.ax_.get_xscale() == "log"
    assert StepSizeDisplay.from_estimator(search, param_name="gamma").ax_.get_xscale() == "linear"
    with pytest.raises(ValueError, match="npg__gamma"):
        StepSizeDisplay.from_estimator(search, param_name="size")


def test_the_policy_map_is_predict():
    policy = holding([[-1.0, -2.0]])
    display = PolicyDisplay.from_estimator(policy, PLANT, components=(1, "x0"), grid_resolution=9)
    expected = np.clip(-2 * display.x - display.y[:, None], -10, 10)
    assert_allclose(display.mesh_.get_array().reshape(9, 9), expected, atol=1e-9)
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == ("x1", "x0")


def test_the_policy_map_takes_categories_names_logs_and_held_values():
    space = Dict({"$a^$": Discrete(3, start=1), "b": Box(-1, 1, (2,))})
    env = Toy(space, Discrete(2, start=5))
    policy = holding([[0, 0, 0, 0, 0], [0, 0, 9, 0, 1]], env)
    for held, expected in (-1, [5, 5, 6]), (1, [6, 6, 6]):
        display = PolicyDisplay.from_estimator(
            policy, rollout(policy, env), components=("$a^$", "b[0]"), at={"b[1]": held}
        )
        assert_array_equal(display.x, [1, 2, 3])
        assert_array_equal(display.response[7], expected)
    assert_array_equal(display.colorbar_.get_ticks(), [5, 6])
    display.figure_.canvas.draw()


def test_the_value_map_is_the_regulators_value():
    gain, critic = PLANT.optimal_gain(), RidgeCritic(gamma=0.9, n_components=0, random_state=0)
    display = ValueDisplay.from_estimator(holding(gain), PLANT, critic=critic, show_visited=False)
    loop = 0.9**0.5 * (PLANT.A + PLANT.B @ gain)
    P = solve_discrete_lyapunov(loop.T, PLANT.Q + gain.T @ gain)
    states = np.stack(np.meshgrid(display.x, display.y), axis=-1)
    exact = -np.einsum("...i,ij,...j", states, P, states)
    assert_allclose(display.response, exact, atol=0.02 * np.ptp(exact))


def test_weights_are_coef_under_their_names():
    display = WeightsDisplay.from_estimator(holding([[-1.0, -2.0]]), feature_names=["x", "$^$"])
    assert_allclose([bar.get_width() for bar in display.bars_[0]], [-1, -2])
    display.figure_.canvas.draw()
    largest = WeightsDisplay.from_estimator(holding([[-0.01, -2.0]]), scaled=True, max_features=1)
    assert largest.feature_names == ["x1"] and largest.weights[0, 0] != -2


def test_transformers_name_the_weights():
    pipe = make_pipeline(OnObservations(PolynomialFeatures(include_bias=False)), npg()).fit(PLANT)
    display = WeightsDisplay.from_estimator(pipe, feature_names=["p", "v"])
    assert display.feature_names == ["p", "v", "p^2", "p v", "v^2"]
    nameless = npg(features=FunctionTransformer(np.tanh)).fit(PLANT)
    assert WeightsDisplay.from_estimator(nameless).feature_names == ["feature 0", "feature 1"]


def test_bad_input_is_named():
    policy = holding([[-1.0, -2.0]])
    for message, kwargs in [
        ("two different", {"components": (0, 0)}),
        ("number below 2, or one of.*x0", {"components": (0, "speed")}),
        ("key of at", {"at": {2: 0.0}}),
        ("action must be", {"action": 1}),
        ("needs 2 names", {"feature_names": ["x"]}),
    ]:
        with pytest.raises(ValueError, match=message):
            PolicyDisplay.from_estimator(policy, PLANT, **kwargs)
    with pytest.raises(ValueError, match="The policy takes"):
        PolicyDisplay.from_estimator(policy, rollout(lambda obs: 0, "CartPole-v1"))
    with pytest.raises(TypeError, match="needs an environment"):
        ValueDisplay.from_estimator(policy, rollout(policy, PLANT))
    with pytest.raises(ValueError, match="fitted search"):
        StepSizeDisplay.from_estimator(policy)
    with pytest.raises(ValueError, match="Raise its total_steps"):
        LearningCurveDisplay.from_histories(policy.history_)


def test_a_missing_extra_names_its_command_before_any_fit(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        LearningCurveDisplay.from_estimator(NPG(), "no such task")
