"""Comparisons, targets and reports, from the episodes that have been run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import stdtrit

from .._experience import NO_SEED, Results
from .._maths import confidence_radius
from .._utils import Array
from .candidate import Candidate
from .intervals import Context, interval
from .report import Report
from .statistics import ALPHA, betting_test, is_beyond, sample_size, t_test, unseen_chance

FEWEST_PAIRS = 4  # of shared episodes, below which a model's forecast tells more
# The result of Dyna or AutoPolicy has run two whole episodes, if the budget holds five.
FEWEST_OF_A_RESULT, FEWEST_IN_A_BUDGET = 2, 5
_FEWEST_FRESH = 35  # episodes, of which all miss a failure that hits one in ten with chance 2.5%
_MANY = 20  # episodes, from which a report needs neither a model nor those that picked the policy
_FEWEST_REPEATS = 5  # identical trajectories that show a task without chance
_NEIGHBOURS = 9  # episodes, whose median says how well the fit was doing at the time
_HANDICAP = 0.02  # of the cost, or of the lead over the start, that each complexity must gain
_MUCH_LONGER = 0.25  # of an episode, by which a policy outlasts another on average
_WELL_FORETOLD = 0.1  # of a forecast lead over the start, which the error is below
# Of the lead over the start, for a policy that in service neither diverges nor keeps an offset.
_PRICE_OF_LASTING = 0.1
LONG_RUN = 10  # episode lengths, which stand for a controller's time in service
_DECISIVE = -math.log(2 * ALPHA)  # each direction of a comparison gets ALPHA


@dataclass
class Judge:
    """Its verdicts stay valid when it is asked again after more episodes."""

    target: float | None
    cost_limit: float | None
    seen: Callable[[], tuple[Array, Array]]  # the returns and lengths of all the fit's episodes
    moving_scale: str | None = None  # a wrapper that keeps rescaling the rewards
    n_tasks: int = 1  # in a list of environments, among which seeds go round
    n_attempts: int = 0  # policies that have been held against the target
    return_of_start: float = math.nan
    idle_returns: Callable[[], Any] = tuple  # those of doing nothing, among the ones seen
    full_length: Callable[[], float] = float  # of an episode if failures are fined, and else 0
    # The worst and the best return that the rewards allow, in a fit that keeps its steps.
    bounds: Callable[[], tuple[float, float]] | None = None
    episodes_in_budget: Callable[[], float] | None = None  # in a fit that runs them itself

    def gaps(self, a: Candidate, b: Candidate) -> Array:
        """The returns of ``a`` less those of ``b``, on the episodes that both have run.

        Each is a mean over the tasks of a list, since a gain on one may make up for another.
        """
        own, others = a.episodes, b.episodes
        seeds, i, j = np.intersect1d(own.seeds, others.seeds, return_indices=True)
        gaps, seeds = (
            (own.returns[i] - others.returns[j])[seeds != NO_SEED],
            seeds[seeds != NO_SEED],
        )
        rounds, sizes = np.unique(seeds // self.n_tasks, return_inverse=True, return_counts=True)[
            1:
        ]
        return np.bincount(rounds, gaps)[sizes == self.n_tasks] / self.n_tasks

    def worst_failure(self, level: float) -> float:
        """The worst return that a policy which usually scores ``level`` may still meet.

        A low return alone may only mean a poor policy. It counts if its episode ended early, or
        if the episodes around it reached the level and it is not one of doing nothing.
        """
        returns, lengths = self.seen()
        if not len(returns):
            return math.inf
        is_mishap = (_usual(returns) >= level) & ~np.isin(returns, self.idle_returns())
        return float(returns[(lengths < lengths.max()) | is_mishap].min(initial=np.inf))

    def _risk(self, new: Candidate, start: Candidate) -> float:
        """What rare failures may take from the mean of a policy that would replace the user's own.

        It is taken to fail as often as the fit has since that first got ahead of the start, unless
        it has run so many episodes that they rule this out.
        """
        returns, lengths = self.seen()
        if start.start != "given" or not (len(returns) and len(new.episodes)):
            return 0.0
        is_ahead = np.logical_or.accumulate(_usual(returns) > start.mean)
        is_worse = returns < min(x.episodes.returns.min(initial=np.inf) for x in (new, start))
        if not len(failures := returns[is_ahead & is_worse & (lengths < lengths.max())]):
            return 0.0
        chance = min(len(failures) / is_ahead.sum(), unseen_chance(len(new.episodes)))
        return float(chance * (new.mean - failures.mean()))

    def excess(self, candidate: Candidate, caution: float = 0.5) -> float:
        """How far its mean cost may be above the limit. ``caution`` is in 95% radii."""
        if self.cost_limit is None:
            return 0.0
        costs = candidate.episodes.costs
        if len(costs) < FEWEST_PAIRS and candidate.forecast:
            costs = np.array([candidate.forecast.cost])
        radius = confidence_radius(costs) if len(costs) > 1 else 0.0
        return max(costs.mean() + caution * radius - self.cost_limit, 0) if len(costs) else math.inf

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """The best of them. Ties go to the earlier, and that one must then beat the start."""
        best, *others = sorted(candidates, key=lambda x: bool(x.start))
        for other in others:
            new, old = (best, other) if other.start else (other, best)
            best = new if self.prefers(new, old) else old
        return best

    def prefers(self, new: Candidate, old: Candidate) -> bool:
        """Whether ``new`` is to replace ``old``, by the best kind of evidence that there is."""
        if self.excess(new) != self.excess(old):
            return self.excess(new) < self.excess(old)
        # A task's fine for failing may be less than the costs that a failure saves.
        if abs(lead := self._share_lasted(new) - self._share_lasted(old)) > _MUCH_LONGER:
            return lead > 0
        if {new.diverges, old.diverges} == {True, False} and not old.start:
            bounded, diverging = (old, new) if new.diverges else (new, old)
            if self._costs_little(bounded, diverging):
                return bounded is new
        gaps, handicap = self.gaps(new, old), self._handicap(new, old)
        if len(gaps) < FEWEST_PAIRS and not old.start and _are_far_apart(new, old):
            return new.mean - old.mean > handicap
        if len(gaps) < FEWEST_PAIRS and new.forecast and old.forecast:
            # Forecasts allow for the model's mistakes, but the user's start gets a margin too.
            errors = new.forecast.error, old.forecast.error
            error = abs(errors[0]) + abs(errors[1]) if old.start == "given" else 0
            # That the start did worse than forecast is no help to it, if real episodes agree and
            # the model has foretold those of its rival well.
            theirs = old.episodes.returns.max(initial=-math.inf)
            is_foretold = abs(errors[0]) < _WELL_FORETOLD * (new.forecast.mean - old.forecast.mean)
            if error and is_foretold and len(new.episodes) and new.episodes.returns.min() > theirs:
                error += min(errors[1], 0)
            if old.start == "nothing" and new.forecast.error > 0 and len(new.episodes) > 1:
                # A model that underrates a policy is no reason to doubt its real episodes.
                level = old.episodes.returns.max(
                    initial=old.forecast.mean + max(old.forecast.error, 0)
                )
                if new.episodes.returns.min() > level:
                    return True
            if not old.start:  # within the model's error, a policy that has run is the safer one
                is_untried = not len(new.episodes), not len(old.episodes)
                error += (is_untried[0] - is_untried[1]) * min(map(abs, errors))
            return new.forecast.mean - old.forecast.mean - handicap > error + self._risk(new, old)
        if old.start:
            return self._beats_the_start(new, old, gaps)
        return bool((gaps.mean() if len(gaps) else new.mean - old.mean) > handicap)

    def _share_lasted(self, candidate: Candidate) -> float:
        """Return the share of an episode for which it runs without failing, or NaN if unknown."""
        results, length = candidate.results, self.full_length()
        lengths = np.where(results.terminated, results.lengths, length)
        if len(candidate.episodes) < FEWEST_PAIRS and candidate.forecast:
            lengths = np.append(lengths[results.whole], candidate.forecast.length)
        return float(lengths.mean() / length) if length and len(lengths) else math.nan

    def _costs_little(self, bounded: Candidate, diverging: Candidate) -> bool:
        """Whether the bounded policy gives up little return, and not the target."""
        if self.target is not None and estimate(bounded) < self.target <= estimate(diverging):
            return False
        if len(gaps := self.gaps(diverging, bounded)) >= FEWEST_PAIRS:
            loss = gaps.mean()
        elif bounded.forecast and diverging.forecast:
            loss = diverging.forecast.mean - bounded.forecast.mean
        else:
            return False
        return bool(loss <= _PRICE_OF_LASTING * abs(estimate(diverging) - self.return_of_start))

    def _beats_the_start(self, new: Candidate, start: Candidate, gaps: Array) -> bool:
        """The user's own start takes the sequential test to beat, and doing nothing a laxer one."""
        if not len(gaps):
            return start.start == "nothing" and not new.mean < start.mean
        # A failure counts against it even if the start has not run that episode.
        own, theirs = new.episodes, start.episodes
        failed = own.terminated & (own.returns < theirs.returns.min())
        gaps = np.append(gaps, own.returns[failed & ~np.isin(own.seeds, theirs.seeds)] - start.mean)
        if start.start == "given":
            return bool(gaps.mean() > self._risk(new, start) and t_test(gaps) >= _DECISIVE)
        if gaps.min() >= 0 and (not gaps.any() or is_beyond(own.returns, theirs.returns)):
            return True
        if gaps.mean() > 0 and new.forecast and start.forecast and np.median(gaps) > 0:
            return (
                new.forecast.mean > start.forecast.mean
            )  # one failure of the start swamps a t-test
        n = len(gaps)
        return bool(n > 1 and gaps.mean() >= stdtrit(n - 1, 0.9) * gaps.std(ddof=1) / n**0.5)

    def stays_ahead(self, leader: Candidate, start: Candidate) -> bool:
        """Whether a policy that has once beaten the start need not prove that again."""
        level = min(leader.mean, estimate(leader)) - self._risk(leader, start)
        is_behind = level < start.mean or self.is_better(start, leader)
        return len(leader.episodes) >= FEWEST_PAIRS and not is_behind

    def _handicap(self, new: Candidate, old: Candidate) -> float:
        """Of two that do about as well the simpler wins, unless it alone misses the target."""
        a, b = estimate(new), estimate(old)
        if old.start or (self.target is not None and (a >= self.target) != (b >= self.target)):
            return 0.0
        scale = np.fmin(self.cost_of(b), abs(max(a, b) - self.return_of_start))
        share = _HANDICAP * (new.complexity - old.complexity)
        if new.settles != old.settles:  # it may have paid for that with a little of its return
            share = (old.settles - new.settles) * _PRICE_OF_LASTING
        return float(np.nan_to_num(share * scale))

    def cost_of(self, level: float) -> float:
        """Return the gap from a return to the best that there could be, which no offset changes."""
        return abs(self.bounds()[1] - level if self.bounds else level)

    def is_better(self, a: Candidate, b: Candidate) -> bool:
        """Whether the episodes that they share leave no doubt, short of an unseen failure."""
        gaps = self.gaps(a, b)
        return bool(gaps.sum() > 0 and t_test(gaps) >= _DECISIVE)

    def is_settled(self, best: Candidate, other: Candidate) -> bool:
        """Whether more episodes are unlikely to put ``other`` ahead."""
        costs = np.append(best.episodes.costs, other.episodes.costs)
        if (self.cost_limit is not None and np.ptp(costs)) or not self.is_better(best, other):
            return min(best.n_repeats(), other.n_repeats()) >= _FEWEST_REPEATS
        worst = self.worst_failure(float(np.median(best.episodes.returns))) - other.mean
        return bool(best.start) or betting_test(self.gaps(best, other), worst) >= _DECISIVE

    def verdict(self, candidate: Candidate) -> str | None:
        """On the target, from its fresh episodes."""
        if self.target is None:
            return None
        gaps = candidate.fresh.returns - self.target
        if self.moving_scale or not len(gaps):
            return "undecided"
        if gaps.mean() < 0:
            is_clear = t_test(gaps) >= _DECISIVE and self._interval(candidate)[1] < self.target
            return "missed" if is_clear else "undecided"
        worst = self.worst_failure(self.target) - self.target
        if len(gaps) >= (n := self._repeats_needed(worst)) and candidate.n_repeats() >= n:
            return "met"
        is_clear = len(gaps) >= _FEWEST_FRESH and betting_test(gaps, worst) >= self._bar(candidate)
        return "met" if is_clear else "undecided"

    def episodes_needed(self, candidate: Candidate) -> float:
        """The fresh episodes after which it would have met the target, if it goes on as it has."""
        if self.target is None or self.moving_scale or not candidate.mean >= self.target:
            return math.inf
        worst = self.worst_failure(self.target) - self.target
        if candidate.n_repeats() > 1:
            return self._repeats_needed(worst)
        gaps = candidate.episodes.returns - self.target
        return max(sample_size(gaps, worst, self._bar(candidate)), _FEWEST_FRESH)

    def is_a_close_call(self, candidate: Candidate) -> bool:
        """Whether its few episodes, with a standard error more luck, would be above the target."""
        returns = candidate.episodes.returns
        if self.target is None or self.moving_scale or not 0 < len(returns) < _FEWEST_FRESH:
            return False
        if len(returns) == 1:
            return estimate(candidate) >= self.target
        return bool(returns.mean() + returns.std(ddof=1) / len(returns) ** 0.5 > self.target)

    def has_never_missed(self, candidate: Candidate) -> bool:
        """Whether it has run several episodes, and each of them has reached the target."""
        returns = candidate.episodes.returns
        if self.target is None or self.moving_scale or self.excess(candidate):
            return False
        return len(returns) >= FEWEST_PAIRS and bool(returns.min() >= self.target)

    def _repeats_needed(self, worst: float) -> int:
        """A failure that was seen may have been the one thing in the task that is random."""
        return _FEWEST_REPEATS if worst >= 0 else _FEWEST_FRESH

    def _bar(self, candidate: Candidate) -> float:
        """The k-th attempt at the target gets ``ALPHA / (k (k + 1))``, so that all sum to ALPHA."""
        if not candidate.attempt:
            candidate.attempt = self.n_attempts = self.n_attempts + 1
        return math.log(candidate.attempt * (candidate.attempt + 1) / ALPHA)

    def sample(self, candidate: Candidate) -> Results:
        """Return the episodes that a report on it rests on.

        Where the fresh ones are few, a fit on a model adds the others that it has run itself. It
        compares policies on shared seeds or on that model, so their luck has had little say.
        """
        results = candidate.results
        if not self.bounds or len(candidate.fresh) >= _MANY:
            return candidate.fresh
        is_fresh = np.arange(len(results)) >= candidate.n_choosing
        return results[results.whole & (is_fresh | (results.seeds != NO_SEED))]

    def _interval(self, candidate: Candidate) -> tuple[float, float]:
        returns, forecast = self.sample(candidate).returns, candidate.forecast
        if len(returns) < 2 and forecast and forecast.radius < math.inf:
            # No return is above the ceiling, unless the log has never come near the best reward.
            top = self.bounds()[1] if self.bounds else math.inf
            high = min(forecast.mean + forecast.radius, top if top > forecast.mean else math.inf)
            return forecast.mean - forecast.radius, high
        if self.moving_scale or len(returns) < 2:
            return -math.inf, math.inf
        if candidate.n_repeats() >= _FEWEST_REPEATS:
            return float(returns.mean()), float(returns.mean())
        (seen, lengths), level = self.seen(), float(np.median(returns))
        if not (self.bounds and forecast):
            return interval(returns, Context(self.worst_failure(level), seen.max()))
        # The failures of its first experiments say less of a policy than the model's runs of it.
        is_safe = forecast.length >= lengths.max() and len(returns) < _MANY and np.ptp(returns)
        worst = math.inf if is_safe else seen[lengths < lengths.max()].min(initial=np.inf)
        similar = seen[(_usual(seen) >= level) & ~np.isin(seen, self.idle_returns())]
        return interval(returns, Context(worst, -math.inf, similar, self.bounds(), forecast.spread))

    def report(self, candidate: Candidate | None) -> Report:
        """Return it without findings. From too few episodes, its mean is only a guess."""
        if candidate is None:
            return Report(target=None if self.target is None else "undecided")
        mean, n_episodes = estimate(candidate), len(candidate.episodes)
        if len(returns := self.sample(candidate).returns) > 1:
            mean, n_episodes = float(returns.mean()), len(returns)
        is_short = bool(self.episodes_in_budget and self.episodes_in_budget() < FEWEST_IN_A_BUDGET)
        return Report(
            mean,
            self._interval(candidate),
            n_episodes,
            self.verdict(candidate),
            short_budget=is_short,
        )


def _are_far_apart(a: Candidate, b: Candidate) -> bool:
    """Tell whether their few real episodes leave no doubt, whatever a model says of the two."""
    worse, better = (x.episodes.returns for x in sorted([a, b], key=lambda x: x.mean))
    if min(len(worse), len(better)) < 2:
        return False
    return is_beyond(better, worse) and is_beyond(-worse, -better)


def _usual(returns: Array) -> Array:
    """Return how well the fit was doing around each of its episodes."""
    # As a column, since SciPy 1.15 aborts Python on a short one-dimensional array.
    return median_filter(returns[:, None], (_NEIGHBOURS, 1), mode="mirror")[:, 0]


def estimate(candidate: Candidate) -> float:
    """Return the best guess at its mean return."""
    fewest = 1 if candidate.start else 2  # a start's only episode is not one that picked it
    if len(fresh := candidate.fresh.returns) >= fewest:
        return float(fresh.mean())
    is_measured = len(candidate.episodes) >= FEWEST_PAIRS
    return candidate.mean if is_measured or not candidate.forecast else candidate.forecast.mean
