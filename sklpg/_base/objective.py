"""The function that a search in parameter space maximises."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from .._experience import Environments
from .._policies import Policy, TunedLaw
from .._utils import Array


class Objective:
    """The returns of deterministic policies. All of them meet the same episodes.

    Attributes
    ----------
    rivals : list of ndarray
        Weights that run beside each population, and get ``rival_returns``.
    delays_failure : bool
        Whether a penalty that ends an episode counts for more, the earlier it comes.
    success_rate : float
        In the latest call, the share of the population that did as well as the first rival.
    is_clipped : bool
        Whether some of it tied, with a mean output beyond its bound.
    witnesses : list of ndarray
        Its best member and a middling one, unless they tie.
    costs : ndarray
        The mean cost of each policy that ran last, or 0 without a ``cost_limit``.
    """

    def __init__(
        self,
        policy: Policy,
        envs: Environments,
        seeds: Array,
        gamma: float,
        ranked: bool = False,
        rivals: Sequence[Array] = (),
        delays_failure: bool = False,
    ) -> None:
        self.delays_failure = delays_failure
        self._policy, self._envs, self._seeds, self._gamma = policy, envs, seeds, gamma
        self.rivals, self.rival_returns, self.witnesses = rivals, np.empty(0), list[Array]()
        self._sums, self.n_steps = np.zeros((2, len(policy.mean))), 0
        self.is_clipped, self.costs, self.n_episodes = False, np.empty(0), 0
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
        rivals, parts = self.rivals, []
        for block in blocks:
            parts.append(self.returns(np.vstack([*rivals, block])))
            rivals = ()
        self.rival_returns, returns = np.split(np.concatenate(parts), [len(self.rivals)])
        last = returns[-len(block) :]
        middling, best = np.argsort(last)[[(len(last) - 1) // 2, -1]]
        self.witnesses = [block[best], block[middling]] * bool(last[best] > last[middling])
        means = self._policy.mean_outputs
        n_ties = len(returns) - len(np.unique(returns))
        self.is_clipped = bool(n_ties and np.ptp(returns) and np.abs(means).max(initial=0) >= 1)
        if self.rivals:  # ties are a plateau to cross, unless they come from clipping
            own = self.rival_returns[0]
            moved = isinstance(self._policy, TunedLaw) & (returns != own)  # off its bounds
            counted = returns[moved] if moved.any() else returns
            self.success_rate = float(np.mean(counted >= own)) * (not self.is_clipped)
        return rankdata(returns) if self._ranked else returns

    def returns(self, thetas: Array) -> Array:
        """Like a call, but with no rivals and no ranks."""
        n_seeds = len(self._seeds)
        actor = self._policy.population(np.repeat(thetas, n_seeds, axis=0))
        outcome = self._envs.episodes(actor, np.tile(self._seeds, len(thetas)), gamma=self._gamma)
        if outcome.notes[0] is not None:
            self._sums = np.sum(outcome.notes, axis=0)
        self.n_steps, self.n_episodes = outcome.lengths.sum(), len(outcome)
        self.longest = int(outcome.lengths.max())
        costs = np.zeros(len(outcome)) if outcome.costs is None else outcome.costs
        self.costs = costs.reshape(-1, n_seeds).mean(axis=1)
        returns = outcome.discounted
        if self.delays_failure:
            penalties = np.minimum(outcome.last_rewards, 0) * outcome.terminated
            returns = returns + penalties * (1 - outcome.lengths / self._envs.horizon)
        return returns.reshape(-1, n_seeds).mean(axis=1)

    def repeats(self, thetas: Array) -> bool:
        """Tell whether two runs give the same returns and visit the same states."""
        first, second = (np.append(self.returns(thetas), self._sums) for _ in range(2))
        return bool(np.allclose(first, second, rtol=1e-9, atol=0))

    def moments(self) -> tuple[Array, Array]:
        """The first and second moments of the features in the latest call, about their mean."""
        means = self._sums / max(self.n_steps, 1)
        return means[0], means[1:] if self._policy.correlation else means[1]
