"""The function that a search in parameter space maximises."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.stats import rankdata

from .._experience import Environments
from .._policies import Policy, PopulationActor
from .._utils import Array


class Objective:
    """The returns of deterministic policies. All of them meet the same episodes.

    Attributes
    ----------
    success_rate : float
        In the latest call, the share of the population that did as well as the current policy.
    """

    def __init__(
        self,
        policy: Policy,
        envs: Environments,
        seeds: Array,
        gamma: float,
        ranked: bool = False,
        compared: bool = True,
    ) -> None:
        self._policy, self._envs, self._seeds, self._gamma = policy, envs, seeds, gamma
        self._compared = compared  # with the current policy, which costs its run
        self._sums, self.n_steps = np.zeros((2, len(policy.mean))), 0
        self._ranked, self.success_rate, self.longest = ranked, np.nan, 0

    def __call__(self, thetas: Array) -> Array:
        """Compute the mean return for each row of ``thetas``, or its rank with ``use_ranks``."""
        return self._compare([thetas])

    def mirrored(self, theta: Array, offsets: Any) -> tuple[Array, Array]:
        """Compute the returns at ``theta + offsets`` and at ``theta - offsets``."""
        size = 1 + 2**21 // len(theta)  # a block at a time, since ``offsets`` may be sparse
        starts = range(0, offsets.shape[0], size)
        blocks = (np.asarray(offsets[i : i + size] + theta[None]) for i in starts)
        pairs = (np.stack([x, 2 * theta - x], axis=1).reshape(-1, len(theta)) for x in blocks)
        plus, minus = self._compare(pairs).reshape(-1, 2).T
        return plus, minus

    def _compare(self, blocks: Iterable[Array]) -> Array:
        own, parts = [self._policy.theta] if self._compared else [], []
        for block in blocks:
            parts.append(self.returns(np.vstack([*own, block])))
            own = []
        returns = np.concatenate(parts)
        if self._compared:
            self.success_rate, returns = float(np.mean(returns[1:] >= returns[0])), returns[1:]
        return rankdata(returns) if self._ranked else returns

    def returns(self, thetas: Array) -> Array:
        """Like a call, but with no run of the current policy to compare with."""
        n_seeds = len(self._seeds)
        actor = PopulationActor.of(self._policy, np.repeat(thetas, n_seeds, axis=0))
        outcome = self._envs.episodes(actor, np.tile(self._seeds, len(thetas)), gamma=self._gamma)
        self._sums, self.n_steps = np.sum(outcome.notes, axis=0), outcome.lengths.sum()
        self.longest = int(outcome.lengths.max())
        return outcome.discounted.reshape(-1, n_seeds).mean(axis=1)

    def repeats(self, thetas: Array) -> bool:
        """Tell whether two runs give the same returns and visit the same states."""
        first, second = (np.append(self.returns(thetas), self._sums) for _ in range(2))
        return bool(np.allclose(first, second, rtol=1e-9, atol=0))

    def moments(self) -> tuple[Array, Array]:
        """Of the features in the latest call."""
        offset, square = self._sums / max(self.n_steps, 1)
        variance = square - offset**2
        return self._policy.mean + offset, np.sqrt(np.where(variance > 1e-12 * square, variance, 0))
