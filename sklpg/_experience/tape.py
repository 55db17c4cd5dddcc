"""Recording every step as lanes take it, so that an exception loses none."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .._utils import Array
from .batch import Batch
from .extras import costs_if_any
from .interface import Budget
from .results import NO_SEED, Results

MOST_STEPS = 100_000  # that are kept. Of older episodes, only the results are.

_RETURN, _COST, _LENGTH, _CHECKSUM, _LAST_REWARD, _TERMINATED, _WHOLE, _SEED = range(8)


class Steps(NamedTuple):
    """A row for each step. Observations come before any memory."""

    episodes: Array
    obs: Array
    outputs: Array
    rewards: Array
    following: Array
    costs: Any
    masks: Any

    def select(self, rows: Array) -> "Steps":
        """A copy of some rows."""
        return Steps._make(x if x is None else x[rows] for x in self)


class Recording(NamedTuple):
    results: Results
    batch: Batch | None  # the steps of the latest episodes, with outputs as their actions


class Tape:
    """Collects what the lanes of a task do, whoever runs them, until it is taken off."""

    def __init__(self) -> None:
        self.budget = Budget()  # that of the fit which has last opened the task
        self.from_workers: list[Recording] = []
        self._clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets an empty tape, and sends back what it has recorded."""
        return Tape, ()

    def _clear(self) -> None:
        self._table, self._starts, self._n_episodes = np.zeros((64, 8)), list[Array](), 0
        self._steps, self._n_kept = deque[Steps](), 0

    def begin(self, obs: Array, seeds: Any = NO_SEED) -> Array:
        """Number the episodes that start with these observations."""
        episodes = self._n_episodes + np.arange(len(obs))
        self._n_episodes += len(obs)
        if self._n_episodes > len(self._table):
            self._table = np.pad(self._table, ((0, self._n_episodes), (0, 0)))
        self._table[episodes, _SEED] = seeds
        self._starts.append(obs.copy())
        return episodes

    def add(self, steps: Steps) -> None:
        costs = 0 * steps.rewards if steps.costs is None else steps.costs
        costs = np.where(np.isnan(costs), 0, costs)
        sums = np.array([steps.rewards, costs, np.ones(len(costs)), steps.obs.sum(axis=1)]).T
        np.add.at(self._table[:, :_LAST_REWARD], steps.episodes, sums)
        self._steps.append(steps)
        self._n_kept += len(costs)
        while self._n_kept - len(self._steps[0].rewards) >= MOST_STEPS:
            self._n_kept -= len(self._steps.popleft().rewards)

    def end(self, episodes: Array, last_rewards: Array, terminated: Array) -> None:
        """Mark these episodes as whole."""
        columns = np.column_stack([last_rewards, terminated, np.ones(len(episodes))])
        self._table[episodes, _LAST_REWARD:_SEED] = columns

    def take(self) -> list[Recording]:
        """Empty the tape. Episodes that are still running count as cut short."""
        taken, self.from_workers = self.from_workers, []
        if self._steps:
            returns, costs, lengths, checksums, last, terminated, whole, seeds = self._table[
                : self._n_episodes
            ].T
            results = Results(
                *(seeds.astype(int), returns, costs, lengths.astype(int), whole > 0),
                *(terminated > 0, last, checksums, np.concatenate(self._starts)),
            )
            taken.append(Recording(results[lengths > 0], self._batch(results)))
        self._clear()
        return taken

    def _batch(self, results: Results) -> Batch | None:
        steps = Steps._make(
            np.concatenate(column) if all(x is not None for x in column) else None
            for column in zip(*self._steps)
        )
        is_complete = np.bincount(steps.episodes, minlength=len(results)) == results.lengths
        order = np.argsort(steps.episodes, kind="stable")
        if not len(order := order[is_complete[steps.episodes[order]]]):
            return None
        episodes, obs, outputs, rewards, following, costs, masks = steps.select(order)
        ends = np.diff(episodes, append=-1) != 0
        t = np.arange(len(order)) - episodes.searchsorted(episodes)
        terminated = ends & results.terminated[episodes]
        batch = Batch(obs, outputs, rewards, t, terminated, ends, following[ends])
        batch.costs, batch.masks = costs_if_any(costs), masks
        return batch
