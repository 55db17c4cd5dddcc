"""The two ways to run lanes: whole episodes, and an endless stream."""

from typing import Any

import numpy as np

from .._policies import Actor
from .._utils import Array
from .batch import Batch, Outcome
from .interface import Budget, OutOfBudget
from .lanes import Lanes, Step


def run_episodes(
    lanes: Lanes, actor: Actor, seeds: Array, budget: Budget, record: bool, gamma: float
) -> Outcome:
    """Run an episode for each seed in lockstep, and drop lanes as they finish."""
    n = len(seeds)
    act = actor.start(n, np.random.default_rng([int(seeds[0]), 1]))
    obs, running = lanes.reset(seeds), np.arange(n)
    outcome = Outcome(np.zeros(n), np.zeros(n, int), np.zeros(n), np.zeros(n, bool), np.zeros(n))
    total, discounted = np.zeros(n), np.zeros(n)
    final_obs, terminal = np.empty((n, obs.shape[1])), outcome.terminated
    steps, first_obs = [], obs
    while len(running):
        outputs = act(obs, running)
        next_obs, rewards, terminated, done = lanes.step(outputs, budget)
        total += rewards
        if gamma != 1:
            discounted += gamma ** (lanes.clock - 1) * rewards
        if record:
            steps.append((running, obs, outputs, rewards))
        obs = next_obs
        if np.count_nonzero(done):
            ended, stay = running[done], ~done
            outcome.returns[ended], outcome.lengths[ended] = total[done], lanes.clock
            outcome.discounted[ended] = (total if gamma == 1 else discounted)[done]
            final_obs[ended], terminal[ended] = obs[done], terminated[done]
            outcome.last_rewards[ended] = rewards[done]
            running, obs = running[stay], obs[stay]
            total, discounted = total[stay], discounted[stay]
            lanes.keep(stay)
    if record:
        episode, obs, outputs, rewards = map(np.concatenate, zip(*steps))
        order, stops = np.argsort(episode, kind="stable"), np.cumsum(outcome.lengths)
        ends, terminated = np.zeros((2, len(order)), bool)
        ends[stops - 1], terminated[stops - 1] = True, terminal
        t = np.arange(len(order)) - np.repeat(stops - outcome.lengths, outcome.lengths)
        actions = lanes.actions.taken(outputs[order])
        outcome.batch = Batch(obs[order], actions, rewards[order], t, terminated, ends, final_obs)
    outcome.contexts = np.where(first_obs == final_obs, first_obs, np.nan)
    outcome.notes = [getattr(act, "note", lambda: None)()]
    outcome.hit_default_limit = lanes.hit_default_limit
    return outcome


class Stream:
    """Lanes that start a new episode whenever one ends."""

    def __init__(self, lanes: Lanes, seeds: Array, stagger: bool) -> None:
        n = len(seeds)
        self.lanes, self.obs = lanes, lanes.reset(seeds)
        self._totals, self._whole = np.zeros(n), np.ones(n, bool)
        self.notes: dict[str, Any] = {}  # what a learner keeps for as long as these episodes last
        self._returns: list[float] = []
        self._lengths: list[int] = []
        if stagger and lanes.independent and n > 1:
            # Lanes that began together would show each batch one phase of the episode only.
            lanes.cut_at(-(-lanes.horizon * np.arange(1, n + 1) // n))
            self._whole[:-1] = False

    @property
    def t(self) -> Array:
        """The number of each lane's next step in its episode; -1 if that step only resets."""
        return self.lanes.clock - self.lanes.started

    def step(self, outputs: Array, budget: Budget) -> Step:
        lanes = self.lanes
        self.obs, rewards, terminated, done = result = lanes.step(outputs, budget)
        self._totals += rewards
        if np.count_nonzero(done):
            counted = done & (self._whole | (lanes.due > lanes.clock))
            self._returns += self._totals[counted].tolist()
            self._lengths += self.t[counted].tolist()
            self._totals[done], self._whole[done] = 0.0, True
            self.obs = self.obs.copy()
            self.obs[done] = lanes.restart(done)
        return result

    def finished(self) -> Outcome:
        """The whole episodes that have ended since the last call."""
        outcome = Outcome(np.array(self._returns), np.array(self._lengths, int))
        outcome.hit_default_limit = self.lanes.hit_default_limit
        self._returns, self._lengths = [], []
        return outcome

    def collect(self, actor: Actor, n_steps: int, budget: Budget, seed: int) -> Outcome:
        """Take ``n_steps`` in each lane."""
        n = len(self.obs)
        act, everyone = actor.start(n, np.random.default_rng(seed)), np.arange(n)
        first_t, steps, resets = self.t, [], []
        for k in range(n_steps):
            obs, resetting = self.obs, self.lanes.resetting
            outputs = act(obs, everyone)
            try:
                steps.append((obs, outputs, *self.step(outputs, budget)))
            except OutOfBudget:
                if not steps:
                    raise
                n_steps = k  # time is up, but the steps so far still count
                break
            if resetting is not None:
                resets.append((k, resetting))

        # From time-major to a lane after another.
        obs, outputs, next_obs, rewards, terminated, done = (
            np.array(column).swapaxes(0, 1) for column in zip(*steps)
        )
        real = np.ones((n, n_steps), bool)
        for k, resetting in resets:
            real[resetting, k] = False
        clock = np.arange(n_steps)
        started = np.empty((n, n_steps), int)
        started[:, 0] = -first_t
        started[:, 1:] = np.where(done[:, :-1], clock[1:] + ~real[:, 1:], -first_t[:, None])
        t = clock - np.maximum.accumulate(started, axis=1)
        done[:, -1] = True
        outcome = self.finished()
        outcome.batch = Batch(
            obs[real],
            self.lanes.actions.taken(outputs[real]),
            rewards[real],
            t[real],
            terminated[real],
            done[real],
            next_obs[done & real],
        )
        return outcome
