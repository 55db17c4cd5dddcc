"""Importance-sampled evaluation and search against known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import EXACT_GRADIENT, THREE_STATES, action_one, bandit, central_differences

from sklpg import NPG, ImportanceSampledPG, evaluate_off_policy, rollout
from sklpg._algorithms.importance_sampled_pg import Estimate
from sklpg._maths.importance import METHODS, effective_sample_size, estimate, mixture

UNIFORM = np.full((3, 2), 0.5)


def as_estimator(pi):
    return NPG(initial_policy=np.log(pi).T, target_return=-99).fit(THREE_STATES.simulator())


def test_the_four_estimates():
    log_weights = np.log([[2, 0.5], [0.5, 1]]).cumsum(axis=1)
    rewards = np.array([[1, 2], [4, 0]]) * [1, 0.5]
    estimates = [estimate(method, log_weights, rewards, np.ones((1, 2)))[0] for method in METHODS]
    assert_allclose(estimates, [2, 8 / 3, 2.5, 34 / 15])
    assert effective_sample_size(log_weights[:, -1]) == pytest.approx(1.8)


@pytest.mark.filterwarnings("error")
def test_all_four_approach_the_targets_value():
    logs = rollout(as_estimator(UNIFORM), THREE_STATES.simulator(), n_episodes=50_000)
    result = evaluate_off_policy(as_estimator(THREE_STATES.pi), logs, gamma=0.9, n_resamples=200)
    assert_allclose(list(result.estimates.values()), 1.196645, atol=0.08)
    assert result.confidence_interval[0] < 1.196645 < result.confidence_interval[1] < 1.4
    assert evaluate_off_policy(
        as_estimator(UNIFORM), logs, gamma=0.9, n_resamples=1
    ).mean == pytest.approx(2.213, abs=0.08)


def pool(n_steps):
    b = THREE_STATES.sample(n_steps, UNIFORM)
    returns = b.totals(0.9**b.t * b.rewards)
    return Estimate(THREE_STATES.policy().distribution(b.obs), b, returns, b.lengths * np.log(0.5))


def test_gradients_match_central_differences():
    fixed = pool(640)
    numerical = central_differences(lambda theta: fixed.at(theta).value, fixed.pi.theta)
    assert_allclose(fixed.gradient(), numerical, atol=1e-7)
    numerical = central_differences(lambda theta: fixed.at(theta).sample_size, fixed.pi.theta)
    assert_allclose(fixed.sample_size_gradient(), numerical, atol=1e-5)


def test_the_gradient_approaches_the_exact_one():
    assert_allclose(action_one(pool(300_000).gradient()), EXACT_GRADIENT, atol=0.08)


def test_a_pool_counts_as_one_mixture():
    arms = np.array([0] * 9 + [1] + [0] * 2 + [1] * 8)
    policy, batch = bandit([0.3, 0.7], arms, [1, 3])
    log_behaviour = mixture(np.log([[0.9, 0.1], [0.2, 0.8]])[:, arms], np.array([10, 10]))
    assert Estimate(
        policy.distribution(batch.obs), batch, batch.rewards, log_behaviour
    ).value == pytest.approx(2.4)


def test_a_mixture_weighs_each_policy_by_its_episodes():
    log_probs = np.log([[0.9, 0.1], [0.2, 0.8]])
    assert np.exp(mixture(log_probs, np.array([30, 10]))) == pytest.approx([0.725, 0.275])


def test_the_pool_keeps_each_episode_under_each_policy():
    pg = ImportanceSampledPG(n_rounds=3, random_state=0)
    pg.fit(THREE_STATES.simulator(), callback=lambda pg: pg.n_iter_ == 5)
    assert len(pg._training.state.pool) == 3
    for _, batch, rows in pg._training.state.pool:
        expected = [
            batch.totals(p.distribution(batch.obs).log_prob(batch.actions))
            for p, _, _ in pg._training.state.pool
        ]
        assert_allclose(rows, expected)


@pytest.mark.parametrize("optimizer", ["line_search", "lbfgs"])
def test_the_floor_holds_on_logs(optimizer):
    logs = rollout(as_estimator(UNIFORM), THREE_STATES.simulator(), n_episodes=2000)
    pg = ImportanceSampledPG(
        optimizer=optimizer, min_sample_share=0.6, total_steps=100_000, random_state=0
    ).fit(logs)
    result = evaluate_off_policy(pg, logs)
    assert 0.6 * 2000 <= result.effective_sample_size < 0.8 * 2000
    assert result.mean > logs.returns.mean() + 1
