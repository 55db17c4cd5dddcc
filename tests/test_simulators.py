from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.envs.registration import WrapperSpec
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp

from sklpg import NPG, Simulator, evaluate, make_envs
from sklpg._experience import resolve
from sklpg.simulators import LQR

# The ranges reach past every speed limit, wall and terminal boundary.
CASES = [
    ("CartPole-v1", {}, [-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    ("CartPole-v1", {"sutton_barto_reward": True}, [-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    ("Acrobot-v1", {}, [-np.pi, -np.pi, -12.5, -28], [np.pi, np.pi, 12.5, 28]),
    ("Pendulum-v1", {}, [-9, -8], [9, 8]),
    ("Pendulum-v1", {"g": 3.0}, [-9, -8], [9, 8]),
    ("MountainCar-v0", {}, [-1.2, -0.07], [0.6, 0.07]),
    ("MountainCar-v0", {"goal_velocity": 0.03}, [-1.2, -0.07], [0.6, 0.07]),
    ("MountainCarContinuous-v0", {}, [-1.2, -0.07], [0.6, 0.07]),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.03}, [-1.2, -0.07], [0.6, 0.07]),
]


def model_of(env, **kwargs):
    return make_envs(env, 1, **kwargs)[0].source.simulator


@pytest.mark.parametrize("name, kwargs, low, high", CASES)
def test_steps_equal_gymnasium(name, kwargs, low, high):
    env, model = gym.make(name, **kwargs), model_of(name, **kwargs)
    assert (model.observation_space, model.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert model.max_episode_steps == env.spec.max_episode_steps
    rng = np.random.default_rng(0)
    states = rng.uniform(low, high, (2000, len(low)))
    states = np.where(rng.random(states.shape) < 0.1, rng.choice([low, high], len(states)), states)
    env.action_space.seed(0)
    actions = np.array([env.action_space.sample() for _ in states])
    if actions.ndim == 2:
        actions *= 1.5
    expected = []
    for state, action in zip(states, actions):
        env.reset()
        env.unwrapped.state = state.copy()
        expected.append(env.step(action)[:3])
    obs, rewards, terminated = map(np.array, zip(*expected))
    following, our_rewards, our_terminated = model.step(states, actions, np.empty((2000, 0)))
    assert_allclose(model.observe(following), obs, rtol=1e-6, atol=1e-6)
    assert_allclose(our_rewards, rewards, rtol=1e-6, atol=1e-6)
    assert (our_terminated == terminated).all()
    assert terminated.any() or name == "Pendulum-v1"


@pytest.mark.parametrize("name", sorted({case[0] for case in CASES}))
def test_episodes_start_and_run_as_in_gymnasium(name):
    env, model = gym.make(name), model_of(name)
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(5000)])
    noise = np.random.default_rng(0).normal(size=(50_000, model.n_initial_noise))
    for a, b in zip(model.observe(model.initial(noise)).T, theirs.T):
        assert ks_2samp(a.astype(np.float32), b, method="asymp").pvalue > 1e-3
    ours = model.as_env()
    ours.reset(seed=0)
    ours.unwrapped.state = np.array(env.unwrapped.state, float)
    env.action_space.seed(0)
    done = False
    while not done:
        action = env.action_space.sample()
        a, b = ours.step(action), env.step(action)
        assert_allclose(a[0], b[0], atol=1e-5)
        assert a[2:4] == b[2:4]
        ours.unwrapped.state = np.array(env.unwrapped.state, float)  # chaos would grow rounding
        done = b[2] or b[3]


def test_only_what_is_modelled_gets_a_simulator():
    spec = gym.spec("CartPole-v1")
    wrapper = WrapperSpec("Stats", "gymnasium.wrappers:RecordEpisodeStatistics", {})
    assert model_of(spec) is not None
    assert model_of("CartPole-v1", max_episode_steps=7).max_episode_steps == 7
    assert model_of("CartPole-v1", render_mode="rgb_array") is None
    assert model_of(replace(spec, additional_wrappers=(wrapper,))) is None
    assert model_of(replace(spec, entry_point="problems:Toy")) is None
    assert resolve(gym.make("CartPole-v1"))[0].source.simulator is None


@pytest.mark.parametrize("use_simulator", [True, False])
@short_fits
def test_fit_may_use_the_simulator_and_score_never_does(use_simulator, monkeypatch):
    cls, calls = type(gym.make("Pendulum-v1").unwrapped), []
    step = cls.step
    monkeypatch.setattr(cls, "step", lambda self, u: calls.append(1) or step(self, u))
    npg = NPG(total_steps=2000, use_simulator=use_simulator).fit("Pendulum-v1")
    assert len(calls) == (12 if use_simulator else npg.n_steps_)  # those that check the stand-in
    calls.clear()
    npg.score("Pendulum-v1")
    assert len(calls) == 20 * 200


def test_lqr_has_its_known_solution():
    lqr = LQR([[1]], [[1]], max_episode_steps=300)
    assert lqr.optimal_gain(gamma=0.9)[0, 0] == pytest.approx(-0.588403, abs=1e-6)
    assert lqr.expected_return([[-0.3]]) == pytest.approx(-1.09 / 0.51)


def test_lqr_returns_match_its_simulation():
    lqr = LQR([[1, 0.2], [0, 1]], [[0], [0.2]], R=0.5, noise_std=[0.1, 0.3], max_episode_steps=20)

    gain = lqr.optimal_gain()

    class Controller:
        def predict(self, x):
            return gain @ x + 0.3

    low, high = evaluate(Controller(), lqr, n_episodes=500).confidence_interval
    assert low < lqr.expected_return(gain, 0.3) < high
    with pytest.raises(ValueError, match="B must have shape"):
        LQR(np.eye(2), [[1, 1]])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_as_env_passes_gymnasiums_checker():
    check_env(LQR([[1]], [[1]], noise_std=0.1, max_action=1).as_env().unwrapped)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"step": None}, "step must be a function"),
        ({"step": lambda x, u, noise: (x, x, False)}, r"rewards of shape"),
        ({"initial": lambda noise: noise[0]}, "a state for each"),
        ({"observe": lambda x: x[:, 0]}, "must give .* observations"),
    ],
)
def test_a_faulty_simulator_is_named(changes, message):
    functions = {"initial": np.sin, "step": lambda x, u, noise: (x, u, False)} | changes
    with pytest.raises(ValueError, match=message):
        NPG().fit(Simulator(Box(-1, 1, (2,)), Box(-1, 1, (1,)), **functions))
