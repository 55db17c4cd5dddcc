"""The tasks of the two races, each with its target and the outside test of a policy."""

import random
from functools import cache

import gymnasium as gym
import numpy as np
from common import THRESHOLDS

N_EPISODES, WAVE = 20, 5
# No episode returns more, so the test may stop as soon as the threshold is out of reach.
CEILINGS = {
    "CartPole-v1": 500,
    "Acrobot-v1": -55,
    "Pendulum-v1": 0,
    "MountainCarContinuous-v0": 100,
    "MountainCar-v0": -80,
    "InvertedPendulum-v5": 1000,
    "InvertedDoublePendulum-v5": 9400,
    "LunarLander-v3": 330,
    "Swimmer-v5": 380,
    "Hopper-v5": 4000,
}
CAPS = {"LunarLander-v3": 50, "Swimmer-v5": 45, "Hopper-v5": 90}  # seconds, or else 30
N_DRAWN, SEED_OF_THE_DRAW = 12, 0


class GymnasiumTrack:
    """One of Gymnasium's standard tasks. Its policies have no memory, and act on batches."""

    seeds = range(7000, 7005)  # no setting was tuned on these
    memory = None

    def __init__(self, name):
        self.name, self.threshold, self.cap = name, THRESHOLDS[name], CAPS.get(name, 30)
        self.envs = [self.make() for _ in range(WAVE)]

    def make(self):
        return gym.make(self.name)

    def passes(self, predict):
        total = 0.0
        for done in range(0, N_EPISODES, WAVE):
            lanes = [(env, env.reset(seed=2**31 + done + i)[0]) for i, env in enumerate(self.envs)]
            while lanes:
                actions, running = predict(np.array([obs for _, obs in lanes])), []
                for (env, _), action in zip(lanes, actions):
                    obs, reward, terminated, truncated, _ = env.step(action)
                    total += reward
                    if not (terminated or truncated):
                        running.append((env, obs))
                lanes = running
            best = total + (N_EPISODES - done - WAVE) * CEILINGS[self.name]
            if best < N_EPISODES * self.threshold:
                return False
        return True


class CorpusTrack:
    """A task of the corpus. A policy passes if it solves the task on its fixed episodes."""

    seeds, cap, memory = range(7000, 7003), 60, "auto"

    def __init__(self, name):
        import corpus

        self.name, self.entry = name, corpus.entries()[name]
        self.make, self.reference = self.entry.make_env, corpus.reference_of(name)
        self.threshold, self.env = self.reference.threshold, self.make()

    def passes(self, predict):
        controller = predict if hasattr(predict, "reset") else _WithoutMemory(predict)
        total, least = 0.0, self.entry.n_episodes * self.threshold
        for seed in self.entry.fixed_seeds:
            total += self.entry.returns(self.env, controller, [seed])[0]
            if self.reference.best < 0 and total < least:  # costs can only add up
                return False
        return total >= least


class _WithoutMemory:
    def __init__(self, predict):
        self.predict = predict

    def reset(self):
        pass

    def __call__(self, obs):
        return self.predict(obs)


def drawn_from_the_corpus():
    """Return the names of the tasks of its race, which were drawn before any of them was raced."""
    import corpus

    return sorted(random.Random(SEED_OF_THE_DRAW).sample(sorted(corpus.entries()), N_DRAWN))


@cache
def track_of(name):
    return GymnasiumTrack(name) if name in THRESHOLDS else CorpusTrack(name)
