"""Putting a controller into service: taking over, and looking at the model behind it."""

import ctypes
import subprocess

import control
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy
from test_export import SPACES, npg, numbers, trained
from test_pairs import on_the_tank, tank
from test_windup import two_pi_loops

from sklpg import AutoPolicy, Controller, Memory, Simulator, robustness, rollout
from sklpg._maths.realisation import StateSpace, minimal
from sklpg._models.simulator import learned_of
from sklpg.export import to_c, to_control
from sklpg.features import RotatingFeatures
from sklpg.plotting import ModelDisplay
from sklpg.simulators import LQR, LearnedSimulator
from sklpg.simulators._simulator import ActuatorRanges

pytestmark = short_fits

FULL = {"sums": [(1, 0)], "differences": [0], "n_observations": 1, "n_actions": 2, "smoothing": 0.5}
GAINS = [[-2, 2, 0.3, -1, 0.1, -0.1, 0.2, 0.1]], [5]


class InC:
    """The exported functions of a policy with memory, on arrays."""

    def __init__(self, policy, folder, dtype="double"):
        (folder / "law.c").write_text(to_c(policy, name="law", dtype=dtype))
        flags = "-std=c99 -O2 -pedantic -Wall -Wextra -Wdouble-promotion -Wconversion -Werror"
        command = f"gcc {flags} -shared -fPIC law.c -lm -o law.so"
        subprocess.run(command.split(), cwd=folder, check=True)
        self.library, self.state = ctypes.CDLL(str(folder / "law.so")), np.zeros(999)
        self.dtype = np.float32 if dtype == "float" else float

    def call(self, name, obs, action):
        arrays = self.state, np.array(obs, self.dtype), np.array(action, self.dtype)
        status = getattr(self.library, name)(*(ctypes.c_void_p(x.ctypes.data) for x in arrays))
        return status, arrays[2]


@pytest.mark.parametrize("level, valve", [(50, 60), (42, 60), (42, 100), (58, 0), (42, 0)])
@pytest.mark.parametrize("dtype", ["double", "float"])
def test_taking_over_gives_no_bump_in_python_and_in_c(level, valve, dtype, tmp_path):
    policy = on_the_tank(GAINS, **FULL)
    controller, compiled = Controller(policy), InC(policy, tmp_path, dtype)
    controller([3, 99])  # what it remembers from before does not matter
    controller.take_over([level, 50], [valve])
    assert compiled.call("law_take_over", [level, 50], [valve])[0] == 0
    steps = [[level, 50], [level + 1, 50], [level - 2, 50], [level, 55]]
    own = [controller(x) for x in steps]
    assert_allclose(own[0], valve, atol=1e-9)
    theirs = [compiled.call("law", x, [0])[1] for x in steps]
    assert_allclose(theirs, own, atol=1e-3 if dtype == "float" else 1e-8)


def test_at_its_set_point_the_action_stays_where_it_was_taken_over():
    controller = Controller(on_the_tank(GAINS, **FULL))
    controller.take_over([50, 50], 60)
    assert_allclose([controller([50, 50]) for _ in range(9)], 60)


def test_each_loop_takes_over_its_own_action(tmp_path):
    policy, obs, action = two_pi_loops(), [0.3, -0.1], [0.8, -0.5]
    controller, compiled = Controller(policy), InC(policy, tmp_path)
    controller.take_over(obs, action)
    compiled.call("law_take_over", obs, action)
    assert_allclose([controller(obs), compiled.call("law", obs, [0, 0])[1]], [action] * 2)


def test_a_policy_with_turning_features_takes_over(tmp_path):
    spaces = Box(-3, 3, (3,), float), Box(-9, 9, (2,), float)
    features = RotatingFeatures(2, 6.0)
    policy = trained(spaces, npg(features=features, memory=Memory(sums=[0, 1])))
    controller, compiled, obs = Controller(policy), InC(policy, tmp_path), [0.5, -1, 2]
    controller.take_over(obs, [1, -2])
    compiled.call("law_take_over", obs, [1, -2])
    assert_allclose([controller(obs), compiled.call("law", obs, [0, 0])[1]], [[1, -2]] * 2)


def test_without_a_sum_the_earlier_actions_are_the_one_taken_over():
    controller = Controller(on_the_tank(([[-1, 1, 1]], [0]), n_actions=1))  # a velocity form
    controller.take_over([48, 50], [60])
    assert_allclose(controller([48, 50]), 62)


def test_the_earlier_actions_begin_at_the_initial_action():
    policy = on_the_tank(([[-1, 1, 1]], [0]), n_actions=1, initial_action=[30])
    assert_allclose(Controller(policy)([48, 50]), 32)
    with pytest.raises(ValueError, match="initial_action needs one number"):
        on_the_tank(None, n_actions=1, initial_action=[1, 2])


@pytest.mark.parametrize("action", [[np.nan], [1, 2], "open", None])
def test_a_bad_action_is_refused_and_changes_nothing(action, tmp_path):
    policy = on_the_tank(GAINS, **FULL)
    with pytest.raises(ValueError, match="one finite action"):
        (controller := Controller(policy)).take_over([50, 50], action)
    assert controller.state is None


def test_c_refuses_to_take_over_from_a_broken_reading(tmp_path):
    compiled = InC(on_the_tank(GAINS, **FULL), tmp_path)
    assert compiled.call("law_take_over", [50, 50], [np.nan])[0] == 1
    assert compiled.call("law_take_over", [np.inf, 50], [60])[0] == 1
    assert not compiled.state.any()


@pytest.mark.parametrize("case", SPACES)
@pytest.mark.parametrize("memory", [None, Memory(sums=True, n_actions=1)])
def test_any_spaces_can_be_taken_over(case, memory):
    seen, actions = SPACES[case]
    controller = Controller(trained(SPACES[case], npg(memory=memory)))
    seen.seed(0), actions.seed(0)
    controller.take_over(obs := seen.sample(), actions.sample())
    assert np.isfinite(numbers(controller(obs))).all()


def test_from_a_fit_to_poles_and_margins():
    policy = AutoPolicy(total_steps=1000, memory="auto", random_state=0).fit(plant := tank())
    controller, model = Controller(policy), to_control(policy.simulator_, dt=1)
    controller.take_over([50, 50], [60])
    assert abs(controller([50, 50])[0] - 60) < 1e-6
    assert_allclose(model.poles(), [0.9], atol=0.005)  # the leak and the set point have none
    assert_allclose(model.dcgain().ravel(), [1, 0], atol=0.05)
    loop = control.feedback(model, to_control(policy, dt=1), sign=+1)
    assert np.abs(loop.poles()).max() < 1
    assert 1 <= robustness(policy, plant).peak_sensitivity < 10


def steady_gain_under_loads(seed):
    """Two lags with a gain of 1, behind a noisy sensor. Each episode has its own load."""
    rng = np.random.default_rng(seed)

    def step(states, u, noise):
        (inner, outer, load, _), u = states.T, u[:, 0]
        new = 0.75 * inner + 0.25 * u, 0.95 * outer + 0.05 * (inner + load), load, noise[:, 0]
        return np.column_stack(new), -(outer**2), False

    plant = Simulator(
        Box(-np.inf, np.inf, (1,), float),
        Box(-9, 9, (1,), float),
        initial=lambda noise: noise * [0, 1, 1, 1],
        step=step,
        observe=lambda states: states[:, 1:2] + 0.01 * states[:, 3:],
        n_initial_noise=4,
        n_step_noise=1,
        max_episode_steps=100,
    )
    logs = rollout(lambda y: rng.normal() - 3 * y, plant, n_episodes=12, random_state=seed)
    return to_control(LearnedSimulator(memory="auto", random_state=0).fit(logs), dt=1).dcgain()


def test_constant_loads_mostly_leave_the_steady_gain_right():
    """In closed loop a lasting action goes with a load, and so seems to have no lasting effect."""
    assert np.median([steady_gain_under_loads(x) for x in range(9)]) == pytest.approx(1, abs=0.15)


def test_a_models_corners_scale_the_actions_about_the_given_one():
    logs = random_logs(LQR(0.8 * np.eye(2), [[0.1, 0], [0.2, -0.3]], max_episode_steps=60))
    narx = learned_of(LearnedSimulator(memory="auto", random_state=0).fit(logs)).dynamics.moves
    corners = narx.at_the_corners(ActuatorRanges(0.5, 2.0, 0, (3.0, -1.0)))
    inputs = np.array([0.4, 0.7, 3, -1])[narx.inputs.signals[2:]]
    assert_allclose(np.append(inputs, 1) @ corners.members, np.append(inputs, 1) @ narx.members)


def random_logs(plant, n_episodes=8):
    rng = np.random.default_rng(0)
    return rollout(lambda obs: rng.normal(size=2), plant, n_episodes=n_episodes, random_state=0)


@pytest.mark.parametrize("memory", [None, "auto", Memory(n_observations=1, n_actions=2)])
def test_a_model_has_the_plants_own_responses(memory):
    A, B = np.array([[0.9, 0.2], [-0.1, 0.7]]), np.array([[0.1, 0], [0.05, -0.3]])
    logs = random_logs(LQR(A, B, noise_std=0.001, max_episode_steps=60))
    model, truth = (
        LearnedSimulator(memory=memory, random_state=0),
        control.ss(A, B, np.eye(2), 0, 1),
    )
    steps = control.step_response(truth, 30).outputs
    assert_allclose(
        control.step_response(to_control(model.fit(logs[:6]), 1), 30).outputs, steps, atol=0.03
    )
    display = ModelDisplay.from_simulator(model, logs[6:], n_steps=30, feature_names=["$a", "b"])
    assert_allclose(display.responses.mean(axis=1), steps.transpose(1, 2, 0), atol=0.03)
    assert 0 < np.ptp(display.responses, axis=1).max() < 0.2
    assert_allclose(display.predicted, display.logged, atol=0.05)
    assert_array_equal(display.ax_.shape, [2, 3])
    display.figure_.canvas.draw()


def test_a_model_of_choices_has_a_free_run_and_no_slopes():
    plant = Toy(Box(-1, 1, (2,)), Discrete(2), lambda obs, action: 0.0)
    logs = rollout(lambda obs: int(obs[0] * 1000) % 2, plant, n_episodes=9)
    model = LearnedSimulator(random_state=0).fit(logs)
    assert ModelDisplay.from_simulator(model, logs[:2], components=[1]).ax_.shape == (1, 1)
    with pytest.raises(ValueError, match="real numbers"):
        to_control(model, 1)


@pytest.mark.parametrize("poles", [[0.9], [1.0, 0.5], [1.05, 0, 0, 0]])
def test_a_nearly_cancelled_load_has_no_state(poles):
    """An integrator's own pole at 1 stays, and so does a dead time."""
    system = control.ss(control.zpk([0.9997], [1.0002, *poles], 0.1, 1))
    A = minimal(StateSpace(system.A, system.B, system.C), 60).A
    assert_allclose(np.poly(A), np.poly(poles), atol=0.01)
