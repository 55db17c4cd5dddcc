"""The compiled loop equals its NumPy twin, and the twin gives known answers.

Without the compiled loop its tests are skipped. So that a failed build cannot pass unseen,
``.ci/run`` sets ``SKLPG_EXPECTED_LOOP`` to the loop that each installation must have.
"""

import os
import signal
import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal

from sklpg import AutoPolicy, Simulator
from sklpg._kernels import (
    LANES,
    N_KNEES,
    Operation,
    Writer,
    costs_and_gradient,
    costs_of,
    earlier,
    in_blocks,
    running,
    trace_of,
    twin,
)

NOTHING = np.empty(0, np.int32)
SLOWER = "sklpg has no compiled loop"

needs_the_loop = pytest.mark.skipif(running.loop is None, reason="the loop was not compiled")
pytestmark = pytest.mark.filterwarnings(f"ignore:{SLOWER}")


def test_the_installation_has_the_expected_loop():
    found = "twin" if running.loop is None else "compiled"
    assert found == os.environ.get("SKLPG_EXPECTED_LOOP", found)


@pytest.fixture(params=[128, 256, 512])
def bits(request):
    if running.loop is None or request.param > running.loop.WIDEST_VECTORS:
        pytest.skip(f"there is no compiled loop for vectors of {request.param} bits")
    return request.param


@pytest.fixture(params=["twin", pytest.param("compiled", marks=needs_the_loop)])
def either_loop(request, monkeypatch):
    if request.param == "twin":
        monkeypatch.setattr(running, "loop", None)


def write_one(writer, operation, n, pick, rng):
    """Write an instruction with ``n`` outputs, on operands that ``pick`` chooses."""
    size, bounds = rng.integers(1, 7), rng.integers([[-4], [1]], [[0], [5]], (2, n)) / 4

    def exact():  # so that rounding cannot tip a comparison, and there are ties
        return earlier(rng.choice(writer.tracks, n), rng.integers(2))

    match operation:
        case Operation.LINEAR:
            matrices = rng.normal(size=(writer.n_blocks, n, size)) / size
            return writer.linear(matrices, pick(size), pick(n))
        case Operation.POLICY:
            return writer.weighted(n, pick(size), pick(n))
        case Operation.PRODUCT:
            return writer.apply(operation, pick(n), pick(n))
        case Operation.CLIP:
            return writer.apply(operation, pick(n), numbers=bounds * 0.93)
        case Operation.COSINE:
            return writer.apply(operation, pick(n))
        case Operation.DECAY:
            floored = writer.apply(Operation.CLIP, pick(n), numbers=[[-0.9] * n, [1e30] * n])
            return writer.apply(operation, floored)
        case Operation.LARGEST:
            return writer.apply(operation, exact())
        case Operation.BLOCKED:
            return writer.apply(operation, exact(), exact(), numbers=bounds)
        case Operation.SUM:
            return writer.apply(operation, pick(n), pick(n), exact())
        case Operation.PRICE:
            prices = rng.normal(0, 0.2, (n, 3 + 2 * N_KNEES))
            prices *= rng.random(prices.shape) < 0.6
            knees = rng.uniform(0.1, 1, (n, 2 * N_KNEES))
            return writer.apply(operation, pick(n), numbers=np.hstack([prices, knees]))


def random_loop(seed, operations, n_steps, n_lags, n_outputs=None):
    """Return a program whose cost is fed back after ``n_lags`` steps, and two policies for it."""
    rng = np.random.default_rng(seed)
    writer = Writer(in_blocks(rng.integers(-4, 5, (2 * LANES, n_steps + 1, 3)) / 4))
    state = writer.promise(2)
    inputs = np.r_[writer.tracks, writer.one, earlier(state, n_lags) if n_lags else NOTHING]
    columns = writer.weighted(5, inputs)

    def pick(n):
        return earlier(rng.choice(columns, n), rng.integers(n_lags + 1, size=n) * rng.integers(2))

    for operation in operations:
        outputs = write_one(writer, operation, n_outputs or rng.integers(1, 10), pick, rng)
        columns = np.r_[columns, outputs]
    mixed = writer.linear(rng.normal(size=(2, len(columns))) / len(columns), columns)
    writer.keep(state, writer.apply(Operation.COSINE, mixed))
    past = np.r_[columns, state]
    writer.begin_at(past, rng.normal(0, 0.5, (2 * LANES, len(past))))
    cost = writer.linear(rng.normal(size=(1, len(columns))), columns)
    program = writer.program(np.r_[columns, earlier(cost, n_lags)])
    return program, rng.normal(0, 0.3, (2, writer.n_weights)).astype(np.float32)


def assert_close(actual, expected, share):
    assert actual.shape == expected.shape and np.isfinite(expected).all()
    assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max(initial=0))


def assert_equals_the_twin(program, weights, n_steps, bits):
    for traced in NOTHING, program.watched:
        results, gradients = twin.simulate(program, weights, n_steps, traced, not len(traced))
        for wants_gradient in False, True:  # which keeps the whole tape, where the other reuses it
            found = running.compiled(program, weights, n_steps, traced, wants_gradient, bits)
            assert_close(found[0], results, 1e-5)
            if wants_gradient and not len(traced):
                assert_close(found[1], gradients, 1e-4)


@pytest.mark.parametrize("operation", Operation, ids=lambda x: x.name)
def test_each_operation_equals_its_twin(operation, bits):
    for n_outputs in 1, 2, 3, 4, 9:  # a matrix product has a case for each remainder
        assert_equals_the_twin(*random_loop(n_outputs, [operation], 3, 1, n_outputs), 3, bits)


@pytest.mark.parametrize("n_lags", [0, 1, 2, 15, 35])
def test_lags_may_be_shorter_or_longer_than_the_run(n_lags, bits):
    program, weights = random_loop(n_lags, [Operation.PRODUCT], 53, n_lags, 2)
    assert program.history.shape[1] == n_lags
    for n_steps in 1, 2, 16, 53:
        assert_equals_the_twin(program, weights, n_steps, bits)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_equal_their_twins(seed, bits):
    operations = np.random.default_rng(seed).permutation([*Operation, *Operation])[:14]
    assert_equals_the_twin(*random_loop(seed, operations, 20, 1 + 4 * seed), 20, bits)


@pytest.mark.parametrize("operation", Operation, ids=lambda x: x.name)
def test_the_twins_gradient_equals_finite_differences(operation):
    program, weights = random_loop(7, [operation, Operation.PRODUCT], 6, 2, 5)
    weights = weights[:1].astype(float)
    steps = 1e-7 * np.eye(weights.size)
    costs = twin.simulate(program, np.vstack([weights + steps, weights - steps]), 6, NOTHING, False)
    above, below = costs[0].reshape(2, weights.size, -1).sum(axis=2)
    gradient = twin.simulate(program, weights, 6, NOTHING, True)[1][0]
    assert_close(gradient, (above - below) / 2e-7, 1e-6)


def outputs_of(operation, operands, numbers=()):
    """Apply an operation to one list of values for each of its arguments."""
    writer = Writer(in_blocks(np.tile(np.ravel(operands), (LANES, 1, 1))))
    outputs = writer.apply(operation, *writer.tracks.reshape(len(operands), -1), numbers=numbers)
    return trace_of(writer.program(outputs), np.empty(0), 1, np.arange(1))[0, 0]


# At -2 these cost 1 * -2 + 2 * 2 + 3 * 4 + 6 * 2 / (2 + 1) + 10 * 4 / (4 + 4), which is 23.
PRICES = [1, 2, 3, 6, *[0] * (2 * N_KNEES - 2), 10, *[1] * (2 * N_KNEES - 1), 4]
ANGLES, EXPONENTS = np.linspace(-20, 20, 161), np.r_[np.linspace(-2, 30, 129), 1e30, np.inf]
KNOWN_ANSWERS = [
    (Operation.PRODUCT, [[2, -3], [5, 4]], [], [10, -12]),
    (Operation.CLIP, [[-5, 0.5, 5, np.nan]], [-1, 0, 1, 2, 0, 1, 2, 3], [-1, 0.5, 2, 2]),
    (Operation.COSINE, [ANGLES], [], np.cos(ANGLES)),
    (Operation.COSINE, [[np.nan, np.inf, -np.inf]], [], [np.nan] * 3),
    (Operation.DECAY, [EXPONENTS], [], np.exp(-EXPONENTS)),
    (Operation.LARGEST, [[1, 3, 3, 2]], [], [0, 1, 0, 0]),
    (Operation.LARGEST, [[1, np.nan, 2]], [], [0, 0, 0]),
    (Operation.LARGEST, [[np.nan]], [], [0]),
    (
        Operation.BLOCKED,
        [[1, 1, 2, -1, -1, 0], [1, -1, 0, -1, 1, 1]],
        [[-1] * 6, [1] * 6],
        [1, 0, 1, 1, 0, 0],
    ),
    (Operation.SUM, [[2, 2, 2, -2, 0], [1, -1, 1, -1, 1], [0, 0, -1, 1, 1]], [], [2, 1, 3, -2, 1]),
    (Operation.PRICE, [[-2, 0, 2]], [PRICES] * 3, [23, 0, 27]),
]


@pytest.mark.parametrize("operation, operands, numbers, answer", KNOWN_ANSWERS)
def test_operations_give_known_answers(operation, operands, numbers, answer, either_loop):
    assert_allclose(outputs_of(operation, operands, numbers), answer, rtol=3e-6, atol=3e-6)


def regulator(n_steps, lag=1):
    """The state starts at 1, and becomes ``(a + gain)`` times that of ``lag`` steps before.

    Its square is the cost. In the first block ``a`` is 1, and in the second it is 0.5.
    """
    writer = Writer(np.empty((2, n_steps, 0, LANES)))
    state = writer.promise(1)
    writer.begin_at(state, 1.0)
    push = writer.weighted(1, earlier(state, lag))
    writer.keep(state, writer.linear([[[1]], [[0.5]]], earlier(state, lag), push))
    writer.apply(Operation.PRODUCT, state, state)
    return writer.program(state)


@pytest.mark.parametrize("lag", [1, 18])
def test_a_regulator_has_its_known_costs_trace_and_gradient(lag, either_loop):
    n_steps, gains = 48, np.array([[-0.125], [0.0]])
    program, powers = regulator(n_steps, lag), 1 + np.arange(n_steps) // lag
    poles = (gains + np.repeat([1, 0.5], LANES))[..., None]
    costs = np.sum(poles ** (2 * powers), axis=2)
    assert_allclose(costs_of(program, gains, n_steps), costs, 1e-5)
    assert_allclose(costs_of(program.of_block(1), gains, n_steps), costs[:, LANES:], 1e-5)
    chosen = np.array([LANES + 3, 0])
    trace = trace_of(program, gains[0], n_steps, chosen)
    assert_allclose(trace[..., 0], poles[0, chosen] ** powers, 1e-5)
    each, gradient = costs_and_gradient(program, gains[0], n_steps)
    assert_allclose(each, costs[0], 1e-5)
    assert_allclose(gradient, np.sum(2 * powers * poles[0] ** (2 * powers - 1), 1).mean(), 1e-5)


def test_a_runaway_overflows_quietly_and_leaves_other_policies_alone(either_loop):
    costs = costs_of(regulator(50), np.array([[1e3], [-0.5]]), 50)
    assert not np.isfinite(costs[0]).any()
    assert_allclose(costs[1], np.repeat([1 / 3, 0], LANES), 1e-6)


def test_a_promise_must_be_kept():
    writer = Writer(np.empty((1, 1, 0, LANES)))
    writer.weighted(1, earlier(writer.promise(1)))
    with pytest.raises(ValueError, match="not kept"):
        writer.program(NOTHING)


def with_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def misaligned(array):
    return np.frombuffer(b" " + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


ARRAYS = "code", "operands", "watched", "constants", "weights", "history", "tracks"
MISSHAPEN = {
    "wider type": lambda x: x.astype(f"{x.dtype.kind}8"),
    "other type": lambda x: x.view(np.int32 if x.dtype.kind == "f" else np.float32),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "another axis": lambda x: x[None],
    "strided": lambda x: x.repeat(2, axis=-1)[..., ::2],
    "misaligned": misaligned,
}
# The regulator's tape has one lag and 5 columns, of which its first instruction writes the third.
FAULTS = [
    *(("code", f"entry {i} is -1", lambda x, i=i: with_entry(x, (1, i), -1)) for i in range(6)),
    *(
        ("code", f"entry {i} is huge", lambda x, i=i: with_entry(x, (1, i), 2**31 - 1))
        for i in range(6)
    ),
    ("code", "unknown operation", lambda x: with_entry(x, (2, 0), len(Operation))),
    ("code", "inputs without a matrix", lambda x: with_entry(x, (1, 0), Operation.COSINE)),
    ("code", "huge matrix", lambda x: with_entry(x, (1, slice(2, 4)), 2**31 - 1)),
    ("code", "a column is not written", lambda x: x[:-1]),
    ("code", "a column too many", lambda x: np.vstack([x, with_entry(x[-1], 1, 5)])),
    ("code", "short rows", lambda x: x.reshape(-1, 3)),
    ("operands", "its own output", lambda x: with_entry(x, 0, 2)),
    ("operands", "before the history", lambda x: with_entry(x, 0, -6)),
    ("operands", "too few", lambda x: x[:-1]),
    ("watched", "after the row", lambda x: with_entry(x, 0, 5)),
    ("watched", "before the history", lambda x: with_entry(x, 0, -6)),
    ("constants", "too few", lambda x: x[:, :-1]),
    ("constants", "too few blocks", lambda x: x[:1]),
    ("weights", "too few", lambda x: x[:, :-1]),
    ("weights", "no policies", lambda x: x[:0]),
    ("history", "too few blocks", lambda x: x[:1]),
    ("history", "too few lags", lambda x: x[:, :0]),
    ("history", "too narrow", lambda x: x[:, :, :-1].copy()),
    ("history", "too few lanes", lambda x: x.reshape(4, 1, 5, LANES // 2)),
    ("tracks", "too few blocks", lambda x: x[:1]),
    ("tracks", "too few steps", lambda x: x[:, :-1].copy()),
    ("tracks", "too narrow", lambda x: x[:, :, :-1].copy()),
    ("tracks", "too few lanes", lambda x: x.reshape(4, 4, 2, LANES // 2)),
    *((name, *fault) for name in ARRAYS for fault in MISSHAPEN.items()),
]


@needs_the_loop
@pytest.mark.parametrize("name, fault, spoil", FAULTS, ids=[f"{x[0]}: {x[1]}" for x in FAULTS])
def test_faulty_arrays_are_refused(name, fault, spoil):
    def run(weights, **parts):
        program = replace(sound, **parts)
        running.compiled(program, weights, 4, program.watched, True)

    sound = regulator(4)
    arrays = vars(sound) | {"weights": np.ones((2, 1), np.float32), "watched": np.int32([-5, 4])}
    run(**arrays)
    spoiled = spoil(arrays[name])
    with pytest.raises(ValueError):
        run(**arrays | {name: spoiled})


@needs_the_loop
@pytest.mark.parametrize("size", [-1, 0, 7, 2**31, 2**62, 2**63 - 1, -(2**63)])
def test_the_c_believes_no_size_that_it_is_given(size):
    p, sizes = regulator(4), [1, 1, 2, 1, 1, 5, 4, 2, 4]
    arrays = p.code, p.operands, p.watched, p.constants, np.float32([1]), p.history, p.tracks
    running.loop.simulate(*arrays, *sizes, True, 512)
    for i in range(len(sizes)):
        with pytest.raises((ValueError, OverflowError)):  # the second where sizes have 32 bits
            running.loop.simulate(*arrays, *sizes[:i], size, *sizes[i + 1 :], True, 512)


@needs_the_loop
def test_results_too_large_to_count_are_a_memory_error():
    program = Writer(np.empty((1, 1, 0, LANES))).program(np.arange(1))  # it needs no weights
    with pytest.raises(MemoryError):
        running.compiled(program, np.empty((2**60, 0), np.float32), 1, NOTHING, False)


def test_the_rounding_of_tiny_numbers_is_restored(bits):
    tiny = np.full(8, 2.0**-120, np.float32)
    running.compiled(regulator(200), np.float32([[-0.6]]), 200, NOTHING, True, bits)
    # Bits are compared, since the loop's mode would take both sides for 0.
    assert_array_equal((tiny / np.float32(2**20) * np.float32(2)).view(np.int32), 2**10)


@needs_the_loop
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
def test_ctrl_c_stops_a_long_call():
    program, weights = regulator(10_000), np.zeros((200_000, 1))  # a minute's work
    before, began = signal.signal(signal.SIGVTALRM, signal.default_int_handler), time.process_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            costs_of(program, weights, 10_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert time.process_time() - began < 3


@pytest.fixture
def no_loop(monkeypatch):
    """A process that has no compiled loop, and has not yet said so."""
    monkeypatch.setattr(running, "loop", None)
    running._say_that_it_is_slower.cache_clear()


def tank():
    """A level that is to follow a set point, which is drawn for each episode."""

    def step(x, u, noise):
        level = 0.9 * x[:, 0] + 0.3 * u[:, 0].clip(-1, 1)
        return np.column_stack([level, x[:, 1]]), -((level - x[:, 1]) ** 2), np.zeros(len(x), bool)

    spaces = Box(-np.inf, np.inf, (2,), float), Box(-1, 1, (1,), float)
    return Simulator(*spaces, initial=lambda noise: noise / 2, step=step, max_episode_steps=20)


def test_a_fit_on_the_twin_learns_and_says_once_that_it_is_slower(no_loop):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # so that Python does not hide a repeat
        policy = AutoPolicy(total_steps=240, memory="auto", random_state=0).fit(tank())
        costs_of(regulator(1), np.zeros((1, 1)), 1)
    assert [x.filename for x in caught if SLOWER in str(x.message)] == [__file__]
    assert policy.score(tank()) > -1


def test_a_warning_that_is_an_error_is_raised_until_it_is_let_through(no_loop):
    def run(action):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings(action, SLOWER)
            costs_of(regulator(1), np.zeros((1, 1)), 1)

    for _ in range(2):
        with pytest.raises(UserWarning, match=SLOWER):
            run("error")
    run("ignore")
    run("error")


@pytest.mark.parametrize("is_a_clone, remedy", [(True, "install -e"), (False, "--no-cache-dir")])
def test_the_warning_says_how_to_get_the_loop(is_a_clone, remedy, no_loop, monkeypatch, tmp_path):
    monkeypatch.setattr(running, "__file__", str(tmp_path / "running.py"))
    if is_a_clone:
        (tmp_path / "loop.c").touch()
    with pytest.warns(UserWarning, match=remedy):
        costs_of(regulator(1), np.zeros((1, 1)), 1)


@needs_the_loop
def test_the_compiled_loop_says_nothing():
    running._say_that_it_is_slower.cache_clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        costs_of(regulator(1), np.zeros((1, 1)), 1)
