import ctypes
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal
from plants import Servo
from problems import Toy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from test_pairs import on_the_tank, tank
from test_windup import two_loops, two_pi_loops

from sklpg import NPG, Controller, Memory, evaluate
from sklpg.export import to_c, to_onnx
from sklpg.features import FourierFeatures, OnObservations, RBFFeatures
from sklpg.model_selection import GridSearchCV

pytestmark = short_fits

C_TYPES = {"double": np.float64, "float": np.float32, "int": np.intc, "long long": np.longlong}
STANDARD_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale setjmp
signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string threads time
uchar wchar wctype"""
MIXED = Dict(
    b=Tuple([Discrete(3, start=-1), MultiBinary(2), MultiDiscrete([2, 3]), Box(0, 9, (2,), int)]),
    a=Box(-1, 1, (2, 2)),
)
SPACES = {
    "real units": (Box(1000, 1050, (3,)), Box(np.float32([100, -np.inf]), np.float32([200, 0]))),
    "categories": (Box(-1, 1, (2, 2), np.float64), Discrete(4, start=-2)),
    "table": (Discrete(40, start=3), MultiDiscrete([3, 2])),
    "whole numbers": (Box(-1, 1, (2,)), Box(0, 100_000, (), np.int64)),
    "nested": (MIXED, MIXED),
}


def trained(spaces, model):
    """A policy with large random weights, so that it takes every choice and meets its bounds."""
    model.fit(Toy(*spaces, lambda obs, action: 0.0))
    policy = (model[-1] if hasattr(model, "steps") else model)._training.active
    weights = np.random.default_rng(0).standard_normal(policy.weights.shape)
    policy.weights = weights - weights.mean(axis=1, keepdims=True)  # wide bumps are much alike
    return model


def npg(**params):
    return NPG(total_steps=60, batch_size=30, random_state=0).set_params(**params)


def numbers(member):
    if isinstance(member, dict | tuple):
        parts = member.values() if isinstance(member, dict) else member
        return np.concatenate([numbers(part) for part in parts])
    return np.ravel(member).astype(float)


def examples(model, space):
    space.seed(0)
    obs = [space.sample() for _ in range(300)]
    actions = np.array([numbers(model.predict(one)) for one in obs])
    assert len(np.unique(actions, axis=0)) > 1
    return obs, actions


def compiled(source, folder, name="policy"):
    """The function, from an array to its status and its action."""
    (folder / "policy.c").write_text(source)
    flags = "-std=c99 -pedantic -Wall -Wextra -Wdouble-promotion -Wconversion -Werror -shared -fPIC"
    subprocess.run(["gcc", *flags.split(), "policy.c", "-lm", "-o", "p.so"], cwd=folder, check=True)
    function = getattr(ctypes.CDLL(str(folder / "p.so")), name)
    signature = source.partition(f"int {name}(const ")[2]
    kind, size = signature.partition(", ")[2].partition("]")[0].split(" action[")

    def call(obs):
        obs = np.ascontiguousarray(obs, C_TYPES[signature.split()[0]])
        action = np.full(int(size), -77, C_TYPES[kind])
        return function(*(ctypes.c_void_p(x.ctypes.data) for x in (obs, action))), action

    return call


def assert_both_agree(model, space, folder):
    obs, expected = examples(model, space)
    table = np.array([numbers(one) for one in obs])
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    batch = table if space is MIXED else np.array(obs)
    (actions,) = session.run(["action"], {"observation": batch})
    assert_allclose(actions.reshape(len(obs), -1), expected, rtol=1e-6, atol=1e-9)
    if space is not MIXED:
        native = model.predict(batch)
        assert (actions.shape, actions.dtype) == (native.shape, native.dtype)
    source = to_c(model)
    assert source.count("#") == 1 and "#include <math.h>" in source and "alloc" not in source
    statuses, actions = zip(*map(compiled(source, folder), table))
    assert not any(statuses)
    assert_allclose(actions, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("features", ["linear", "rbf", "fourier"])
@pytest.mark.parametrize("case", SPACES)
def test_onnx_and_c_give_the_actions_of_predict(case, features, tmp_path):
    assert_both_agree(trained(SPACES[case], npg(features=features)), SPACES[case][0], tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(OnObservations(StandardScaler()), "passthrough", RBFFeatures(9), npg()),
        npg(features=make_pipeline(StandardScaler(with_std=False), FourierFeatures(7))),
        npg(features=StandardScaler(with_mean=False)),
    ],
)
def test_pipelines(model, tmp_path):
    spaces = SPACES["real units"]
    assert_both_agree(trained(spaces, model), spaces[0], tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 1, "include_bias": False},
        {"degree": (2, 3), "order": "F"},
        {"degree": (3, 3), "interaction_only": True, "include_bias": False},
        {"degree": 5, "interaction_only": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("case", ["categories", "real units"])
def test_polynomials(case, options, tmp_path):
    model = trained(SPACES[case], npg(features=PolynomialFeatures(**options)))
    assert_both_agree(model, SPACES[case][0], tmp_path)


def test_a_polynomial_of_degree_zero_is_a_constant(tmp_path):
    model = trained((Box(-1, 1, (2,)), Box(-9, 9, (1,))), npg(features=PolynomialFeatures(0)))
    obs = np.float32([[0.5, 0]])
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_allclose(session.run(["action"], {"observation": obs})[0], model.predict(obs))
    assert_allclose(compiled(to_c(model), tmp_path)(obs[0])[1], model.predict(obs[0]), rtol=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("case", ["categories", "nested"])
def test_steps_are_found_at_any_depth(case, frozen, tmp_path):
    inner = make_pipeline(StandardScaler(), "passthrough", PolynomialFeatures())
    step = make_pipeline(OnObservations(inner, n_samples=100, random_state=0))
    if frozen:
        step = FrozenEstimator(step.fit(Toy(*SPACES[case], lambda obs, action: 0.0)))
    assert_both_agree(trained(SPACES[case], make_pipeline(step, npg())), SPACES[case][0], tmp_path)


@pytest.mark.parametrize("features", ["rbf", "fourier", PolynomialFeatures(2)], ids=str)
def test_a_linear_start_beside_other_features(features, tmp_path):
    spaces, final = SPACES["real units"], npg(features=features, initial_policy=np.zeros((2, 3)))
    for model in final, make_pipeline(OnObservations(StandardScaler()), clone(final)):
        folder = tmp_path / type(model).__name__
        folder.mkdir()
        assert_both_agree(trained(spaces, model), spaces[0], folder)


def test_frozen_features(tmp_path):
    spaces = SPACES["categories"]
    features = make_pipeline(FrozenEstimator(PolynomialFeatures().fit(np.eye(4))))
    assert_both_agree(trained(spaces, npg(features=features)), spaces[0], tmp_path)


@pytest.mark.parametrize("features", ["linear", "rbf", "fourier"])
def test_single_precision_stays_close_and_within_the_bounds(features, tmp_path):
    spaces = Box(-1, 1, (3,)), Box(-0.1, 0.1, (2,), np.float64)  # 0.1 rounds up as a float
    model = trained(spaces, npg(features=features))
    obs, expected = examples(model, spaces[0])
    call = compiled(to_c(model, dtype="float"), tmp_path)
    actions = np.array([call(one)[1] for one in obs], float)
    assert_allclose(actions, expected, atol=2e-6)
    assert 0.0999999 < np.abs(actions).max() <= 0.1


def error_in_floats(model, low, high, folder):
    """On the same float32 observations, as a share of the largest action."""
    space = Box(np.float32(low), np.float32(high))
    obs, expected = examples(trained((space, Box(-3, 3, (2,))), model), space)
    call = compiled(to_c(model, dtype="float"), folder)
    return np.abs([call(one)[1] for one in obs] - expected).max() / np.abs(expected).max()


@pytest.mark.filterwarnings("error:In single precision")
@pytest.mark.parametrize(
    "model",
    [
        npg(),
        npg(features="rbf"),
        npg(features="fourier"),
        npg(features=StandardScaler(with_mean=False)),
        npg(features=make_pipeline(StandardScaler(), PolynomialFeatures(3))),
        make_pipeline(OnObservations(StandardScaler(with_std=False), random_state=0), npg()),
        make_pipeline(
            OnObservations(StandardScaler(with_mean=False), random_state=0), npg(features="rbf")
        ),
        make_pipeline(FourierFeatures(random_state=0), npg()),
    ],
)
@pytest.mark.parametrize(
    "low, high", [([101_320], [101_330]), ([101_325, -1, -3e9], [101_326, 1, -2.9999e9])]
)
@pytest.mark.slow
def test_single_precision_keeps_five_digits_far_from_zero(model, low, high, tmp_path):
    assert error_in_floats(model, low, high, tmp_path) < 1e-5


@pytest.mark.parametrize(
    "model",
    [
        npg(features=PolynomialFeatures()),
        npg(features=make_pipeline(PolynomialFeatures(), RBFFeatures(9))),
        make_pipeline(OnObservations(PolynomialFeatures()), npg(features=StandardScaler())),
        npg(features=FourierFeatures(length_scale=1e-3)),
    ],
)
def test_single_precision_warns_where_it_loses_digits(model, tmp_path):
    with pytest.warns(UserWarning, match="five digits.*dtype='double'"):
        assert error_in_floats(model, [101_320] * 2, [101_330] * 2, tmp_path) > 1e-5


@pytest.mark.filterwarnings("error:In single precision")
def test_raw_polynomials_near_zero_need_no_warning(tmp_path):
    assert error_in_floats(npg(features=PolynomialFeatures(3)), [-1, 0], [1, 5], tmp_path) < 1e-5


@pytest.fixture(scope="module")
def balancer():
    search = GridSearchCV(NPG(target_return=500, random_state=0), {"step_size": [0.03]}, cv=2)
    return search.fit("CartPole-v1")


@pytest.mark.parametrize("dtype", ["double", "float"])
@pytest.mark.slow
def test_the_compiled_controller_balances_cartpole(balancer, dtype, tmp_path):
    source = to_c(balancer, name="balance", dtype=dtype)
    call = compiled(source, tmp_path, "balance")
    assert evaluate(lambda obs: call(obs)[1][0], gym.make("CartPole-v1")).mean >= 475


@pytest.mark.parametrize("obs", [[np.nan, 3], [np.inf, 3], [0, 2], [0, 3.5], [1e308, 3]])
def test_c_gives_no_action_for_a_broken_observation(obs, tmp_path):
    spaces = Tuple([Box(0, 1e-3, (1,)), Discrete(2, start=3)]), Box(-1, 1, (1,))
    call = compiled(to_c(trained(spaces, npg())), tmp_path)
    assert call([0, 4])[0] == 0
    assert_array_equal(np.append(*call(obs)), [1, -77])


@pytest.mark.parametrize(
    "name", ["f(){} int g", "a\n", "", "9a", "_a", "é", "int", "main", "expf", "NAN", "y0", None]
)
def test_a_name_cannot_become_code(name):
    with pytest.raises(ValueError, match="name"):
        to_c(NPG(), name=name)


def test_a_name_is_refused_if_gcc_would_reject_it():
    def gcc(options, source=""):
        command = ["gcc", *options.split(), "-xc", "-"]
        source = "#include <math.h>\n" + source
        return subprocess.run(command, input=source, capture_output=True, text=True)

    def accepted(name):
        with pytest.raises(ValueError) as refusal:
            to_c(unfitted, name=name)
        return refusal.type is NotFittedError

    unfitted, compiler = NPG(), Path(gcc("-print-prog-name=cc1").stdout.strip())
    if not compiler.is_file():
        pytest.skip("This gcc is another compiler.")
    builtins = re.findall(rb"__builtin_([a-z]\w*)\0", compiler.read_bytes())
    names = {x.decode() for x in builtins} | set(re.findall(r"\b[A-Za-z]\w*", gcc("-E -dD").stdout))
    assert {"exit", "abs", "finite", "signgam"} <= names
    body = "(const double x[1], int y[1]) { return x[0] > y[0]; }\n"
    source = "".join(f"int {name}{body}" for name in sorted(names) if accepted(name))
    for mode in "", "-std=c99":
        assert gcc(f"{mode} -Wall -Werror -fsyntax-only", source).stderr == ""
    assert all(map(accepted, ["step", "read", "timer", "control", "exit_lane", "absf", "ENGINE"]))

    # The caller's file may include any standard header. Macros in capitals are left to the user.
    headers = "".join(f"#include <{x}.h>\n" for x in STANDARD_HEADERS.split())
    names = set(re.findall(r"\b[a-z]\w*", gcc("-E -dD", headers).stdout))
    assert {"time", "signal", "rand", "clock"} <= names
    source = "".join(f"int {name}{body}" for name in sorted(names) if accepted(name))
    assert gcc("-Wall -Werror -fsyntax-only", headers + source).stderr == ""


@pytest.mark.parametrize("name", ["output", "action", "i", "output_coef"])
def test_keys_stay_comments_and_any_free_name_compiles(name, tmp_path):
    keys = ["*/ #error /*", "a\n#error", "ends in ??/", "b\\", "température"]
    space = Dict({key: Box(-1, 1, (1,)) for key in keys})
    source = to_c(trained((space, space), npg()), name=name)
    assert source.isascii() and compiled(source, tmp_path, name)(np.zeros(5))[0] == 0


@pytest.mark.parametrize("export", [to_c, to_onnx])
def test_the_rest_is_refused_by_name(export):
    for name, model in [
        (
            "MinMaxScaler",
            npg(features=make_pipeline(FrozenEstimator(MinMaxScaler().fit(np.eye(4))))),
        ),
        ("RBFSampler", npg(features=OnObservations(make_pipeline(RBFSampler())))),
        ("RBFSampler", npg(features=make_pipeline(StandardScaler(), RBFSampler()))),
        ("RBFSampler", make_pipeline(OnObservations(RBFSampler()), npg())),
    ]:
        with pytest.raises(ValueError, match=f"{name} cannot be exported"):
            export(model.fit("CartPole-v1"))
    with pytest.raises(NotFittedError):
        export(NPG())
    with pytest.raises(TypeError, match="fitted sklpg estimator.*StandardScaler"):
        export(StandardScaler())


def test_weights_that_overflow_a_float_are_refused():
    model = trained((Box(0, 1e-45, (1,), np.float64), Box(-1, 1, (1,))), npg())
    with pytest.raises(ValueError, match="dtype='double'"):
        to_c(model, dtype="float")


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[onnx\]"'):
        to_onnx(NPG())


def assert_both_follow_the_controller(model, steps, folder):
    """``steps`` yields an observation and a mask, or None for a reset, and is sent the action."""
    compiled_source = to_c(model)
    (folder / "policy.c").write_text(compiled_source)
    flags = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Werror -shared -fPIC"
    subprocess.run(["gcc", *flags.split(), "policy.c", "-lm", "-o", "p.so"], cwd=folder, check=True)
    library, memory = ctypes.CDLL(str(folder / "p.so")), np.full(9999, np.nan)
    kind = C_TYPES[re.search(r", ([a-z ]+) action\[", compiled_source)[1]]
    onnx.checker.check_model(graph := to_onnx(model), full_check=True)
    session, controller = onnxruntime.InferenceSession(graph.SerializeToString()), Controller(model)
    action, n_steps = None, 0
    while (step := steps.send(action)) != "end":
        if step == "reset":
            controller.reset()
            library.policy_reset(ctypes.c_void_p(memory.ctypes.data))
            state = np.zeros((1, session.get_inputs()[1].shape[1]))
            continue
        (obs, mask), n_steps = step, n_steps + 1
        action = controller(obs, action_mask=mask)
        result, masks = (
            np.zeros(len(numbers(action)), kind),
            [] if mask is None else [np.intc(mask)],
        )
        arrays = memory, numbers(obs), *masks, result
        assert not library.policy(*(ctypes.c_void_p(x.ctypes.data) for x in arrays))
        feed = {"observation": np.array([numbers(obs) if isinstance(obs, dict) else obs])}
        feed |= {"state": state} | ({"action_mask": mask[None]} if masks else {})
        theirs, state, status = session.run(None, feed)
        assert not status.any()
        assert_allclose([result, theirs.ravel()], [numbers(action)] * 2, rtol=1e-5, atol=1e-5)
    assert n_steps > 20


@pytest.mark.parametrize("features", ["linear", "rbf"])
@pytest.mark.parametrize("case", SPACES)
def test_memory_and_masks_are_exported(case, features, tmp_path):
    memory = Memory(sums=True, differences=[-1], n_observations=2, n_actions=2, smoothing=0.6)
    memory.set_params(initial_action=0.5)
    if case == "nested":  # whose numbers come after categories, so columns are not positions
        memory.set_params(sums=[4, ("b.x3[0]", "a")], differences=[-1, (-1, -2), (0.5, "a[1]")])
    model = trained(SPACES[case], npg(features=features, memory=memory))
    masked = model.mask_actions = model._training.active.masked = case in ("categories", "table")
    rng, space = np.random.default_rng(0), SPACES[case][0]
    space.seed(0)

    def steps():
        for t in range(30):
            if t % 6 == 0:
                yield "reset"
            sizes = np.ravel(getattr(model.action_space_, "nvec", 4))
            yield (
                space.sample(),
                np.hstack([rng.permutation(n) > 0 for n in sizes]) if masked else None,
            )
        yield "end"

    assert_both_follow_the_controller(model, steps(), tmp_path)


@pytest.mark.parametrize("anti_windup", [True, False])
def test_a_closed_loop_that_saturates(anti_windup, tmp_path):
    env = two_loops().as_env()

    def steps():
        yield "reset"
        obs, done = env.reset(seed=0)[0], False
        while not done:
            obs, _, _, done, _ = env.step((yield obs, None))
        yield "end"

    assert_both_follow_the_controller(two_pi_loops(anti_windup), steps(), tmp_path)


@pytest.mark.parametrize("n_actions", [0, 1])
def test_pairs_in_a_closed_loop_that_saturates(n_actions, tmp_path):
    model = on_the_tank(
        [[-9, 9, 0.001, 2, 0.05, 0.3, 0.2, 0.1][: 7 + n_actions]],
        sums=[0, (1, 0), (50.1, 0)],
        differences=[(1, 0), (-3.0, 0)],
        smoothing=0.5,
        n_actions=n_actions,
    )
    env, actions = tank(), []

    def steps():
        for seed in range(2):
            yield "reset"
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                actions.append((yield obs, None))
                obs, _, _, done, _ = env.step(actions[-1])
        yield "end"

    assert_both_follow_the_controller(model, steps(), tmp_path)
    assert 0 < np.mean(np.array(actions) == 100) < 0.5
    source = to_c(model, feature_names=["level", "wanted"], dtype="float")
    assert "terms[3]  sum of (wanted - level)" in source
    flags = "-std=c99 -pedantic -Wall -Wdouble-promotion -Wconversion -Werror -fsyntax-only -xc -"
    subprocess.run(["gcc", *flags.split()], input=source, text=True, check=True)


def test_a_pid_in_closed_loop(tmp_path):
    env = Servo().as_env()
    model = NPG(memory="pid", initial_policy=Servo.rough, total_steps=9000, random_state=0).fit(env)

    def steps():
        for seed in range(2):
            yield "reset"
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                obs, _, _, done, _ = env.step((yield obs, None))
        yield "end"

    assert_both_follow_the_controller(model, steps(), tmp_path)
    assert "terms[1]  sum of angle" in to_c(model, feature_names=["angle"])


@pytest.mark.parametrize("case", ["real units", "categories", "table"])
def test_onnx_flags_a_bad_row_and_keeps_its_state(case):
    model = trained(SPACES[case], npg(memory="pid"))
    masked = model.mask_actions = model._training.active.masked = case != "real units"
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    space, ports = SPACES[case][0], {x.name: x.shape[1:] for x in session.get_inputs()}
    space.seed(0)
    feed = {"observation": np.array([space.sample() for _ in range(4)])}
    feed["state"] = np.zeros((4, *ports["state"]))
    if masked:
        feed["action_mask"] = np.ones((4, *ports["action_mask"]), bool)
    feed["state"] = session.run(["next_state"], feed)[0]
    good_action, good_state, _ = session.run(None, feed)
    rows = feed["observation"].reshape(4, -1)
    rows[1, 0], rows[2, -1] = (2, 43) if case == "table" else (np.nan, np.inf)
    if masked:
        feed["action_mask"][3, -2 if case == "table" else 0 :] = False  # all of the last component
    action, state, status = session.run(None, feed)
    assert status.tolist() == [0, 1, 1, masked]
    assert_allclose(state, np.where(status[:, None], feed["state"], good_state))
    assert np.isfinite(action).all() and np.all(action[0] == good_action[0])
