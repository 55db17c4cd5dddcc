"""Search in parameter space against known answers."""

import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from problems import Clock, Toy, make_policy, prepared, quadratic
from scipy.optimize import differential_evolution

from sklpg import ARS, PEGASUS, PGPE, REPS, RWR, SPSA, FiniteDifferences, KieferWolfowitz, PoWER
from sklpg._algorithms.ars import ars_direction
from sklpg._algorithms.finite_differences import regression_gradient
from sklpg._algorithms.kiefer_wolfowitz import central_gradient
from sklpg._algorithms.pgpe import pgpe_gradients
from sklpg._algorithms.spsa import spsa_gradient
from sklpg._base.objective import Objective
from sklpg._experience import Environments, resolve
from sklpg.simulators import LQR

GRADIENT, ZERO = np.array([1, -1.5, 1]), np.zeros(3)
NINE = [ARS, PGPE, SPSA, KieferWolfowitz, FiniteDifferences, PEGASUS, REPS, RWR, PoWER]


class Quadratic(Objective):
    def __init__(self):
        self._ranked, self.rivals, self.n_steps = False, (), 0
        self._policy = make_policy(Box(-1, 1, (2,)), Box(-1, 1, (1,)), [ZERO])

    def returns(self, thetas):
        return quadratic(thetas)


def step_on_the_quadratic(estimator):
    policy = make_policy(Box(-1, 1, (2,)), Box(-1, 1, (1,)), [ZERO])
    policy.log_std = None
    estimator.learner = prepared(estimator, policy)
    estimator.learner.update(policy, Quadratic())
    return policy.theta


@pytest.mark.parametrize("radius", [0.01, 3])
def test_kiefer_wolfowitz(radius):
    assert_allclose(central_gradient(Quadratic(), ZERO, radius), GRADIENT)


def test_spsa():
    assert_allclose(
        spsa_gradient(Quadratic(), ZERO, np.array([[0.1, -0.1, 0.1]])), [3.5, -3.5, 3.5]
    )
    every_sign = np.array(list(itertools.product([-0.1, 0.1], repeat=3)))
    assert_allclose(spsa_gradient(Quadratic(), ZERO, every_sign), GRADIENT)


@pytest.mark.parametrize("n_directions", [3, 10])
def test_regression(n_directions):
    offsets = 5 * np.random.default_rng(0).normal(size=(n_directions, 3))
    assert_allclose(regression_gradient(Quadratic(), ZERO, offsets), GRADIENT)


@pytest.mark.parametrize(
    "estimator", [KieferWolfowitz(), FiniteDifferences(), SPSA(n_directions=10**5)]
)
def test_the_first_step_moves_a_weight_by_step_size_radii(estimator):
    step = step_on_the_quadratic(estimator.set_params(step_size=0.5, radius=0.3))
    assert_allclose(step, 0.1 * GRADIENT, atol=2e-3)


@pytest.mark.parametrize("baseline", [0, 7])
def test_pgpe_expected_gradients(baseline):
    z = np.sqrt(3) * np.array(list(itertools.product([-1, 0, 1], repeat=3)))
    weights, std = np.where(z == 0, 2 / 3, 1 / 6).prod(axis=1), np.array([0.5, 1, 2])
    by_mean, by_log_std = pgpe_gradients(z, std, quadratic(std * z), quadratic(-std * z), baseline)
    assert_allclose(weights @ by_mean, GRADIENT)
    assert_allclose(weights @ by_log_std, [-0.5, -3, -16])


@pytest.mark.slow
def test_pgpe_update():
    pgpe = PGPE(n_directions=10**6, step_size=2, std_step_size=0.1, radius=0.5)
    spread = quadratic(0.5 * np.random.default_rng(1).normal(size=(10**6, 3))).std()
    assert_allclose(step_on_the_quadratic(pgpe), 2 * 0.25 * GRADIENT / spread, rtol=0.02)
    assert_allclose(
        np.log(pgpe.learner.radius / 0.5), -0.025 * np.array([2, 3, 4]) / spread, rtol=0.02
    )


def test_ars():
    direction = ars_direction(np.eye(3), np.array([5.0, 1, 4]), np.array([1.0, -9, 6]), 2)
    assert_allclose(0.1 * direction, [0.106904, 0, -0.053452], atol=1e-6)
    assert_array_equal(ars_direction(np.eye(3), np.ones(3), np.ones(3), 2), 0)
    step = step_on_the_quadratic(ARS(n_directions=10**5, n_best=10**5, radius=1e-3, step_size=1))
    assert_allclose(step, 2e-3 * GRADIENT / np.linalg.norm(GRADIENT), rtol=0.03)


def objective(env, seeds, gamma=1.0, **options):
    sampler = Environments(resolve(env), **options)
    weights = np.zeros((sampler.actions.size, sampler.observations.size + 1))
    policy = make_policy(sampler.observations.space, sampler.actions.space, weights)
    return Objective(policy, sampler, np.array(seeds), gamma)


def test_fixed_scenarios_give_the_regulators_value():
    f = objective(LQR([[1]], [[1]], max_episode_steps=200), [3, 4, 5], gamma=0.9)
    k = np.array([-0.3, -0.588403, -1])
    returns = f(np.c_[k, np.zeros(3)])
    assert_allclose(returns / returns[2], np.array([1.949911, 1.588403, 2]) / 2, atol=1e-6)


@pytest.mark.parametrize("as_env", [False, True])
def test_an_episode_depends_on_its_seed_and_weights_alone(as_env):
    model = LQR([[0.9]], [[1]], noise_std=1, max_episode_steps=70)
    f = objective(model.as_env if as_env else model, [3, 4])
    thetas = np.array([[-0.5, 0], [0, 0.1], [-0.5, 0]])
    returns = f(thetas)
    assert returns[0] == returns[2] == f(thetas[:1])[0] != returns[1]
    assert_array_equal(f(thetas), returns)


def test_finished_lanes_cost_nothing():
    f = objective(lambda: Clock((2, 50)), [0, 1])
    assert_array_equal(f.returns(np.zeros((3, 6))), 26)
    assert f._envs.budget.spent == 3 * 52


@pytest.mark.parametrize(
    "optimizer",
    [
        "Nelder-Mead",
        "Powell",
        "L-BFGS-B",
        lambda fun, x0: differential_evolution(fun, [(-1, 1)] * len(x0), popsize=3, seed=0),
    ],
)
def test_pegasus_finds_the_riccati_gain(optimizer):
    plant = LQR([[1]], [[1]], max_action=3, max_episode_steps=20)
    pegasus = PEGASUS(optimizer=optimizer, gamma=0.9, max_evaluations=60, random_state=0)
    pegasus.fit(plant, callback=lambda pegasus: pegasus.n_iter_ == 12)
    assert pegasus._training.policy.actor().coef[0, 0] == pytest.approx(-0.588403, abs=1e-3)


class Unseeded(Toy):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Remembers(Toy):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.n_steps, *rest


@pytest.mark.parametrize("env", [Unseeded(), Remembers()])
@short_fits
def test_pegasus_says_when_scenarios_do_not_repeat(env):
    with pytest.warns(UserWarning, match="scenarios that repeat"):
        PEGASUS(total_steps=2000).fit(env)


@pytest.mark.filterwarnings("error:PEGASUS needs")
@short_fits
def test_pegasus_takes_what_repeats_and_refuses_unseedable_lanes():
    PEGASUS(total_steps=2000).fit(Toy)
    with pytest.raises(ValueError, match="sub-environments individually. Pass a function"):
        PEGASUS().fit(gym.make_vec("CartPole-v1", 4))


@pytest.mark.slow
@pytest.mark.parametrize("cls", NINE)
def test_ties_widen_the_search_until_a_reward_is_found(cls):
    env = Toy(Discrete(1), reward=lambda obs, action: float(action[0] > 0.9), length=1)
    estimator = cls(radius=0.01, total_steps=20_000, target_return=1, random_state=0).fit(env)
    assert estimator.history_["radius"][0] > 0.01
    assert estimator.score(env) == 1


def test_memory_does_not_grow_with_episode_length():
    def peak(length):
        plant = LQR([[0.5]], [[1]], noise_std=1, max_action=0.1, max_episode_steps=length)
        tracemalloc.start()
        ARS(n_directions=16, random_state=0).fit(plant, callback=lambda ars: True)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3000) < 1.2 * peak(300)
