"""Validation during a fit, and the best policy so far."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._policies import Policy
from .._policies.actors import WatchedActor
from .._sampling import Sampler
from .._storage import stored

_MOST_EPISODES = 200


def _fewest_episodes(sampler: Sampler) -> int:
    return 16 if sampler.runners[0].model else 8  # on a simulator, more lanes take no more time


@stored("checkpoints")
@dataclass
class Checkpoints:
    """Validates policies on the same seeds each time, so that luck cancels between them."""

    seed: int
    best: Any = None
    best_return: float = -math.inf
    cost: float = 0.0  # steps that the last validation took
    last_step: int = 0  # when it ended
    last_iteration: int = 0
    saturation: float = 0.0  # the share of its numbers that were clipped to a bound

    def reserve(self, sampler: Sampler, total_steps: int) -> int:
        """Steps to hold back for the last validation."""
        return min(
            max(_fewest_episodes(sampler) * sampler.horizon, total_steps // 50), total_steps // 10
        )

    def validate(self, policy: Policy, sampler: Sampler, total_steps: int) -> float:
        """Estimate the policy's return, and keep it if it is the best. Ties go to the later."""
        spent, actor = sampler.budget.spent, policy.actor()
        n_tasks = len(sampler.runners)
        n = min(_fewest_episodes(sampler), max(1, total_steps // 10 // sampler.horizon))
        n = -(-n // n_tasks) * n_tasks
        outcome = sampler.episodes(WatchedActor(actor), self.seed + np.arange(n), training=False)
        returns, self.saturation = outcome.returns, float(np.mean(outcome.notes))
        # Short episodes are cheap and often noisy, so we take more of them.
        used = sampler.budget.spent - spent
        affordable = min(total_steps / 100, 5000, sampler.budget.left / 2)
        n_more = int(min(n * (affordable / used - 1), _MOST_EPISODES - n)) // n_tasks * n_tasks
        if n_more >= n:
            seeds = self.seed + n + np.arange(n_more)
            returns = np.append(returns, sampler.episodes(actor, seeds, training=False).returns)
        self.cost = sampler.budget.spent - spent
        mean = float(returns.mean())
        if mean >= self.best_return:
            self.best, self.best_return = policy.copy(), mean
        return mean
