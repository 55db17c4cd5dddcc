import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose
from problems import central_differences, make_policy
from scipy import stats

from sklpg._policies import Distribution, Fisher, fisher
from sklpg._policies.actors import draw_noise
from sklpg._spaces import Actions

SPACES = [
    Discrete(3),
    Box(np.float32([-1, 100]), np.float32([1, 200])),
    Tuple([MultiDiscrete([2, 3]), Box(0, 4, (1,)), MultiBinary(1)]),
]


@pytest.fixture(params=SPACES, ids=lambda space: type(space).__name__)
def case(request):
    rng, actions = np.random.default_rng(0), Actions(request.param)
    theta = 0.5 * rng.normal(size=3 * actions.size + actions.n_numeric)
    pi = Distribution(actions, rng.normal(size=(6, 3)), theta)
    return pi, actions.taken(actions.centre + actions.scale * rng.normal(size=(6, actions.size)))


def test_scores(case):
    pi, taken = case
    numerical = central_differences(lambda theta: pi.at(theta).log_prob(taken), pi.theta).T
    weights = np.arange(6.0)
    assert_allclose(pi.scores(taken), numerical, atol=1e-7)
    assert_allclose(pi.gradient(taken, weights), weights @ numerical, atol=1e-6)
    by_episode = pi.episode_scores(taken, weights, [slice(0, 2), slice(2, 6)])
    assert_allclose(by_episode[1], weights[2:] @ numerical[2:], atol=1e-6)


def test_entropy_gradient(case):
    pi, _ = case
    numerical = central_differences(lambda theta: pi.at(theta).entropy(), pi.theta)
    assert_allclose(pi.entropy_gradient(), numerical, atol=1e-7)


def test_kl_gradient(case):
    pi, _ = case
    other = pi.theta[::-1].copy()
    numerical = central_differences(lambda theta: pi.kl(pi.at(theta)), other)
    assert_allclose(pi.kl_gradient(pi.at(other)), numerical, atol=1e-7)


@pytest.mark.parametrize("blocks", [True, False])
def test_fisher_is_the_hessian_of_the_kl(case, blocks, monkeypatch):
    pi, _ = case
    if not blocks:
        monkeypatch.setattr(fisher, "_GAUSSIAN_BLOCK", 0)
    hessian = central_differences(lambda theta: pi.kl_gradient(pi.at(theta)), pi.theta)
    identity, matrix = np.eye(len(hessian)), Fisher(pi, 0.1)
    assert_allclose([matrix.dot(e) for e in identity], hessian + 0.1 * identity, atol=1e-6)
    assert_allclose(matrix.dot(matrix.solve(pi.theta)), pi.theta, atol=1e-5)


def test_densities_match_scipy():
    policy = make_policy(Box(-1, 1, (1,)), Box(100, 200, (1,)), [[0, 0.2]], [np.log(0.1)])
    pi = policy.distribution(np.zeros((1, 1)))
    assert_allclose(pi.log_prob(np.array([[150.0]])), stats.norm(160, 5).logpdf(150))
    assert_allclose(pi.entropy(), stats.norm(0, 0.1).entropy())
    p, q = [0.2, 0.8], [0.6, 0.4]
    pi = Distribution(Actions(Discrete(2)), np.ones((1, 1)), np.log(p))
    assert_allclose(pi.kl(pi.at(np.log(q))), stats.entropy(p, q))
    assert_allclose(pi.entropy(), stats.entropy(p))


def test_noise_samples_the_distribution():
    actions = Actions(Tuple([Discrete(3), Box(-1, 1, (1,))]))
    noise = draw_noise(actions, np.array([0.3]), (50_000,), np.random.default_rng(0))
    taken = actions.taken(np.append(np.log([0.1, 0.3, 0.6]), 2.0) + noise)
    assert_allclose(taken.mean(axis=0), [0.1, 0.3, 0.6, 2.0], atol=0.01)
    assert_allclose(taken[:, 3].std(), 0.3, atol=0.01)


def test_new_whitening_keeps_the_policy():
    rng = np.random.default_rng(0)
    policy = make_policy(Box(-9, 9, (3,)), Box(0, 4, (2,)), rng.normal(size=(2, 4)), [0, 0])
    obs = rng.normal(5, [100, 0.01, 0], (50, 3))
    before = policy.actor().outputs(obs)
    policy.phi(obs, adapt=True)
    assert policy.std[0] > 5 and policy.std[1] < 0.2
    assert_allclose(policy.actor().outputs(obs), before)
