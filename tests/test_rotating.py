import pickle

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Dict
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from test_export import (
    SPACES,
    assert_both_agree,
    assert_both_follow_the_controller,
    error_in_floats,
    npg,
    trained,
)

from sklpg import Controller, Memory
from sklpg.export import to_control
from sklpg.features import OnObservations, RotatingFeatures

pytestmark = short_fits

X = np.random.default_rng(0).normal(3, [1, 100, 0.1], (20, 3))
KP, KI, OFFSET = np.array([2.0, 3.0]), np.array([0.4, 0.5]), np.array([0.1, -0.7])


@estimator_checks.parametrize_with_checks([RotatingFeatures(0)])
def test_on_arrays_it_is_an_ordinary_transformer(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform,
    ],
)
def test_its_names_follow_scikit_learn(check):
    check("RotatingFeatures", RotatingFeatures(0))


def test_the_formula_for_many_rows_and_for_one():
    features, phi = RotatingFeatures(1, period=360).fit(X), np.radians(X[:, [1]])
    expected = np.hstack([np.cos(phi) * X, np.cos(phi), np.sin(phi) * X, np.sin(phi)])
    assert_allclose(features.transform(X), expected, atol=1e-12)
    assert_allclose(features.transform(X[:1]), expected[:1], atol=1e-12)
    assert_allclose(RotatingFeatures(0).fit_transform([[np.pi]]), [[-np.pi, -1, 0, 0]], atol=1e-12)


def test_names_from_a_table():
    features = RotatingFeatures("a").fit(pd.DataFrame(X[:, :2], columns=["i", "a"]))
    expected = "cos(a)*i cos(a)*a cos(a) sin(a)*i sin(a)*a sin(a)"
    assert list(features.get_feature_names_out()) == expected.split()


def test_names_from_a_space_and_a_memory():
    env = Toy(Dict(i=Box(-1, 1, ()), rotor=Box(-3, 3, ())), Box(-1, 1, (2,)), lambda *_: 0.0)
    assert RotatingFeatures("rotor").fit(env).angle_ == 1
    model = npg(features=RotatingFeatures("rotor"), memory=Memory(sums=["i"])).fit(env)
    assert model.features_.get_feature_names_out()[2] == "cos(rotor)*sum of i"


@pytest.mark.parametrize(
    "name, value", [*(("angle", x) for x in (3, -1, 1.0, True, "rotor")), ("period", 0)]
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of RotatingFeatures"):
        RotatingFeatures(0).set_params(**{name: value}).fit(X)


def test_a_pipeline_can_be_warm_started_without_a_seed():
    pipe = make_pipeline(RotatingFeatures(2), npg(warm_start=True)).fit("Pendulum-v1")
    n_steps = pipe[-1].n_steps_
    assert pipe.fit("Pendulum-v1")[-1].n_steps_ > n_steps
    assert_array_equal(pickle.loads(pickle.dumps(pipe)).predict(X), pipe.predict(X))


def phase_voltages(dq, phi):
    """The inverse Park and Clarke transforms."""
    phases = phi - 2 * np.pi / 3 * np.arange(3)
    return dq[0] * np.cos(phases) - dq[1] * np.sin(phases)


def pi_in_the_dq_frame(bound):
    """It observes i_d, i_q, their set points, and the angle in half turns."""
    model = npg(features=RotatingFeatures(4, period=2), memory=Memory(sums=[(2, 0), (3, 1)]))
    spaces = Box(-1, 1, (5,), np.float64), Box(-bound, bound, (3,), np.float64)
    policy = model.fit(Toy(*spaces, lambda *_: 0.0))._training.active
    dq = np.column_stack([-np.diag(KP), np.diag(KP), [0, 0], np.diag(KI), OFFSET])
    coef = np.column_stack([phase_voltages(x, phi) for phi in (0, np.pi / 2) for x in dq.T])
    policy.set_whitening(np.zeros(16), np.ones(16))
    policy.weights = np.column_stack([coef / policy.actions.scale[:, None], np.zeros(3)])
    return pickle.loads(pickle.dumps(model))


def test_it_holds_a_pi_controller_in_the_dq_frame():
    controller, total = Controller(pi_in_the_dq_frame(100)), np.zeros(2)
    for obs in np.random.default_rng(0).uniform(-1, 1, (50, 5)):
        error = obs[2:4] - obs[:2]
        total += error
        expected = phase_voltages(KP * error + KI * total + OFFSET, np.pi * obs[4])
        assert_allclose(controller(obs), expected, atol=1e-10)


@pytest.mark.parametrize("bound", [100, 2])  # at 2, the voltages saturate
def test_the_pi_controller_is_exported(bound, tmp_path):
    def steps():
        for episode in np.random.default_rng(0).uniform(-1, 1, (2, 40, 5)):
            yield "reset"
            for obs in episode:
                yield obs, None
        yield "end"

    assert_both_follow_the_controller(pi_in_the_dq_frame(bound), steps(), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        npg(features=RotatingFeatures(1, period=7)),
        npg(features=RotatingFeatures(1), initial_policy=np.zeros((2, 3))),
        npg(features=make_pipeline(StandardScaler(), RotatingFeatures(0))),
        make_pipeline(RotatingFeatures(2), OnObservations(StandardScaler()), npg()),
    ],
)
def test_it_is_exported_wherever_it_stands(model, tmp_path):
    spaces = SPACES["real units"]
    assert_both_agree(trained(spaces, clone(model)), spaces[0], tmp_path)


@pytest.mark.filterwarnings("error:In single precision")
def test_single_precision_keeps_five_digits(tmp_path):
    model = npg(features=RotatingFeatures(1, period=360))
    assert error_in_floats(model, [-50, 0], [50, 360], tmp_path) < 1e-5


def test_to_control_refuses_it():
    pytest.importorskip("control")
    with pytest.raises(ValueError, match="needs a linear policy"):
        to_control(pi_in_the_dq_frame(100), dt=1e-4)
