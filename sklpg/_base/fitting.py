"""The one fit loop: budget, validation, history and progress."""

import contextlib
import math
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from .._sampling import OutOfBudget, Sampler

if TYPE_CHECKING:
    from .estimator import PolicySearch

Callback = Callable[[Any], Any]


class Fit:
    """One call of ``fit``. All that must outlast it is kept on the estimator, at every moment."""

    def __init__(self, estimator: "PolicySearch", sampler: Sampler, began: float) -> None:
        self.estimator, self.sampler, self.began = estimator, sampler, began
        self.total_steps = int(estimator.total_steps)
        self.steps_before, self.updates_before = estimator.n_steps_, estimator.n_iter_
        self.had_a_head_start = bool(self.updates_before) or estimator.initial_policy is not None
        self.seconds_before = (estimator._history.get("seconds") or [0.0])[-1]
        self.stopped_by, self.validates = "total_steps", isinstance(sampler, Sampler)

    def run(self, callback: Callback | None) -> None:
        estimator, budget = self.estimator, self.sampler.budget
        checkpoints, seconds = estimator._checkpoints, estimator.max_time or math.inf
        reserve = checkpoints.reserve(self.sampler, self.total_steps) if self.validates else 0
        budget.limit = self.total_steps - reserve
        if not self.validates:  # a checkpoint from an environment cannot be compared on logs
            checkpoints.best, checkpoints.best_return = None, -math.inf
        budget.deadline = self.began + 0.9 * seconds
        estimator._active = estimator._policy
        try:
            with self._progress_bar() as bar, contextlib.suppress(OutOfBudget):
                given = estimator.initial_policy is not None and not estimator.n_iter_
                if given and self.validates:
                    self._validate()
                while self.stopped_by == "total_steps":
                    self._iterate(callback, bar)
            if perf_counter() > budget.deadline and self.stopped_by == "total_steps":
                self.stopped_by = "max_time"
            budget.limit, budget.deadline = self.total_steps, self.began + seconds
            if self.validates and checkpoints.last_iteration < estimator.n_iter_:
                with contextlib.suppress(OutOfBudget):
                    self._validate()
        finally:
            self._count_steps()
            estimator._active = checkpoints.best or estimator._policy

    def _progress_bar(self) -> Any:
        if not self.estimator.verbose:  # even a disabled bar starts a thread
            return contextlib.nullcontext()
        return tqdm(total=self.total_steps, desc=type(self.estimator).__name__, unit=" steps")

    def _iterate(self, callback: Callback | None, bar: Any) -> None:
        estimator = self.estimator
        planned = self.steps_before + self.total_steps
        estimator._progress = (self.steps_before + self.sampler.budget.spent) / planned
        diagnostics = estimator._iterate(estimator._policy, self.sampler) or {}
        estimator.n_iter_ += 1
        self._count_steps()
        mean_return = self.sampler.mean_return()
        row = {"steps": estimator.n_steps_, "seconds": self._seconds(), "mean_return": mean_return}
        row |= {"validation_return": math.nan, **diagnostics}
        for name in [*estimator._history, *row]:
            column = estimator._history.setdefault(name, [])
            column += [math.nan] * (estimator.n_iter_ - len(column))
            column[-1] = row.get(name, math.nan)
        if bar is not None:
            bar.set_postfix({"return": f"{mean_return:.4g}"}, refresh=False)
            bar.update(self.sampler.budget.spent - bar.n)
        if callback is not None and callback(estimator):
            self.stopped_by = "callback"
        elif self.validates and self._validation_is_due(mean_return):
            self._validate()

    def _validation_is_due(self, mean_return: float) -> bool:
        checkpoints, target = self.estimator._checkpoints, self.estimator.target_return
        cost = checkpoints.cost or min(self.total_steps / 100, 5000)
        # Validation takes a ninth of the steps, and more where it may end the fit.
        gap = 8 if target is None else 1 if mean_return >= target else 3
        return self.estimator.n_steps_ - checkpoints.last_step >= gap * cost

    def _validate(self) -> None:
        estimator, checkpoints = self.estimator, self.estimator._checkpoints
        mean = checkpoints.validate(estimator._policy, self.sampler, self.total_steps)
        self._count_steps()
        checkpoints.last_step, checkpoints.last_iteration = estimator.n_steps_, estimator.n_iter_
        if estimator.n_iter_:
            estimator._history["validation_return"][-1] = mean
        if estimator.target_return is not None and mean >= estimator.target_return:
            self.stopped_by = "target_return"

    def _count_steps(self) -> None:
        self.estimator.n_steps_ = self.steps_before + self.sampler.budget.spent

    def _seconds(self) -> float:
        return self.seconds_before + perf_counter() - self.began
