"""Small problems with known answers."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.special import ndtr

from sklpg import Simulator
from sklpg._experience import Batch, Environments, resolve
from sklpg._policies import Policy
from sklpg._spaces import Actions, Observations
from sklpg._training import Training
from sklpg.simulators import LQR


class MDP:
    """A tabular problem that starts in state 0. What a row of P lacks from 1 terminates."""

    def __init__(self, P, r, pi, gamma):
        self.P, self.r, self.pi, self.gamma = np.array(P), np.array(r, float), np.array(pi), gamma
        n = len(self.r)
        self.P_pi, self.r_pi = np.einsum("sa,sat->st", self.pi, self.P), (self.pi * self.r).sum(1)
        self.V = np.linalg.solve(np.eye(n) - gamma * self.P_pi, self.r_pi)
        self.Q = self.r + gamma * self.P @ self.V
        self.discounted_visits = np.linalg.solve(np.eye(n) - gamma * self.P_pi.T, np.eye(n)[0])
        self.visits = np.linalg.solve(np.eye(n) - self.P_pi.T, np.eye(n)[0])
        self.gradient = (self.discounted_visits[:, None] * self.pi * (self.Q.T - self.V).T).T

    def simulator(self):
        n, k = self.r.shape
        cumulative = self.P.cumsum(axis=2)

        def step(s, a, noise):
            following = (ndtr(noise) > cumulative[s, a]).sum(axis=1)
            return following % n, self.r[s, a], following == n

        return Simulator(
            Discrete(n),
            Discrete(k),
            initial=lambda noise: np.zeros(len(noise), int),
            step=step,
            n_step_noise=1,
            max_episode_steps=1000,
        )

    def policy(self, pi=None):
        n, k = self.r.shape
        logits = np.log(self.pi if pi is None else pi).T
        return make_policy(Discrete(n), Discrete(k), np.column_stack([logits, np.zeros(k)]))

    def sample(self, n_steps, pi=None, seed=0):
        """Whole episodes, of about ``n_steps`` in all."""
        with Environments(resolve(self.simulator()), n_envs=64) as sampler:
            actor = self.policy(pi).actor(noisy=True)
            batch = sampler.from_the_start(actor, n_steps, np.random.default_rng(seed))
        whole = batch.terminated[batch.ends]
        rows = np.repeat(whole, batch.lengths)
        columns = batch.obs, batch.actions, batch.rewards, batch.t, batch.terminated, batch.ends
        return Batch(*(column[rows] for column in columns), batch.final_obs[whole])


THREE_STATES = MDP(
    P=[
        [[0.5, 0.4, 0], [0, 0.2, 0.6]],
        [[0.7, 0, 0.2], [0, 0.3, 0.4]],
        [[0.3, 0.3, 0.2], [0.1, 0, 0.4]],
    ],
    r=[[1, 0], [3, 6], [-4, 0]],
    pi=[[0.4, 0.6], [0.7, 0.3], [0.5, 0.5]],
    gamma=0.9,
)
V = np.array([1.196645, 4.402826, -1.630442])
DELTA_Q = np.array([-3.211438, 3.141397, 2.302361])
EXACT_GRADIENT = np.array([-1.370257, 0.417739, 0.571013])
PER_STEP_GRADIENT = np.array([-0.369197, 0.132108, 0.184609])

HESSIAN = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]])
OPTIMUM = np.array([1, -1, 0.5])


def quadratic(theta):
    return -0.5 * np.einsum("...i,ij,...j", theta - OPTIMUM, HESSIAN, theta - OPTIMUM)


def action_one(vector):
    """The entries of a parameter vector of THREE_STATES for action 1 in each state."""
    return vector.reshape(2, 4)[1, :3]


def row_difference(vector):
    """Action 1's output minus action 0's, in each state of THREE_STATES."""
    difference = np.diff(vector.reshape(2, 4), axis=0)[0]
    return difference[:3] + difference[3]


def make_policy(observation_space, action_space, weights, log_std=()):
    """A policy on raw observations."""
    observations = Observations(observation_space)
    n, weights = observations.size, np.array(weights, float)
    actions, log_std = Actions(action_space), np.array(log_std, float)
    return Policy(observations, actions, None, np.zeros(n), np.ones(n), weights, log_std)


def bandit(probabilities, arms, rewards):
    """A softmax policy whose only live feature is the constant, and one-step episodes."""
    k = len(probabilities)
    policy = make_policy(Box(-1, 1, (1,)), Discrete(k), np.c_[np.zeros(k), np.log(probabilities)])
    return policy, one_step_episodes(np.eye(k)[arms], np.array(rewards, float)[arms])


def one_step_episodes(actions, rewards):
    n = len(rewards)
    yes = np.ones(n, bool)
    return Batch(np.zeros((n, 1)), actions, rewards, np.zeros(n, int), yes, yes, np.zeros((n, 1)))


def prepared(estimator, policy):
    """The estimator's learner, for single updates of ``policy`` at the start of its schedule."""
    training = Training(policy, policy, np.random.default_rng(0), [])
    return estimator._learner(
        estimator,
        training,
        SimpleNamespace(
            has_context=False, terminates=False, log=None, surveyed=None, typical_length=1
        ),
    )


def central_differences(function, x, h=1e-5):
    return np.array([(function(x + e) - function(x - e)) / (2 * h) for e in h * np.eye(len(x))])


class Regulator:
    """A double integrator whose states and actions are seen as ``scale * x + shift``."""

    def __init__(self, scale=1.0, shift=0.0, bound=10.0):
        self.scale, self.shift = scale, shift
        self.lqr = lqr = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_episode_steps=40)
        self.simulator = Simulator(
            lqr.observation_space,
            Box(shift - scale * bound, shift + scale * bound, (1,), np.float64),
            initial=lqr.initial,
            step=lambda x, u, noise: lqr.step(x, (u - shift) / scale, noise),
            observe=lambda x: scale * x + shift,
            max_episode_steps=lqr.max_episode_steps,
        )

    def cost_ratio(self, estimator):
        """The estimator's exact cost over that of the Riccati controller."""
        gain, shift = estimator.coef_, self.shift
        intercept = (estimator.intercept_ + shift * gain.sum(axis=1) - shift) / self.scale
        optimum = self.lqr.expected_return(self.lqr.optimal_gain())
        return self.lqr.expected_return(gain, intercept) / optimum


class Toy(gym.Env):
    """Random observations for ``length`` steps, and ``reward(obs, action)``."""

    def __init__(
        self, observation_space=None, action_space=None, reward=None, length=5, terminates=True
    ):
        self.observation_space = (
            Box(-1, 1, (2,)) if observation_space is None else observation_space
        )
        self.action_space = Box(-1, 1, (1,)) if action_space is None else action_space
        self.reward, self.length, self.terminates = reward, length, terminates
        self.n_steps, self.closed = 0, False
        self.plain = self.observation_space == Box(-1, 1, self.observation_space.shape or ())

    def observe(self):
        space = self.observation_space
        if self.plain:  # Box.sample would take most of the suite's time
            self.obs = (2 * space.np_random.random(space.shape) - 1).astype(space.dtype)
        else:
            self.obs = space.sample()
        return self.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t, self.n_steps = self.t + 1, self.n_steps + 1
        reward, over = self.reward(self.obs, action) if self.reward else 0.0, self.t == self.length
        return self.observe(), reward, over and self.terminates, over and not self.terminates, {}

    def close(self):
        self.closed = True


class Clock(gym.Env):
    """Shows its step and its episode's seed. The seed's parity picks the episode's length."""

    observation_space, action_space = Box(0, np.inf, (2,), np.float64), Discrete(2)

    def __init__(self, lengths=(3, 3), terminates=False):
        self.lengths, self.terminates = lengths, terminates

    def reset(self, *, seed=None, options=None):
        self.t, self.seed = 0, self.seed + 1 if seed is None else seed
        return np.array([0.0, self.seed]), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.lengths[self.seed % 2]
        obs = np.array([self.t, self.seed], float)
        return obs, 1.0, over and self.terminates, over and not self.terminates, {}


class Counted(gym.Wrapper):
    """Counts its steps, and is interrupted at the step ``fails_at``."""

    n, fails_at = 0, None

    def step(self, action):
        if self.n == self.fails_at:
            raise KeyboardInterrupt
        self.n += 1
        return super().step(action)
