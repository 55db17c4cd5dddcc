"""What a model finds of a plant with set points, and how a fit reports it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Dict
from numpy.testing import assert_allclose
from set_points import SEED, UNIT, box, jumping, logs_of, model_of, motor, tank, two_tanks

from sklpg import NPG, SVG, AutoPolicy, Dyna, Episodes, Memory, Simulator, evaluate, rollout
from sklpg._models.inputs import Inputs
from sklpg._models.simulator import learned_of, predicted
from sklpg.simulators import LearnedSimulator

pytestmark = short_fits

NAMES = ["level", "wanted", "leak", "other"]


def structure_of(model):
    return learned_of(model).dynamics.moves.structure


def factors_of(model):
    """Return each product as a set of pairs of a signal and its lag. The action is signal 4."""
    products, inputs = structure_of(model).products, Inputs.longest(4, 1)
    columns = [products.columns[row[row >= 0]] for row in products.indices]
    return [set(zip(inputs.signals[x].tolist(), inputs.lags[x].tolist())) for x in columns]


def test_each_signal_gets_its_role():
    structure = structure_of(model_of(tank()))
    assert structure.given.tolist() == [False, True, True, True]
    assert structure.relevant.tolist() == [True, True, True, False]
    assert structure.errors == [(1, 0, 0.0, 1.0)]
    assert not len(structure.products)


def test_two_set_points_are_paired_with_their_own_measurements_and_the_costliest_is_first():
    model = model_of(two_tanks(lambda e: -(e**2) @ [1, 9]))
    assert [x[:2] for x in structure_of(model).errors] == [(3, 1), (2, 0)]


def test_a_set_point_in_other_units():
    plant = tank(observe=lambda x: x[:, :4] * [18, 10, 1, 1] + [68, 20, 0, 0])
    (error,) = structure_of(model_of(plant)).errors
    assert error == pytest.approx((1, 0, 32, 1.8), rel=1e-3)


def test_a_set_point_that_two_measurements_share_in_other_units_is_summed_once():
    def step(x, valves, noise):
        levels = 0.8 * x[:, :2] + 0.3 * valves
        rewards = -np.sum((x[:, 2:] - levels) ** 2, axis=1)
        return np.column_stack([levels, jumping(x[:, 2], noise)]), rewards, False

    parts = {"step": step, "observe": lambda x: x * [18, 5, 10], "n_step_noise": 2}
    plant = Simulator(box(3), two_tanks().action_space, initial=np.tanh, **parts)
    tuner = AutoPolicy(memory="auto", random_state=SEED)
    logs = rollout(lambda obs: np.sin(99 * obs[:2]), plant, n_episodes=20, max_episode_steps=30)
    sums = tuner.tell(logs).ask().memory.sums
    assert sorted(tuner.tracked_) == [(2, 0), (2, 1)] and sorted(x[1] for x in sums) == [0, 1, 2]


def held_at(level):
    def step(x, valve, noise):
        x = level + 0.8 * (x - level) + valve
        return x, -np.abs(x[:, 0] - level), False

    return Simulator(box(1), UNIT, initial=lambda z: level + z, step=step, max_episode_steps=50)


@pytest.mark.parametrize("level", [0.0, 50.0])
def test_a_constant_set_point_and_a_component_that_is_itself_an_error(level):
    fitted = AutoPolicy(total_steps=600, random_state=SEED).fit(held_at(level))
    assert fitted.tracked_ == [(level, 0)] and isinstance(fitted.tracked_[0][0], float)


@pytest.mark.parametrize("delay", [0, 2])
def test_the_product_is_the_plants(delay):
    model = model_of(plant := tank(product=0.15, delay=delay))
    assert factors_of(model) == [{(0, 0), (4, delay)}]
    assert model.score(logs_of(plant, 20)[12:]) > 0.999


def test_the_models_memory_reaches_as_far_back_as_its_products_read():
    structure = structure_of(model_of(tank(product=0.15, delay=3)))
    assert structure.fewest_lags == (0, 4)


def test_the_frame_is_the_motors():
    frame = structure_of(model_of(motor())).products.frame
    assert (frame.angle, frame.period, frame.axes.shape) == (4, 2 * np.pi, (4, 2))


REWARDS = {
    "quadratic": (lambda: tank(lambda e, u: -3 * e**2 - 0.2 * u**2), 1e-3),
    "absolute": (lambda: tank(lambda e, u: 5 - np.abs(e) - 0.1 * np.abs(u)), 1e-3),
    "logarithmic": (lambda: tank(lambda e, u: -np.log1p(20 * np.abs(e))), 0.02),
    "bell": (lambda: tank(lambda e, u: np.exp(-4 * e**2)), 0.02),
    "product": (lambda: two_tanks(lambda e: np.prod(1 + 2 * np.abs(e), axis=1) ** -2), 0.12),
}


@pytest.mark.parametrize("shape", REWARDS)
def test_a_reward_is_predicted_on_other_episodes(shape):
    make, tolerance = REWARDS[shape]
    model, logs = model_of(make()), logs_of(make(), 16)[12:]
    pairs = {x[:2] for x in structure_of(model).errors}
    assert pairs == ({(2, 0), (3, 1)} if shape == "product" else {(1, 0)})
    rewards = logs.to_dataframe()["reward"].dropna().to_numpy()
    errors = predicted(model, logs).batch.rewards - rewards
    assert np.abs(errors).mean() < tolerance * rewards.std()


def test_set_points_are_replayed_whatever_the_actions():
    model, logged = model_of(tank()), logs_of(tank()).to_dataframe()["x1"].to_numpy()
    low, high = (rollout(lambda obs, u=u: [u], model).to_dataframe() for u in (-0.3, 0.3))
    assert_allclose(low["x1"], high["x1"])
    assert np.abs(low["x1"].to_numpy()[:, None] - logged).min(axis=1).max() < 1e-9
    assert 0.01 < np.mean(low.groupby("episode")["x1"].diff().abs() > 1e-9) < 0.08
    assert np.mean(high["x0"] - low["x0"]) > 0.9


@pytest.fixture(scope="module")
def fitted():
    return AutoPolicy(total_steps=1000, memory="auto", random_state=SEED).fit(tank())


def test_the_policy_inverts_the_plant_and_ignores_the_idle_sensor(fitted):
    assert fitted.best_estimator_.memory.sums == [(1, 0)]
    assert fitted.coef_[0, 3] == 0 and fitted.coef_[0, 2] > 0
    best = evaluate(lambda obs: [obs @ [-2, 2.5, 0.25, 0]], tank()).mean
    assert evaluate(fitted, tank()).mean > best - 0.01 * abs(evaluate(lambda x: [0], tank()).mean)


def assert_tracks(estimator, pairs=((1, 0),)):
    assert estimator.tracked_ == list(pairs)
    assert isinstance(estimator.simulator_, LearnedSimulator)
    (line,) = [x for x in str(estimator.report_).splitlines() if "track" in x.lower()]
    assert all(str(name) in line for pair in pairs for name in pair)


def test_it_outlasts_a_pickle_and_a_warm_start(fitted):
    assert_tracks(fitted)
    assert_tracks(loaded := pickle.loads(pickle.dumps(fitted)))
    assert loaded.simulator_.score(logs_of(tank())) > 0.999
    assert_tracks(loaded.set_params(warm_start=True, total_steps=300).fit(tank()))
    assert loaded.n_steps_ == 1300


def small_dyna(memory=None):
    return Dyna(SVG(memory=memory, total_steps=5000), total_steps=400, random_state=SEED)


def small_auto(memory=None):
    return AutoPolicy(memory=memory, total_steps=400, random_state=SEED)


@pytest.mark.parametrize("make", [small_auto, small_dyna])
def test_the_pairs_of_the_users_memory_come_first(make):
    estimator = make(Memory(sums=[(1.0, 0)], differences=[0])).fit(tank())
    assert_tracks(pickle.loads(pickle.dumps(estimator)), [(1.0, 0), (1, 0)])
    assert estimator.coef_.shape == (1, 6)


@pytest.mark.parametrize("make", [small_auto, small_dyna])
def test_with_ask_and_tell(make):
    tuner = make(Memory(sums=[(1, 0)])).tell(logs_of(tank(), 6))
    trial = tuner.ask()
    tuner.tell(rollout(trial, tank(), n_episodes=2, deterministic=True), trial)
    assert_tracks(tuner)


@pytest.mark.parametrize("make", [small_auto, small_dyna])
def test_asking_is_enough_to_find_the_pairs(make):
    tuner = make().tell(logs_of(tank(), 6))
    tuner.ask()
    assert_tracks(tuner)


@pytest.mark.parametrize("make", [small_auto, small_dyna])
def test_a_fit_on_a_table_uses_its_names(make):
    table = logs_of(tank()).to_dataframe().rename(columns={f"x{i}": x for i, x in enumerate(NAMES)})
    logs = Episodes.from_dataframe(
        pd.DataFrame(table.to_dict("list")), observation=NAMES, action_space=UNIT
    )
    assert_tracks(make().fit(logs), [("wanted", "level")])


def test_the_keys_of_a_dict_are_its_names():
    space = Dict({name: Box(-9, 9, (), float) for name in NAMES})
    plant = tank(observation_space=space, observe=lambda x: dict(zip(NAMES, x.T)))
    assert_tracks(small_auto("auto").fit(plant), [("wanted", "level")])


def test_without_a_model_nothing_is_tracked():
    direct = AutoPolicy(candidates=[NPG()], total_steps=500, random_state=SEED).fit(tank())
    interrupted, factors = small_dyna(), [1.0] * 60
    with pytest.raises(IndexError):  # the plant breaks down in the first experiment
        interrupted.fit(tank(lambda e, u: factors.pop() * e).as_env())
    for estimator in direct, interrupted:
        assert estimator.simulator_ is None and estimator.tracked_ == []
        assert "track" not in str(estimator.report_).lower()
        assert not hasattr(estimator, "expected_return_")


@pytest.mark.slow
def test_a_tank_with_a_hidden_leak_gets_the_sum_of_its_error():
    def step(states, valve, noise):  # a state is the level, its set point and a leak
        level, wanted, leak = states.T
        level = 0.9 * level + 0.1 * (valve[:, 0] - leak)
        return np.column_stack([level, wanted, leak]), -np.abs(wanted - level), False

    env = Simulator(
        Box(0, 100, (2,), float),
        Box(0, 100, (1,), float),
        initial=lambda noise: [40, 50, 10] + 5 * noise,
        step=step,
        observe=lambda states: states[:, :2],
        n_initial_noise=3,
        max_episode_steps=60,
    ).as_env()
    policy = AutoPolicy(total_steps=2_000, memory="auto", random_state=SEED).fit(env)
    assert policy.tracked_ == [(1, 0)] and policy.best_estimator_.memory.sums == [(1, 0)]
    npg = NPG(memory=Memory(sums=[(1, 0)], differences=[0]), total_steps=20_000, random_state=SEED)
    assert npg.fit(env).coef_.shape == (1, 4)
