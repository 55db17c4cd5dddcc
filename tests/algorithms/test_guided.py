"""Guided policy search against known answers."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from problems import central_differences, make_policy
from scipy import stats

from sklpg import GuidedPolicySearch, Simulator
from sklpg._experience import Environments, resolve
from sklpg._guides.guides import optimize
from sklpg._guides.model import Model
from sklpg._guides.objective import GuidedObjective
from sklpg._maths.ilqg import backward, expand
from sklpg.simulators import LQR

PLANT = LQR(
    [[1, 0.3], [0.1, 1]], [[0.1, 0], [1, 0.5]], Q=[[2, 0.5], [0.5, 1]], max_episode_steps=60
)


def model_of(simulator):
    sampler = Environments(resolve(simulator))
    return Model(sampler.tasks[0], sampler.actions, sampler.budget)


def idle_paths(model, starts):
    return model.run(starts, lambda t, states: np.zeros((len(states), model.actions.size)))


def test_the_backward_pass_solves_the_scalar_regulator():
    expansion = expand(
        lambda z: (z[:, :1] + z[:, 1:], -(z**2).sum(axis=1)), np.ones((200, 1, 2)), np.full(2, 0.01)
    )
    free = np.full((200, 1, 1), np.inf)
    _, K, Q_aa, V_ss = backward(*expansion, 0.9, -free, free)
    found = [K[0].item(), V_ss.item(), Q_aa[0].item(), -1 / Q_aa[0].item()]
    assert_allclose(found, [-0.588403, -2 * 1.588403, -4.859126, 0.205798], atol=1e-6)


def test_one_pass_is_optimal_on_a_linear_quadratic_problem():
    model, starts = model_of(PLANT), np.array([[1e-3, -2e-3], [3e-3, 1e-3]])
    guides = optimize(model, idle_paths(model, starts), 1.0, 1, 0.1)
    assert_allclose(guides.gains[0, 0], PLANT.optimal_gain(), atol=1e-4)
    assert_allclose(guides.actions[0], starts @ PLANT.optimal_gain().T, rtol=1e-2)


def test_guides_sample_their_own_density():
    model = model_of(PLANT)
    guides = optimize(model, idle_paths(model, np.array([[1e-3, 0]])), 1.0, 1, 0.1)
    paths = guides.sample(model, 4000, np.random.default_rng(0))
    normal = stats.multivariate_normal(
        guides.actions[0, 0], guides.roots[0, 0] @ guides.roots[0, 0].T
    )
    assert_allclose(guides.log_prob(paths)[0, 0], normal.logpdf(paths.actions[0]))
    assert_allclose(guides.log_prob(paths)[0, 5].mean(), -normal.entropy(), atol=0.05)


def test_the_guided_objectives_gradient():
    rng = np.random.default_rng(0)
    model = model_of(
        Simulator(
            Box(-9, 9, (1,)),
            Box(-4, 4, (1,)),
            initial=np.copy,
            step=lambda x, u, noise: (x + u, -(x**2), x + u > 1),
            max_episode_steps=5,
        )
    )
    pool = model.run(model.initial(12, rng), lambda t, states: 0.2 * rng.normal(size=states.shape))
    assert pool.alive.any(axis=1).all() and not pool.alive.all()
    policy = make_policy(Box(-9, 9, (1,)), Box(-4, 4, (1,)), [[-0.1, 0.05]], [-1.0])
    objective = GuidedObjective(policy, pool, 0.9 ** np.arange(5), 0.3)
    objective.log_behaviour = (stats.norm(0, 0.2).logpdf(pool.actions[..., 0]) * pool.alive).cumsum(
        axis=0
    )
    numerical = central_differences(lambda theta: objective(theta)[0], policy.theta)
    assert_allclose(objective(policy.theta)[1], numerical, atol=1e-6)
    assert objective(objective.maximize(policy.theta))[0] > objective(policy.theta)[0]


@short_fits
def test_every_evaluation_of_the_model_counts():
    calls = []

    def step(x, u, noise):
        calls.append(len(x))
        return PLANT.step(x, u, noise)

    model = Simulator(
        PLANT.observation_space, Box(-5, 5, (2,)), initial=np.copy, step=step, max_episode_steps=10
    )
    assert GuidedPolicySearch(total_steps=50_000).fit(model).n_steps_ == sum(calls) <= 50_000


def test_without_a_model_it_says_what_it_needs():
    with pytest.raises(ValueError, match="needs a model.*sklpg.Simulator"):
        GuidedPolicySearch().fit(gym.make("Pendulum-v1"))
