"""What rollouts return."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._storage import stored
from .._utils import Array


@stored("batch")
@dataclass(eq=False)
class Batch:
    """Transitions, in segments: runs of consecutive steps from one episode.

    Attributes
    ----------
    obs : ndarray of shape (n_steps, n_components)
        Flattened observations.
    actions : ndarray of shape (n_steps, n_outputs)
        Numbers before clipping, in the action space's units. Categories are one-hot.
    rewards : ndarray of shape (n_steps,)
        The reward for each step.
    t : ndarray of shape (n_steps,)
        The number of each step within its episode, from 0.
    terminated : ndarray of shape (n_steps,)
        Whether the step reached a terminal state. A time limit is not one.
    ends : ndarray of shape (n_steps,)
        Whether the step is the last of its segment.
    final_obs : ndarray of shape (n_segments, n_components)
        The observation after each segment's last step.
    log_prob : ndarray of shape (n_steps,) or None
        Of each action under the controller that took it, if a log says so.
    costs : ndarray of shape (n_steps,) or None
        The cost of each step, if costs are read.
    masks : ndarray of shape (n_steps, n_outputs) or None
        The choices that were allowed, if masks are read.
    """

    obs: Array
    actions: Array
    rewards: Array
    t: Array
    terminated: Array
    ends: Array
    final_obs: Array
    log_prob: Any = None
    costs: Any = None
    masks: Any = None

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def starts(self) -> Array:
        """The first row of each segment."""
        return np.append(0, np.flatnonzero(self.ends)[:-1] + 1)

    @cached_property
    def lengths(self) -> Array:
        """The number of steps in each segment."""
        return np.diff(self.starts, append=len(self))

    @property
    def segments(self) -> list[slice]:
        """The rows of each segment."""
        return [slice(a, a + n) for a, n in zip(self.starts, self.lengths)]

    @property
    def all_obs(self) -> Array:
        """``obs`` followed by ``final_obs``."""
        return np.concatenate([self.obs, self.final_obs])

    def totals(self, x: Array) -> Array:
        """Sum a quantity per step over each segment."""
        return np.add.reduceat(x, self.starts)

    def padded(self, x: Array) -> Array:
        """From a row per step to a row per segment and a column per step, padded with zeros."""
        padded = np.zeros((len(self.starts), self.lengths.max(), *x.shape[1:]))
        padded[np.arange(padded.shape[1]) < self.lengths[:, None]] = x
        return padded

    def select(self, segments: Array) -> "Batch":
        """A batch of some segments, in the order given."""
        lengths = self.lengths[segments]
        shifts = self.starts[segments] - np.cumsum(lengths) + lengths
        rows = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return self.take(rows, self.final_obs[segments])

    def shortened(self, lengths: Array) -> "Batch":
        """The first ``lengths`` steps of each segment. One with none is dropped."""
        stops, final_obs, ends = self.starts + lengths, self.final_obs.copy(), self.ends.copy()
        is_cut, is_kept = lengths < self.lengths, lengths > 0
        final_obs[is_cut], ends[stops[is_kept] - 1] = self.obs[stops[is_cut]], True
        rows = np.flatnonzero(np.arange(len(self)) < stops.repeat(self.lengths))
        return replace(self, ends=ends).take(rows, final_obs[is_kept])

    def take(self, rows: Array, final_obs: Array) -> "Batch":
        """A batch of some rows, whose segments end on ``final_obs``."""
        columns = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "final_obs"}
        taken = {name: x[rows] for name, x in columns.items() if x is not None}
        return Batch(**taken, final_obs=final_obs)


def join(batches: Sequence[Batch]) -> Batch:
    """One batch after another. A column that any of them lacks is dropped."""
    if len(batches) == 1:
        return batches[0]
    columns = {f.name: [getattr(b, f.name) for b in batches] for f in fields(Batch)}
    return Batch(**{k: np.concatenate(v) for k, v in columns.items() if all(map(np.ndim, v))})


@dataclass
class Outcome:
    """The returns and lengths of whole episodes, and whatever else was asked for."""

    returns: Array
    lengths: Array
    discounted: Any = None
    terminated: Any = None
    last_rewards: Any = None
    costs: Any = None
    discounted_costs: Any = None
    contexts: Any = None  # the components that ended as they began, and NaN for the others
    batch: Any = None
    notes: list[Any] = field(default_factory=list)  # what each rollout's actor noted
    hit_default_limit: bool = False  # whether the episodes are cut at the default length

    def __len__(self) -> int:
        return len(self.returns)

    def columns(self) -> dict[str, Array]:
        """Those with a row for each episode."""
        return {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}

    @staticmethod
    def join(parts: Sequence["Outcome"]) -> "Outcome":
        names = parts[0].columns()
        columns: Any = {x: np.concatenate([getattr(part, x) for part in parts]) for x in names}
        return Outcome(
            **columns,
            batch=None if parts[0].batch is None else join([part.batch for part in parts]),
            notes=[note for part in parts for note in part.notes],
        )
