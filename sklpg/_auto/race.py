"""The race: candidates take turns, and each turn's result challenges the best policy so far."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np

from .._experience import Budget
from .._learned.dyna import having_seen
from .._learned.rounds import FEWEST_WITHOUT_A_MODEL
from .._utils import seeded_clone
from .judge import Finalist, Judge
from .plan import Candidate, refiners
from .settings import name_of, prepared
from .survey import Survey
from .turns import FINISH, Entry, Watch, take_turn


class Race:
    """One call of ``AutoPolicy.fit``. It leaves ``best_estimator_`` after each turn."""

    def __init__(
        self,
        auto: Any,
        env: Any,
        survey: Survey,
        plan: Callable[[], Iterator[Candidate]],
        began: float,
    ) -> None:
        self.auto, self.env, self.survey, self.plan, self.began = auto, env, survey, plan, began
        self.rng, deadline = survey.campaign.rng, began + (auto.max_time or math.inf)
        self.budget = Budget(int(auto.total_steps), deadline, survey.campaign.n_steps)
        self.judge = Judge(env, self.budget, auto.max_episode_steps, int(self.rng.integers(2**30)))
        self.entries: list[Entry] = []
        self.waiting, self.refiners = deque[Entry](), deque[Entry]()
        self.unseen, self.n_passes, self.said = plan(), 1, set[str]()
        self.leader: Any = None  # an Entry
        self.best: Any = None  # its Finalist
        self.stopped_by: str | None = None

    @property
    def progress(self) -> float:
        seconds = (perf_counter() - self.began) / (self.auto.max_time or math.inf)
        return max(self.budget.spent / self.budget.limit, seconds)

    def run(self, callback: Any) -> None:
        try:
            while not self.stopped_by and (not self.leader or self.progress < 1 - FINISH):
                self._turn(self._next(), callback)
            least = 0 if self.leader.is_modelled else 2 * self.survey.horizon  # for an update
            if not self.stopped_by and self.budget.left > least and not self.budget.is_late:
                self._turn(self.leader, callback, is_last=True)
        finally:
            self._publish()

    def _next(self) -> Entry:
        """The untried, then what refines the leader, and then those that are still in.

        A model has tried many forms already, so its policy is refined at once.
        """
        is_urgent = self.refiners and self.leader.is_modelled
        if not is_urgent and (candidate := next(self.unseen, None)):
            return self._enter(candidate)
        if self.refiners:
            return self.refiners.popleft()
        if self.waiting:
            return self.waiting.popleft()
        self.unseen, self.n_passes = self.plan(), self.n_passes + 1  # again, with other seeds
        return self._next()

    def _enter(self, candidate: Candidate, start: Any = None) -> Entry:
        estimator = seeded_clone(
            prepared(candidate.estimator, self.auto, self.survey, start), self.rng
        )
        name = name_of(candidate.estimator) + ", from the best" * (start is not None)
        entry = Entry(estimator, name, candidate.reason, start is not None)
        if entry.is_modelled:  # every model learns from the survey, and from the models before it
            having_seen(estimator, self.survey.campaign)
        return entry

    def _turn(self, entry: Entry, callback: Any, is_last: bool = False) -> None:
        budget, before = self.budget, entry.steps
        self._say(f"{entry.name} goes on." if before else f"Trying {entry.name}: {entry.reason}.")
        self.entries += [entry] * (entry not in self.entries)
        is_heir = (
            self.leader is None or entry is self.leader
        )  # it validates against the best itself
        steps = (
            budget.left
            if is_heir
            else budget.left - min(budget.left // 8, 32 * self.survey.horizon)
        )
        steps = min(steps, FEWEST_WITHOUT_A_MODEL) if entry.is_modelled else steps
        seconds = self.auto.max_time and max(budget.deadline - perf_counter(), 0.01)
        entry.estimator.set_params(total_steps=max(int(steps), 1), max_time=seconds)
        watch = Watch(self, entry, callback, is_last)
        try:
            take_turn(entry, self.env, watch, self.said)
        finally:
            budget.spent += entry.steps - before
            if self.leader is None and entry.estimator.__sklearn_is_fitted__():
                self.leader, self.best = entry, self._finalist(entry)
        entry.estimator.set_params(warm_start=True)
        new = self._finalist(entry)
        if not (watch.has_ended or entry.complaint) and self._is_on_target(entry, new):
            self.stopped_by = "target_return"
        self._settle(entry, new, entry.steps - before, is_heir)
        if entry.steps == before:
            self.stopped_by = self.stopped_by or "budget"

    def _is_on_target(self, entry: Entry, new: Finalist) -> bool:
        """An estimator confirms its target itself. A model's word is checked, if steps allow."""
        target = self.auto.target_return
        if target is None or not new.mean >= target:
            return False
        if entry.is_modelled and self.budget.left > FEWEST_WITHOUT_A_MODEL:
            return self.judge.confirms(
                new, target, min(self.budget.left / 2, 32 * self.survey.horizon)
            )
        return True

    def _finalist(self, entry: Entry) -> Finalist:
        fitted = entry.fitted
        twin = deepcopy(fitted, {id(fitted.initial_policy): fitted.initial_policy})
        return Finalist(twin, entry.estimator.best_return_)

    def _settle(self, entry: Entry, new: Finalist, taken: int, is_heir: bool) -> None:
        """Judge a turn's result, and decide who stays in."""
        wins, old = is_heir or self.stopped_by == "target_return", self.best
        if not wins:
            wins = self.judge.prefers(new, old, max(taken / 4, 8 * self.survey.horizon))
            self.leader.mean = old.mean
        is_first = entry.steps == taken
        rises = (is_first and is_heir) or (wins and new.mean > old.mean + 0.01 * abs(old.mean))
        entry.mean = new.mean
        if wins:
            self.leader, self.best = entry, new
        entry.chances = 2 if rises else entry.chances - 1
        if entry.chances > 0 and entry not in self.waiting:
            self.waiting.append(entry)
        if rises and self.auto.candidates is None and not entry.goes_on:
            found = refiners(new.estimator, entry.is_modelled) if entry.has_learned else []
            self.refiners = deque(self._enter(x, new.estimator) for x in found)
        verdict = (
            "the best so far" if wins else "kept in reserve" if entry.chances > 0 else "dropped"
        )
        self._say(f"  Return {new.mean:.4g} after {entry.steps:,} steps: {verdict}.")
        self._publish()

    def _publish(self) -> None:
        auto = self.auto
        if self.best is None:
            return
        tidy = {"warm_start": False, "max_time": None, "initial_policy": None}
        auto.best_estimator_ = self.best.estimator.set_params(**tidy)
        auto.best_return_, auto.n_steps_ = self.best.mean, self.budget.spent
        auto.leaderboard_ = leaderboard(self.entries, self.leader)

    def _say(self, text: str) -> None:
        if self.auto.verbose:
            print(text, flush=True)


def leaderboard(entries: list[Entry], leader: Entry) -> dict[str, Any]:
    ranked = sorted(entries, key=lambda x: (x is not leader, -np.nan_to_num(x.mean, nan=-np.inf)))
    return {
        "candidate": [x.name for x in ranked],
        "steps": np.array([x.steps for x in ranked]),
        "return": np.array([x.mean for x in ranked]),
    }
