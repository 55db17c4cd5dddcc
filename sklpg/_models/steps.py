"""Logged transitions, in the form that models are fitted on."""

from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch, Log
from .._policies import Memory
from .._utils import Array


class Steps(NamedTuple):
    """A state begins with the observation."""

    states: Array
    actions: Array
    obs: Array  # the next
    paid: Array
    terminated: Array
    focus: Array  # whether a step is of the better episodes
    episodes: Array  # the number of each step's
    t: Array  # the steps before it in that episode

    @classmethod
    def of(cls, batch: Batch, applied: Array, size: int, rows: Array) -> "Steps":
        following = np.roll(batch.obs[:, :size], -1, axis=0)
        following[batch.ends] = batch.final_obs[:, :size]
        paid = np.column_stack([x for x in (batch.rewards, batch.costs) if x is not None])
        rates = np.repeat(batch.totals(batch.rewards) / batch.lengths, batch.lengths)[rows]
        columns = batch.obs, applied, following, paid, batch.terminated
        a, b, c, d, e = (x[rows] for x in columns)
        episodes = episodes_of_rows(batch)[rows]
        focus = rates >= np.quantile(rates, 0.6)
        return cls(a, b, c, d, e, focus, episodes, rows - batch.starts[episodes])

    def take(self, rows: Any) -> "Steps":
        return Steps(*(column[rows] for column in self))

    def with_lags(self, memory: Memory, batch: Batch, applied: Array) -> "Steps":
        """With the terms of a memory that has only earlier steps, in the place of observations."""
        firsts, t = batch.starts[self.episodes, None], self.t[:, None]
        seen = batch.obs[firsts + np.maximum(t - np.arange(memory.n_observations + 1), 0)]
        earlier = t - 1 - np.arange(memory.n_actions)
        acted = applied[firsts + np.maximum(earlier, 0)] * (earlier >= 0)[..., None]
        return self._replace(states=np.hstack([x.reshape(len(t), -1) for x in (seen, acted)]))


def applied_in(log: Log, batch: Batch) -> Array:
    return log.actions.flatten(log.actions.decode(batch.actions))


def episodes_of_rows(batch: Batch) -> Array:
    return np.repeat(np.arange(len(batch.starts)), batch.lengths)


def inputs_of(states: Array, actions: Array, n_observed: int) -> Array:
    """The observation, the action, and then the past."""
    return np.concatenate([states[:, :n_observed], actions, states[:, n_observed:]], axis=1)
