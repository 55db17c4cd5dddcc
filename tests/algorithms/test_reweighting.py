"""REPS, RWR and PoWER against known answers."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from problems import THREE_STATES, bandit, central_differences, make_policy, prepared
from scipy.special import rel_entr

from sklpg import REPS, RWR, PoWER
from sklpg._algorithms.power import power_step
from sklpg._algorithms.reps import transitions
from sklpg._maths.reweighting import consistent_weights, kl_bounded_weights, variational_objective
from sklpg._policies.likelihood import fit_likelihood

Z = np.random.default_rng(0).normal(size=(100_000, 1))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_reps_weights(unit):
    weights = kl_bounded_weights(unit * np.arange(4.0), 0.5)
    assert_allclose(weights, [0.024881, 0.074783, 0.224769, 0.675567], atol=1e-6)
    assert 1 / np.log(weights[1] / weights[0]) == pytest.approx(0.908693, abs=1e-6)


def test_reps_weights_at_the_extremes():
    assert_allclose(kl_bounded_weights(np.array([0.0, 1, 1, 0]), 0.7), [0, 0.5, 0.5, 0])
    assert_allclose(kl_bounded_weights(np.ones(4), 0.5), 0.25)
    weights = kl_bounded_weights(np.array([-1e100, 1, 2, 3]), 0.5)
    assert rel_entr(weights, 0.25).sum() == pytest.approx(0.5)


def test_reps_on_a_slope_moves_by_its_kl_and_keeps_its_spread():
    mean, std = prepared(REPS(step_size=0.5), THREE_STATES.policy()).refit(Z, 3 * 2 * Z[:, 0])
    assert_allclose([2 * mean, 2 * std], 2, atol=0.04)


def test_step_based_reps_meets_its_constraints():
    batch = THREE_STATES.sample(20_000)
    rewards, flows, visits = transitions(batch, batch.all_obs, 0.9)
    prior = visits / visits.sum()
    assert_allclose(prior @ flows, 0, atol=0.003)  # the sampled policy itself is consistent
    weights = consistent_weights(rewards, flows, visits, 0.2, 0)
    assert rel_entr(weights, prior).sum() == pytest.approx(0.2, abs=1e-4)
    assert_allclose(weights @ flows, 0, atol=1e-5)
    assert weights @ rewards > prior @ rewards


@pytest.mark.parametrize("form", ["episodic", "variational"])
def test_rwr(form):
    returns = -((Z[:, 0] - 2) ** 2) / 2
    mean, variance = prepared(
        RWR(form=form, step_size=3 * np.ptp(returns)), THREE_STATES.policy()
    ).refit(Z, returns)
    assert_allclose([mean[0], variance[0]], [1.5, 0.25], atol=0.02)


def test_the_variational_gradient():
    z, x = Z[:60].reshape(30, 2), np.array([0.3, -0.2, -0.4, 0.1])
    numerical = central_differences(lambda x: variational_objective(x, z, z[:, 0] ** 3)[0], x)
    assert_allclose(variational_objective(x, z, z[:, 0] ** 3)[1], numerical, atol=1e-7)


def test_step_based_rwr_reweights_the_arms():
    policy, batch = bandit([0.75, 0.25], [0, 0, 0, 1], [0, 5])
    pi = policy.distribution(batch.obs)
    weights = prepared(RWR(form="step", step_size=np.log(6)), policy).weights(batch)
    theta = fit_likelihood(pi, batch.actions, weights, 0)
    assert_allclose(pi.at(theta).probabilities[0], [1 / 3, 2 / 3], atol=1e-5)


def test_the_likelihood_fit_gives_frequencies_and_zeroes_the_gradient():
    batch = THREE_STATES.sample(2000)
    pi, weights = (
        THREE_STATES.policy(np.full((3, 2), 0.5)).distribution(batch.obs),
        np.ones(len(batch)),
    )
    theta = fit_likelihood(pi, batch.actions, weights / len(batch), 0)
    counts = batch.obs.T @ batch.actions
    expected = batch.obs @ (counts / counts.sum(axis=1, keepdims=True))
    assert_allclose(pi.at(theta).probabilities, expected, atol=1e-4)

    rng = np.random.default_rng(0)
    policy = make_policy(Box(-9, 9, (2,)), Box(0, 4, (2,)), rng.normal(size=(2, 3)), [0, 0])
    pi, actions = policy.distribution(rng.normal(size=(30, 2))), rng.normal(size=(30, 2))
    weights = rng.dirichlet(np.ones(30))
    assert_allclose(
        pi.at(fit_likelihood(pi, actions, weights, 0)).gradient(actions, weights), 0, atol=1e-9
    )


def test_episodic_power():
    n = 100_000
    policy = make_policy(Box(-1, 1, (1,)), Box(-1, 1, (1,)), [[0, 0]])
    policy.log_std = None
    power = prepared(PoWER(population_size=n, n_best=n, radius=1), policy)

    def f(thetas):
        returns = -((thetas[:, 1] - 2) ** 2) / 2
        power.estimator.step_size = np.ptp(returns)  # so that the reward is exp(returns)
        return returns

    power.update(policy, f)
    assert_allclose(policy.theta, [0, 1], atol=0.02)


def test_step_based_power_is_the_papers_formula():
    rng = np.random.default_rng(0)
    phi, noise, returns = rng.normal(size=(20, 3)), rng.normal(size=(20, 3)), rng.random(20)
    m = np.einsum("t,ti,tj->tij", returns / (phi**2).sum(axis=1), phi, phi)
    expected = np.linalg.solve(m.sum(axis=0), np.einsum("tij,tj->i", m, noise))
    assert_allclose(power_step(phi, (phi * noise).sum(axis=1)[:, None], returns, 0)[0], expected)


@short_fits
def test_only_the_step_forms_sample_actions():
    assert hasattr(RWR(form="step"), "sample") and not hasattr(RWR(), "sample")
    with pytest.raises(ValueError, match="needs Box actions.*RWR"):
        PoWER(form="step").fit("CartPole-v1")
    rwr = RWR(total_steps=3000, warm_start=True).fit("CartPole-v1")
    with pytest.raises(ValueError, match="cannot change to or from form='step'"):
        rwr.set_params(form="step").fit("CartPole-v1")
