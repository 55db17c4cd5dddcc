"""Two methods that MushroomRL also has, in a race to within 10% of a regulator's optimum."""

from time import perf_counter

import numpy as np
from common import report
from joblib import Parallel, delayed
from mushroom_rl.algorithms import policy_search
from mushroom_rl.approximators import Regressor
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.distributions import GaussianDiagonalDistribution
from mushroom_rl.policy import DeterministicPolicy, DiagonalGaussianPolicy
from mushroom_rl.utils.optimizers import AdaptiveOptimizer
from mushroom_rl.utils.spaces import Box
from race import Result, median_seconds, median_steps, summary

import sklpg
from sklpg.simulators import LQR

METHODS = {"REINFORCE": "REINFORCE", "PGPE": "PGPE"}
STEP_SIZES = 0.01, 0.1, 0.5  # the peer has no tuned settings, so it gets the best of these
PLANT = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=40)


def is_solved(gain, intercept=0.0):
    optimum = PLANT.expected_return(PLANT.optimal_gain())
    return PLANT.expected_return(gain, intercept) >= 1.1 * optimum


class Plant(Environment):
    def __init__(self):
        super().__init__(MDPInfo(Box(-np.inf, np.inf, (2,)), Box(-10, 10, (1,)), 0.99, 40, 0.2))
        self.rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002

    def reset(self, state=None):
        self.x = self.rng.standard_normal(2)
        return self.x

    def step(self, action):
        u = np.clip(action, -10, 10)
        reward, self.x = -(self.x @ self.x + u @ u), PLANT.A @ self.x + PLANT.B @ u
        return self.x, reward, False, {}


def race_peer(name, step_size, seed, cap):
    np.random.seed(seed)  # noqa: NPY002 (the peer draws from the global state)
    env, cls = Plant(), getattr(policy_search, METHODS[name])
    linear = Regressor(LinearApproximator, input_shape=(2,), output_shape=(1,))
    search = GaussianDiagonalDistribution(np.zeros(2), np.full(2, 0.5))
    if name in ("PGPE", "REPS"):
        step = step_size if name == "REPS" else AdaptiveOptimizer(step_size)
        agent = cls(env.info, search, DeterministicPolicy(linear), step)
    else:
        policy = DiagonalGaussianPolicy(linear, np.ones(1))
        agent = cls(env.info, policy, AdaptiveOptimizer(step_size))
    core, seconds, steps = Core(agent, env), 0.0, 0
    while seconds < cap:
        start = perf_counter()
        core.learn(n_episodes=25, n_episodes_per_fit=25, quiet=True)
        seconds, steps = seconds + perf_counter() - start, steps + 25 * 40
        gain = search.get_parameters()[:2] if name in ("PGPE", "REPS") else linear.get_weights()
        if is_solved(gain):
            return Result(seconds, steps, True)
    return Result(cap, steps, False)


def race_ours(name, seed, cap):
    estimator, looked, result = getattr(sklpg, name)(random_state=seed), [0.0], []

    def judge(fitting):
        now = perf_counter()
        if is_solved(fitting.coef_, fitting.intercept_):
            result.append(Result(now - start - looked[0], fitting.n_steps_, True))
        looked[0] += perf_counter() - now
        return bool(result)

    start = perf_counter()
    estimator.fit(PLANT, callback=judge)
    return result[0] if result else Result(cap, estimator.n_steps_, False)


def row(name, seeds=range(3000, 3009), cap=3):
    jobs = [delayed(race_peer)(name, size, seed, cap) for size in STEP_SIZES for seed in seeds]
    results = Parallel(2)(jobs + [delayed(race_ours)(name, seed, cap) for seed in seeds])
    *tries, ours = [results[i : i + len(seeds)] for i in range(0, len(results), len(seeds))]
    theirs = min(tries, key=median_seconds)
    ratios = (f"{f(ours) / f(theirs):.2f}" for f in (median_seconds, median_steps))
    return [name, summary(theirs), summary(ours), *ratios]


if __name__ == "__main__":
    header = ["Method", "MushroomRL", "sklpg", "Our seconds over theirs", "Our steps over theirs"]
    report("mushroom", header, [row(name) for name in METHODS])
