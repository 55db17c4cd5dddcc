"""All that Dyna or AutoPolicy knows: what a pickle stores, and a warm start resumes."""

import math
from copy import deepcopy
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .._experience import MOST_STEPS, NO_SEED, Log, Results
from .._judge import Candidate, Forecast, Report
from .._models.endings import ends_by_the_clock, without_time_limit
from .._models.glitches import fair_lengths, find_glitches, mended
from .._spaces import same_space
from .._storage import stored
from .._utils import Array
from ..simulators._simulator import ActuatorRanges

_COLUMNS = "steps", "seconds", "mean_return", "expected_return", "best_return"


@stored("entry")
@dataclass(eq=False)
class Entry:
    """How a proposer has fared, and what it keeps between its turns."""

    n_steps: int = 0
    since_gain: int = 0  # its steps since it last made progress
    n_misses: int = 0  # its turns since then
    best_return: float = math.nan
    n_stalls: int = 0  # the times that it has missed twice in a row
    level: float | None = None  # its training returns when it last gained, if it learns on the task
    first_level: float = math.inf  # and when it began
    error: float = 0.0  # of the model's forecast for its latest policy, from 0 to 1
    learner: Any = None  # the estimator that its next turn goes on from
    # For each estimator that it trains on a model: its losses in a row, and the turns it sits out.
    losses: dict[str, int] = field(default_factory=dict)
    waits: dict[str, int] = field(default_factory=dict)

    @property
    def learns_on_the_task(self) -> bool:
        return self.first_level < math.inf


@stored("record")
@dataclass(eq=False)
class Record:
    """The real episodes, the policies that are still in the running, and the proposers' state."""

    rng: np.random.Generator
    log: Any = None  # the latest steps, with any glitches mended
    results: Results = field(default_factory=Results.none)  # of every episode
    contenders: list[Candidate] = field(default_factory=list)  # the leader first
    controller: Candidate | None = None  # the user's own, where the start only imitates it
    asked: Candidate | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    model: Any = None
    n_modelled: int = 0  # the episodes that there were when it was fitted
    report: Report = Report()  # on the leader
    history: dict[str, list[float]] = field(default_factory=lambda: {x: [] for x in _COLUMNS})
    n_steps: int = 0
    time_limit: float = math.inf  # as declared, or else as far as the episodes show it
    n_attempts: int = 0  # see `Judge`
    actuator_ranges: tuple[Any, ...] = ()  # the fields of those that the latest task has stated
    unmended: Any = None  # the same steps as they were read, if they have glitches

    @property
    def raw_log(self) -> Any:
        """The latest steps, as they were read."""
        return self.unmended or self.log

    @property
    def leader(self) -> Any:
        return self.contenders[0] if self.contenders else None

    @property
    def start(self) -> Any:
        return next((x for x in self.contenders if x.start), None)

    @property
    def horizon(self) -> int:
        """The time limit as the episodes show it, since no wrapper need tell it."""
        results = self.results
        is_shown = np.any(results.whole & ~results.terminated) or math.isinf(self.time_limit)
        if is_shown or ends_by_the_clock(results.lengths, results.terminated):
            return int(min(results.lengths.max(), self.time_limit))
        return int(self.time_limit)

    def note_ranges(self, of_tasks: list[ActuatorRanges | None]) -> None:
        """Those that cover all the tasks. If they are new, the model has to be fitted again."""
        lows, highs, delays, _ = zip(*(x or ActuatorRanges(1.0, 1.0, 0) for x in of_tasks))
        first = next(filter(None, of_tasks), None)
        ranges = (min(lows), max(highs), max(delays), first.about) if first else ()
        if ranges != self.actuator_ranges:
            self.actuator_ranges, self.n_modelled = ranges, 0

    def seen(self) -> tuple[Array, Array]:
        """The returns and lengths of the whole episodes."""
        return self.results.returns[self.results.whole], self.results.lengths[self.results.whole]

    def bounds(self) -> tuple[float, float]:
        """Return the worst and the best return that the rewards so far could add up to."""
        batch, horizon = self.log.batch, self.horizon
        usual = batch.rewards[~batch.terminated | batch.terminated.all()]
        extremes = np.array([usual.min(), usual.max()])
        totals = [horizon * extremes]
        if len(last := batch.rewards[batch.terminated]):  # after any number of usual steps
            totals += [n * extremes + [last.min(), last.max()] for n in (0, horizon - 1)]
        return float(np.min(totals)), float(np.max(totals))

    def idle_returns(self) -> Array:
        """Those of doing nothing, where that is the start."""
        start = self.start
        return start.results.returns if start and start.start == "nothing" else np.empty(0)

    def log_for_models(self) -> Log:
        """With an ending wherever the task has truncated an episode for leaving some range.

        Some tasks report a failure in that way. Time limits of several lengths are no such thing.
        """
        batch, results = without_time_limit(self.log.batch), self._logged_results()
        is_early = results.whole & ~results.terminated & (batch.lengths < self.horizon)
        last = batch.final_obs[is_early]
        is_outside = ((last < batch.obs.min(axis=0)) | (last > batch.obs.max(axis=0))).any(axis=1)
        if 2 * is_outside.sum() <= len(last):
            return replace(self.log, batch=batch)
        terminated = batch.terminated.copy()
        terminated[batch.ends] |= is_early
        return replace(self.log, batch=replace(batch, terminated=terminated))

    def learn_spaces(self, observations: Any, actions: Any) -> None:
        if self.log and (log := with_spaces(self.log, observations, actions)) is not self.log:
            self.log, self.n_modelled = log, 0
            self.unmended = self.unmended and replace(log, batch=self.unmended.batch)

    def mark_whole_episodes(self) -> None:
        """A log does not say which were cut short. The usual length, by steps, counts as whole."""
        lengths = np.sort(self.results.lengths[~self.results.terminated])
        usual = (
            lengths[lengths.cumsum().searchsorted(lengths.sum() / 2, "right")]
            if len(lengths)
            else 0
        )
        for owner in self._owners():
            results = owner.results
            whole = results.terminated | (results.lengths >= min(usual, self.time_limit))
            is_told = results.seeds == NO_SEED  # of a fit's own episodes, it is known
            owner.results = replace(results, whole=np.where(is_told, whole, results.whole))

    def cut_at(self, limit: int, newcomer: Candidate | None) -> None:
        """Score all episodes by their first ``limit`` steps, which are now a whole episode."""
        batch, share = self.log.batch, limit / max(self.horizon, limit)
        is_long = (old := self._logged_results()).lengths >= limit
        new = Results.of(batch.shortened(np.minimum(batch.lengths, limit)), limit)
        for owner in self._owners(newcomer):
            results = owner.results.revised(old[is_long], new[is_long])
            owner.results = replace(results, whole=results.whole & (results.lengths <= limit))
            if guess := getattr(owner, "forecast", None):  # until a model makes a new one
                shorter = Forecast(*(share * x for x in astuple(guess)))
                owner.forecast = replace(shorter, spread=guess.spread)
        self.time_limit, self.n_modelled = limit, 0

    def lift_limit(self, limit: int, newcomer: Candidate | None) -> None:
        """Episodes that were cut at this ``limit`` have turned out not to be whole."""
        for owner in self._owners(newcomer):
            results = owner.results
            was_cut = (results.lengths == limit) & ~results.terminated
            owner.results = replace(results, whole=results.whole & ~was_cut)

    def _owners(self, newcomer: Candidate | None = None) -> list[Any]:
        """All that hold results, each once."""
        owners = [self, self.controller, *self.contenders, newcomer]
        return list(dict.fromkeys(filter(None, owners)))

    def _logged_results(self) -> Results:
        """Those of the episodes whose steps are kept."""
        return self.results[len(self.results) - len(self.log.batch.starts) :]

    def add(self, results: Results, log: Log | None) -> Results:
        """Take in some episodes, and give their results with any glitches mended."""
        self.results += results.without_starts()
        if not log:
            return results
        raw: Any = Log.join([self.raw_log, log]) if self.log else log
        if len(batch := raw.batch) > MOST_STEPS:
            # The latest episode stays, however long it is.
            first = min(batch.starts.searchsorted(len(batch) - MOST_STEPS), len(batch.starts) - 1)
            raw = replace(raw, batch=batch.select(np.arange(first, len(batch.starts))))
        was_mended, glitches = self.unmended is not None, find_glitches(raw)
        self.log, self.unmended = mended(raw, glitches), raw if glitches else None
        if not (glitches or was_mended):
            return results
        # All are scored again, since more steps may show that a jump was real after all.
        old, batch = self._logged_results(), self.log.batch
        lengths = np.minimum(fair_lengths(batch, glitches), old.lengths)
        new = Results.of(batch.shortened(lengths), math.inf)
        new.whole = old.whole & (lengths == old.lengths)
        for owner in self._owners():
            owner.results = owner.results.revised(old, new)
        return results.revised(old, new)

    def copy(self) -> "Record":
        """One to change. It shares the steps and the estimators, which are never changed."""
        return replace(
            self,
            rng=deepcopy(self.rng),
            contenders=[replace(x) for x in self.contenders],
            entries={
                name: replace(x, losses={**x.losses}, waits={**x.waits})
                for name, x in self.entries.items()
            },
            controller=self.controller and replace(self.controller),
            history=deepcopy(self.history),
        )

    def entry(self, name: str) -> Entry:
        return self.entries.setdefault(name, Entry())

    def steps_since_a_better_leader(self) -> int:
        """Return the steps since the turn after which the leader's return was highest."""
        returns = np.nan_to_num(self.history["best_return"], nan=-np.inf)
        return self.n_steps - int(self.history["steps"][returns.argmax()]) if len(returns) else 0

    def leaderboard(self) -> dict[str, Any]:
        """The leader's proposer first, and then the others by their best return."""
        rows = {name: (x.n_steps, x.best_return) for name, x in self.entries.items() if x.n_steps}
        name = self.leader.origin
        steps = rows.pop(name, [self.leader.results.lengths.sum()])[0]
        others = sorted(rows.items(), key=lambda row: -np.nan_to_num(row[1][1], nan=-np.inf))
        names, numbers = zip((name, (steps, self.report.mean_return)), *others)
        steps, returns = np.array(numbers).T
        return {"candidate": list(names), "steps": steps.astype(int), "return": returns}


def with_spaces(log: Log, observations: Any, actions: Any) -> Log:
    """With these spaces in the place of unbounded ones, which is what a table's are taken for."""
    for role, new in ("observations", observations), ("actions", actions):
        old = getattr(log, role)
        is_guess = isinstance(old.space, Box) and np.isinf([old.space.low, old.space.high]).all()
        if is_guess and old.is_like(new) and not same_space(old.space, new.space):
            log = replace(log, **{role: replace(old, space=new.space)})
    return log
