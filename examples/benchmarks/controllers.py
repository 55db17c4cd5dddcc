"""Memory, a control law of the user's own, a limit and masks, each on one plain instance.

To save time CMAES gets Reactor's simulator, which makes no difference to its rule.
"""

import warnings

import cma
import gymnasium as gym
import numpy as np
from common import report
from joblib import Parallel, delayed
from plants import HIDDEN, Reactor, Servo

from sklpg import CMAES, NPG, FunctionPolicy, evaluate

SEEDS = range(100, 105)
TAXI = next(name for name in gym.registry if name.startswith("Taxi"))


def hidden(plant, cls, seed, **params):
    return plant.return_of(cls(memory="pid", random_state=seed, **params).fit(plant.as_env()))


def own_gains(steps, seed):
    plant, policy = Servo(), FunctionPolicy(lambda gains, terms: [gains @ terms], Servo.rough[0])
    cmaes = CMAES(policy=policy, memory="pid", total_steps=steps, random_state=seed)
    return plant.mean_return(plant.pid([cmaes.fit(plant.as_env()).theta_]))


def peer_gains(steps, seed):
    """With the same first spread, and one episode that a generation shares."""
    plant, rng = Servo(), np.random.default_rng(seed)
    search = cma.CMAEvolutionStrategy(np.ones(3), 0.5, {"seed": seed, "verbose": -9})
    for _ in range(steps // plant.horizon // search.popsize):
        factors, episode = search.ask(), rng.integers(2**30)
        search.tell(
            factors, [-plant.mean_return(plant.pid(x * plant.rough), 1, episode) for x in factors]
        )
    return plant.mean_return(plant.pid(search.mean * plant.rough))


def blind(cls, seed, **params):
    space = gym.spaces.Box(-5, 5, (2,))
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)
    return cls(memory="pid", random_state=seed, **params).fit(env).score(env)


def reactor(cls, seed):
    fitted = cls(cost_limit=0.5, random_state=seed).fit(
        Reactor() if cls is CMAES else Reactor().as_env()
    )
    result = evaluate(fitted, Reactor(), n_episodes=1000)
    return result.mean, result.costs.mean()


def taxi(seed):
    fitted = NPG(mask_actions=True, random_state=seed).fit(gym.make(TAXI))
    return evaluate(fitted, TAXI, n_episodes=300).mean


CASES = [
    *[
        (f"Servo from `rough`, {cls.__name__}, 20,000 steps", hidden, Servo(), cls)
        + ({"initial_policy": Servo.rough, "total_steps": 20_000},)
        for cls in (NPG, CMAES)
    ],
    *[
        (
            f"{plant.__name__} (reference {plant().reference_return:.3g}), "
            f"{cls.__name__}, 100,000 steps",
            hidden,
            plant(),
            cls,
            {"total_steps": 100_000},
        )
        for plant in HIDDEN
        for cls in (NPG, CMAES)
    ],
    *[
        (f"Servo's three gains, {name}, {steps:,} steps", function, steps, {})
        for steps in (20_000, 100_000)
        for name, function in (("`FunctionPolicy`", own_gains), ("`cma`", peer_gains))
    ],
    ("CartPole without its speeds, NPG", blind, NPG, {}),
    ("CartPole without its speeds, CMAES, to its target", blind, CMAES, {"target_return": 490}),
    *[(f"Reactor, `cost_limit=0.5`, {cls.__name__}", reactor, cls, {}) for cls in (NPG, CMAES)],
    ("Taxi, `mask_actions=True`, NPG", taxi, {}),
]


def quietly(function, *args, **params):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.ravel(function(*args, **params))


def row(name, function, *args):
    *args, params = args
    results = Parallel(-1)(delayed(quietly)(function, *args, seed, **params) for seed in SEEDS)
    each = [f"{x[0]:.4g}" + "".join(f" ({cost:.2f})" for cost in x[1:]) for x in results]
    return [name, f"{np.median([x[0] for x in results]):.4g}", ", ".join(each)]


if __name__ == "__main__":
    report(
        "controllers",
        ["Task", "Median return", "Each seed (and its cost)"],
        [row(*x) for x in CASES],
    )
