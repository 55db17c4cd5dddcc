"""Trying policies out during a fit, and choosing the one to keep."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .._experience import Outcome, OutOfBudget
from .._maths import confidence_radius
from .._policies import Policy, WatchedActor
from .._utils import Array

_MOST_EPISODES = 200
_TO_BEAT_THE_START = 12  # episodes: a policy that does better on most may fail on a few


@dataclass(eq=False)
class Checkpoint:
    """A policy, the update that it came from, and how it did on its latest episodes."""

    policy: Policy
    n_iter: int
    outcome: Any = None

    @property
    def mean(self) -> float:
        return math.nan if self.outcome is None else float(self.outcome.returns.mean())

    @property
    def doubt(self) -> float:
        """The radius of the mean's 95% interval, as far as the episodes show one."""
        return float(confidence_radius(self.outcome.returns)) if len(self.outcome) > 1 else 0.0


class Validator:
    """Screens policies on the same few episodes, and confirms a choice on fresh ones.

    A screening score is never final: the best of many is too high, and the task or the scale of
    its rewards may have changed since. No score outlasts a call of ``fit``.
    """

    def __init__(
        self, experience: Any, total_steps: int, rng: np.random.Generator, cost_limit: Any
    ) -> None:
        self.experience, self.total_steps, self.cost_limit = experience, total_steps, cost_limit
        self.seed = self.fresh_seed = int(rng.integers(2**30))
        self.fresh_seed += _MOST_EPISODES * experience.n_tasks
        self.size = min(experience.n_trials, max(2, total_steps // 40 // experience.horizon))
        self.start: Any = None
        self.best: Any = None
        self.safest: Any = None  # the best with a wide margin to the cost limit
        self.worst = math.inf  # of all the episodes so far
        self.length = experience.horizon  # of an episode, as far as we know
        self.cost = min(total_steps / 100, 5000) if self.size else math.inf  # of a screening
        self.is_noisy = True

    def excess(self, checkpoint: Checkpoint, caution: float = 0.5) -> float:
        """How far its mean cost may be above the limit, as far as its episodes show."""
        if self.cost_limit is None:
            return 0.0
        costs = checkpoint.outcome.costs
        doubt = confidence_radius(costs) if len(costs) > 1 else 0.0
        return max(float(costs.mean() + caution * doubt - self.cost_limit), 0.0)

    def merit(self, checkpoint: Checkpoint, caution: float = 0.5) -> tuple[float, float]:
        """One that is within the cost limit beats any outside it."""
        return -self.excess(checkpoint, caution), checkpoint.mean

    def least(self) -> int:
        """Steps for an episode of each finalist."""
        return 3 * self.experience.n_tasks * self.length

    def reserve(self) -> int:
        """Steps to hold back for `choose`."""
        wanted = max(2 * self.size * self.length, self.total_steps / 25)
        steps = min(wanted, self.total_steps / 12) if self.is_noisy else 0
        if (self.start or self.safest) and self.is_noisy:
            steps = max(steps, 2 * _TO_BEAT_THE_START * self.length)
        return int(min(max(steps, self.least()), self.total_steps / 5)) if self.size else 0

    def screen(self, policy: Policy, n_iter: int) -> Checkpoint:
        """Estimate a policy's return, and keep it if it is the best. Ties go to the later."""
        checkpoint, budget = Checkpoint(policy.copy(), n_iter), self.experience.budget
        spent = budget.spent
        self._run(checkpoint, self.seed, self.size)
        n, self.is_noisy = len(checkpoint.outcome), bool(np.ptp(checkpoint.outcome.returns))
        # Short episodes are cheap and often noisy, so we take more of them.
        affordable = min(self.total_steps / 100, 5000, budget.left / 2)
        n_more = int(min(n * (affordable / (budget.spent - spent) - 1), _MOST_EPISODES - n))
        if n_more >= n:
            self._run(checkpoint, self.seed + n, n_more)
            self.is_noisy = bool(np.ptp(checkpoint.outcome.returns))
        self.cost = budget.spent - spent
        if self.best is None or self.merit(checkpoint) >= self.merit(self.best):
            self.best, self.length = checkpoint, int(checkpoint.outcome.lengths.max())
        if self.cost_limit is not None:
            self.safest = max(checkpoint, self.safest or checkpoint, key=lambda x: self.merit(x, 3))
        return checkpoint

    def reaches(self, checkpoint: Checkpoint, target: float) -> bool:
        """Whether fresh episodes leave no doubt that its mean return is ``target`` or more."""
        screened, fresh = checkpoint.outcome.returns, Checkpoint(checkpoint.policy, 0)
        budget, length = self.experience.budget, checkpoint.outcome.lengths.mean()
        most = max(self.cost, budget.spent) / length  # past that, training is the better buy
        wanted, n = self._needed(screened, checkpoint.mean - target), 0
        while n < wanted <= most:
            self._run(fresh, self._fresh(wanted - n), wanted - n)
            n = len(fresh.outcome)
            wanted = self._needed(np.append(screened, fresh.outcome.returns), fresh.mean - target)
        if n:
            checkpoint.outcome = fresh.outcome
        return wanted <= n and not self.excess(checkpoint)

    def _needed(self, returns: Array, margin: float) -> Any:
        """The episodes at which a margin is safe: an empirical Bernstein bound."""
        std = returns.std()
        if not std or margin <= 0:
            return 1 if margin >= 0 and not std else math.inf
        # Beside the spread that was seen, allow for a rare failure that was not.
        a, b = 2 * std, min(returns.mean() - self.worst, 25 * std)
        return max(2, math.ceil(((a + math.sqrt(a * a + 4 * b * margin)) / (2 * margin)) ** 2))

    def choose(self, last: Checkpoint) -> None:
        """Race the last iterate, the best and the start on fresh episodes, for as long as it takes.

        They meet the same episodes, so that luck cancels between them.
        """
        known = {x.n_iter: x for x in (last, self.start, self.best, self.safest) if x is not None}
        racing = [Checkpoint(x.policy, n) for n, x in sorted(known.items(), reverse=True)]
        n, wave = 0, self.size if self.is_noisy else 1
        with contextlib.suppress(OutOfBudget):
            while wave and n < _MOST_EPISODES:
                room = int(self.experience.budget.left / len(racing) / self.length)
                wave = min(wave, room) if n else max(1, min(wave, room // 2))
                if not wave:
                    break
                seed = self._fresh(wave)
                for finalist in racing:
                    self._run(finalist, seed, wave)
                if racing[0].n_iter == last.n_iter:
                    last.outcome = racing[0].outcome
                self.best, n = max(racing, key=self.merit), len(racing[0].outcome)
                self.length = max(int(x.outcome.lengths.max()) for x in racing)
                racing = [x for x in racing if x is self.best or self._in_doubt(x)]
                wave = n * (len(racing) > 1)

    def _in_doubt(self, other: Checkpoint) -> bool:
        gaps = self.best.outcome.returns - other.outcome.returns
        if self.cost_limit is not None and np.ptp(
            np.append(other.outcome.costs, self.best.outcome.costs)
        ):
            return self.is_noisy
        is_start = self.start and other.n_iter == self.start.n_iter
        if len(gaps) < (_TO_BEAT_THE_START if is_start else 2):
            return self.is_noisy
        return bool(
            gaps.mean() < stdtrit(len(gaps) - 1, 0.99) * gaps.std(ddof=1) / len(gaps) ** 0.5
        )

    def _fresh(self, n: int) -> int:
        self.fresh_seed += n + self.experience.n_tasks
        return self.fresh_seed - n - self.experience.n_tasks

    def _run(self, checkpoint: Checkpoint, seed: int, n: int) -> None:
        """Add ``n`` episodes or more, as many for each task."""
        seeds = seed + np.arange(-(-n // self.experience.n_tasks) * self.experience.n_tasks)
        actor = WatchedActor(checkpoint.policy.actor())
        outcome = self.experience.episodes(actor, seeds, training=False)
        self.worst = min(self.worst, outcome.returns.min())
        checkpoint.outcome = Outcome.join([x for x in (checkpoint.outcome, outcome) if x])
