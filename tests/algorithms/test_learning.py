"""Every estimator learns with its defaults. The benchmarks repeat this on ten seeds."""

import pytest
from problems import Regulator

import sklpg
from sklpg import NPG, PPO, REINFORCE, TRPO

ALL = [cls for _, cls in sklpg.all_estimators()]


@pytest.mark.parametrize("cls", ALL)
def test_cartpole(cls):
    assert cls(random_state=0).fit("CartPole-v1").score("CartPole-v1") >= 475


@pytest.mark.parametrize(
    "estimator",
    [
        REINFORCE(form="gpomdp", baseline="optimal"),
        REINFORCE(form="episodic", baseline="optimal"),
        PPO(objective="penalty"),
    ],
    ids=repr,
)
def test_variants_learn(estimator):
    estimator.set_params(random_state=0, target_return=400).fit("CartPole-v1")
    assert estimator.score("CartPole-v1") >= 300


@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_acrobot(cls):
    assert cls(random_state=0).fit("Acrobot-v1").score("Acrobot-v1") >= -100


@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_pendulum(cls):
    assert cls(features="rbf", random_state=0).fit("Pendulum-v1").score("Pendulum-v1") >= -200


@pytest.mark.parametrize("units", [(1, 0, 10), (1000, 1000, 10), (1000, 1000, float("inf"))])
@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_regulator(cls, units):
    regulator = Regulator(*units)
    assert regulator.cost_ratio(cls(random_state=0).fit(regulator.simulator)) <= 1.05
