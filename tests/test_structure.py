"""The user's own structure: functions, no intercept, and controllers as starts."""

import pickle
import warnings

import numpy as np
import pytest
from everyone import ALL, ON_NUMBERS, guessing, guessing_for, quick, short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

from sklpg import CMAES, DPG, NPG, Episodes, FunctionPolicy, Memory, evaluate, rollout
from sklpg.export import to_c, to_onnx

SEARCHES = [cls for cls in ALL if get_tags(cls()).task_tags.functions]
TASK, PROBES = guessing_for(NPG, length=8), np.random.default_rng(0).uniform(-1, 1, (9, 2))


def law(theta, obs):
    assert np.all((theta[..., 1] >= 0.1) & (theta[..., 1] <= 1) & (theta[..., 2] == 3))
    return theta[..., :1] * obs[..., :1] + theta[..., 1:2]


def policy(**params):
    return FunctionPolicy(law, [-0.3, 0.5, 3], bounds=([-2, 0.1, 3], [2, 1, 3]), **params)


@pytest.mark.parametrize("cls", SEARCHES)
@pytest.mark.filterwarnings("ignore:.*still rising")
def test_a_function_reaches_the_optimum_within_its_bounds(cls):
    fitted = cls(policy=policy(vectorized=True), total_steps=60_000, random_state=0).fit(TASK)
    assert_allclose(fitted.theta_, [0.5, 0.1, 3], atol=0.08)
    assert_allclose(fitted.predict(PROBES), law(fitted.theta_, PROBES))
    assert not hasattr(fitted, "coef_") and len(SEARCHES) == 11


@short_fits
def test_one_at_a_time_is_the_same_and_goes_on_from_a_pickle():
    one, many = (quick(CMAES, policy=policy(vectorized=x)).fit(TASK) for x in (False, True))
    assert_array_equal(one.theta_, many.theta_)
    assert b"sklpg._" not in pickle.dumps(one)
    loaded = pickle.loads(pickle.dumps(one)).set_params(warm_start=True)
    assert loaded.fit(TASK).n_iter_ > one.n_iter_
    for export in to_c, to_onnx:
        with pytest.raises(ValueError, match="FunctionPolicy"):
            export(one)


@pytest.mark.parametrize(
    "bad, message",
    [
        (FunctionPolicy(lambda theta, obs: np.nan, [1]), "NaN"),
        (FunctionPolicy(lambda theta, obs: [1, 2], [1]), "do not fit Box"),
        (FunctionPolicy(lambda theta, obs: [1], [1], vectorized=True), "do not fit Box"),
        (FunctionPolicy(law, [1, 5], bounds=(0, 2)), r"theta\[1\] = 5 is outside"),
        (FunctionPolicy(law, [1, 1, 1], bounds=[(0, 2)] * 3), r"\(lower, upper\) pair"),
        (FunctionPolicy(law, [1, 1], scale=[1, 2, 3]), "scale must be one number, or 2"),
        (FunctionPolicy(law, [-2, 0.5], bounds=[(-3, 0.4), (-1, 1)]), "as in SciPy"),
        (FunctionPolicy(law, {"kp": 1}), "list of finite numbers"),
        (law, "a sklpg.FunctionPolicy"),
    ],
)
def test_bad_functions(bad, message):
    with pytest.raises(ValueError, match=message):
        CMAES(policy=bad).fit(TASK)


def test_a_method_that_needs_derivatives_refuses_a_function():
    with pytest.raises(ValueError, match="NPG cannot take policy=.*CMAES"):
        NPG(policy=policy()).fit(TASK)


@pytest.mark.parametrize("cls", ON_NUMBERS)
@short_fits
def test_no_intercept(cls):
    space, seen = Box(-1, 9, (1,), float), lambda x: x + 3
    task = guessing(
        space, lambda x, a: -((a[:, 0] - x[:, 0] - 3) ** 2), seen, Box(2, 4, (2,), float)
    )
    fitted = quick(cls, fit_intercept=False).fit(task)
    assert fitted.intercept_ == 0 and fitted.coef_.any()
    assert_allclose(fitted.predict(PROBES + 3), np.clip((PROBES + 3) @ fitted.coef_.T, -1, 9))


@pytest.mark.parametrize("cls", [NPG, CMAES])
def test_without_an_intercept_it_finds_the_best_line_through_0(cls):
    space = Box(0, 9, (1,), float)
    task = guessing(space, lambda x, a: -((a[:, 0] - 3) ** 2), lambda x: x[:, :1] + 2, space)
    fitted = cls(fit_intercept=False, total_steps=50_000, random_state=0).fit(task)
    assert fitted.coef_ == pytest.approx(3 * 2 / (4 + 1 / 3), abs=0.04)


def started(start, **params):
    return clone(quick(NPG, initial_policy=start, target_return=-1e9, **params)).fit(TASK)


@pytest.mark.parametrize("theirs, ours", [("linear", "linear"), ("linear", "rbf"), ("rbf", "rbf")])
@short_fits
def test_a_fitted_start_is_kept_exactly(theirs, ours):
    teacher = quick(NPG, features=theirs).fit(TASK)
    assert_allclose(started(teacher, features=ours).predict(PROBES), teacher.predict(PROBES))
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        started(NPG())


def test_a_start_with_less_memory_keeps_its_gains():
    teacher = quick(NPG, memory=Memory(differences=True), total_steps=1000).fit(TASK)
    assert_allclose(started(teacher, memory="pid").coef_[:, [0, 1, 4, 5]], teacher.coef_)


@short_fits
def test_a_function_is_imitated_and_a_loss_is_told():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fitted = started(lambda obs: np.clip(1.5 * obs[:1], -1, 1), memory="pid")
    assert_allclose(fitted.coef_, [[1.5, 0, 0, 0, 0, 0]], atol=0.01)
    bent = guessing(TASK.action_space, lambda x, a: -((a[:, 0] - abs(x[:, 0])) ** 2))
    with pytest.warns(UserWarning, match="scores .*0, but it can only be imitated"):
        quick(NPG, initial_policy=lambda obs: abs(obs[:1])).fit(bent)
    logs = rollout(fitted, TASK)
    assert quick(DPG, initial_policy=lambda obs: obs[:1]).fit(logs).n_iter_


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
@short_fits
def test_episodes_go_through_a_dataframe(task):
    logs = rollout(quick(NPG, max_episode_steps=12).fit(task), task, n_episodes=12)
    frame = logs.to_dataframe()
    assert len(frame) == logs.lengths.sum()
    again = Episodes.from_dataframe(frame, action_space=logs.action_space)
    for name in "obs", "actions", "rewards", "t", "terminated", "ends", "final_obs", "log_prob":
        assert_allclose(getattr(again._log.batch, name), getattr(logs._log.batch, name), 1e-6)
    seen = list(frame.filter(regex="^x"))
    assert_allclose(Episodes.from_dataframe(frame, observation=seen).returns, logs.returns)


def test_a_column_that_is_named_wins_over_what_the_frame_knows():
    logs = rollout(lambda obs: obs[:1], TASK)
    frame = logs.to_dataframe().assign(twice=lambda x: 2 * x.reward + 1)
    expected = 2 * logs.returns + logs.lengths
    assert_allclose(Episodes.from_dataframe(frame, reward="twice").returns, expected)


def test_a_controller_with_state_gets_a_copy_for_each_episode():
    class Integrator:
        def reset(self):
            self.total = 0.0

        def __call__(self, obs):
            self.total += obs[0]
            return [self.total / 4]

    same = started([[0, 0, 0.25, 0]], memory=Memory(sums=True))
    assert_allclose(evaluate(Integrator(), TASK).returns, evaluate(same, TASK).returns)
