"""Comparing the policies of different candidates, on the same episodes."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._experience import Budget, Environments, OutOfBudget, resolve
from .._learned.contest import merit
from .._maths import confidence_radius
from .._running import actor_for, extras_for, spaces_of
from .._utils import Array

_FEWEST, _MOST = 2, 128  # episodes


@dataclass(eq=False)
class Finalist:
    """A fitted estimator, with the return and the cost of each of the judge's episodes so far."""

    estimator: Any
    own_estimate: float
    results: Array = field(default_factory=lambda: np.empty((0, 2)))
    length: float = math.nan  # the mean of the latest of those episodes

    @property
    def mean(self) -> float:
        return float(self.results[:, 0].mean()) if len(self.results) else self.own_estimate


class Judge:
    """Adds episodes while a verdict is in doubt, as far as an allowance of steps goes.

    It counts its steps in the race's ``budget``.
    """

    def __init__(self, env: Any, budget: Budget, max_episode_steps: int | None, seed: int) -> None:
        self.env, self.budget = env, budget
        self.max_episode_steps, self.seed = max_episode_steps, seed

    def prefers(self, new: Finalist, old: Finalist, allowance: float) -> bool:
        for n in self._waves([new, old], allowance):
            gaps = new.results[:n, 0] - old.results[:n, 0]
            # A few equal gaps say little: both policies may have been lucky.
            if abs(gaps.mean()) > confidence_radius(gaps) and (np.ptp(gaps) or n > 4):
                break
        n = min(len(new.results), len(old.results))
        values = (
            x.results[:n].mean(axis=0) if n else np.array([x.mean, -math.inf]) for x in (new, old)
        )
        a, b = (merit(x.estimator, value, None) for x, value in zip((new, old), values))
        return a > b

    def confirms(self, finalist: Finalist, target: float, worst: float, allowance: float) -> bool:
        """It goes on until one more episode, as bad as ``worst``, would not change the answer."""
        for n in self._waves([finalist], allowance):
            returns = finalist.results[:n, 0]
            margin, doubt = returns.mean() - target, confidence_radius(returns)
            if n >= 4 and returns.max() < target:
                break
            if n > 4 and (margin < -doubt or margin >= max(doubt, (target - worst) / n)):
                break
        return finalist.mean >= target

    def _waves(self, finalists: list[Finalist], allowance: float) -> Iterator[int]:
        """Double their episodes, and yield how many they have."""
        like, spent = finalists[0].estimator, self.budget.spent
        options: Any = {"max_episode_steps": self.max_episode_steps, "extras": extras_for(like)}
        with Environments(resolve(self.env), spaces_of(like), self.budget.left, **options) as envs:
            self.budget.spent += envs.budget.spent  # on checking a built-in simulator
            envs.budget, n = self.budget, _FEWEST * envs.n_tasks
            with contextlib.suppress(OutOfBudget):
                while n <= _MOST and 2 * (self.budget.spent - spent) <= allowance:
                    for finalist in finalists:
                        self._extend(finalist, n, envs)
                    yield n
                    n *= 2

    def _extend(self, finalist: Finalist, n: int, envs: Environments) -> None:
        if (known := len(finalist.results)) < n:
            actor = actor_for(finalist.estimator, envs, True)
            outcome = envs.episodes(actor, self.seed + np.arange(known, n), training=False)
            new = np.column_stack([outcome.returns, np.nan_to_num(outcome.costs)])
            finalist.results = np.vstack([finalist.results, new])
            finalist.length = float(outcome.lengths.mean())
