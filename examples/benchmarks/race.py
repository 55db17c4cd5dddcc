"""The stopwatch of a peer in a race."""

from itertools import count
from time import perf_counter
from typing import NamedTuple

import numpy as np

from sklpg._experience import Results
from sklpg._judge import Candidate, Judge

MOST_CONFIRMING = 200  # episodes, after which our own fits give up on a policy too


class Result(NamedTuple):
    seconds: float
    steps: int  # without those of the confirmation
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
    getattr(act, "reset", tuple)()
    obs, total = env.reset(seed=seed)[0], 0.0
    for steps in count(1):
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        total += reward
        if terminated or truncated:
            return total, steps


def confirm(track, predict, seen=()):
    """The seconds of the episodes that our own judge asks for. ``seen`` are those of training."""
    env, played, seconds = track.make(), [], 0.0
    judge = Judge(track.threshold, None, lambda: tuple(np.transpose([*seen, *played])))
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

    ``seen()`` gives the return and the length of each training episode so far, in order. The run
    fails at the track's cap, or once it is behind the `Result` ``to_beat`` in seconds and in steps.
    """

    def __init__(self, track, to_beat, seen=tuple):
        self.track, self.to_beat, self.next_look = track, to_beat, to_beat.seconds / 300
        self.result, self.seen = None, seen
        self.started = perf_counter()

    def is_over(self, predict, steps):
        """Call it after each update. The test is off the clock, and comes as that grows by 30%."""
        seconds = perf_counter() - self.started
        is_beaten = seconds > self.to_beat.seconds and steps > self.to_beat.steps
        if seconds > self.track.cap or is_beaten:
            self.result = Result(self.track.cap, steps, False)
        elif seconds >= self.next_look:
            self.next_look = 1.3 * seconds
            if self.track.passes(predict):
                confirming = confirm(self.track, predict, self.seen())
                self.result = Result(seconds + confirming, steps, True, confirming)
            self.started = perf_counter() - seconds
        return self.result is not None

    def finish(self, steps):
        """The result. A learner that has used up its budget has failed."""
        return self.result or Result(self.track.cap, steps, False)
