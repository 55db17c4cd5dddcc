"""SARSA, the actor-critics and DPG against known answers."""

from collections import defaultdict

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose
from problems import (
    DELTA_Q,
    EXACT_GRADIENT,
    PER_STEP_GRADIENT,
    THREE_STATES,
    Toy,
    V,
    action_one,
    make_policy,
    prepared,
    row_difference,
)

from sklpg import DPG, NAC, SARSA, ActorCritic, OffPAC
from sklpg._base.online import Transition
from sklpg._experience import Environments, resolve
from sklpg._maths.linalg import ridge
from sklpg._maths.returns import generalized_advantages
from sklpg._maths.temporal import Trace
from sklpg._policies import Distribution
from sklpg.critics._values import ValueBasis, ValueFunction
from sklpg.simulators import LQR


def frozen(estimator, policy):
    """A learner that keeps the actor still, and adds up its increments in ``total``."""
    learner = prepared(estimator, policy)

    def move(policy, phi, increment, signal, step_size):
        learner.total = learner.total + increment

    learner.move, learner.total = move, 0.0
    return learner


def with_values(learner, values):
    basis = ValueBasis(np.ones(3, bool), np.zeros(3), np.ones(3), np.zeros((0, 4), np.float32))
    learner.value = ValueFunction(basis, np.append(0.0, values))
    return learner


def second_half(learner, policy, env, read, n_steps=400_000):
    """The mean of ``read()`` over the second half of a run, and the actor's mean increment."""
    readings = []
    with Environments(resolve(env), n_envs=64) as sampler:
        learner.experience = sampler
        for _ in range(2):
            readings, learner.total, start = [], 0.0, sampler.budget.spent
            while sampler.budget.spent - start < n_steps / 2:
                learner.iterate()
                readings.append(read())
    return np.mean(readings, axis=0), learner.total / (sampler.budget.spent - start)


def test_sarsa_learns_the_values_of_its_own_exploration():
    policy = THREE_STATES.policy()
    policy.log_std = None
    sarsa = prepared(SARSA(epsilon=0.5, gamma=0.9, step_size=0.01), policy)
    q, _ = second_half(
        sarsa, policy, THREE_STATES.simulator(), lambda: policy.actor().outputs(np.eye(3))
    )
    assert_allclose(q, [[5.909, 1.502], [6.072, 8.145], [-0.600, 0.519]], atol=0.2)


def test_sarsa_breaks_ties_at_random():
    policy = make_policy(Discrete(1), Discrete(3), [[1, 0], [0, 0], [1, 0]])
    choices = (
        prepared(SARSA(epsilon=0.3), policy)
        .choose(policy, np.ones((20_000, 2)), None)
        .argmax(axis=1)
    )
    assert_allclose(np.bincount(choices) / 20_000, [0.45, 0.1, 0.45], atol=0.015)


@pytest.mark.parametrize("mode", AutoresetMode)
@short_fits
def test_a_reset_step_teaches_an_online_rule_nothing(mode):
    def make():
        return Toy(Discrete(1), Discrete(1), lambda obs, action: 1, length=2, terminates=False)

    sarsa = SARSA(gamma=0.5, total_steps=3000, batch_size=200, random_state=0)
    sarsa.fit(SyncVectorEnv([make] * 2, autoreset_mode=mode))
    assert sarsa.coef_[0] + sarsa.intercept_ == pytest.approx(2, abs=1e-6)


def test_online_increments_add_up_to_gae(mdp_batch):
    b, policy = mdp_batch, THREE_STATES.policy()
    online = ActorCritic(form="online", gamma=0.9, gae_lambda=0.8, critic_step_size=1e-300)
    online = with_values(frozen(online, policy), V)
    for step, traces in online.replay(policy, b):
        online.learn(policy, step, traces)
    pi = policy.distribution(b.obs)
    advantages = generalized_advantages(b.rewards, b.all_obs @ V, b.terminated, b.ends, 0.9, 0.8)
    assert_allclose(online.total, pi.gradient(b.actions, advantages))
    assert_allclose(action_one(online.total) / len(b), PER_STEP_GRADIENT, atol=0.015)
    discounted = pi.gradient(b.actions, 0.9**b.t * advantages) / len(b.starts)
    assert_allclose(action_one(discounted), EXACT_GRADIENT, atol=0.08)


def test_the_online_critic_learns_the_values():
    policy = THREE_STATES.policy()
    online = frozen(
        ActorCritic(form="online", gamma=0.9, gae_lambda=0.8, critic_step_size=0.025), policy
    )
    values, increment = second_half(
        online, policy, THREE_STATES.simulator(), lambda: online.value(np.eye(3))
    )
    assert_allclose(values, V, atol=0.15)
    assert_allclose(action_one(increment), PER_STEP_GRADIENT, atol=0.015)


@pytest.mark.parametrize("form", ["batch", "compatible"])
def test_batch_forms_give_the_per_step_gradient(form, mdp_batch):
    b, pi = mdp_batch, THREE_STATES.policy().distribution(mdp_batch.obs)
    advantages = generalized_advantages(b.rewards, b.all_obs @ V, b.terminated, b.ends, 0.9, 0.8)
    gradient = prepared(ActorCritic(form=form), THREE_STATES.policy()).gradient(
        pi, b.actions, advantages
    )
    assert_allclose(action_one(gradient), PER_STEP_GRADIENT, atol=0.015)
    learner, seen = prepared(ActorCritic(form=form, entropy_bonus=2), THREE_STATES.policy()), []
    learner.advantages = lambda batch: advantages
    learner.adam.step = lambda gradient, rate: seen.append(gradient) or 0.0
    learner.update(learner.policy, pi, b)
    assert_allclose(seen[0] - gradient, 2 * pi.entropy_gradient(), atol=1e-12)


@pytest.mark.parametrize("features", [np.eye(3), np.array([[1.0, 0], [1, 1], [1, 2]])])
def test_a_compatible_critic_keeps_the_gradient_exact(features):
    mdp, actions = THREE_STATES, THREE_STATES.policy().actions
    pi = Distribution(actions, np.repeat(features, 2, axis=0), np.zeros(2 * features.shape[1]))
    pi.outputs[:] = np.log(np.repeat(mdp.pi, 2, axis=0))
    root = np.sqrt(mdp.discounted_visits[:, None] * mdp.pi).ravel()
    scores = root[:, None] * pi.scores(np.tile(np.eye(2), (3, 1)))
    w = ridge(scores, root * mdp.Q.ravel(), 0)
    assert_allclose(scores.T @ scores @ w, (mdp.gradient @ features).ravel())
    if len(w) == 6:
        assert_allclose(w[3:] - w[:3], DELTA_Q, atol=1e-6)


def test_the_average_reward_form():
    policy = THREE_STATES.policy()
    online = frozen(
        ActorCritic(form="average_reward", gae_lambda=0.9, critic_step_size=0.025), policy
    )
    reward, increment = second_half(
        online, policy, THREE_STATES.simulator(), lambda: online.mean_reward
    )
    assert reward == pytest.approx(0.331144, abs=0.06)
    assert_allclose(action_one(increment), [-0.370656, 0.143773, 0.202088], atol=0.06)


@pytest.mark.parametrize("decay", [0, 0.8])
def test_nac_by_lstd(decay, mdp_batch):
    b, policy = mdp_batch, THREE_STATES.policy()
    nac = with_values(
        prepared(NAC(gamma=0.9, trace_decay=decay, damping=1e-4), policy), np.zeros(3)
    )
    w = nac.natural_gradient(
        policy.distribution(b.obs), b, nac.value.basis(b.all_obs).astype(float)
    )
    assert_allclose(row_difference(w), DELTA_Q, atol=0.15)
    assert_allclose(nac.value(np.eye(3)), V, atol=0.15)


def test_incremental_nac():
    policy = THREE_STATES.policy()
    nac = frozen(NAC(form="incremental", gamma=0.9, critic_step_size=0.05), policy)
    values, increment = second_half(
        nac, policy, THREE_STATES.simulator(), lambda: nac.value(np.eye(3))
    )
    assert_allclose(values, V, atol=0.15)
    assert_allclose(row_difference(increment), DELTA_Q, atol=0.15)


@pytest.mark.slow
def test_off_pac_evaluates_and_improves_the_target_policy():
    policy, model = THREE_STATES.policy(), THREE_STATES.simulator()
    pac = frozen(OffPAC(gamma=0.9, trace_decay=0.4, critic_step_size=0.02), policy)
    values, _ = second_half(pac, policy, model, lambda: pac.value(np.eye(3)))
    assert_allclose(values, V, atol=0.15)
    with_values(pac, V).estimator.set_params(critic_step_size=1e-300)
    _, increment = second_half(pac, policy, model, lambda: 0)
    assert_allclose(action_one(increment), [-0.368617, 0.146280, 0.172677], atol=0.015)


def test_gtd_converges_where_td_diverges():
    policy, one = make_policy(Discrete(1), Discrete(1), [[0, 0]]), np.ones((1, 1))
    step = Transition(
        np.ones((1, 2)), one, one, np.zeros(1), np.zeros(1), np.zeros(1, bool), 2 * one, log_prob=0
    )

    def final_value(h_share):
        pac = with_values(
            frozen(OffPAC(gamma=0.9, trace_decay=0, critic_step_size=0.01), policy), []
        )
        pac.value.weights, pac.chi_square = np.ones(1), 1.0
        pac.h_share = h_share
        for _ in range(2000):
            pac.learn(policy, step, defaultdict(Trace))
        return abs(pac.value.weights[0])

    assert final_value(10) < 1e-5 and final_value(0) > 1e6


def scalar_regulator():
    plant = LQR([[1]], [[1]], max_episode_steps=5)
    policy = make_policy(plant.observation_space, plant.action_space, [[-0.3, 0]], [np.log(0.5)])
    return plant, policy


@pytest.mark.slow
def test_copdac_q_learns_the_slope_of_the_action_values():
    plant, policy = scalar_regulator()
    policy.follow = lambda *args, **kwargs: None
    dpg = frozen(DPG(solver="td", gamma=0.9, noise=0.5, critic_step_size=0.05), policy)
    basis = ValueBasis(np.zeros(1, bool), np.zeros(1), np.ones(1), np.zeros((0, 2), np.float32))
    dpg.value = ValueFunction(basis)
    read, _ = second_half(
        dpg,
        policy,
        plant,
        lambda: np.r_[dpg.U / 0.5, dpg.value(np.c_[[0.0, 1]])],
        10**6,
    )
    assert_allclose(read, [-1.856887, 0, -6.887, -6.887 - 1.949911], atol=0.06)


@pytest.mark.parametrize("solver", [pytest.param("td", marks=pytest.mark.slow), "least_squares"])
@pytest.mark.parametrize("natural", [True, False])
def test_dpg_finds_the_discounted_optimum(solver, natural):
    plant, policy = scalar_regulator()
    dpg = prepared(DPG(solver=solver, natural=natural, gamma=0.9, noise=0.5), policy)
    gain, _ = second_half(dpg, policy, plant, lambda: policy.actor().coef[0, 0])
    assert gain == pytest.approx(-0.588403, abs=0.02)


def test_one_step_of_dpg_follows_the_critic():
    policy = make_policy(Box(-9, 9, (1,)), Box(-1, 1, (1,)), [[0, 0]], [np.log(0.5)])
    phi = np.array([[2.0, 1]])
    step = Transition(
        phi,
        np.ones((1, 1)),
        np.zeros((1, 1)),
        np.zeros(1),
        np.zeros(1),
        np.ones(1, bool),
        np.ones((1, 1)),
    )
    for natural, expected in (True, [3, 1, 0]), (False, [14, 7, 0]):
        dpg = with_values(frozen(DPG(solver="td", natural=natural), policy), [])
        dpg.U, dpg.phi_square, dpg.chi_square = np.array([3.0, 1]), 1.0, 1.0
        dpg.learn(policy, step, None)
        assert_allclose(dpg.total, expected)
