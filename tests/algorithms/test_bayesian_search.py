"""Bayesian optimisation."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import norm

from sklpg import BayesianSearch, FunctionPolicy, Simulator
from sklpg._maths.surrogate import Surrogate, expected_improvement


def bowl(tried):
    """The best action is (0.8, 0.6), and it costs what its first number is above 0.5."""

    def step(x, a, noise):
        tried.append(a[0])
        return x, -((a - [0.8, 0.6]) ** 2).sum(axis=1), True, np.maximum(a[:, 0] - 0.5, 0)

    spaces = Box(-1, 1, (1,), float), Box(-2, 2, (2,), float)
    return Simulator(*spaces, initial=lambda noise: 0 * noise, step=step, max_episode_steps=1)


def search(seed, **params):
    law = FunctionPolicy(lambda theta, obs: theta, [0, 0], bounds=(-1, 1), vectorized=True)
    return BayesianSearch(policy=law, n_episodes=1, total_steps=40, random_state=seed, **params)


def test_the_expected_improvement_is_its_integral():
    integral = quad(lambda x: (x - 1.5) * norm.pdf(x, 1.0, 2.0), 1.5, np.inf)[0]
    assert_allclose(expected_improvement(np.array(1.0), np.array(2.0), 1.5), integral)


def test_the_best_point_is_within_the_limit_or_else_the_cheapest():
    points, returns, costs = np.c_[[0.0, 1, 2]], np.array([1.0, 2, 3]), np.array([0.0, 1, 2])
    assert [Surrogate(points, returns, costs, x, 0.5).best for x in (None, 1, 0, -1)] == [
        2,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("seed", range(2))
@short_fits
def test_it_finds_the_bottom_of_a_bowl(seed):
    assert_allclose(search(seed).fit(bowl([])).theta_, [0.8, 0.6], atol=0.06)


@short_fits
def test_its_experiments_stay_near_a_limit():
    tried = []
    thetas = np.array([search(seed, cost_limit=0).fit(bowl(tried)).theta_ for seed in range(7)])
    assert_allclose(np.median(thetas, axis=0), [0.5, 0.6], atol=0.12)
    assert thetas[:, 0].max() <= 0.5 and np.mean(np.array(tried)[:, 0] > 0.5) < 0.2
