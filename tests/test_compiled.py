"""The compiled model, against the NumPy simulator, finite differences and the Riccati equation."""

from functools import cache

import numpy as np
import pytest
from everyone import short_fits
from numpy.testing import assert_allclose
from set_points import SEED, arm, model_of, motor, switched_tank, tank, two_tanks

from sklpg import NPG, Controller, Memory
from sklpg._auto.designs import Designs
from sklpg._auto.search import Search
from sklpg._experience import Budget
from sklpg._models.compiled import CompiledModel, LinearForm, Variation, play
from sklpg._models.endings import Limits, Odds
from sklpg._models.objective import Objective
from sklpg._models.simulator import learned_of
from sklpg._policies import LinearPolicy, Terms
from sklpg._predictor import policy_of
from sklpg.features import RotatingFeatures
from sklpg.simulators import LQR

pytestmark = short_fits

N_STEPS = 30
PLANTS = {
    "plain": tank,
    "two valves": two_tanks,
    "lags": lambda: tank(lambda e, u: -(e**2) - 0.1 * u**2, delay=3),
    "products": lambda: tank(product=0.15),
    "late products": lambda: tank(product=0.15, delay=2),
    "bell": lambda: tank(lambda e, u: np.exp(-(e**2) - 0.3 * u**2)),
    "logarithm": lambda: tank(lambda e, u: -np.log1p(10 * np.abs(e))),
    "angles": arm,
    "choices": switched_tank,
    "frame": motor,
    "limits": lambda: tank(limit=0.8),
    "round limit": lambda: motor(limit=0.6),
}


@cache
def model(name):
    return model_of(PLANTS[name](), 30 if "limit" in name else 12)


def test_the_models_have_the_parts_that_they_are_named_for():
    of = {name: learned_of(model(name)).dynamics for name in PLANTS}
    assert of["lags"].moves.memory.n_actions >= 3
    assert len(of["products"].moves.products) and len(of["late products"].moves.products)
    assert of["bell"].pays.levels_off and of["logarithm"].pays.is_sharp
    assert of["angles"].moves.structure.angles.tolist() == [[0], [1]]
    assert of["frame"].moves.products.frame.angle == 4
    assert isinstance(of["limits"].ends, Limits) and isinstance(of["round limit"].ends, Odds)


def estimator_with(simulator, memory, gains, features="linear"):
    """Return an estimator with these gains, and with small random ones on all other terms."""
    estimator = NPG(memory=memory, features=features, total_steps=200, random_state=0)
    policy = policy_of(estimator.fit(simulator))
    coef, intercept = policy.unwhitened(policy.weights)
    coef = np.random.default_rng(SEED).normal(0, 0.02, coef.shape)
    for place, gain in gains.items():
        coef[place] = gain
    policy.weights = policy.whitened(coef, np.full(len(intercept), 0.05))
    return estimator


def by_controller(simulator, estimator, start):
    """Return the observations and the rewards of one scenario, and whether it terminated."""
    controller, state, rows = Controller(estimator), start[None], []
    for _ in range(N_STEPS):
        obs = simulator.observe(state)[0]
        action = np.asarray(controller(obs))[None]
        state, reward, ended = simulator.step(state, action, np.zeros((1, 3)))
        rows.append([*obs, reward[0]])
        if ended[0]:
            break
    return np.array(rows), ended[0]


PI = Memory(sums=[(1, 0)])
SATURATING = {(0, 0): -2.0, (0, 1): 2.0, (0, 4): 1.5}
TWO_SUMS = Memory(sums=[(2, 0), (3, 1)])
IN_THE_FRAME = {(0, 5): 0.3, (0, 14): -0.3, (1, 6): 0.3, (1, 13): 0.3}
CASES = {
    "no memory": ("plain", None, {(0, 0): -1.0, (0, 1): 1.0}),
    "anti-windup": ("plain", PI, SATURATING),
    "windup": ("plain", Memory(sums=[(1, 0)], anti_windup=False), SATURATING),
    "a constant set point": ("plain", Memory(sums=[0, (2.5, 0)]), {(0, 5): 0.3}),
    "two valves": ("two valves", TWO_SUMS, {(0, 0): -2, (1, 1): -2, (0, 4): 1.5, (1, 5): 1.5}),
    "smoothing": ("plain", Memory(differences=[0, (1, 0)], smoothing=0.6), {(0, 5): 2.0}),
    "lags": ("lags", Memory(n_observations=2, n_actions=3), {(0, 4): -0.5, (0, 13): 0.4}),
    **{x: (x, PI, SATURATING) for x in ("products", "bell", "logarithm")},
    "late products": ("late products", PI, {(0, 4): 0.1}),
    "angles": ("angles", Memory(sums=[(3, 2)]), {(0, 2): -1.0, (0, 4): 0.3}),
    "choices": ("choices", Memory(sums=[(1, 0)], n_actions=1), {(0, 4): -1.0, (2, 4): 1.0}),
    "frame": ("frame", TWO_SUMS, IN_THE_FRAME),
    "limits": ("limits", None, {(0, 1): 1.5}),
    "round limit": ("round limit", TWO_SUMS, IN_THE_FRAME),
}


@pytest.mark.parametrize("case", CASES)
def test_it_plays_the_episodes_of_the_simulator_under_a_controller(case):
    name, memory, gains = CASES[case]
    simulator, learned = model(name), learned_of(model(name))
    features = RotatingFeatures(4) if gains is IN_THE_FRAME else "linear"
    estimator, starts = estimator_with(simulator, memory, gains, features), learned.starts[::9]
    played = play(learned, LinearPolicy.of(policy_of(estimator)), starts, N_STEPS)
    for i, start in enumerate(starts):
        (rows, has_ended), episode = by_controller(simulator, estimator, start), played.select([i])
        assert_allclose(np.column_stack([episode.obs, episode.rewards]), rows, rtol=1e-4, atol=2e-3)
        assert episode.terminated[-1] == has_ended
    assert played.terminated.any() == ("limit" in case)
    if gains is SATURATING:
        assert np.abs(played.actions).max() > 1


GRADIENTS = [x for x in CASES if x not in ("windup", "a constant set point", "anti-windup")]


@pytest.mark.parametrize("case", GRADIENTS)
def test_its_gradient_is_that_of_finite_differences(case):
    name, memory, _ = CASES[case]
    learned, rng = learned_of(model(name)), np.random.default_rng(SEED)
    terms = Terms(memory or Memory(), learned.terms.source, learned.terms.actions)
    objective, variation = Objective(at_limit=1.0, caution=1.0), Variation(0.2, name == "choices")
    compiled = CompiledModel(
        learned, LinearForm(terms, np.ones(terms.size, bool)), 12, objective, variation
    )
    # The gains are small, since the cost jumps where anti-windup begins to hold a sum.
    gains = rng.normal(0, 0.005, (terms.actions.size, len(compiled.policy.inputs)))
    cost, gradient = compiled.cost_and_gradient(gains, 12)
    steps = 3e-4 * np.eye(gains.size).reshape(-1, *gains.shape)
    differences = (compiled.costs(gains + steps, 12) - compiled.costs(gains - steps, 12)) / 6e-4
    assert cost == pytest.approx(compiled.costs(gains[None], 12)[0], rel=1e-5)
    assert_allclose(gradient.ravel(), differences, atol=0.02 * np.abs(differences).max())


@pytest.mark.parametrize("name", ["products", "late products", "bell"])
@pytest.mark.parametrize("caution", [0, 30])
def test_the_gradient_that_svg_follows_is_that_of_finite_differences(name, caution):
    actions = np.random.default_rng(SEED).uniform(-0.7, 0.7, (8, 4, 1))

    def run(actions):
        rng, objective = np.random.default_rng(SEED), Objective(caution=caution)
        scenarios = model(name)._scenarios(4, 8, rng, Budget(), objective)
        scenarios.begin()
        for t, action in enumerate(actions):
            scenarios.step(t, action)
        return scenarios, scenarios.rewards()[0].sum(axis=0)

    scenarios = run(actions)[0]
    scenarios.differentiate()
    gradient = [scenarios.pull_back(t, np.zeros((4, 4)))[:, 0].copy() for t in range(7, -1, -1)]
    steps = 1e-6 * np.eye(8)[..., None, None]
    differences = [(run(actions + x)[1] - run(actions - x)[1]) / 2e-6 for x in steps]
    assert_allclose(gradient[::-1], differences, atol=1e-4)


@pytest.mark.parametrize("growth", [0.9, 1.05])
def test_on_a_linear_plant_the_design_reaches_the_riccati_gain(growth):
    plant = LQR([[growth, 0.2], [0, 0.9]], [[0.1], [0.5]], max_action=9, max_episode_steps=25)
    learned, rng = learned_of(model_of(plant)), np.random.default_rng(SEED)
    designer = Designs(learned, Objective(), 100, np.array([5.0]), True, True, rng, Budget())
    policy = designer.with_chosen_memory([])
    assert policy.terms.size == 2 or not policy.slopes[..., 2:].any()
    assert_allclose(policy.weights[0][:, :2], plant.optimal_gain(), rtol=0.03)
    assert_allclose(policy.weights[1], 0, atol=0.02)


def test_a_policy_whose_cost_overflows_is_never_the_best(monkeypatch):
    learned = learned_of(model("plain"))
    terms = Terms(Memory(), learned.terms.source, learned.terms.actions)
    compiled = CompiledModel(
        learned, LinearForm(terms, np.ones(4, bool)), 5, Objective(), Variation()
    )
    monkeypatch.setattr(compiled, "costs", lambda gains, n_steps: np.array([np.inf, 1.0]))
    search = Search(compiled, 5, np.ones((1, 1)), 1e-4, Budget(), np.eye(5))
    assert search.best_of([np.zeros((1, 5)), np.ones((1, 5))]).all()
