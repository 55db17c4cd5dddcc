"""The one fit loop: budget, validation, history and progress."""

import contextlib
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

from tqdm import tqdm

from .._experience import OutOfBudget
from .learner import Learner

Callback = Callable[[Any], Any]


class Fit:
    """One call of ``fit``. All that must outlast it is in its `Training`, at every moment."""

    def __init__(self, learner: Learner, began: float) -> None:
        self.learner, self.began, self.params = learner, began, learner.params
        self.training, self.experience = learner.training, learner.experience
        self.total_steps = int(self.params.total_steps)
        self.steps_before, self.updates_before = self.training.n_steps, self.training.n_iter
        self.had_a_head_start = bool(self.updates_before) or self.params.initial_policy is not None
        self.seconds_before = (self.training.history["seconds"] or [0.0])[-1]
        self.stopped_by, self.validates = "total_steps", self.experience.n_trials > 0

    def run(self, callback: Callback | None) -> None:
        training, budget = self.training, self.experience.budget
        checkpoints, seconds = training.checkpoints, self.params.max_time or math.inf
        reserve = checkpoints.reserve(self.experience, self.total_steps) if self.validates else 0
        budget.limit = self.total_steps - reserve
        if not self.validates:  # a checkpoint from an environment cannot be compared on logs
            checkpoints.best, checkpoints.best_return = None, -math.inf
        budget.deadline = self.began + 0.9 * seconds
        training.active = training.policy
        try:
            with self._progress_bar() as bar, contextlib.suppress(OutOfBudget):
                given = self.params.initial_policy is not None and not training.n_iter
                if given and self.validates:
                    self._validate()
                while self.stopped_by == "total_steps":
                    self._iterate(callback, bar)
            if perf_counter() > budget.deadline and self.stopped_by == "total_steps":
                self.stopped_by = "max_time"
            budget.limit, budget.deadline = self.total_steps, self.began + seconds
            if self.validates and checkpoints.last_iteration < training.n_iter:
                with contextlib.suppress(OutOfBudget):
                    self._validate()
        finally:
            self._count_steps()
            training.active = checkpoints.best or training.policy

    def _progress_bar(self) -> Any:
        if not self.params.verbose:  # even a disabled bar starts a thread
            return contextlib.nullcontext()
        return tqdm(total=self.total_steps, desc=type(self.params).__name__, unit=" steps")

    def _iterate(self, callback: Callback | None, bar: Any) -> None:
        training = self.training
        planned = self.steps_before + self.total_steps
        training.progress = (self.steps_before + self.experience.budget.spent) / planned
        diagnostics = self.learner.iterate() or {}
        self._count_steps()
        mean_return = self.experience.mean_return()
        row = {"steps": training.n_steps, "seconds": self._seconds(), "mean_return": mean_return}
        training.record(row | diagnostics)
        if bar is not None:
            bar.set_postfix({"return": f"{mean_return:.4g}"}, refresh=False)
            bar.update(self.experience.budget.spent - bar.n)
        if callback is not None and callback(self.params):
            self.stopped_by = "callback"
        elif self.validates and self._validation_is_due(mean_return):
            self._validate()

    def _validation_is_due(self, mean_return: float) -> bool:
        checkpoints, target = self.training.checkpoints, self.params.target_return
        cost = checkpoints.cost or min(self.total_steps / 100, 5000)
        # Validation takes a ninth of the steps, and more where it may end the fit.
        gap = 8 if target is None else 1 if mean_return >= target else 3
        return self.training.n_steps - checkpoints.last_step >= gap * cost

    def _validate(self) -> None:
        training, checkpoints = self.training, self.training.checkpoints
        mean = checkpoints.validate(training.policy, self.experience, self.total_steps)
        self._count_steps()
        checkpoints.last_step, checkpoints.last_iteration = training.n_steps, training.n_iter
        if training.n_iter:
            training.history["validation_return"][-1] = mean
        if self.params.target_return is not None and mean >= self.params.target_return:
            self.stopped_by = "target_return"

    def _count_steps(self) -> None:
        self.training.n_steps = self.steps_before + self.experience.budget.spent

    def _seconds(self) -> float:
        return self.seconds_before + perf_counter() - self.began
