"""The stopwatch and the judge of a race to a threshold. Both sides get the same ones."""

import warnings
from time import perf_counter
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from common import THRESHOLDS

import sklpg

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


def median_seconds(results):
    return float(np.median([result.seconds for result in results]))


def median_steps(results):
    return float(np.median([result.steps for result in results]))


def summary(results):
    """Median seconds and steps, and the seeds solved if any failed."""
    solved, steps = sum(r.solved for r in results), median_steps(results)
    seconds = f"{median_seconds(results):.3g} s"
    text = (
        "over " * (2 * solved <= len(results)) + f"{seconds}, {steps / 1000:,.{int(steps < 1e4)}f}k"
    )
    return text if solved == len(results) else f"{text} ({solved}/{len(results)})"


class Race:
    """Times training, and stops its clock to try the policy on unseen episodes."""

    def __init__(self, task, cap, first_look=0.0, growth=1.2, beaten=(np.inf, np.inf)):
        """A run also ends once it is past both the seconds and the steps in ``beaten``."""
        self.beaten = beaten
        self.task, self.cap, self.next_look, self.growth = task, cap, first_look, growth
        self.envs = [gym.make(task) for _ in range(WAVE)]
        self.result = None
        self.started = perf_counter()

    def is_over(self, predict, steps):
        """Call it after each update. It judges whenever the clock has grown by ``growth``."""
        seconds = perf_counter() - self.started
        if seconds > self.cap:
            self.result = Result(self.cap, steps, False)
        elif seconds > self.beaten[0] and steps > self.beaten[1]:
            self.result = Result(seconds, steps, False)
        elif seconds >= self.next_look:
            self.next_look = self.growth * seconds
            if self.passes(predict):
                self.result = Result(seconds, steps, True)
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


def race_ours(name, settings, task, seed, cap, instance=False, first_look=0.0, growth=1.2):
    estimator = getattr(sklpg, name)(random_state=seed).set_params(**settings)
    race = Race(task, cap, first_look, growth)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(
            gym.make(task) if instance else task,
            callback=lambda fitting: race.is_over(fitting.predict, fitting.n_steps_),
        )
    if race.result is None:  # the best checkpoint gets a look as well
        race.next_look = 0.0
        race.is_over(estimator.predict, estimator.n_steps_)
    return race.finish(estimator.n_steps_)
