"""All that Dyna or AutoPolicy knows: what a pickle stores, and a warm start resumes."""

import hashlib
import math
from copy import deepcopy
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .._experience import MOST_STEPS, NO_SEED, Batch, Log, Results
from .._judge import Candidate, Forecast, Report
from .._models.endings import ends_by_the_clock, without_time_limit
from .._models.glitches import fair_lengths, find_glitches, mended
from .._spaces import same_space
from .._storage import stored
from .._utils import Array
from ..simulators._simulator import ActuatorRanges

_COLUMNS = "steps", "seconds", "mean_return", "expected_return", "best_return"
# A loop in service bears twice its gain (Åström and Hägglund, 2006), so a first trial stays below.
FIRST_RADIUS = math.log(1.9)
_WHOLE = 0.9  # of the usual length, below which an experiment was stopped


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
    radius: float = FIRST_RADIUS  # of the region around the leader in which trials stay
    refused: list[Candidate] = field(default_factory=list)  # trials that could not be run
    set_aside: list[Candidate] = field(default_factory=list)  # which the settings do not allow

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

    def mark_whole_episodes(self, are_experiments: bool) -> None:
        """A log does not say which were cut short. About the usual length counts as whole.

        Whole experiments are scored on as many first steps as the shortest of them has.
        """
        batch, old = self.log.batch, self._logged_results()
        is_told = old.seeds == NO_SEED  # of a fit's own episodes, it is known
        lengths = (
            fair_lengths(batch, find_glitches(self.unmended)) if self.unmended else batch.lengths
        )
        full = lengths[~batch.terminated[batch.ends]]
        least = self.time_limit * _WHOLE
        if len(full) and not np.any(full >= least):
            least = _usual_length(full, are_experiments) * _WHOLE
        n_scored = min(full[full >= least].min(initial=lengths.max()), self.time_limit)
        if are_experiments:
            lengths = np.minimum(lengths, int(n_scored))
        new = Results.of(batch.shortened(lengths), n_scored)
        for owner in self._owners():
            owner.results = owner.results.revised(old[is_told], new[is_told])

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
        owners = [self, self.controller, *self.contenders, *self.set_aside, newcomer]
        return list(dict.fromkeys(filter(None, owners)))

    def _logged_results(self) -> Results:
        """Those of the episodes whose steps are kept."""
        return self.results[len(self.results) - len(self.log.batch.starts) :]

    def results_of(self, log: Log) -> Results:
        """Return the results that it holds of these episodes, with their starts."""
        own = self.raw_log
        told = digests(log.like(own.observations, own.actions).batch)
        is_told = np.isin(digests(own.batch), told)
        starts = self.log.batch.obs[self.log.batch.starts]
        return replace(self._logged_results(), starts=starts)[is_told]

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
            refused=list(self.refused),
            set_aside=[replace(x) for x in self.set_aside],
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


def digests(batch: Batch) -> list[str]:
    """Return one for each episode, in single precision, which a trip through a text file keeps."""
    steps = np.column_stack([batch.obs, batch.actions, batch.rewards]).astype(np.float32) + 0
    return [hashlib.sha256(steps[rows].tobytes()).hexdigest() for rows in batch.segments]


def _usual_length(lengths: Array, are_experiments: bool) -> int:
    """Return the length that most experiments have about, or that most logged steps are in.

    Of two that are as common, it is the longer.
    """
    lengths = np.sort(lengths)
    if not are_experiments:
        return lengths[lengths.cumsum().searchsorted(lengths.sum() / 2, "right")]
    counts = lengths.searchsorted(lengths, "right") - lengths.searchsorted(_WHOLE * lengths)
    return lengths[counts == counts.max()][-1]


def with_spaces(log: Log, observations: Any, actions: Any) -> Log:
    """With these spaces in the place of unbounded ones, which is what a table's are taken for."""
    for role, new in ("observations", observations), ("actions", actions):
        old = getattr(log, role)
        is_guess = isinstance(old.space, Box) and np.isinf([old.space.low, old.space.high]).all()
        if is_guess and old.is_like(new) and not same_space(old.space, new.space):
            log = replace(log, **{role: replace(old, space=new.space)})
    return log
