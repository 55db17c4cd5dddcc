import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklpg._maths.returns import (
    generalized_advantages,
    leave_one_out_mean,
    standardize,
    sum_behind,
)

REWARDS = np.array([1.0, 2, 3, 4, 5])
VALUES = np.array([1.0, 2, 3, 4, 5, 10, 20, 30])  # the steps' own, then each segment's last
TERMINATED = np.array([0, 1, 0, 0, 0], bool)
ENDS = np.array([0, 1, 0, 1, 1], bool)


@pytest.mark.parametrize(
    "gae_lambda, expected",
    [
        (0, [1, 0, 2, 10, 15]),
        (0.5, [1, 0, 4.5, 10, 15]),
        (1, np.array([2, 2, 10, 14, 20]) - REWARDS),
    ],
)
def test_advantages_at_termination_truncation_and_cut(gae_lambda, expected):
    advantages = generalized_advantages(REWARDS, VALUES, TERMINATED, ENDS, 0.5, gae_lambda)
    assert_allclose(advantages, expected)


@pytest.mark.parametrize("terminates", [False, True])
def test_rewards_do_not_leak_into_the_episode_before(terminates):
    ends, rewards = np.array([0, 1, 0, 1], bool), np.array([0.0, 0, 100, 100])
    advantages = generalized_advantages(rewards, np.zeros(6), ends & terminates, ends, 0.9, 0.9)
    assert_array_equal(advantages[:2], 0)


def test_traces_start_anew_in_each_segment():
    traces = sum_behind(np.c_[REWARDS, -REWARDS], 0.5, ENDS)
    assert_allclose(traces[:, 0], [1, 2.5, 3, 5.5, 5])
    assert_allclose(traces[:, 1], -traces[:, 0])


def test_standardize():
    assert_allclose(standardize(np.array([1e-20, 3e-20])), [-1, 1])
    assert_array_equal(standardize(np.full(7, 0.1)), 0)
    assert_array_equal(standardize(np.array([-3.0])), [-1])


def test_leave_one_out_mean():
    assert_allclose(
        leave_one_out_mean(np.array([1.0, 2, 4]), np.array([1.0, 1, 2])), [10 / 3, 3, 1.5]
    )
    assert_array_equal(leave_one_out_mean(np.array([5.0]), np.ones(1)), [0])
