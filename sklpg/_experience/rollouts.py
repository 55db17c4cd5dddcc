"""The two ways to run lanes: whole episodes, and an endless stream."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from .._policies import Act, Actor
from .._utils import Array
from .batch import Batch, Outcome, join
from .interface import Budget, OutOfBudget
from .lanes import Lanes, Step
from .open_end import DEFAULT_EPISODE_STEPS


def run_episodes(
    lanes: Lanes, actor: Actor, seeds: Array, budget: Budget, record: bool, gamma: float
) -> Outcome:
    """Run an episode for each seed in lockstep, and drop lanes as they finish."""
    act = actor.start(len(seeds), np.random.default_rng([int(seeds[0]), 1]))
    obs = lanes.reset(seeds)
    lanes.run_by(actor)
    run = (_Alone if lanes.is_plain else _Lockstep)(lanes, act, obs, budget, record, gamma)
    run.until(DEFAULT_EPISODE_STEPS if lanes.open_end else lanes.limit)
    outcome = run.outcome()
    if len(run.running):
        run.until(lanes.open_end.credible)
        # Waiting for an end that may never come is left to one lane, where that saves steps.
        is_scouting = len(run.running) > 1 and not lanes.width
        if is_scouting:
            run.keep(run.running == run.running[0])
        run.until(lanes.limit)
        if is_scouting and not lanes.is_endless:
            return run_episodes(lanes, actor, seeds, budget, record, gamma)
        outcome = outcome if lanes.is_endless else run.outcome()
    outcome.hit_default_limit = lanes.is_endless
    return outcome


class _Run(ABC):
    """Episodes that have begun, and can be taken further in stages."""

    def __init__(
        self, lanes: Lanes, act: Act, obs: Array, budget: Budget, record: bool, gamma: float
    ) -> None:
        self.lanes, self.act, self.budget, self.record = lanes, act, budget, record
        self.gamma, self.first_obs, self.obs = gamma, obs, obs
        self.running, self.steps = np.arange(len(obs)), list[Any]()

    @abstractmethod
    def until(self, clock: int) -> None:
        """Go on to this step, or to the end of the episodes."""

    @abstractmethod
    def _so_far(self) -> tuple[Outcome, Array]:
        """The outcome, and the last observations."""

    def keep(self, stay: Array) -> None:
        self.running, self.obs = self.running[stay], self.obs[stay]
        self.lanes.keep(stay)

    def outcome(self) -> Outcome:
        """As if the episodes that are still running were cut now. Later steps leave it as it is."""
        outcome, final_obs = self._so_far()
        outcome.contexts = np.where(self.first_obs == final_obs, self.first_obs, np.nan)
        outcome.notes = [getattr(self.act, "note", lambda: None)()]
        return deepcopy(outcome) if len(self.running) else outcome


class _Lockstep(_Run):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        n, self.final_obs = len(self.obs), np.empty(self.obs.shape)
        self.ended = Outcome(
            np.zeros(n), np.zeros(n, int), np.zeros(n), np.zeros(n, bool), np.zeros(n)
        )
        if self.lanes.extras.costs:
            self.ended.costs, self.ended.discounted_costs = np.full(n, np.nan), np.zeros(n)
        self.total, self.discounted, self.read = np.zeros(n), np.zeros(n), list[Any]()

    def until(self, clock: int) -> None:
        lanes, gamma, outcome = self.lanes, self.gamma, self.ended
        while len(running := self.running) and lanes.clock < clock:
            obs, outputs = self.obs, self.act(self.obs, running)
            self.obs, rewards, terminated, done = lanes.step(outputs, self.budget)
            self.total += rewards
            if gamma != 1:
                self.discounted += gamma ** (lanes.clock - 1) * rewards
            if lanes.costs is not None:
                _add_costs(outcome, running, lanes.costs, gamma ** (lanes.clock - 1))
            if self.record:
                self.steps.append((running, obs, outputs, rewards))
                self.read.append((lanes.costs, lanes.masks))
            if np.count_nonzero(done) or lanes.clock == clock:
                outcome.returns[running], outcome.lengths[running] = self.total, lanes.clock
                outcome.discounted[running] = self.total if gamma == 1 else self.discounted
                self.final_obs[running], outcome.terminated[running] = self.obs, terminated
                outcome.last_rewards[running] = rewards
                self.keep(~done)

    def keep(self, stay: Array) -> None:
        self.total, self.discounted = self.total[stay], self.discounted[stay]
        super().keep(stay)

    def _so_far(self) -> tuple[Outcome, Array]:
        outcome, final_obs = self.ended, self.final_obs
        if self.record:
            episode, obs, outputs, rewards = map(np.concatenate, zip(*self.steps))
            order, stops = np.argsort(episode, kind="stable"), np.cumsum(outcome.lengths)
            ends, terminated = np.zeros((2, len(order)), bool)
            ends[stops - 1], terminated[stops - 1] = True, outcome.terminated
            t = np.arange(len(order)) - np.repeat(stops - outcome.lengths, outcome.lengths)
            actions = self.lanes.actions.taken(outputs[order])
            batch = Batch(obs[order], actions, rewards[order], t, terminated, ends, final_obs)
            batch.costs, batch.masks = (
                np.concatenate(x)[order] if all(map(np.ndim, x)) else None for x in zip(*self.read)
            )
            outcome.batch = batch
        return outcome, final_obs


class _Alone(_Run):
    def until(self, clock: int) -> None:
        lanes = self.lanes
        if not (len(self.running) and lanes.clock < clock):
            return
        batch, done = lanes.run_alone(self.act, self.obs, clock - lanes.clock, self.budget)
        if not done and lanes.clock < clock:
            raise OutOfBudget
        self.steps.append(batch)
        self.obs, self.running = batch.final_obs, self.running[: 1 - done]

    def _so_far(self) -> tuple[Outcome, Array]:
        batch, gamma = join(self.steps), self.gamma
        batch = replace(batch, ends=batch.t == batch.t[-1], final_obs=self.obs)
        returns = batch.rewards.cumsum()[-1:]  # in the order in which lanes add them
        discounted = returns if gamma == 1 else (gamma**batch.t * batch.rewards).cumsum()[-1:]
        ends = batch.terminated[-1:], batch.rewards[-1:]
        outcome = Outcome(returns, np.array([len(batch)]), discounted, *ends)
        if (costs := batch.costs) is not None:
            outcome.costs = np.array([np.nan if np.isnan(costs).all() else np.nansum(costs)])
            outcome.discounted_costs = np.nansum(gamma**batch.t * costs, keepdims=True)
        outcome.batch = batch if self.record else None
        return outcome, self.obs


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
            lanes.cut_at(np.append(-(-lanes.horizon * np.arange(1, n) // n), lanes.limit))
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
            counted &= self.t <= lanes.limit  # not one that has run on in vain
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
