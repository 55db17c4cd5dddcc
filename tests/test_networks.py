"""The ensemble of networks, and the gradients that pass through it."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from problems import Counted
from sklearn.preprocessing import PolynomialFeatures

from sklpg import SVG, AutoPolicy, Simulator, evaluate, rollout
from sklpg._auto import training
from sklpg._experience import Budget
from sklpg._maths.network import Network, Trainer
from sklpg._models import networks
from sklpg._models.simulator import learned_of
from sklpg._models.steps import Steps
from sklpg._pathwise import SmoothPolicy, Windows, critic_for, placed_on, windows
from sklpg._predictor import policy_of
from sklpg.features import FourierFeatures
from sklpg.simulators import LearnedSimulator, Pendulum
from sklpg.simulators._simulator import scenarios_of


def has_networks(simulator):
    return isinstance(learned_of(simulator).dynamics.moves, networks.Networks)


def dial():
    """An angle that the action turns. It pays to point up, and ends at a high speed."""

    def step(x, action, noise):
        speed = 0.8 * x[:, 1] + 0.1 * action[:, 0] + 0.02 * np.sin(x[:, 0])
        angle = x[:, 0] + speed
        return np.column_stack([angle, speed]), 1.1 + np.cos(angle), np.abs(speed) > 0.3

    return Simulator(
        Box(-np.inf, np.inf, (3,), float),
        Box(-1, 1, (1,), float),
        initial=lambda noise: noise * [2, 0.02],
        step=step,
        observe=lambda x: np.column_stack([np.cos(x[:, 0]), np.sin(x[:, 0]), x[:, 1]]),
        n_initial_noise=2,
        n_step_noise=0,
        max_episode_steps=50,
    )


def model_of(plant, n_episodes):
    rng, (low, high) = np.random.default_rng(0), (plant.action_space.low, plant.action_space.high)
    logs = rollout(lambda obs: rng.uniform(low, high), plant, n_episodes=n_episodes, random_state=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sklpg._models.selection._WORTH_THE_GRADIENTS", 100)
        patch.setattr(networks, "_MOST_UPDATES", 800)
        return LearnedSimulator(memory="auto", random_state=0).fit(logs), logs


@pytest.fixture(scope="module")
def fitted():
    return model_of(dial(), 40)


def test_a_network_learns_in_any_units_and_keeps_its_function_when_they_change():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (500, 2))
    y = 1e4 + 1e-2 * np.sin(x[:, :1]) * x[:, 1:]
    x = 1e6 + x * [1e-3, 1e3]
    trainer = Trainer(network := Network.drawn(2, x, y, rng))
    inputs, targets = trainer.standard(x, y)
    for i, rows in enumerate(rng.integers(500, size=(600, 2, 64))):
        trainer.step(inputs[rows], targets[rows], 0.02 * (1 - i / 600))
    assert np.abs(network(x)[0] - y).mean() < 0.03 * y.std()
    moved = network.in_units_of(x[:7], y[:7])
    assert_allclose(moved(x)[0] - 1e4, network(x)[0] - 1e4, atol=1e-6)


def test_the_networks_predict_and_disagree_more_away_from_their_data(fitted):
    model, logs = fitted
    assert has_networks(model) and model.score(logs) > 0.98
    dynamics, near = learned_of(model).dynamics, learned_of(model).visited[:200]
    doubts = [dynamics.doubt(x, np.zeros((200, 1))).mean() for x in (near, near + [0, 0, 2])]
    assert doubts[1] > 5 * doubts[0]
    assert pickle.loads(pickle.dumps(model)).score(logs) == model.score(logs)


@short_fits
@pytest.mark.parametrize("features", ["linear", FourierFeatures(8), PolynomialFeatures(2)])
def test_the_gradient_of_the_windows_is_that_of_their_return(fitted, features, monkeypatch):
    monkeypatch.setattr(windows, "_LONGEST_GRADIENT", 1e9)
    monkeypatch.setattr(windows, "LAMBDA", 1.0)
    rng = np.random.default_rng(0)
    model = scenarios_of(fitted[0])(96, 50, rng, Budget())
    model.dynamics = deepcopy(model.dynamics)
    model.dynamics.paid_range = np.array([[-np.inf], [np.inf]])
    start = SVG(features=features, total_steps=2000, random_state=0).fit(fitted[0])
    policy = SmoothPolicy(placed_on(policy_of(start), model.logged, rng))
    critic, weights = critic_for(model, None, rng), 0.03 * rng.normal(size=policy.weights.shape)

    def run(shift):
        policy.weights = weights + shift
        return Windows(policy, model, critic, np.random.default_rng(1))

    shifts = 2e-3 * np.eye(weights.size).reshape(-1, *weights.shape)
    slopes = [(run(x).returns[0] - run(-x).returns[0]).mean() / 4e-3 for x in shifts]
    assert_allclose(run(0).gradient().ravel(), slopes, atol=0.01 * np.abs(slopes).max())
    actions = policy.act(model.logged, np.zeros(1))[0]
    assert_allclose(actions, policy.policy.actor().outputs(model.logged).clip(-1, 1), atol=1e-5)


@short_fits
@pytest.mark.slow
def test_a_fit_on_networks_keeps_to_its_budget_and_goes_on_after_a_pickle(monkeypatch):
    monkeypatch.setattr("sklpg._models.selection._WORTH_THE_GRADIENTS", 100)
    monkeypatch.setattr("sklpg._models.learned.FEWEST_STEPS", 100)
    monkeypatch.setattr("sklpg._auto.on_model._SHORTEST_ROUND", 50)
    monkeypatch.setattr(networks, "_MOST_UPDATES", 150)
    monkeypatch.setattr(training, "_STEPS_IN_WINDOWS", 20_000)
    env = Counted(dial().as_env())
    auto = AutoPolicy(total_steps=600, warm_start=True, random_state=0).fit(env)
    assert env.n == auto.n_steps_ == auto.episodes_.lengths.sum() == 600
    assert has_networks(auto._record.model)
    twin = pickle.loads(pickle.dumps(auto))
    for each in auto, twin:
        each.set_params(total_steps=120).fit(dial().as_env())
    assert_array_equal(auto.predict(np.eye(3)), twin.predict(np.eye(3)))
    assert evaluate(auto, dial()).mean > evaluate(lambda obs: [0], dial()).mean + 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(2))
def test_svg_swings_a_pendulum_up_on_the_networks(seed):
    model = model_of(Pendulum(), 20)[0]
    svg = SVG(features=FourierFeatures(128), total_steps=900_000, random_state=seed).fit(model)
    assert evaluate(svg, Pendulum(), n_episodes=100).mean > -250


def test_a_network_forgets_an_input_that_had_hardly_varied():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 50, 2))
    moved = Network.drawn(1, x * [1, 1e-30], y, rng).in_units_of(x, y)
    assert np.abs(moved(x)[0]).max() < 2


def test_the_networks_keep_the_plants_noise():
    plant, move = dial(), dial().step
    plant.step = lambda x, action, noise: move(x + noise * [0, 0.025], action, noise)
    plant.n_step_noise = 1
    model = model_of(plant, 40)[0]
    noise = np.random.default_rng(0).normal(size=(500, 3))
    following = model.step(np.tile([1.0, 0, 0], (500, 1)), np.zeros((500, 1)), noise)[0]
    assert has_networks(model) and 0.015 < following[:, 2].std() < 0.025


def test_the_reward_network_learns_what_earns_a_rare_reward_and_not_where_it_was_seen():
    rng = np.random.default_rng(0)

    def steps(n_episodes):
        """The first component earns it. The others hardly move within an episode."""
        places = rng.normal(size=(n_episodes, 5)).repeat(2000 // n_episodes, axis=0)
        obs = places + rng.normal(size=(2000, 5)) * [0.1, 0.01, 0.01, 0.01, 0.01]
        paid, never = 1.0 * (np.abs(obs[:, :1]) < 0.4), np.zeros(2000, bool)
        return Steps(obs, rng.normal(size=(2000, 1)), obs, paid, never, ~never, None, None)

    seen, unseen = steps(20), steps(2000)
    payoffs = networks.Payoffs.of(seen, np.zeros(1), None, 1500, rng, Budget())
    guesses = payoffs.with_tape(unseen.obs, unseen.actions)[0][:, :1]
    assert np.mean((guesses > 0.5) == unseen.paid) > 0.9
