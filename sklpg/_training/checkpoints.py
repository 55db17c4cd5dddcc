"""Validation during a fit, and the best policy so far."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Experience
from .._policies import Policy, WatchedActor
from .._storage import stored

_MOST_EPISODES = 200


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

    def reserve(self, experience: Experience, total_steps: int) -> int:
        """Steps to hold back for the last validation."""
        return min(
            max(experience.n_trials * experience.horizon, total_steps // 50), total_steps // 10
        )

    def validate(self, policy: Policy, experience: Any, total_steps: int) -> float:
        """Estimate the policy's return, and keep it if it is the best. Ties go to the later."""
        spent, actor = experience.budget.spent, policy.actor()
        n_tasks = experience.n_tasks
        n = min(experience.n_trials, max(1, total_steps // 10 // experience.horizon))
        n = -(-n // n_tasks) * n_tasks
        outcome = experience.episodes(WatchedActor(actor), self.seed + np.arange(n), training=False)
        returns, self.saturation = outcome.returns, float(np.mean(outcome.notes))
        # Short episodes are cheap and often noisy, so we take more of them.
        used = experience.budget.spent - spent
        affordable = min(total_steps / 100, 5000, experience.budget.left / 2)
        n_more = int(min(n * (affordable / used - 1), _MOST_EPISODES - n)) // n_tasks * n_tasks
        if n_more >= n:
            seeds = self.seed + n + np.arange(n_more)
            returns = np.append(returns, experience.episodes(actor, seeds, training=False).returns)
        self.cost = experience.budget.spent - spent
        mean = float(returns.mean())
        if mean >= self.best_return:
            self.best, self.best_return = policy.copy(), mean
        return mean
