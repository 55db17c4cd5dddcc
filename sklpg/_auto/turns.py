"""A candidate's turn: a fit that lasts for as long as it promises something."""

import math
import warnings
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._learned.dyna import Dyna
from .._learned.modeller import error_of, judges_by_returns
from .._learned.rounds import ACCURATE
from .._predictor import training_of
from .._utils import Array, warn
from .judge import Finalist
from .plan import MODEL_TURN, SMALL_BUDGET

FINISH = 0.2  # of the budget, in which the leader settles
_FEWEST_UPDATES = 6  # to tell a trend from noise
_FAIR_TRIAL = 16  # updates, where steps allow: the first are noisy, above all in a wide search
_WORTHWHILE = 0.1  # of the rise so far, in the latest third of the steps
_HOPE = 8  # more such gains, within which a challenger must be able to catch up
_IDLE_ROUNDS, _NO_GAIN = 3, 0.02  # of a model, and as a share of the return


@dataclass(eq=False)
class Entry:
    """A candidate in the race. Its estimator lasts from turn to turn."""

    estimator: Any
    name: str
    reason: str
    refines: bool = False  # whether it began with the policy that was the best when it entered
    share: float = 1.0  # of an episode, at which it cuts them in this turn
    steps: int = 0
    n_turns: int = 0
    mean: float = math.nan  # of its latest policy
    chances: int = 1  # turns that it may yet lose
    complaint: str | None = None  # of its latest fit

    def finalist(self) -> Finalist:
        """A copy of its policy, which later turns leave alone."""
        start = self.fitted.initial_policy
        estimate = self.estimator.best_return_ / self.share
        return Finalist(deepcopy(self.fitted, {id(start): start}), estimate)

    @property
    def fitted(self) -> Any:
        """The estimator that holds its policy."""
        return self.estimator.estimator_ if self.is_modelled else self.estimator

    @property
    def has_learned(self) -> bool:
        """Whether its training has seen returns that differ."""
        return len(np.unique(self._returns)) > 1

    @property
    def worst(self) -> float:
        """Of its training returns."""
        return float(self._returns.min(initial=math.inf))

    @property
    def _returns(self) -> Array:
        returns = np.array(self.estimator.history_.get("mean_return", []))
        return returns[np.isfinite(returns)]

    @property
    def is_modelled(self) -> bool:
        return isinstance(self.estimator, Dyna)


def take_turn(entry: Entry, env: Any, callback: Any, said: set[str]) -> None:
    """Fit, and count the steps. Warnings other than about convergence are passed on once."""
    before = getattr(entry.estimator, "n_steps_", 0)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            entry.estimator.fit(env, callback=callback)
    finally:
        entry.steps += getattr(entry.estimator, "n_steps_", 0) - before
    entry.complaint, entry.n_turns = None, entry.n_turns + 1
    for warning in caught:
        if issubclass(warning.category, ConvergenceWarning):
            entry.complaint = str(warning.message)
        elif (text := str(warning.message)) not in said:
            said.add(text)
            warn(text, warning.category)


class Watch:
    """The callback of a turn. It shows the user the candidate, and ends the turn if that stalls."""

    def __init__(self, race: Any, entry: Entry, is_last: bool) -> None:
        self.race, self.entry, self.is_last = race, entry, is_last
        self.before = getattr(entry.estimator, "n_steps_", 0)
        self.first = len(getattr(entry.estimator, "history_", {}).get("steps", ()))
        # What has had many steps, or has lost before, needs many to show a change.
        self.due = max(entry.steps / 2, race.auto.total_steps / 100 * race.n_passes)
        self.has_ended = False

    def __call__(self, estimator: Any) -> bool:
        taken = estimator.n_steps_ - self.before
        # Unlike history_, the training's own lists are not copied at each update.
        history = estimator.history_ if self.entry.is_modelled else training_of(estimator).history
        latest = history["mean_return"][-1] / self.entry.share
        self.race.report.record(self.race.budget.spent + taken, latest)
        self.has_ended |= self.race.show(self.entry.fitted, taken)
        if not (self.has_ended or self.is_last):
            self.has_ended = self._has_stalled(estimator, taken)
        return self.has_ended

    def _has_stalled(self, estimator: Any, taken: int) -> bool:
        race, total = self.race, self.race.auto.total_steps
        if self.entry.is_modelled:
            worst = math.inf if total <= SMALL_BUDGET else 2 * ACCURATE
            return race.budget.left - taken > MODEL_TURN / 2 and model_has_stalled(
                estimator, self.first, worst
            )
        given = race.auto.candidates  # each of which is owed a turn
        if given and len(race.entries) < len(given) and taken > total / 2 / len(given):
            return True
        is_behind = race.leader not in (None, self.entry)
        is_finishing = race.budget.spent + taken > (1 - FINISH) * total
        if taken < self.due or (is_finishing and not is_behind):
            return False
        self.due = 1.1 * taken
        history, limit = estimator.history_, race.auto.cost_limit
        if limit is not None and not is_behind and history["mean_cost"][-3:].mean() > limit:
            return False  # the return has yet to fall
        is_owed = total > SMALL_BUDGET and (judges_by_returns(estimator) or not is_behind)
        if is_owed and len(history["steps"]) < _FAIR_TRIAL and taken < total / 5:
            return False
        if is_behind:
            return has_stalled(history, self.first, race.best.mean * self.entry.share)
        # A first turn also ends if half the budget would not take it to the target at this rate.
        target, hope = estimator.target_return, race.budget.left / 2 / (taken / 3)
        is_hopeful = self.before or target is None or total <= SMALL_BUDGET
        return has_stalled(history, self.first, -math.inf if is_hopeful else target, hope)


def has_stalled(history: dict[str, Array], first: int, bar: float, hope: float = _HOPE) -> bool:
    """Whether training returns have levelled off, or rise too slowly to pass ``bar``.

    ``first`` is the number of the updates before this turn.
    """
    known = np.isfinite(history["mean_return"])
    steps, returns = history["steps"][known], history["mean_return"][known]
    if len(history["steps"]) - first < _FEWEST_UPDATES or len(returns) < 3:
        return False
    # The mean over each third of the steps. Early updates may be many and short.
    grid = np.interp(np.linspace(steps[0], steps[-1], 60), steps, returns)
    _, middle, last = grid.reshape(3, -1).mean(axis=1)
    gain = last - middle
    if gain <= _WORTHWHILE * max(last - returns[:3].mean(), 0):
        return True
    return bool(last + hope * gain < bar)


def model_has_stalled(dyna: Dyna, first: int, worst_error: float) -> bool:
    """Whether several rounds have brought no better policy, or the model has turned out poor."""
    best = dyna.history_["best_return"][first:]
    if error_of(dyna.simulator_) > worst_error:
        return True
    if len(best) <= _IDLE_ROUNDS + 1 or not np.ptp(best):
        return False
    recent = best[-_IDLE_ROUNDS - 1 :]
    return bool(np.ptp(recent) <= _NO_GAIN * abs(recent[-1]))
