"""A PID as a policy: its equations, and every form that runs them."""

import pickle

import control
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from everyone import ALL, short_fits
from gymnasium.spaces import Box, Dict
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from set_points import box, tank
from sklearn.base import clone
from sklearn.utils import get_tags
from test_compiled import N_STEPS, by_controller, model
from test_service import InC

from sklpg import CMAES, NPG, PID, Controller, Simulator, evaluate, robustness, rollout
from sklpg._experience import Budget, Extras
from sklpg._models.compiled import play
from sklpg._models.model import Model
from sklpg._models.simulator import learned_of
from sklpg._policies import TunedPID
from sklpg.export import to_c, to_control, to_onnx
from sklpg.model_selection import GridSearchCV

pytestmark = short_fits


def pid(**params):
    return PID(**{"measurement": 0, "set_point": 1, "kp": 2.0, "ti": 4.0, "dt": 0.5} | params)


def cascade(outer=(), **inner):
    return pid(**{"measurement": 2, "set_point": pid(**dict(outer))} | inner)


def actions_of(law, observations):
    controller = Controller(law)
    return np.array([controller(x) for x in observations])


LAWS = {
    "p": pid(ti=np.inf, bias=0.3),
    "pid": pid(td=1.5, bias=0.2, set_point_weight=0.6, filter=5, limits=(-1, 1)),
    "reverse": pid(kp=-1.0, set_point=0.03, td=0.2, limits=(-0.2, None)),
    "error": PID(error=2, kp=1.5, ti=3.0, td=1.0, dt=0.5, limits=(-1, 1)),
    "cascade": cascade({"td": 0.5, "limits": (-2, 2)}, kp=-0.7, td=0.3, limits=(-1, 1)),
    "inner p": cascade(ti=np.inf, set_point_weight=0.8, limits=(-1, 1)),
    "outer p": cascade({"ti": np.inf}, limits=(-1, 1)),
    "three deep": pid(measurement=3, set_point=cascade(kp=-1.0, limits=(-3, 3)), limits=(-1, 1)),
    "two": [pid(limits=(-1, 1)), cascade({"ti": np.inf}, measurement=3, td=1.0, limits=(-1, 1))],
}
SIGNALS = 0.15 * np.random.default_rng(0).normal(size=(80, 4)).cumsum(axis=0)


def test_three_steps_of_the_textbook_form():
    """Here a = 1 / (1 + 4 * 0.5) = 1/3, so a change of y adds -8/3 of itself to D."""
    law = pid(td=1.0, filter=4, bias=10, set_point_weight=0.5)
    p, i, d = np.array([2 * (3 - 1), 2 * (3 - 4), 2 * (5 - 4)]), [1.25, 1.75, 3.25], [0, -8, -8 / 3]
    assert_allclose(actions_of(law, [[1, 6], [4, 6], [4, 10]])[:, 0], 10 + p + i + d)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_integral_stands_still_only_while_it_would_push_further_past_a_limit(sign):
    law = PID(error=0, kp=sign, ti=1.0, dt=1.0, limits=(-2.5, 2.5))
    # The integral is 1, 2, 2, 2 and then 1.5.
    assert_allclose(
        actions_of(law, [1, 1, 1, 1, -0.5])[:, 0], sign * np.array([2, 2.5, 2.5, 2.5, 1])
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_an_outer_integral_stands_still_while_its_inner_loop_is_at_a_limit(sign):
    outer = PID(error=0, kp=1.0, ti=1.0, dt=1.0)
    law = PID(measurement=1, set_point=outer, kp=sign, dt=1.0, limits=(-2.5, 2.5))
    observations = [[1, 0]] * 9 + [[-0.5, 0]]
    assert_allclose(actions_of(law, observations)[-2:, 0], sign * np.array([2.5, 1]))


def test_the_transfer_functions_are_those_that_python_control_builds_from_the_terms():
    kp, ti, td, dt, b, n = 2.0, 4.0, 1.5, 0.5, 0.6, 5
    z = control.tf([1, 0], [1], dt)
    s = (z - 1) / (dt * z)  # a backward difference
    law = to_control(pid(td=td, set_point_weight=b, filter=n), dt)
    assert law.nstates == 2
    for point in np.exp(1j * np.array([0.01, 0.3, 3])):
        feedback = -kp * (1 + 1 / (ti * s) + td * s / (1 + td * s / n))
        assert_allclose(law(point)[0], [feedback(point), (kp * (b + 1 / (ti * s)))(point)])


@pytest.mark.parametrize("name", LAWS)
def test_python_control_gives_the_actions_within_the_limits(name):
    system = to_control(LAWS[name], 0.5)
    signals = 1e-3 * (SIGNALS - SIGNALS[0])[:8, : system.ninputs]
    response = control.forced_response(system, U=signals.T, squeeze=False).outputs.T
    expected = actions_of(LAWS[name], signals) - actions_of(LAWS[name], 0 * signals)
    assert_allclose(response, expected, atol=1e-12)


@pytest.mark.parametrize("name", LAWS)
def test_c_and_onnx_give_the_actions_of_a_controller(name, tmp_path):
    law, graph = LAWS[name], to_onnx(LAWS[name])
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    sizes = [x.shape[1] for x in session.get_inputs()]
    signals, state, compiled = (
        SIGNALS[:, : sizes[0]],
        np.zeros((1, sizes[1])),
        InC(law, tmp_path),
    )
    expected = actions_of(law, signals)
    assert name == "p" or 0 < np.isin(expected, [-1, -0.2, 1]).mean() < 1
    for obs, action in zip(signals, expected):
        for row in np.full(len(obs), np.nan), obs:  # a broken reading leaves the state as it is
            got, state, status = session.run(None, {"observation": row[None], "state": state})
            in_c = compiled.call("law", row, 0 * action)
            assert status[0] == in_c[0] == (row is not obs)
        assert_allclose([got[0], in_c[1]], [action, action], atol=1e-12)


@pytest.mark.parametrize("name", LAWS)
def test_it_takes_over_without_a_bump(name, tmp_path):
    law, compiled = LAWS[name], InC(LAWS[name], tmp_path)
    signals = SIGNALS[5:9, : to_control(law, 1).ninputs]
    controller, applied = Controller(law), np.full(np.size(law), 0.25)
    controller.take_over(signals[0], applied)
    assert compiled.call("law_take_over", signals[0], applied)[0] == 0
    actions = [controller(x) for x in signals]
    assert_allclose([compiled.call("law", x, 0 * applied)[1] for x in signals], actions, atol=1e-12)
    assert name == "p" or np.allclose(actions[0], applied)


def test_the_c_shows_the_parameters_and_is_right_in_single_precision(tmp_path):
    assert ".kp = 2.0f, .ti = 4.0f, .td = 1.5f, .dt = 0.5f" in to_c(LAWS["pid"], dtype="float")
    signals = np.float32(101325 + SIGNALS[:, :2]).astype(float)
    law = pid(td=1.5, limits=(-1, 1))
    compiled = InC(law, tmp_path, dtype="float")
    got = [compiled.call("law", x, [0])[1] for x in signals]
    assert_allclose(got, actions_of(law, signals), atol=1e-5)


def on(simulator, law):
    terms = learned_of(simulator).terms
    return TunedPID.of(law, terms.source, terms.actions)


@pytest.mark.parametrize("name", LAWS)
def test_the_compiled_loop_plays_the_episodes_of_a_controller(name):
    simulator, law = model("two valves" if name == "two" else "plain"), LAWS[name]
    learned, law = learned_of(simulator), clone(law)
    for each in law if name == "two" else [law]:
        each.limits = -0.2 if name == "reverse" else -1, 1
    played = play(learned, on(simulator, law), starts := learned.starts[::19], N_STEPS)
    for rows, start in zip(played.segments, starts):
        expected = by_controller(simulator, law, start)[0]
        assert_allclose(played.rewards[rows], expected[:, -1], rtol=1e-3, atol=1e-4)


def test_the_poles_on_a_model_are_those_of_python_control():
    simulator, law = model("plain"), pid(td=0.5)
    fitted, policy = Model(simulator, Extras(), Budget()), on(simulator, law)
    largest = np.abs(fitted.poles(policy, fitted.episodes([policy], 5)[0])).max(axis=1)
    plant = control.ss(0.8, 0.4, [[1], [0]], 0, dt=0.5)
    expected = control.feedback(plant, to_control(law, 0.5), sign=1).poles()
    assert_allclose(largest, np.abs(expected).max(), rtol=0.01)


def test_episodes_that_end_at_different_times_keep_their_own_integrals():
    plant, law = tank(limit=0.5), pid(td=0.3, limits=(-1, 1))
    episodes = rollout(law, plant, n_episodes=8)
    assert len(set(episodes.lengths)) > 2
    for frame in (x.to_dataframe() for x in episodes):
        replayed = actions_of(law, frame[["x0", "x1"]].to_numpy())
        assert_allclose(frame["action"], replayed[:, 0], atol=1e-12)


def test_its_gain_margin_is_that_of_python_control():
    """On y' = 0.8 y + 0.4 u, a gain is unstable from 4.5."""
    plant = Simulator(
        box(1),
        box(1),
        initial=lambda x: x,
        step=lambda y, u, _: (0.8 * y + 0.4 * u, -(y[:, 0] ** 2), False),
        max_episode_steps=40,
    )
    law = PID(measurement=0, set_point=0.0, kp=1.5, dt=1)
    assert robustness(law, plant).gain_range[1] == pytest.approx(3, rel=0.03)


TIMID = pid(kp=0.2, ti=20.0)


@pytest.mark.parametrize("cls", [x for x in ALL if get_tags(x()).task_tags.functions])
def test_every_search_in_parameter_space_tunes_it(cls):
    plant = tank()
    fitted = cls(
        policy=TIMID, total_steps=3000 if "Bayes" in cls.__name__ else 20_000, random_state=0
    )
    law = fitted.fit(plant).law_
    assert [law.kp, law.ti, law.td] == [*fitted.theta_, 0] and TIMID.kp == 0.2
    assert evaluate(law, plant).mean == fitted.score(plant) > 0.6 * evaluate(TIMID, plant).mean


def test_gains_keep_their_signs_their_bounds_and_their_order():
    outer = pid(kp=-1.0, ti=np.inf, td=2.0, bounds={"Kp": (-1.1, -0.9)})
    law = pid(measurement=2, set_point=outer, kp=3.0, ti=4.0, bounds={"ti": (4, 4)})
    fitted = CMAES(policy=law, total_steps=10_000, random_state=0).fit(tank())
    inner, outer = fitted.law_, fitted.law_.set_point
    assert_array_equal(fitted.theta_, [outer.kp, outer.td, inner.kp, inner.ti])
    assert -1.1 <= outer.kp <= -0.9 and outer.ti == np.inf and (inner.ti, inner.td) == (4, 0)
    assert 0 < inner.kp != 3


def test_it_composes_with_a_search_a_pickle_and_a_warm_start():
    search = GridSearchCV(
        CMAES(policy=TIMID, total_steps=3000, random_state=0), {"policy__td": [0, 1]}
    )
    fitted = pickle.loads(pickle.dumps(search.fit(tank()).best_estimator_))
    assert_array_equal(actions_of(fitted, SIGNALS), actions_of(search, SIGNALS))
    assert fitted.set_params(warm_start=True).fit(tank()).n_steps_ > 3000
    with pytest.raises(ValueError, match="Controller"):
        fitted.predict(SIGNALS[0])


def test_names_are_found_in_any_order():
    law = pid(measurement="level", set_point="wanted")
    rows = [{"wanted": r, "other": [0, 0], "level": y} for y, r in SIGNALS[:5, :2]]
    expected = actions_of(pid(), SIGNALS[:5])
    assert_array_equal(actions_of(law, rows), expected)
    assert_array_equal(actions_of(law, [x for _, x in pd.DataFrame(rows).iterrows()]), expected)
    task = Toy(Dict(wanted=box(1), level=box(1)), Box(-99, 99, (1,), float), lambda obs, u: 0.0)
    frame = rollout(law, task, n_episodes=1).to_dataframe()
    assert_allclose(frame["action"], actions_of(pid(), frame[["level", "wanted"]].to_numpy())[:, 0])
    with pytest.raises(ValueError, match="as a dict"):
        Controller(law)([1, 2])


@pytest.mark.parametrize(
    "law, message",
    [
        (pid(ti=0), r"float\('inf'\) to turn the integral off"),
        (pid(td=-1), "td must be a number of 0 or more"),
        (pid(set_point=None), "both measurement= and set_point="),
        (pid(error=2), "or else error= alone"),
        (pid(set_point=50), "write a float: 50.0"),
        (pid(set_point=0), "its own measurement"),
        (pid(measurement="level"), "no component"),
        (pid(limits=(1, 0)), "lower one first"),
        (pid(limits=(5, 9)), "outside the action's bounds"),
        (pid(bounds={"ki": (0, 1)}), "'kp', 'ti' or 'td'"),
        (pid(bounds={"kp": (3, 5)}), "kp=2 is outside its bounds"),
        (PID(error=0, kp=1, dt=1, set_point_weight=0.5), "leave the weight at 1"),
        ([pid(), pid()], "one PID for each"),
    ],
)
def test_bad_settings_get_an_error_that_names_them(law, message):
    with pytest.raises(ValueError, match=message):
        CMAES(policy=law).fit(tank())


def test_what_cannot_take_it_says_what_can():
    with pytest.raises(ValueError, match="leave memory at None"):
        CMAES(policy=pid(), memory="pid").fit(tank())
    with pytest.raises(ValueError, match="such as CMAES"):
        NPG(policy=pid()).fit(tank())
