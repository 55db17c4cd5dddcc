"""Running the episodes that the judge needs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from .._experience import Experience, OutOfBudget
from .._utils import Array
from .candidate import Candidate
from .judge import Judge

_FIRST_WAVE = 3  # episodes: the fewest that can settle a comparison
_MOST_EPISODES = 200  # of one policy, in a race or for a report


class Trials:
    """``run(candidate, seeds)`` adds an episode for each seed to the candidate's results."""

    def __init__(
        self,
        judge: Judge,
        experience: Experience,
        run: Callable[[Candidate, Array], None],
        rng: np.random.Generator,
    ) -> None:
        self.judge, self.experience, self.budget, self.run = (
            judge,
            experience,
            experience.budget,
            run,
        )
        self._next_seed = int(rng.integers(2**30)) // experience.n_tasks * experience.n_tasks
        judge.n_tasks, judge.moving_scale = experience.n_tasks, experience.moving_scale
        total_steps = self.budget.limit
        judge.episodes_in_budget = lambda: total_steps / self.length()

    def new_seeds(self, n: float) -> Array:
        """``n`` or more, as many for each task."""
        n_tasks = self.experience.n_tasks
        seeds = self._next_seed + np.arange(math.ceil(n / n_tasks) * n_tasks)
        self._next_seed += len(seeds)
        return seeds

    def length(self, candidate: Candidate | None = None) -> float:
        """The steps that one of its episodes is expected to take."""
        if candidate and len(candidate.episodes):
            return float(candidate.episodes.lengths.mean())
        lengths = self.judge.seen()[1]
        return float(lengths.max()) if len(lengths) else self.experience.horizon

    def race(
        self, finalists: Sequence[Candidate], n_steps: float, seeds: Sequence[int] = ()
    ) -> None:
        """Run them on the same episodes, ``seeds`` first, until one or no steps are left."""
        until, n, n_tasks = self.budget.spent + n_steps, 0, self.experience.n_tasks
        known = np.array(seeds, int)
        with suppress(OutOfBudget):
            while len(finalists) > 1 and n < _MOST_EPISODES:
                running = [x for x in finalists if not np.isin(known[:1], x.results.seeds).any()]
                cost = n_tasks * max(sum(map(self.length, running)), 1)  # of a round of the tasks
                room = int((until - self.budget.spent) / cost)
                if n and room < 1:
                    break
                size = n_tasks * int(np.clip(room, 1, max(n // n_tasks, _FIRST_WAVE)))
                shared, known = known[:size] if len(known) else self.new_seeds(size), known[size:]
                for finalist in finalists:
                    if len(missing := np.setdiff1d(shared, finalist.results.seeds)):
                        self.run(finalist, missing)
                n, best = n + len(shared), self.judge.choose(finalists)
                finalists = [
                    x for x in finalists if x is best or not self.judge.is_settled(best, x)
                ]

    def race_on(self, challenger: Candidate, start: Candidate, n_steps: float) -> None:
        """For as long as it is ahead of the start, but by too little to replace it."""
        judge, budget, until = self.judge, self.budget, self.budget.spent + n_steps
        while judge.gaps(challenger, start).sum() > 0 and not judge.prefers(challenger, start):
            before, left = budget.spent, min(until - budget.spent, budget.left)
            if left >= self.length(challenger) + self.length(start):
                self.race([challenger, start], left / 2)
            if budget.spent == before:
                break

    def measure(self, candidate: Candidate, n_episodes: float) -> None:
        """Run new episodes, for as long as the budget has room for whole ones."""
        wanted = len(candidate.results) + min(n_episodes, _MOST_EPISODES)
        with suppress(OutOfBudget):
            # Lanes that run side by side would all be lost if the budget ended, hence the half.
            while (room := self.budget.left / self.length(candidate)) >= 1:
                if (missing := wanted - len(candidate.results)) < 1:
                    break
                sure = self.budget.left / self.experience.assumed_limit
                self.run(candidate, self.new_seeds(int(min(missing, max(room / 2, sure, 1)))))

    def confirm(self, candidate: Candidate, spare_steps: float = 0.0) -> bool:
        """Whether it meets the target. It runs episodes while they are likely to show that.

        ``spare_steps`` would take no longer than more training, so they may go on a close call.
        """
        judge, budget, until = self.judge, self.budget, self.budget.spent + spare_steps
        # Past this, more training is likely to cost less than the episodes would.
        most = max(max(budget.spent, spare_steps) / self.length(candidate), _MOST_EPISODES)
        while not judge.excess(candidate):
            if (verdict := judge.verdict(candidate)) != "undecided":
                return verdict == "met"
            needed, n = judge.episodes_needed(candidate), len(candidate.fresh)
            missing, length = max(needed - n, 1), self.length(candidate)
            if max(needed, n) <= most and missing * length <= budget.left / 2:
                self.run(candidate, self.new_seeds(min(missing, max(n, 2 * _FIRST_WAVE))))
            elif budget.spent + _FIRST_WAVE * length < until and judge.is_a_close_call(candidate):
                self.run(candidate, self.new_seeds(_FIRST_WAVE))
            else:
                break
        return False

    def run_until_it_fails(self, candidate: Candidate) -> bool:
        """Whether it meets the target. Training has nothing to mend until an episode misses it."""
        judge = self.judge
        while judge.has_never_missed(candidate) and judge.verdict(candidate) == "undecided":
            self.run(candidate, self.new_seeds(1))
        return judge.has_never_missed(candidate) and judge.verdict(candidate) == "met"
