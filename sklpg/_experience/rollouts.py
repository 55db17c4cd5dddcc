"""The two ways to run lanes: whole episodes, and an endless stream."""

from typing import Any

import numpy as np

from .._policies import Act, Actor
from .._utils import Array
from .batch import Batch, Outcome, join
from .interface import Budget, OutOfBudget
from .lanes import Lanes, Step


def run_episodes(
    lanes: Lanes, actor: Actor, seeds: Array, budget: Budget, record: bool, gamma: float
) -> Outcome:
    """Run an episode for each seed in lockstep, and drop lanes as they finish."""
    n = len(seeds)
    act = actor.start(n, np.random.default_rng([int(seeds[0]), 1]))
    obs, running = lanes.reset(seeds), np.arange(n)
    lanes.run_by(actor)
    if lanes.is_plain:
        return _finish(_run_alone(lanes, act, obs, budget, record, gamma), act, lanes)
    outcome = Outcome(np.zeros(n), np.zeros(n, int), np.zeros(n), np.zeros(n, bool), np.zeros(n))
    total, discounted = np.zeros(n), np.zeros(n)
    final_obs, terminal = np.empty((n, obs.shape[1])), outcome.terminated
    steps, first_obs, read = [], obs, []
    if lanes.extras.costs:
        outcome.costs, outcome.discounted_costs = np.full(n, np.nan), np.zeros(n)
    while len(running):
        outputs = act(obs, running)
        next_obs, rewards, terminated, done = lanes.step(outputs, budget)
        total += rewards
        if gamma != 1:
            discounted += gamma ** (lanes.clock - 1) * rewards
        if lanes.costs is not None:
            _add_costs(outcome, running, lanes.costs, gamma ** (lanes.clock - 1))
        if record:
            steps.append((running, obs, outputs, rewards))
            read.append((lanes.costs, lanes.masks))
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
        outcome.batch.costs, outcome.batch.masks = (
            np.concatenate(x)[order] if all(map(np.ndim, x)) else None for x in zip(*read)
        )
    outcome.contexts = np.where(first_obs == final_obs, first_obs, np.nan)
    return _finish(outcome, act, lanes)


def _run_alone(
    lanes: Lanes, act: Act, obs: Array, budget: Budget, record: bool, gamma: float
) -> Outcome:
    batch, done = lanes.run_alone(act, obs, lanes.horizon, budget)
    if not done:
        raise OutOfBudget
    returns = batch.rewards.cumsum()[-1:]  # in the order in which lanes add them
    discounted = returns if gamma == 1 else (gamma**batch.t * batch.rewards).cumsum()[-1:]
    ends = batch.terminated[-1:], batch.rewards[-1:]
    outcome = Outcome(returns, np.array([len(batch)]), discounted, *ends)
    if batch.costs is not None:
        outcome.costs = lanes.costs
        outcome.discounted_costs = np.nansum(gamma**batch.t * batch.costs, keepdims=True)
    outcome.contexts = np.where(obs == batch.final_obs, obs, np.nan)
    outcome.batch = batch if record else None
    return outcome


def _finish(outcome: Outcome, act: Act, lanes: Lanes) -> Outcome:
    outcome.notes = [getattr(act, "note", lambda: None)()]
    outcome.hit_default_limit = lanes.hit_default_limit
    return outcome


def _add_costs(outcome: Outcome, rows: Array, costs: Array, discount: float) -> None:
    """A sum stays NaN only while no step has had a cost."""
    before = outcome.costs[rows]
    outcome.costs[rows] = np.where(np.isnan(total := before + costs), np.fmax(before, costs), total)
    outcome.discounted_costs[rows] += discount * costs


class Stream:
    """Lanes that start a new episode whenever one ends."""

    def __init__(self, lanes: Lanes, seeds: Array, stagger: bool) -> None:
        n = len(seeds)
        self.lanes, self.obs = lanes, lanes.reset(seeds)
        self._totals, self._whole = np.zeros(n), np.ones(n, bool)
        self.notes: dict[str, Any] = {}  # what a learner keeps for as long as these episodes last
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._spent, self._costs = np.zeros(n), list[float]()
        if stagger and lanes.independent and n > 1:
            # Lanes that began together would show each batch one phase of the episode only.
            lanes.cut_at(-(-lanes.horizon * np.arange(1, n + 1) // n))
            self._whole[:-1] = False

    @property
    def t(self) -> Array:
        """The number of each lane's next step in its episode; -1 if that step only resets."""
        return self.lanes.clock - self.lanes.started

    def step(self, outputs: Array, budget: Budget) -> Step:
        self.obs, rewards, _, done = result = self.lanes.step(outputs, budget)
        self._count(rewards, done)
        return result

    def _count(self, rewards: Array, done: Array) -> None:
        lanes = self.lanes
        self._totals += rewards
        if lanes.costs is not None:
            self._spent += lanes.costs
        if np.count_nonzero(done):
            counted = done & (self._whole | (lanes.due > lanes.clock))
            self._returns += self._totals[counted].tolist()
            self._lengths += self.t[counted].tolist()
            if lanes.costs is not None:
                self._costs += self._spent[counted].tolist()
                self._spent[done] = 0.0
            self._totals[done], self._whole[done] = 0.0, True
            self.obs = self.obs.copy()
            self.obs[done] = lanes.restart(done)

    def finished(self) -> Outcome:
        """The whole episodes that have ended since the last call."""
        outcome = Outcome(np.array(self._returns), np.array(self._lengths, int))
        outcome.hit_default_limit = self.lanes.hit_default_limit
        outcome.costs = np.array(self._costs) if self.lanes.extras.costs else None
        self._returns, self._lengths, self._costs = [], [], []
        return outcome

    def collect(self, actor: Actor, n_steps: int, budget: Budget, seed: int) -> Outcome:
        """Take ``n_steps`` in each lane."""
        n = len(self.obs)
        act, everyone = actor.start(n, np.random.default_rng(seed)), np.arange(n)
        self.lanes.run_by(actor)
        if self.lanes.is_plain:
            return self._collect_alone(act, n_steps, budget)
        first_t, steps, resets, read = self.t, [], [], []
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
            if self.lanes.reads_info:
                read.append((self.lanes.costs, self.lanes.masks))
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
        for name, column in zip(("costs", "masks"), zip(*read)):
            if column[0] is not None:
                setattr(outcome.batch, name, np.swapaxes(column, 0, 1)[real])
        return outcome

    def _collect_alone(self, act: Act, n_steps: int, budget: Budget) -> Outcome:
        parts: list[Batch] = []
        while n_steps:
            try:
                batch, done = self.lanes.run_alone(act, self.obs, n_steps, budget)
            except OutOfBudget:
                if not parts:
                    raise
                break
            parts.append(batch)
            self.obs, n_steps = batch.final_obs, n_steps - len(batch)
            self._count(batch.rewards.cumsum()[-1:], np.array([done]))
        outcome = self.finished()
        outcome.batch = join(parts)
        return outcome
