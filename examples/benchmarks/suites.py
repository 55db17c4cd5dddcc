"""The suites of tasks that `bench.py` runs. Each imports what it needs only when it is used."""

import os
from dataclasses import replace
from functools import partial
from itertools import count, islice

import corners
import gymnasium as gym
import numpy as np
import plants
from common import THRESHOLDS, cached
from generated import Plant
from loop_references import measured_reference
from loops import Process, ProcessEnv
from references import N_EPISODES, reference_of, threshold_for
from service import LONG, N_RUNS, lasts
from task import Reference, Task

from sklpg import Evaluation, Simulator, evaluate
from sklpg.wrappers import Perturb

GAITS = "Hopper-v5", "HalfCheetah-v5", "Swimmer-v5"
SUITE = ["cartpole-swingup", "pendulum-swingup", "reacher-easy", "ball_in_cup-catch", "cheetah-run"]
# The budgets that the tests and the manual give the plants of plants.py. The others get 4,000.
PLANT_STEPS = {"Office": 9000, "Servo": 3000, "Spring": 1000, "Docking": 20_000}


def is_harmed(returns, nothing):
    """Tell whether a policy is worse than doing nothing, by a paired 95% interval."""
    gains = returns[:200] - nothing[:200]
    high = Evaluation(gains, np.ones(len(gains), int)).confidence_interval[1]
    return bool(high < -1e-9 * abs(nothing.mean()))


def old_plant(seed, total_steps=2000):
    """Return the task of a plant of `generated.py`."""

    def returns(policy):
        episodes = Plant(seed).on_fixed_episodes(N_EPISODES)
        return evaluate(policy, episodes, n_episodes=N_EPISODES).returns

    def reference():
        known = reference_of(seed)
        return Reference(max(known.pid, known.lqr), float(known.nothing.mean()), known.threshold)

    def details(policy, returns):
        plant = Plant(seed)
        in_service = lasts(policy, plant, plant.horizon, plant.reward == "bounded")
        return {"harmed": is_harmed(returns, reference_of(seed).nothing), **in_service}

    def make_env():
        return Plant(seed).as_env()

    return Task(f"plant-{seed}", make_env, total_steps, returns, reference, details=details)


def new_plant(seed):
    """Return the task of a process of `loops.py`."""

    def returns(policy):
        process = Process(seed)
        scenarios = process.fixed_scenarios()
        episodes = process.on_scenarios(scenarios)
        return evaluate(policy, episodes, n_episodes=scenarios.first.shape[1]).returns

    def reference():
        best, nothing = (float(measured_reference(seed)[x].mean()) for x in ("returns", "nothing"))
        return Reference(
            best, nothing, threshold_for(best, nothing, Process(seed).reward == "bell")
        )

    def details(policy, returns):
        harmed = is_harmed(returns, measured_reference(seed)["nothing"])
        process, rng = Process(seed), np.random.default_rng([seed, 1])
        long = process.on_scenarios(process.scenarios(rng, N_RUNS, LONG * process.horizon))
        in_service = lasts(policy, long, process.horizon, process.scale * process.top)
        return {"harmed": harmed, "plant": repr(process), **in_service}

    make_env = partial(ProcessEnv, seed)
    return Task(f"process-{seed}", make_env, 10_000, returns, reference, details=details)


def with_a_pid(seeds):
    """Return the tasks of those plants whose observations are errors, for ``memory="pid"``."""
    plants = (x for x in map(Plant, seeds) if x.set_point != "apart" and not x.sees_state)
    return (replace(old_plant(x.seed), options={"memory": "pid"}) for x in plants)


def perturbed_plant(seed, ranges):
    """Return the task of a fit on `Perturb`, which is measured on the unchanged plant."""
    plain = old_plant(seed)

    def details(policy, returns):
        return plain.details(policy, returns) | {
            "stable": corners.policy_is_stable(seed, policy),
            "reference_stable": corners.reference_is_stable(seed),
            "cost_ratio": corners.cost_ratio(Plant(seed), returns.mean()),
        }

    def make_env():
        return Perturb(plain.make_env(), **ranges)

    return Task(plain.name, make_env, 20_000, plain.returns, plain.reference, details=details)


def perturbed(ranges):
    seeds = islice(filter(corners.qualifies, count(10_200)), 20)
    return (perturbed_plant(seed, ranges) for seed in seeds)


def on_its_own_episodes(plant, n_episodes=400):
    """Return a simulator of the very episodes that `plants.Plant.mean_return` runs."""
    rng = np.random.default_rng(2**40)
    first = rng.standard_normal((n_episodes, plant.n_starts))
    later = rng.standard_normal((plant.horizon, n_episodes, plant.n_noises))

    def initial(noise):
        lanes = np.arange(len(noise))
        return np.column_stack([plant.start(first[lanes]), lanes, 0 * lanes])

    def step(states, actions, noise):
        lanes, t = states[:, -2:].T.astype(int)
        new, *outcome = plant.move(states[:, :-2], actions, later[t, lanes])
        return np.column_stack([new, lanes, t + 1]), *outcome

    return Simulator(
        plant.observation_space,
        plant.action_space,
        initial=initial,
        step=step,
        observe=lambda states: plant.measure(states[:, :-2]),
        n_initial_noise=0,
        max_episode_steps=plant.horizon,
    )


def small_plant(cls):
    """Return the task of a plant of `plants.py`. A cost within 10% of its reference's solves it."""

    def evaluation(policy):
        return evaluate(policy, on_its_own_episodes(cls()), n_episodes=400)

    def reference():
        plant, space = cls(), cls.actions
        is_box = isinstance(space, gym.spaces.Box)
        rest = (space.low + space.high) / 2 if is_box else (space.n - 1) // 2
        nothing = plant.mean_return(lambda obs: np.array([rest] * len(obs)))
        best = float(plant.reference_return)
        return Reference(best, float(nothing), best - abs(best) / 10)

    options, details = {"memory": "auto"} if cls in plants.HIDDEN else {}, None
    if cls is plants.Reactor:
        options = {"cost_limit": 0.5}

        def details(policy, returns):
            # The cost, too, must be no more than a tenth over.
            cost = float(np.mean(evaluation(policy).costs))
            is_within = cost <= 1.1 * options["cost_limit"]
            solved = bool(is_within and returns.mean() >= reference().threshold)
            return {"mean_cost": cost, "solved": solved}

    return Task(
        cls.__name__,
        lambda: cls().as_env(),
        PLANT_STEPS.get(cls.__name__, 4000),
        lambda policy: evaluation(policy).returns,
        reference,
        options,
        details,
    )


class SuiteTask(gym.Env):
    """A task of the DeepMind Control Suite, from states. It needs ``pip install dm-control``.

    A step holds its action for two of the suite's own, as is usual.
    """

    def __init__(self, name):
        os.environ["MUJOCO_GL"] = "disable"
        from dm_control import suite

        self.inner = suite.load(*name.split("-"))
        limits, size = self.inner.action_spec(), len(self.flat(self.inner.reset()))
        self.action_space = gym.spaces.Box(limits.minimum, limits.maximum, limits.shape, float)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), float)

    @staticmethod
    def flat(moment):
        return np.concatenate([np.ravel(x) for x in moment.observation.values()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inner.task.random.seed(self.np_random.integers(2**32))
        return self.flat(self.inner.reset()), {}

    def step(self, action):
        moments = [self.inner.step(action) for _ in range(2)]
        reward = float(sum(x.reward for x in moments))
        return self.flat(moments[-1]), reward, False, moments[-1].last(), {}


def public_task(name, total_steps, reference=None, **options):
    """Return a task of Gymnasium or of the Control Suite, which is measured on 20 episodes."""
    make_env = partial(SuiteTask if name in SUITE else gym.make, name)

    def returns(policy):
        return evaluate(policy, make_env(), n_episodes=20, random_state=2**31).returns

    return Task(name, make_env, total_steps, returns, reference, options)


@cached
def return_at_random(name):
    """Return the mean return of random actions on 20 episodes."""
    env, total = gym.make(name), 0.0
    env.action_space.seed(0)
    for seed in range(20):
        env.reset(seed=seed)
        ends = [False]
        while not any(ends):
            _, reward, *ends, _ = env.step(env.action_space.sample())
            total += float(reward)
    return total / 20


def race_task(name):
    """Return a task of the race, whose fit is told the threshold, as it is in the race."""
    threshold = THRESHOLDS[name]

    def reference():
        # There is no reference controller, so the threshold stands for nine tenths of one's lead.
        nothing = return_at_random(name)
        return Reference(threshold + (threshold - nothing) / 9, nothing, threshold)

    return public_task(name, 4000, reference, target_return=threshold)


def from_the_corpus(part):
    import corpus

    return getattr(corpus, part)()


SMALL_PLANTS = [*plants.TUNING, *plants.HELD_OUT, *plants.HIDDEN, plants.Office, plants.Reactor]
# Each of these returns an iterable of tasks.
SUITES = {
    "corpus": partial(from_the_corpus, "tuning"),
    "corpus-aside": partial(from_the_corpus, "set_aside"),
    "old-tuning": partial(map, old_plant, range(100)),
    "old-fresh": partial(map, old_plant, range(10_100, 10_200)),
    "pid-tuning": partial(with_a_pid, range(100)),
    "pid-fresh": partial(with_a_pid, range(10_100, 10_200)),
    "new-tuning": partial(map, new_plant, range(100)),
    "new-fresh": partial(map, new_plant, range(50_000, 50_050)),
    "perturbed": partial(perturbed, corners.RANGES),
    "unperturbed": partial(perturbed, {}),
    "guard-plants": partial(map, small_plant, SMALL_PLANTS),
    "guard-race": partial(map, race_task, THRESHOLDS),
    "guard-gaits": partial(map, partial(public_task, total_steps=200_000), GAITS),
    "guard-suite": partial(map, partial(public_task, total_steps=12_500), SUITE),
}
