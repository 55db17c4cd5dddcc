"""The race: candidates take turns, and each turn's result challenges the best policy so far."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

from .._algorithms.cmaes import CMAES
from .._experience import Budget
from .._learned.dyna import having_seen
from .._learned.modeller import judges_by_returns
from .._utils import seeded_clone
from .judge import Finalist, Judge
from .plan import MODEL_TURN, SMALL_BUDGET, Candidate, refiners
from .report import Report
from .settings import form_of, name_of, prepared
from .shortcuts import REGULATOR, shortcuts
from .survey import Survey
from .turns import FINISH, Entry, Watch, take_turn

_MOST_JUDGED = 32  # episodes that are set aside for a verdict
_TOO_FEW_TO_CHECK = 4000  # steps in all, with which a candidate's word on the target stands
_PROGRESS, _OF_THE_WAY = 0.01, 0.05  # of the return, and of what it lacks of a target


class Race:
    """One call of ``AutoPolicy.fit``. It leaves ``best_estimator_`` after each turn."""

    def __init__(
        self,
        auto: Any,
        env: Any,
        survey: Survey,
        plan: Callable[[], Iterator[Candidate]],
        report: Report,
    ) -> None:
        self.auto, self.env, self.survey, self.plan, self.report = auto, env, survey, plan, report
        self.rng, deadline = survey.campaign.rng, report.began + (auto.max_time or math.inf)
        self.budget = Budget(int(auto.total_steps), deadline, survey.campaign.n_steps)
        self.judge = Judge(env, self.budget, auto.max_episode_steps, int(self.rng.integers(2**30)))
        self.entries: list[Entry] = []
        self.set_aside: list[Entry] = []  # shortcuts that were judged, which get no turns
        self.waiting, self.refiners = deque[Entry](), deque[Entry]()
        self.unseen, self.n_passes = plan(), 1
        self.leader: Any = None  # the Entry whose policy is the best so far
        self.best: Any = None  # that policy, as a Finalist
        self.was_misled = False  # by a candidate that took the target for reached
        self.stopped_by: str | None = None

    @property
    def progress(self) -> float:
        seconds = (perf_counter() - self.report.began) / (self.auto.max_time or math.inf)
        return max(self.budget.spent / self.budget.limit, seconds)

    @property
    def is_out_of_time(self) -> bool:
        return bool(self.auto.max_time and self.budget.left > self.budget.limit / 5)

    def run(self) -> None:
        try:
            self._try_shortcuts()
            while not self.stopped_by and (not self.leader or self.progress < 1 - FINISH):
                self._turn(self._next())
            least = 0 if self.leader.is_modelled else 2 * self.survey.horizon  # for an update
            if not self.stopped_by and self.budget.left > least and not self.budget.is_late:
                self._turn(self.leader, is_last=True)
        finally:
            self._publish()
        reached = "is reached" if len(self.best.results) else "seems reached, unchecked"
        reasons = {"target_return": f"the target {reached}", "callback": "the callback said so"}
        spent = "the time is up" if self.is_out_of_time else "the budget is spent"
        self.report.say(
            f"Stopped after {self.budget.spent:,} steps, since "
            f"{reasons.get(self.stopped_by or '', spent)}. The policy comes from "
            f"{self.leader.name}, and is held by {form_of(self.best.estimator)}."
        )

    def _try_shortcuts(self) -> None:
        """One is kept only if it ends the fit. On a small budget, a model judges them instead."""
        is_large = self.budget.limit > SMALL_BUDGET
        entries = shortcuts(self.survey, self.auto, self.env, self.budget, self.show)
        with closing(entries):
            for entry in entries:
                self.report.say(f"Trying {entry.name}: {entry.reason}.")
                new, before = Finalist(entry.estimator, math.nan), self.budget.spent
                if not self.stopped_by and is_large and self._confirms(new):
                    self.stopped_by = "target_return"
                entry.mean, entry.steps = new.mean, self.budget.spent - before
                if entry.steps:
                    self.set_aside.append(entry)
                    self.report.record(self.budget.spent, new.mean)
                    fate = "enough" if self.stopped_by else "not enough"
                    self.report.say(
                        f"  About {new.mean:.4g} on {len(new.results)} episodes: {fate}."
                    )
                if self.stopped_by:
                    self.leader, self.best = entry, new
                    return
                if entry.name == REGULATOR and is_large:  # in reserve, should the others fail
                    polish = Candidate(CMAES(), "the regulator holds the task up")
                    self.waiting.append(self._enter(polish, entry.estimator, "the regulator"))

    def show(self, estimator: Any, taken: int = 0) -> bool:
        """Whether the user's callback has stopped the fit, at this policy or before."""
        if not self.stopped_by and self.report.show(estimator, self.budget.spent + taken):
            self.stopped_by = "callback"
        return self.stopped_by == "callback"

    def _next(self) -> Entry:
        """The untried, then what refines the leader, and then those that are still in.

        Refining comes first after a model, which has tried many forms, and on one, which is cheap.
        So it does where a slip can end an episode, and noise in the actions holds a policy back.
        """
        is_urgent = self.refiners and (
            self.leader.is_modelled or self.refiners[0].is_modelled or self._is_held_back()
        )
        if not is_urgent and (candidate := next(self.unseen, None)):
            return self._enter(candidate)
        if self.refiners:
            return self.refiners.popleft()
        if self.waiting:
            return self.waiting.popleft()
        self.unseen, self.n_passes = self.plan(), self.n_passes + 1  # again, with other seeds
        return self._next()

    def _is_held_back(self) -> bool:
        return self.survey.terminates and not judges_by_returns(self.leader.fitted)

    def _enter(self, candidate: Candidate, start: Any = None, source: str = "the best") -> Entry:
        estimator = prepared(candidate.estimator, self.auto, self.survey, start)
        name = name_of(candidate.estimator) + f", from {source}" * (start is not None)
        entry = Entry(seeded_clone(estimator, self.rng), name, candidate.reason, start is not None)
        if length := candidate.first_length:
            entry.estimator.max_episode_steps, entry.share = length, length / self.survey.horizon
        # A model learns from the survey and from the models before it, unless it refines: their
        # wide search for a reward would swamp the few steps that lead to one.
        if entry.is_modelled and not entry.refines:
            having_seen(entry.estimator, self.survey.campaign)
        return entry

    def _turn(self, entry: Entry, is_last: bool = False) -> None:
        before, leads = entry.steps, self.leader in (None, entry)
        self.report.say(
            f"Back to {entry.name}." if before else f"Trying {entry.name}: {entry.reason}."
        )
        self.entries += [entry] * (entry not in self.entries)
        entry.estimator.set_params(**self._allowance(entry, leads))
        watch = Watch(self, entry, is_last)
        try:
            take_turn(entry, self.env, watch, self.report.warned)
        finally:
            self.budget.spent += entry.steps - before
            if self.leader is None and entry.estimator.__sklearn_is_fitted__():
                self.leader, self.best = entry, entry.finalist()
        entry.estimator.set_params(warm_start=True, max_episode_steps=self.auto.max_episode_steps)
        new, entry.share = entry.finalist(), 1.0
        claims = self.was_misled or not (watch.has_ended or entry.complaint)
        if claims and not self.stopped_by and self._is_on_target(new):
            self.stopped_by = "target_return"
        if entry.steps == before:
            self.stopped_by = self.stopped_by or "budget"
        wins, gains = self._verdict(new, entry.steps - before, leads)
        self._rank(entry, new, wins, gains or (leads and not before))
        self._publish()

    def _allowance(self, entry: Entry, leads: bool) -> dict[str, Any]:
        """All that is left, so that its schedules suit a win. A challenger must be judged too."""
        steps = int(self.budget.left)
        steps -= 0 if leads else min(steps // 8, _MOST_JUDGED * self.survey.horizon)
        steps = min(steps, MODEL_TURN) if entry.is_modelled else steps
        seconds = self.auto.max_time and max(self.budget.deadline - perf_counter(), 0.01)
        target = None if self.was_misled else self.auto.target_return  # or each would stop at once
        return {
            "total_steps": steps,
            "max_time": seconds,
            "target_return": target and target * entry.share,
        }

    def _is_on_target(self, new: Finalist) -> bool:
        """A candidate's word is checked, unless the budget is tiny.

        Otherwise a policy that fails now and then would end the race, on a few good episodes.
        """
        target, budget = self.auto.target_return, self.budget
        if target is None or not new.mean >= target:
            return False
        if budget.limit <= _TOO_FEW_TO_CHECK:
            return True
        is_confirmed = self._confirms(new) and len(new.results) > 0
        self.was_misled |= not is_confirmed
        return is_confirmed

    def _confirms(self, new: Finalist) -> bool:
        if (target := self.auto.target_return) is None:
            return False
        worst = min(target, self.survey.worst, *(x.worst for x in self.entries))
        allowance = min(self.budget.left / 2, 2 * _MOST_JUDGED * self.survey.horizon)
        return self.judge.confirms(new, target, worst, allowance)

    def _verdict(self, new: Finalist, taken: int, leads: bool) -> tuple[bool, bool]:
        """Whether a turn's policy is now the best, and whether by enough to count as progress.

        The leader's fit has held it against its earlier policy, so that is judged only if cheap.
        """
        old, least = self.best, _MOST_JUDGED * self.survey.horizon / 4
        wins = leads or self.stopped_by == "target_return"
        is_worth_it = len(self.entries) > 1 and taken / 8 > least and not self.stopped_by
        if not wins or is_worth_it:
            wins = self.judge.prefers(new, old, max(taken / 8, least)) or wins
            self.leader.mean = old.mean
        lacking = 0.0 if self.auto.target_return is None else self.auto.target_return - old.mean
        enough = max(_PROGRESS * abs(old.mean), _OF_THE_WAY * lacking)
        return wins, wins and new.mean > old.mean + enough

    def _rank(self, entry: Entry, new: Finalist, wins: bool, gains: bool) -> None:
        """Decide who leads, who stays in, and who refines."""
        entry.mean, entry.chances = new.mean, 2 if gains else entry.chances - 1
        if wins:
            if not (gains or len(new.results)):  # it is much the same policy
                new.length = self.best.length
            self.leader, self.best = entry, new
        if entry.chances > 0 and entry not in self.waiting:
            self.waiting.append(entry)
        if gains and self.auto.candidates is None and not entry.refines:
            found = refiners(new.estimator, entry.is_modelled, self.survey, self.auto.total_steps)
            self.refiners = deque(self._enter(x, new.estimator) for x in found if entry.has_learned)
        fate = "the best so far" if wins else "kept in reserve" if entry.chances > 0 else "dropped"
        self.report.say(f"  About {new.mean:.4g} after {entry.steps:,} steps: {fate}.")

    def _publish(self) -> None:
        if self.best is not None:
            entries = [*self.set_aside, *self.entries]
            self.report.publish(self.best, self.budget.spent, self.leader, entries)
