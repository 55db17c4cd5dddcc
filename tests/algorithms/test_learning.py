"""Every estimator learns. Their docstrings show it too."""

import gymnasium as gym
import numpy as np
import pytest
from problems import Regulator
from scipy.special import ndtr
from sklearn.tree import DecisionTreeRegressor

import sklpg
from sklpg import (
    ARS,
    DPG,
    NAC,
    NPG,
    PGPE,
    PPO,
    REINFORCE,
    REPS,
    RWR,
    SARSA,
    TRPO,
    ActorCritic,
    GuidedPolicySearch,
    ImportanceSampledPG,
    OffPAC,
    PoWER,
)


def estimators(*without):
    return [cls for name, cls in sklpg.all_estimators() if name not in without]


@pytest.mark.slow
@pytest.mark.parametrize("cls", estimators("DPG", "GuidedPolicySearch", "SARSA", "SVG"))
def test_cartpole(cls):
    assert cls(random_state=0).fit("CartPole-v1").score("CartPole-v1") >= 475


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        REINFORCE(form="gpomdp", baseline="optimal"),
        REINFORCE(form="episodic", baseline="optimal"),
        PPO(objective="penalty"),
        REPS(form="step"),
        RWR(form="step"),
        RWR(form="variational"),
        ActorCritic(form="compatible"),
        ActorCritic(form="online"),
        NAC(form="incremental"),
        ImportanceSampledPG(optimizer="lbfgs"),
        NPG(critic="lstd"),
        NPG(critic="td"),
        NPG(critic=DecisionTreeRegressor(min_samples_leaf=50)),
    ],
    ids=repr,
)
def test_variants_learn(estimator):
    estimator.set_params(random_state=0, target_return=400).fit("CartPole-v1")
    assert estimator.score("CartPole-v1") >= 300


@pytest.mark.slow
@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_acrobot(cls):
    # One stuck episode costs 500, which moves a mean of 20 by more than the margin.
    fitted = cls(random_state=0).fit("Acrobot-v1")
    assert sklpg.evaluate(fitted, sklpg.simulators.Acrobot(), n_episodes=500).mean >= -100


@pytest.mark.parametrize("cls", [NPG, TRPO, PPO, pytest.param(REINFORCE, marks=pytest.mark.slow)])
def test_pendulum(cls):
    fitted = cls(features="rbf", target_return=-180, random_state=0).fit("Pendulum-v1")
    assert fitted.score("Pendulum-v1") >= -200


@pytest.mark.parametrize("units", [(1000, 1000, 10), (1000, 1000, float("inf"))])
@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_regulator(cls, units):
    regulator = Regulator(*units)
    fitted = cls(total_steps=100_000, random_state=0).fit(regulator.simulator)
    assert regulator.cost_ratio(fitted) <= 1.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls", estimators("NPG", "TRPO", "PPO", "REINFORCE", "ENAC", "OffPAC", "SARSA")
)
def test_the_others_come_near_the_regulators_optimum(cls):
    regulator = Regulator(1000, 1000)
    budget = {} if cls is GuidedPolicySearch else {"total_steps": 300_000}  # less than most get
    fitted = cls(random_state=0, **budget).fit(regulator.simulator)
    assert regulator.cost_ratio(fitted) <= 1.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        PoWER(form="step"),
        ActorCritic(form="average_reward"),
        DPG(solver="td"),
        DPG(solver="td", natural=False),
        DPG(natural=False),
        GuidedPolicySearch(form="importance"),
        OffPAC(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:.*still rising")
def test_variants_learn_a_regulator(estimator):
    # Doing nothing costs three times the optimum here, and the right gain is -0.54.
    plant = sklpg.simulators.LQR([[0.9]], [[1]], noise_std=0.3, max_action=2, max_episode_steps=30)
    estimator.set_params(total_steps=200_000, random_state=0).fit(plant)
    optimum = plant.expected_return(plant.optimal_gain())
    assert plant.expected_return(estimator.coef_, estimator.intercept_) / optimum < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("cls", [ARS, PGPE])
@pytest.mark.parametrize(
    "name, features, threshold",
    [("MountainCarContinuous-v0", "linear", 90), ("MountainCar-v0", "rbf", -110)],
)
def test_sparse_rewards(cls, name, features, threshold):
    assert cls(features=features, random_state=0).fit(name).score(name) >= threshold


def frozen_lake():
    """The same lake as a simulator, from Gymnasium's table of transitions."""
    lake = gym.make("FrozenLake-v1").unwrapped
    table = np.array([[(lake.P[s][a] * 3)[:3] for a in range(4)] for s in range(16)])

    def step(states, actions, noise):
        slip = (3 * ndtr(noise[:, 0])).astype(int)
        _, states, rewards, terminated = table[states, actions, slip].T
        return states.astype(int), rewards, terminated > 0

    return sklpg.Simulator(
        lake.observation_space,
        lake.action_space,
        initial=lambda noise: np.zeros(len(noise), int),
        step=step,
        n_step_noise=1,
        max_episode_steps=100,
    )


@pytest.mark.slow
@pytest.mark.parametrize("cls", [SARSA, OffPAC])
@pytest.mark.filterwarnings("ignore:.*still rising")
def test_frozen_lake(cls):
    fitted = cls(random_state=0).fit(frozen_lake())
    assert sklpg.evaluate(fitted, "FrozenLake-v1", n_episodes=500).mean >= 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls, name, threshold",
    [(SARSA, "MountainCar-v0", -120), (GuidedPolicySearch, "Pendulum-v1", -250)],
)
def test_with_rbf_features(cls, name, threshold):
    assert cls(features="rbf", random_state=0).fit(name).score(name) >= threshold
