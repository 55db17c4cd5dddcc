"""REINFORCE, ENAC, NPG, TRPO and PPO against known answers."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from problems import (
    DELTA_Q,
    EXACT_GRADIENT,
    PER_STEP_GRADIENT,
    THREE_STATES,
    V,
    action_one,
    bandit,
    central_differences,
    make_policy,
    one_step_episodes,
    prepared,
    row_difference,
)

from sklpg import ENAC, NPG, PPO, REINFORCE, TRPO, Simulator
from sklpg._algorithms.ppo import clipped_weights
from sklpg._experience import Environments, resolve
from sklpg._maths.returns import generalized_advantages, leave_one_out_mean
from sklpg._policies import Fisher


def update(estimator, policy, batch, advantages):
    """One update with the given advantages. Returns the step."""
    learner = estimator.learner = prepared(estimator, policy)
    learner.advantages, before = lambda batch: advantages, policy.theta
    learner.update(policy, policy.distribution(batch.obs), batch)
    return policy.theta - before


def test_the_problem_has_its_stated_values():
    assert_allclose(THREE_STATES.V, V, atol=1e-6)
    assert_allclose(np.diff(THREE_STATES.Q).ravel(), DELTA_Q, atol=1e-6)
    assert_allclose(THREE_STATES.gradient[1], EXACT_GRADIENT, atol=1e-6)


def test_the_score_uses_the_unclipped_action():
    model = Simulator(
        Box(-1, 1, (1,)),
        Box(-1, 1, (1,)),
        initial=np.zeros_like,
        step=lambda x, a, noise: (x, a[:, 0] + 10, True),
    )
    policy = make_policy(model.observation_space, model.action_space, [[0, 0.5]], [0])
    with Environments(resolve(model), n_envs=500) as sampler:
        batch = sampler.transitions(policy.actor(noisy=True), 500_000, np.random.default_rng(0))
    gradient = policy.distribution(batch.obs).gradient(batch.actions, batch.rewards / len(batch))
    assert gradient[1] == pytest.approx(0.6247, abs=0.05)


@pytest.mark.parametrize("baseline", ["value", "optimal", None])
@pytest.mark.parametrize("form", ["reward_to_go", "gpomdp", "episodic"])
def test_reinforce_gives_the_exact_gradient(form, baseline, mdp_batch):
    policy = THREE_STATES.policy()
    estimator = prepared(REINFORCE(form=form, baseline=baseline, gamma=0.9), policy)
    earlier = THREE_STATES.sample(5000, seed=1)
    estimator.gradient(policy.distribution(earlier.obs), earlier)
    gradient = estimator.gradient(policy.distribution(mdp_batch.obs), mdp_batch)
    assert_allclose(action_one(gradient), EXACT_GRADIENT, atol=0.08)


@pytest.mark.parametrize("form", ["reward_to_go", "episodic"])
def test_a_partner_as_the_baseline_leaves_the_gradient_exact(form, mdp_batch):
    policy = THREE_STATES.policy()
    estimator = prepared(REINFORCE(form=form, baseline="paired", gamma=0.9), policy)
    pairs = mdp_batch.select(np.arange(len(mdp_batch.starts) // 2 * 2))
    gradient = estimator.gradient(policy.distribution(pairs.obs), pairs)
    assert_allclose(action_one(gradient), EXACT_GRADIENT, atol=0.08)


def test_gpomdp_without_a_baseline_is_reward_to_go():
    batch, policy = THREE_STATES.sample(2000), THREE_STATES.policy()
    pi = policy.distribution(batch.obs)
    scores, rewards = pi.scores(batch.actions), 0.9**batch.t * batch.rewards
    expected = np.mean([rewards[e] @ scores[e].cumsum(axis=0) for e in batch.segments], axis=0)
    for form in "gpomdp", "reward_to_go":
        assert_allclose(
            prepared(REINFORCE(form=form, baseline=None, gamma=0.9), policy).gradient(pi, batch),
            expected,
        )


def test_the_optimal_baseline_is_not_the_mean():
    policy, batch = bandit([0.8, 0.2], [0, 0, 0, 0, 1] * 2000, [1, 3])
    pi = policy.distribution(batch.obs)
    score = pi.scores(batch.actions)[:, 3]
    baseline = leave_one_out_mean(batch.rewards, score**2)
    assert_allclose(baseline, 2.6, atol=1e-3)
    assert_allclose(score * (batch.rewards - baseline), 0.32, atol=1e-3)
    assert prepared(REINFORCE(baseline="optimal"), policy).gradient(pi, batch)[3] == pytest.approx(
        0.32, abs=1e-3
    )


@pytest.mark.parametrize("baseline", ["value", "optimal"])
def test_a_baseline_does_not_cancel_a_lone_episode(baseline):
    policy, batch = bandit([0.8, 0.2], [1], [1, 3])
    estimator = prepared(REINFORCE(baseline=baseline), policy)
    assert estimator.gradient(policy.distribution(batch.obs), batch)[3] == pytest.approx(2.4)


def test_the_value_baseline_removes_an_offset():
    policy, batch = bandit([0.5, 0.5], [1, 1, 1], [0, 100])
    estimator, pi = prepared(REINFORCE(), policy), policy.distribution(batch.obs)
    assert estimator.gradient(pi, batch)[3] == pytest.approx(50)
    assert estimator.gradient(pi, batch)[3] == pytest.approx(0)


@pytest.mark.parametrize("gae_lambda", [0, 0.8, 1])
def test_gae_gives_the_per_step_gradient(gae_lambda, mdp_batch):
    b = mdp_batch
    advantages = generalized_advantages(
        b.rewards, b.all_obs @ V, b.terminated, b.ends, 0.9, gae_lambda
    )
    gradient = THREE_STATES.policy().distribution(b.obs).gradient(b.actions, advantages / len(b))
    assert_allclose(action_one(gradient), PER_STEP_GRADIENT, atol=0.015)


def test_npg_on_a_gaussian_bandit():
    # These six points have a normal's moments up to the fifth.
    actions = 0.5 * np.sqrt(3) * np.array([[-1.0], [0], [0], [0], [0], [1]])
    batch = one_step_episodes(actions, -((actions[:, 0] - 1) ** 2))
    policy = make_policy(Box(-1, 1, (1,)), Box(-1, 1, (1,)), [[0, 0]], [np.log(0.5)])
    pi = policy.distribution(batch.obs)
    gradient = pi.gradient(actions, batch.rewards / 6)
    assert_allclose(gradient, [0, 2, -0.5])
    assert_allclose(Fisher(pi, 0).solve(gradient), [0, 0.5, -0.25])
    step = update(NPG(step_size=0.01, damping=0), policy, batch, batch.rewards)
    assert_allclose(step, [0, 1 / 15, -1 / 30])
    assert pi.kl(pi.at(policy.theta)) == pytest.approx(0.010638, abs=1e-6)


def test_the_natural_gradient_is_the_advantage(mdp_batch):
    b = mdp_batch
    pi = THREE_STATES.policy().distribution(b.obs)
    advantages = ((b.obs @ THREE_STATES.Q) * b.actions).sum(axis=1) - b.obs @ V
    direction = Fisher(pi, 0).solve(pi.gradient(b.actions, advantages / len(b)))
    assert_allclose(row_difference(direction), DELTA_Q, atol=0.08)
    scores = pi.episode_scores(b.actions, np.ones(len(b)), b.segments)
    expected = THREE_STATES.visits * THREE_STATES.pi.prod(axis=1)
    assert_allclose(action_one((scores**2).mean(axis=0)), expected, atol=0.02)


def test_enac_on_a_bandit():
    policy, batch = bandit([0.5, 0.3, 0.2], [0, 1, 1, 2, 2, 2, 0], [1, 0, 5])
    pi = policy.distribution(batch.obs)
    w = prepared(ENAC(damping=0), policy).natural_gradient(pi, batch)
    assert_allclose(w[1::2], [-1, -2, 3])
    assert_allclose(batch.rewards - pi.scores(batch.actions) @ w, 1.5)


def test_enac_on_the_mdp(mdp_batch):
    b = mdp_batch
    pi = THREE_STATES.policy().distribution(b.obs)
    w = prepared(ENAC(gamma=0.9, damping=1e-6), THREE_STATES.policy()).natural_gradient(pi, b)
    assert_allclose(row_difference(w), DELTA_Q, atol=0.25)
    residuals = b.totals(0.9**b.t * (b.rewards - pi.scores(b.actions) @ w))
    assert residuals.mean() == pytest.approx(1.197, abs=0.25)


def test_trpo_backtracks_on_the_kl_from_old_to_new():
    policy, batch = bandit([0.98, 0.02], [0] * 49 + [1], [0, 1])
    update(TRPO(step_size=0.05, damping=0), policy, batch, batch.rewards)
    assert policy.distribution(batch.obs).probabilities[0, 1] == pytest.approx(0.079716, abs=1e-6)


def test_trpo_refuses_a_step_that_lowers_the_surrogate():
    # The full step leaps past the only action that paid.
    batch = one_step_episodes(np.array([[0.5]]), np.ones(1))
    policy = make_policy(Box(-1, 1, (1,)), Box(-1, 1, (1,)), [[0, 0]], [np.log(0.5)])
    before = policy.distribution(batch.obs).log_prob(batch.actions)
    step = update(TRPO(step_size=8, damping=0), policy, batch, batch.rewards)
    assert step[1] == pytest.approx(2 * 0.8**4)
    assert policy.distribution(batch.obs).log_prob(batch.actions) > before


def test_ppo_clips_on_one_side():
    ratios, advantages = np.array([1.5, 1.5, 0.5, 0.5, 1.1]), np.array([1.0, -1, 1, -1, 2])
    assert_allclose(clipped_weights(ratios, advantages, 0.2), [0, -1.5, 0.5, 0, 2.2])
    assert surrogate(ratios, advantages) == pytest.approx(0.32)


def surrogate(ratios, advantages):
    return np.minimum(ratios * advantages, np.clip(ratios, 0.8, 1.2) * advantages).mean()


@pytest.mark.parametrize("objective", ["clip", "penalty"])
def test_ppo_climbs_its_objective(objective):
    batch, policy = THREE_STATES.sample(640), THREE_STATES.policy()
    estimator = prepared(PPO(objective=objective), policy)
    estimator.penalty = 0.7
    pi = policy.distribution(batch.obs)
    theta = pi.theta + 0.3 * np.random.default_rng(0).normal(size=8)

    def ratios(theta):
        return np.exp(pi.at(theta).log_prob(batch.actions) - pi.log_prob(batch.actions))

    def value(theta):
        if objective == "clip":
            return surrogate(ratios(theta), batch.rewards)
        return (ratios(theta) * batch.rewards).mean() - 0.7 * pi.kl(pi.at(theta))

    rows = np.arange(len(batch))
    gradient = estimator.gradient(
        pi, pi.at(theta), rows, batch.actions, ratios(theta), batch.rewards
    )
    assert_allclose(gradient, central_differences(value, theta), atol=1e-7)


@pytest.mark.parametrize("target_kl, penalty", [(0.03, 2), (0.09, 1), (1, 0.5)])
def test_ppo_penalty_has_its_known_maximiser_and_adapts(target_kl, penalty):
    policy, batch = bandit([0.5, 0.5], [0, 1], [-0.5, 0.5])
    ppo = PPO(objective="penalty", n_epochs=600, step_size=0.003, target_kl=target_kl)
    update(ppo, policy, batch, batch.rewards)
    assert policy.distribution(batch.obs).probabilities[0, 1] == pytest.approx(2**-0.5, abs=1e-3)
    assert ppo.learner.penalty == penalty
