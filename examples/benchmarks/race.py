"""The stopwatch of a peer in the race, and the outside test that every policy has to pass."""

from itertools import count
from time import perf_counter
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from common import THRESHOLDS

from sklpg._experience import Results
from sklpg._judge import Candidate, Judge

MOST_CONFIRMING = 200  # episodes, after which our own fits give up on a policy too
N_EPISODES, WAVE = 20, 5
# No episode returns more, so the judge may stop as soon as the threshold is out of reach.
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


class Result(NamedTuple):
    seconds: float
    steps: int
    solved: bool
    confirming: float = 0.0  # the seconds, among those, that the confirmation took


def median_seconds(results):
    return float(np.median([result.seconds for result in results]))


def median_steps(results):
    return float(np.median([result.steps for result in results]))


def summary(results):
    """Median seconds and steps, and the seeds solved if any failed."""
    solved, steps = sum(r.solved for r in results), median_steps(results)
    seconds = f"{median_seconds(results):.3g} s"
    amount = f"{steps:.0f} steps" if steps < 1000 else f"{steps / 1000:,.{int(steps < 1e4)}f}k"
    text = "over " * (2 * solved <= len(results)) + f"{seconds}, {amount}"
    return text if solved == len(results) else f"{text} ({solved:.0f}/{len(results)})"


def episode(env, act, seed=None):
    """Its return and its length."""
    obs, total = env.reset(seed=seed)[0], 0.0
    for steps in count(1):
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        total += reward
        if terminated or truncated:
            return total, steps


def confirm(task, predict, seen=()):
    """The seconds of the episodes that our own judge asks for. ``seen`` are those of training."""
    env, played, seconds = gym.make(task), [], 0.0
    judge = Judge(THRESHOLDS[task], None, lambda: tuple(np.transpose([*seen, *played])))
    candidate = Candidate(None)
    while len(played) < MOST_CONFIRMING and judge.verdict(candidate) == "undecided":
        began = perf_counter()
        played.append(episode(env, predict, 2**30 + len(played)))
        seconds += perf_counter() - began
        (returns, lengths), index = np.transpose(played), np.arange(len(played))
        flags = index >= 0, index < 0
        candidate.results = Results(
            index,
            returns,
            0 * returns,
            lengths,
            *flags,
            0 * returns,
            index,
            np.empty((len(index), 0)),
        )
    return seconds


class Race:
    """Times a peer's training until its policy passes the test, and adds one confirmation.

    ``seen()`` gives the return and the length of each training episode so far, in order.
    """

    def __init__(self, task, cap, seen=tuple):
        self.task, self.cap, self.next_look = task, cap, cap / 300
        self.envs = [gym.make(task) for _ in range(WAVE)]
        self.result, self.seen = None, seen
        self.started = perf_counter()

    def is_over(self, predict, steps):
        """Call it after each update. The test is off the clock, and comes as that grows by 30%."""
        seconds = perf_counter() - self.started
        if seconds > self.cap:
            self.result = Result(self.cap, steps, False)
        elif seconds >= self.next_look:
            self.next_look = 1.3 * seconds
            if self.passes(predict):
                confirming = confirm(self.task, predict, self.seen())
                self.result = Result(seconds + confirming, steps, True, confirming)
            self.started = perf_counter() - seconds
        return self.result is not None

    def finish(self, steps):
        """The result. A learner that has used up its budget has failed."""
        return self.result or Result(self.cap, steps, False)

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
            best = total + (N_EPISODES - done - WAVE) * CEILINGS[self.task]
            if best < N_EPISODES * THRESHOLDS[self.task]:
                return False
        return True
