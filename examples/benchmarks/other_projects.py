"""AutoPolicy on other projects' environments, against a controller by hand and the default PPO.

It needs the benchmark extra, and:
pip install gym-electric-motor highway-env or-gym-inventory pcgym popgym
"""

import warnings
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
from common import report
from joblib import Parallel, delayed

from sklpg import AutoPolicy, Controller

STEPS, SEED = 20_000, 100


def motor():
    import gym_electric_motor as gem

    return gym.wrappers.TimeLimit(gem.make("Cont-CC-PermExDc-v0", visualization=()), 200)


def reactor():
    from pcgym import make_env

    settings = {"model": "cstr", "N": 60, "tsim": 26, "x0": np.array([0.8, 330, 0.85])}
    settings["SP"] = {"Ca": [0.85] * 20 + [0.9] * 20 + [0.87] * 20}
    settings["o_space"] = {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])}
    settings["a_space"] = {"low": np.array([295]), "high": np.array([302])}
    return make_env(settings | {"r_scale": {"Ca": 1e3}, "normalise_a": True, "normalise_o": True})


def blind_pole():
    from popgym.envs.position_only_cartpole import PositionOnlyCartPoleHard

    return PositionOnlyCartPoleHard()


def lane():
    import highway_env  # noqa: F401

    return gym.make("lane-keeping-v0")


def lane_error(obs):
    offset, heading = (obs["state"] - obs["reference_state"])[:2, 0]
    return -offset / 5 - heading


def supply_chain():
    from or_gym_inventory import InvManagementBacklogEnv

    return InvManagementBacklogEnv()


class PID:
    def __init__(self, error, gains, space):
        self.error, self.gains, self.space = error, gains, space

    def reset(self):
        self.total, self.last = 0.0, None

    def __call__(self, obs):
        error = self.error(obs)
        change = 0.0 if self.last is None else error - self.last
        self.total, self.last = self.total + error, error
        output = self.gains[0] * (error + self.gains[1] * self.total + self.gains[2] * change)
        if isinstance(self.space, gym.spaces.Discrete):
            return int(output > 0)
        return np.clip([output], self.space.low, self.space.high)


class BaseStock:
    """Each stage tops its stock and open orders up to a share of its lead time's demand."""

    def __init__(self, shares, env):
        self.delays, self.space = env.lead_time, env.action_space
        self.levels = np.multiply(shares, env.dist_param["mu"] * (self.delays + 1))

    def reset(self):
        self.orders = []

    def __call__(self, obs):
        on_the_way = [sum(x[i] for x in self.orders[-n:]) for i, n in enumerate(self.delays)]
        missing = self.levels - obs[: len(self.levels)] - on_the_way
        self.orders.append(np.clip(missing, 0, self.space.high).astype(int))
        return self.orders[-1]


def pids(error, env):
    grid = product([0.3, 1, 3, 10], [0, 0.1], [0, 10])
    return [PID(error, gains, env.action_space) for gains in grid]


def base_stocks(env):
    grid = product([0.6, 0.8, 1, 1.2], repeat=2)
    return [BaseStock([retailer, others, others], env) for retailer, others in grid]


# Each has its controllers by hand. A PID is given the error that it acts on.
TASKS = {
    "gym-electric-motor, current control": (motor, partial(pids, lambda x: x[1][0] - x[0][2])),
    "pcgym, stirred tank": (reactor, partial(pids, lambda x: 3 * x[0] - x[2])),
    "POPGym, CartPole without speeds": (blind_pole, partial(pids, lambda x: x[1] + 0.02 * x[0])),
    "highway-env, lane keeping": (lane, partial(pids, lane_error)),
    "or-gym-inventory, a supply chain": (supply_chain, base_stocks),
}


def mean_return(env, act, seeds=range(2**30, 2**30 + 20)):
    total = 0.0
    for seed in seeds:
        getattr(act, "reset", lambda: None)()
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, done = total + float(reward), terminated or truncated
    return total / len(seeds)


def by_hand(make, controllers):
    """The best of a small grid, whose steps are not counted."""
    env = make()
    return mean_return(env, max(controllers(env), key=lambda x: mean_return(env, x, range(2))))


def ppo(make, controllers):
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    env = gym.wrappers.FlattenObservation(make())
    model = PPO("MlpPolicy", env, seed=SEED, device="cpu").learn(STEPS)
    return mean_return(env, lambda obs: model.predict(obs, deterministic=True)[0])


def ours(make, controllers):
    auto = AutoPolicy(total_steps=STEPS, memory="auto", random_state=SEED).fit(make())
    return mean_return(make(), Controller(auto))


def quietly(entry, task):
    warnings.simplefilter("ignore")
    return entry(*task)


if __name__ == "__main__":
    jobs = [delayed(quietly)(x, task) for task in TASKS.values() for x in (by_hand, ppo, ours)]
    results = np.reshape(Parallel(-1, batch_size=1)(jobs), (-1, 3))
    rows = [[name, *(f"{x:.4g}" for x in row)] for name, row in zip(TASKS, results)]
    report("other_projects", ["Task", "By hand", "SB3 PPO", "AutoPolicy"], rows, save=False)
