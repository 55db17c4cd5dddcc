import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import THREE_STATES, V
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from sklpg import NPG, rollout
from sklpg._experience import Batch
from sklpg._maths.returns import successors
from sklpg._maths.temporal import lstd
from sklpg.critics import LSTDCritic, RidgeCritic, TDCritic
from sklpg.critics._critics import td_lambda
from sklpg.simulators import LQR

CRITICS = [RidgeCritic, LSTDCritic, TDCritic]
FIXED_POINTS = [
    (0, [1.389582, -0.999452]),
    (0.8, [1.856126, -1.182679]),
    (1, [1.962673, -1.224524]),
]
LINE = np.array([[1.0, 0], [1, 1], [1, 2]])


def test_td_on_one_episode():
    chi, last = np.array([[1.0, 0], [0, 1], [1, 0]]), np.array([False, True])
    batch = Batch(chi[:2], None, np.array([1.0, 2]), np.arange(2), last, last, chi[2:])
    assert_allclose([*td_lambda(chi, batch, np.zeros(2), 0.9, 0.8, 0.5)][-1], [1.22, 1])


@pytest.mark.parametrize("decay, expected", FIXED_POINTS)
def test_lstd_and_td_share_a_fixed_point(decay, expected, mdp_batch):
    b, chi = mdp_batch, mdp_batch.all_obs @ LINE
    following = successors(chi, b.terminated, b.ends)
    solution = lstd(chi[: len(b)], following, b.rewards, b.ends, 0.9, decay, 0)
    assert_allclose(solution, expected, atol=0.08)
    iterates = list(td_lambda(chi, b, np.zeros(2), 0.9, decay, 0.005))
    assert_allclose(np.mean(iterates[len(iterates) // 10 :], axis=0), expected, atol=0.08)


@pytest.mark.parametrize("cls", CRITICS)
@pytest.mark.slow
def test_a_critic_evaluates_a_policy_and_logs(cls):
    model = THREE_STATES.simulator()
    policy = NPG(initial_policy=np.log(THREE_STATES.pi).T, target_return=-99).fit(model)
    critic = cls(gamma=0.9, random_state=0).fit(model, policy, deterministic=False)
    assert_allclose(pickle.loads(pickle.dumps(critic)).predict([0, 1, 2]), V, atol=0.15)
    assert_allclose(
        critic.fit(rollout(policy, model, n_episodes=20_000)).predict([0, 1, 2]), V, atol=0.15
    )
    with pytest.raises(ValueError, match="an environment and a policy, or on Episodes alone"):
        critic.fit(model)


@pytest.mark.parametrize("cls", CRITICS)
def test_a_critic_finds_a_regulators_value_through_its_time_limit(cls):
    class Controller:
        def predict(self, x):
            return -0.3 * x

    plant = LQR([[1]], [[1]], max_episode_steps=3)
    critic = cls(gamma=0.9, n_components=0, total_steps=30_000, random_state=0)
    assert critic.fit(plant, Controller()).predict([1.0]) == pytest.approx(-1.949911, abs=0.05)


def test_any_regressor_is_a_critic():
    critic = make_pipeline(PolynomialFeatures(), Ridge())
    plant = LQR([[1]], [[1]], max_action=3, max_episode_steps=10)
    npg = NPG(critic=critic, gamma=0.9, total_steps=100_000, random_state=0).fit(plant)
    npg = pickle.loads(pickle.dumps(npg.set_params(critic__ridge__alpha=2)))
    assert npg.coef_[0, 0] == pytest.approx(-0.588, abs=0.05)
    assert npg.critic_.predict([1.0]) - npg.critic_.predict([0.0]) == pytest.approx(-1.588, abs=0.1)
    with pytest.raises(ValueError, match="'critic' parameter.*regressor"):
        NPG(critic=PolynomialFeatures()).fit(plant)


@pytest.mark.parametrize("seed", range(5))
def test_lstd_is_steady_when_a_batch_holds_few_episodes(seed):
    """A pole that never falls earns 1 at every step, so its value is 1 / (1 - gamma)."""

    class Balancer:
        def predict(self, x):
            return (x @ [0.1, 0.5, 10, 2] > 0).astype(int)

    critic = LSTDCritic(total_steps=50_000, random_state=seed).fit("CartPole-v1", Balancer())
    assert critic.predict([0, 0, 0, 0]) == pytest.approx(100, abs=5)
