"""What episodes came to, without their steps."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._storage import stored
from .._utils import Array
from .batch import Batch
from .extras import costs_if_any

NO_SEED = -1


@stored("results")
@dataclass(eq=False)
class Results:
    """A row for each episode."""

    seeds: Array  # two policies met the same episode if these are equal, and not NO_SEED
    returns: Array
    costs: Array
    lengths: Array
    whole: Array  # False if we cut the episode short
    terminated: Array
    last_rewards: Array
    checksums: Array  # of the observations, to tell whether two trajectories are the same
    starts: Array  # the first observations, where a model may have to replay the episodes

    def __len__(self) -> int:
        return len(self.returns)

    def __getitem__(self, rows: Any) -> "Results":
        return Results(*(getattr(self, x.name)[rows] for x in fields(self)))

    def __add__(self, other: "Results") -> "Results":
        if not (len(self) and len(other)):
            return self if len(self) else other
        pairs = ((getattr(self, x.name), getattr(other, x.name)) for x in fields(self))
        return Results(*map(np.concatenate, pairs))

    def revised(self, old: "Results", new: "Results") -> "Results":
        """With the outcome in ``new`` for each episode that is in ``old``."""
        known = {key: i for i, key in enumerate(zip(old.checksums, old.returns))}
        found = np.array([known.get(key, -1) for key in zip(self.checksums, self.returns)], int)
        revised = self[np.arange(len(self))]
        for name in vars(self).keys() - {"seeds"}:
            if (column := getattr(revised, name)).size:  # the starts may have been dropped
                column[found >= 0] = getattr(new, name)[found[found >= 0]]
        return revised

    def without_starts(self) -> "Results":
        return Results(**vars(self) | {"starts": np.empty((len(self), 0))})

    @classmethod
    def none(cls) -> "Results":
        numbers, counts, flags = (np.empty(0, kind) for kind in (float, int, bool))
        return cls(
            counts, numbers, numbers, counts, flags, flags, numbers, numbers, numbers[:, None]
        )

    @classmethod
    def of(cls, batch: Batch, horizon: float) -> "Results":
        """Of logged episodes. One that stops before ``horizon`` and did not terminate was cut."""
        costs, terminated = costs_if_any(batch.costs), batch.terminated[batch.ends]
        return cls(
            seeds=np.full(len(batch.starts), NO_SEED),
            returns=batch.totals(batch.rewards),
            costs=batch.totals(0 * batch.rewards if costs is None else costs),
            lengths=batch.lengths,
            whole=terminated | (batch.lengths >= horizon),
            terminated=terminated,
            last_rewards=batch.rewards[batch.ends],
            checksums=batch.totals(batch.obs.sum(axis=1)),
            starts=batch.obs[batch.starts],
        )
