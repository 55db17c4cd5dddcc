"""Trying policies out during a named estimator's fit, and choosing the one to keep."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._experience import Results
from .._judge import Candidate, Judge, Trials
from .._maths import confidence_radius
from .._policies import Policy, WatchedActor
from .._utils import Array
from .learner import Learner

_MOST_SCREENED, _FEW = 200, 100  # episodes
_FOR_THE_RACE, _FOR_THE_REPORT = 12, 12  # episodes at the end of a fit, at the least

_COSTLIEST, _SHARES_OF_THE_WAY_BACK = 3, (0.03, 0.1, 0.3)


def differs(earlier_mean: float, candidate: Candidate) -> bool:
    """Whether a candidate's mean return is far from an earlier one, by more than its noise."""
    returns = candidate.episodes.returns
    radius = confidence_radius(returns) if len(returns) > 1 else 0.0
    return bool(abs(candidate.mean - earlier_mean) > 2 * radius + abs(earlier_mean) / 10)


class Validator:
    """Screens policies on the same few episodes. In the end, the judge picks on new ones.

    A screening score is never final: the best of many is too high, and the task or the scale of
    its rewards may have changed since. No score outlasts a call of ``fit``.
    """

    def __init__(self, learner: Learner) -> None:
        estimator, experience, rng = learner.estimator, learner.experience, learner.rng
        self.experience, self.total_steps = experience, int(estimator.total_steps)
        self.keeps_the_best = learner.keeps_the_best
        self.judge = Judge(estimator.target_return, estimator.cost_limit, experience.seen)
        self.trials = Trials(self.judge, experience, self._run, rng)
        self.seeds = self.trials.new_seeds(_MOST_SCREENED)
        self.start: Any = None
        self.best: Any = None
        self.safest: Any = None  # the best with a wide margin to the cost limit
        self.has_clearly_gained = False  # over the start, in the final race
        self._cost = 0.0  # of the latest screening
        self.saturation: dict[Policy, float] = {}  # the share of actions that were on a bound

    @property
    def size(self) -> int:
        """The episodes of a screening. Their length may become known only during the fit."""
        affordable = self.total_steps // 40 // self.experience.horizon
        return min(self.experience.n_trials, max(1 if self.is_frugal else 2, affordable))

    @property
    def is_frugal(self) -> bool:
        """Where episodes are few, a learner that compares policies itself gets fewer checks."""
        return self.keeps_the_best and self.total_steps < _FEW * self.trials.length()

    @property
    def cost(self) -> float:
        """The steps that a screening takes."""
        if not self.size:
            return math.inf
        return self._cost or max(
            min(self.total_steps / 100, 5000), self.size * self.trials.length()
        )

    def merit(self, candidate: Candidate, caution: float = 0.5) -> tuple[float, float]:
        """One that is within the cost limit beats any outside it."""
        return -self.judge.excess(candidate, caution), candidate.mean

    def least(self) -> float:
        """Steps for an episode of each finalist."""
        return 3 * self.experience.n_tasks * self.trials.length(self.best)

    def reserve(self) -> int:
        """Steps to hold back for `choose`."""
        if not self.size:
            return 0
        n_episodes = _FOR_THE_RACE * (1 + bool(self.start or self.safest)) + _FOR_THE_REPORT
        steps = max(n_episodes * self.trials.length(self.best), self.least(), self.total_steps / 25)
        return int(min(steps, self.total_steps / (8 if self.is_frugal else 4)))

    def screen(self, candidate: Candidate) -> None:
        """Estimate a policy's return, and keep it if it is the best. Ties go to the later."""
        budget = self.experience.budget
        spent, n_tasks = budget.spent, self.experience.n_tasks
        self._run(candidate, self.seeds[: (n := math.ceil(self.size / n_tasks) * n_tasks)])
        # Short episodes are cheap and often noisy, so we take more of them.
        affordable = min(self.total_steps / 100, 5000, budget.left / 2)
        more = self.seeds[n : int(affordable / (budget.spent - spent) * n) // n_tasks * n_tasks]
        if len(more) >= n:
            self._run(candidate, more)
        self._cost = budget.spent - spent
        candidate.pick()
        if self.best is None or self.merit(candidate) >= self.merit(self.best):
            self.best = candidate
        if self.judge.cost_limit is not None:
            self.safest = max(candidate, self.safest or candidate, key=lambda x: self.merit(x, 3))

    def confirm(self, screened: Candidate) -> Candidate | None:
        """The policy with the episodes that show it to meet the target, if there are such."""
        if self.trials.confirm(screened):
            return screened
        if len(screened.fresh) or self.judge.excess(screened) or self.judge.moving_scale:
            return None
        # Every screening has the same episodes. If those are hard, no policy would seem worth more.
        again = replace(screened, results=Results.none(), n_choosing=0)
        self.trials.measure(again, min(len(screened.results), self._room(screened) / 4))
        return again if self.trials.confirm(again) else None

    def _room(self, candidate: Candidate | None) -> float:
        """The episodes that the budget still holds."""
        return self.experience.budget.left / self.trials.length(candidate)

    def task_has_changed(self, latest: Candidate) -> bool:
        """If the latest policy is far behind the best, check that the best still scores as it did.

        A callback may have made the task harder. One episode shows that where episodes repeat.
        """
        best, budget = self.best, self.experience.budget
        is_far_behind = latest.mean < best.mean and differs(best.mean, latest)
        if not is_far_behind or budget.left < 3 * self.cost:
            return False
        again = replace(best, results=Results.none(), attempt=0)
        self._run(again, self.seeds[:1])
        if np.isclose(again.results.returns[0], best.results.returns[0]):
            return False
        self.best, self.safest = latest, None
        self.screen(again := replace(again, results=Results.none()))
        return differs(best.mean, again)

    def choose(self, last: Candidate, was_stopped: bool) -> None:
        """Race the last iterate, the best and the start on new episodes, and measure the winner."""
        if not self.size:
            return
        nothing = Candidate(last.policy.doing_nothing(), -2, "nothing")
        start = self.start if self.start and self.start.start else None
        known = last, self.best, self.safest, self.start
        others = {x.origin: x for x in known if x not in (None, start) and x.origin != last.origin}
        finalists = [last, *others.values(), start or nothing]
        finalists = [last] + [replace(x, results=Results.none(), attempt=0) for x in finalists[1:]]
        budget = self.experience.budget
        room = self._room(self.best)
        if room < _FOR_THE_RACE and self.best not in (None, start):
            # These few episodes are better spent on whether the fit has done harm.
            recent = self.experience.recent_returns
            has_moved_on = (
                self.judge.cost_limit is None and recent and np.mean(recent) > self.best.mean
            )
            likeliest = last if has_moved_on else self.best
            finalists = [x for x in finalists if x.origin == likeliest.origin or x.start]
        self.trials.race(finalists, budget.left * (1 if room < _FOR_THE_RACE else 0.5))
        if len(finalists[-1].episodes):
            self._keep_the_better(self.judge.choose(finalists[:-1]), finalists[-1], was_stopped)
        else:  # the budget ended within the first episodes
            self._keep(start or self.best or last)

    def _keep_the_better(self, learned: Candidate, start: Candidate, was_stopped: bool) -> None:
        if self.judge.excess(learned) and not self.judge.excess(start):
            learned = self._within_the_limit(learned, start)
        self.trials.race_on(learned, start, self.experience.budget.left)
        self.has_clearly_gained = self.judge.is_better(learned, start)
        # A user who stops the fit wants what it has learned, and leaves no steps to prove that.
        is_wanted = (
            was_stopped and start.start == "nothing" and not self.judge.is_better(start, learned)
        )
        # Its own comparisons are evidence too, if the few new episodes all agree with them.
        gaps = self.judge.gaps(learned, start)
        if self.is_frugal and 0 < len(gaps) < _FOR_THE_RACE and gaps.min() > 0:
            is_wanted |= self.judge.excess(learned) <= self.judge.excess(start)
        if not (is_wanted or self.judge.prefers(learned, start)):
            self._keep(start)  # and its further episodes may yet show that the other is better
        if is_wanted or self.judge.prefers(learned, start):
            self._keep(learned)

    def _within_the_limit(self, learned: Candidate, start: Candidate) -> Candidate:
        """Go back towards the start until the costliest episodes keep to the limit.

        A search ends on the limit itself, and would otherwise lose all that it has gained.
        """
        episodes, far, near = learned.episodes, learned.policy, start.policy
        costliest = episodes.seeds[np.argsort(-episodes.costs)[:_COSTLIEST]]
        back = near.theta_for(far)[: far.weights.size] - far.theta[: far.weights.size]
        for share in _SHARES_OF_THE_WAY_BACK:
            if self._room(learned) < 3 * len(costliest):
                break
            policy = far.copy()
            policy.theta += share * np.pad(back, (0, len(far.theta) - len(back)))
            self._run(between := Candidate(policy, learned.origin), costliest)
            if not self.judge.excess(between, caution=0):
                between.results = Results.none()  # those episodes are no fair sample
                self.trials.race([between, start], self.experience.budget.left / 2)
                return between
        return learned

    def _keep(self, candidate: Candidate) -> None:
        self.best = candidate
        candidate.pick()
        self.trials.measure(candidate, math.inf)

    def _run(self, candidate: Candidate, seeds: Array) -> None:
        actor, n = WatchedActor(candidate.policy.actor()), len(seeds)
        outcome = self.experience.episodes(actor, seeds, training=False)
        shares, checksums = zip(*outcome.notes)
        self.saturation[candidate.policy] = float(np.mean(shares))
        candidate.results += Results(
            seeds=seeds,
            returns=outcome.returns,
            costs=np.zeros(n) if outcome.costs is None else outcome.costs,
            lengths=outcome.lengths,
            whole=np.ones(n, bool),
            terminated=outcome.terminated,
            last_rewards=outcome.last_rewards,
            checksums=np.concatenate(checksums),
            starts=np.empty((n, 0)),
        )
