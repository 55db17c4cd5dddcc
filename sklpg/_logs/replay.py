"""Logs in the place of an environment."""

from typing import Any

import numpy as np

from .._limits import check_batch
from .._sampling import Batch, Budget, OutOfBudget
from .._typing import Array
from .episodes import Episodes


class Replay:
    """Stands in for a `Sampler` during a fit. A logged step costs a step each time it is read."""

    def __init__(self, logs: Episodes) -> None:
        self.logs, self.budget = logs, Budget()
        self.observations, self.actions = logs._observations, logs._actions
        self.fingerprints: list[Array] = []
        self._batch, self._rows = logs._transitions()

    def __enter__(self) -> "Replay":
        return self

    def __exit__(self, *exc_info: Any) -> None:
        pass

    def mean_return(self) -> float:
        return float(self.logs.returns.mean())

    def check_memory(self, n_steps: int, n_features: int) -> None:
        check_batch(n_steps, n_features)

    def draw(self, n_steps: int, rng: np.random.Generator) -> tuple[Batch, Array]:
        """About ``n_steps`` transitions from random episodes, and their rows in the logs."""
        batch, n_steps = self._batch, int(min(n_steps, self.budget.left))
        if not n_steps:
            raise OutOfBudget
        order = rng.choice(len(batch.starts), min(len(batch.starts), n_steps), replace=False)
        chosen = order[: np.searchsorted(np.cumsum(batch.lengths[order]), n_steps) + 1]
        rows = batch.rows_of(chosen)
        self.budget.spend(len(rows))
        return batch.take(rows, batch.final_obs[chosen]), self._rows[rows]
