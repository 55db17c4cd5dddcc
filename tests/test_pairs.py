"""A Memory that sums and differences a set point less its measurement."""

import pickle

import numpy as np
import pytest
from everyone import ON_ENVIRONMENTS, guessing_for, quick, short_fits
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklpg import (
    DPG,
    NPG,
    SVG,
    AutoPolicy,
    Controller,
    Dyna,
    Memory,
    Simulator,
    make_envs,
    robustness,
    rollout,
)
from sklpg._policies import Terms
from sklpg._spaces import Actions, Observations
from sklpg.features import OnObservations
from sklpg.plotting import WeightsDisplay

pytestmark = short_fits

PI = [[-2.0, 2.0, 0.5]]
KEYS = Dict(
    goal=Box(-9, 9, (2,)), mode=Discrete(2), position=Box(-9, 9, (2,)), speed=Box(-9, 9, (3,))
)


def tank_model():
    """It shows its level and its set point, but not its leak."""

    def step(states, valve, noise):
        level, wanted, leak = states.T
        level = 0.9 * level + 0.1 * (valve[:, 0] - leak)
        return np.column_stack([level, wanted, leak]), -np.abs(wanted - level), False

    return Simulator(
        Box(0, 100, (2,), float),
        Box(0, 100, (1,), float),
        initial=lambda noise: [40, 50, 10] + 5 * noise,
        step=step,
        observe=lambda states: states[:, :2],
        n_initial_noise=3,
        max_episode_steps=60,
    )


def tank():
    return tank_model().as_env()


def on_the_tank(weights, **memory):
    npg = NPG(memory=Memory(**memory), initial_policy=weights, target_return=-1e9, random_state=0)
    return npg.set_params(total_steps=500).fit(tank_model())


def terms_of(policy, observations):
    controller = Controller(policy)
    return np.array([(controller(obs), controller.state[0][0])[1] for obs in observations])


def names_of(space=KEYS, **memory):
    source = Observations(space)
    return Terms(Memory(**memory), source, Actions(Discrete(2))).names()[source.size :]


@pytest.mark.parametrize("n_actions", [0, 1])
def test_terms_by_hand(n_actions):
    policy = on_the_tank(
        (np.zeros((1, 8 + n_actions)), [7.0]),
        sums=[(1, 0), (2.5, 1), 0],
        differences=[(9.0, 0), (1, 0), 1],
        smoothing=0.5,
        n_actions=n_actions,
    )
    expected = [
        [1, 4, 1, 3, -1.5, 0, 0, 0, 0],
        [3, 4, 4, 4, -3, 0, -1, -1, 7],
        [2, 8, 6, 10, -8.5, 2, 0, 2, 7],
    ]
    assert_allclose(
        terms_of(policy, [[1, 4], [3, 4], [2, 8]]), np.array(expected)[:, : 8 + n_actions]
    )
    assert WeightsDisplay.from_estimator(policy, feature_names=["y", "r"]).feature_names[2:8] == [
        "sum of y",
        "sum of (r - y)",
        "sum of (2.5 - r)",
        "change of r, smoothed by 0.5",
        "change of (9 - y), smoothed by 0.5",
        "change of (r - y), smoothed by 0.5",
    ]


@pytest.mark.parametrize(("anti_windup", "sums"), [(True, [60, 60, 55]), (False, [60, 120, 115])])
def test_anti_windup_goes_by_the_error(anti_windup, sums):
    policy = on_the_tank(PI, sums=[(1, 0)], anti_windup=anti_windup)
    assert_allclose(terms_of(policy, [[20, 80], [20, 80], [85, 80]])[:, 2], sums)


def test_the_sum_removes_the_offset_and_has_margins():
    policy, env = on_the_tank(PI, sums=[(1, 0)]), tank()
    controller, (obs, _) = Controller(policy), env.reset(seed=0)
    for _ in range(60):
        obs = env.step(controller(obs))[0]
    assert abs(obs[1] - obs[0]) < 0.01
    # A pole leaves the unit circle at -1, where 0.1 * gain * (2 + 0.5 / 2) = 1.9.
    assert robustness(policy, env, n_episodes=2).gain_range[1] == pytest.approx(8.44, rel=0.15)


@pytest.mark.parametrize(
    ("written", "error"),
    [
        *((x, "x1 - x0") for x in ([[1, 0]], ((1, 0),), np.array([[1, 0]]), [(-1, -2)])),
        *((x, "x1 - x0") for x in ([(np.int8(1), "x0")], [np.array(["x1", "x0"]), (1, 0)])),
        *((x, "1 - x0") for x in ([(1.0, 0)], [[np.float32(1), np.int64(0)]])),
        ([(0.0, 0)], "0 - x0"),
    ],
)
def test_other_spellings(written, error):
    assert names_of(Box(0, 1, (2,)), sums=written) == [f"sum of ({error})"]


def test_keys_are_paired_component_by_component():
    assert names_of(sums=[("goal", "position")], differences=[(1.5, "position"), (-1, 4)]) == [
        "sum of (goal[0] - position[0])",
        "sum of (goal[1] - position[1])",
        "change of (1.5 - position[0])",
        "change of (1.5 - position[1])",
        "change of (speed[2] - position[1])",
    ]
    for pair, message in (("goal", "speed"), "2 set points for 3"), ((1.0, "mode"), "category"):
        with pytest.raises(ValueError, match=message):
            names_of(sums=[pair])


@pytest.mark.parametrize(
    "make", [NPG, lambda **x: Dyna(NPG(**x)), AutoPolicy], ids=["NPG", "Dyna", "AutoPolicy"]
)
@pytest.mark.parametrize(
    ("sums", "message"),
    [
        ((1, 0), r"Write sums=\[\(1, 0\)\] .* or sums=\[1, 0\]"),
        ((50.0, 0), r"Write sums=\[\(50.0, 0\)\]"),
        ({"x1": "x0"}, "cannot be a dict"),
        ([(50, 0)], "write a float: 50.0"),
        ([(0, 0)], "its own measurement.*write a float: 0.0"),
        ([("x1", -1)], "its own measurement"),
        ([(1, "level")], "'level' is no component"),
        *((x, "only a set point may be a float") for x in ([50.0, 0], [(0, 50.0)], [(np.nan, 0)])),
        *((x, "list of .* pairs") for x in ([(1, 0, 1)], [{0, 1}], {(1, 0)}, zip([1], [0]))),
    ],
)
def test_mistakes_are_refused_before_any_step(make, sums, message):
    env = tank()
    env.step = lambda action: pytest.fail("It took a step.")
    with pytest.raises(ValueError, match=message):
        make(memory=Memory(sums=sums)).fit(env)


def test_a_policy_saved_with_a_tuple_of_two_components_still_runs():
    policy = on_the_tank([[0, 0, 1, 2]], sums=[0, 1])
    policy.memory.sums = policy._training.active.terms.memory.sums = (1, 0)
    assert Controller(pickle.loads(pickle.dumps(policy)))([1, 3]) == pytest.approx(7)


@pytest.mark.parametrize("cls", [*ON_ENVIRONMENTS, SVG])
def test_every_estimator_takes_pairs(cls):
    task, memory = guessing_for(cls, length=4), Memory(sums=[(1, 0)], differences=[(0.5, 1)])
    fitted = quick(cls, memory=memory, total_steps=9000 if cls is SVG else 1500).fit(task)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert fitted.coef_.shape[1] == 4 and loaded.score(task) == fitted.score(task)
    assert loaded.set_params(warm_start=True).fit(task).n_iter_ > fitted.n_iter_


def test_a_warm_start_tells_a_position_from_a_constant():
    npg = quick(NPG, memory=Memory(sums=[(1, 0)]), total_steps=600, warm_start=True).fit(tank())
    npg.set_params(memory__sums=np.array([[1, 0]])).fit(tank())
    with pytest.raises(ValueError, match="cannot change memory"):
        npg.set_params(memory__sums=[(1.0, 0)]).fit(tank())


def test_a_start_keeps_its_gains_in_a_longer_memory():
    start = on_the_tank(PI, sums=[(1, 0)])
    assert_allclose(
        on_the_tank(start, sums=[(1.0, 0), ("x1", "x0"), 0]).coef_, [[-2, 2, 0, 0, 0.5]], atol=1e-9
    )


def test_it_composes():
    npg = quick(NPG, memory=Memory(sums=[(1, 0)], differences=[0]), total_steps=600)
    assert_array_equal(clone(npg).fit(tank()).coef_, npg.fit(tank()).coef_)
    assert npg.coef_.shape == (1, 4)
    search = GridSearchCV(npg, {"memory__sums": [[(1, 0)], [(50.0, 0)]]}, cv=2, error_score="raise")
    assert search.fit(make_envs(tank, 2)).best_estimator_.coef_.shape == (1, 4)
    pipe = make_pipeline(OnObservations(FunctionTransformer(np.negative), n_samples=99), npg)
    assert_allclose(terms_of(pipe.fit(tank()), [[1, 4]]), [[-1, -4, -3, 0]])
    logs = rollout(pipe, tank(), n_episodes=5)
    assert quick(DPG, memory=npg.memory).fit(logs).coef_.shape == (1, 4)


@pytest.mark.parametrize("on_a_model", [Dyna, AutoPolicy])
def test_on_a_learned_model(on_a_model):
    memory = Memory(sums=[(1, 0)], differences=[(1, 0)])
    form = (
        {"estimator": SVG(memory=memory, total_steps=60_000)}
        if on_a_model is Dyna
        else {"memory": memory}
    )
    fitted = on_a_model(total_steps=360, random_state=0, **form).fit(tank())
    loaded = pickle.loads(pickle.dumps(fitted))
    assert WeightsDisplay.from_estimator(loaded).feature_names[2] == "sum of (x1 - x0)"
    assert loaded.score(tank()) > on_the_tank(PI, sums=[(1, 0)]).score(tank())
