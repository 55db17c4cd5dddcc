import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import HESSIAN, OPTIMUM

from sklpg._maths.linalg import conjugate_gradients, damped_solver, ridge
from sklpg._maths.steps import Adam, backtrack, kl_step


def test_conjugate_gradients_end_in_three_iterations():
    assert_allclose(conjugate_gradients(HESSIAN.dot, np.array([1, -1.5, 1]), 3), OPTIMUM)
    assert_array_equal(conjugate_gradients(HESSIAN.dot, np.zeros(3), 3), 0)
    assert_array_equal(conjugate_gradients(np.zeros_like, np.ones(3), 3), 0)


def test_a_singular_system_gives_the_shortest_solution():
    assert_allclose(damped_solver(np.ones((2, 2)), 0)(np.array([2.0, 2])), [1, 1])


@pytest.mark.parametrize("shape", [(20, 4), (4, 20)])
def test_ridge_zeroes_its_gradient(shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape), rng.normal(size=shape[0])
    w = ridge(x, y, 0.3)
    assert_allclose(x.T @ (x @ w - y) / len(x) + 0.3 * w, 0, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_adam(unit):
    adam = Adam()
    assert_allclose(adam.step(unit * np.array([2.0, -1]), 0.1), [0.1, -0.1], rtol=1e-6)
    mean, square = np.array([0.08, -0.09]) / 0.19, np.array([0.004996, 0.000999]) / 0.001999
    assert_allclose(adam.step(unit * np.array([-1.0, 0]), 0.1), 0.1 * mean / square**0.5, rtol=1e-6)


def test_no_direction_gives_no_step():
    assert_array_equal(kl_step(np.zeros(2), np.copy, 0.01), 0)
    assert_array_equal(backtrack(np.ones(2), lambda step: False), 0)
    assert_array_equal(Adam().step(np.zeros(2), 0.1), 0)
