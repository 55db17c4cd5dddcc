"""The one fit loop: budget, validation, history and progress."""

import contextlib
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

from tqdm import tqdm

from .._experience import OutOfBudget
from .._utils import asks_to_stop
from .learner import Learner, by_budget
from .state import Diagnostics
from .validation import Checkpoint, Validator

Callback = Callable[[Any], Any]


class Fit:
    """One call of ``fit``. All that must outlast it is in its `Training`, at every moment."""

    def __init__(self, learner: Learner, began: float) -> None:
        self.learner, self.began, self.estimator = learner, began, learner.estimator
        self.training, self.experience = learner.training, learner.experience
        self.total_steps, self.stopped_by = int(self.estimator.total_steps), "total_steps"
        self.steps_before, self.updates_before = self.training.n_steps, self.training.n_iter
        self.seconds_before = (self.training.history["seconds"] or [0.0])[-1]
        self.validator = Validator(
            self.experience, self.total_steps, self.training.rng, self.estimator.cost_limit
        )
        self._validated_at = 0

    def run(self, callback: Callback | None) -> None:
        training, budget, validator = self.training, self.experience.budget, self.validator
        seconds = self.estimator.max_time or math.inf
        budget.limit, budget.deadline = self.total_steps, self.began + 0.9 * seconds
        training.active = training.policy
        try:
            with self._progress_bar() as bar, contextlib.suppress(OutOfBudget):
                self._validate_start()
                while self.stopped_by == "total_steps":
                    self._iterate(callback, bar)
            if perf_counter() > budget.deadline and self.stopped_by == "total_steps":
                self.stopped_by = "max_time"
            budget.limit, budget.deadline = self.total_steps, self.began + seconds
            if self.stopped_by != "total_steps":  # the choice must not outlast the training
                extra = max(budget.spent // 5, self.validator.least())
                budget.limit = min(self.total_steps, budget.spent + extra)
            if self.stopped_by != "target_return" and training.n_iter > self.updates_before:
                last = Checkpoint(training.policy.copy(), training.n_iter)
                validator.choose(last)
                self._note(last, validator.best or last)
        finally:
            self._count_steps()
            training.active = training.best or training.policy

    def _progress_bar(self) -> Any:
        if not self.estimator.verbose:  # even a disabled bar starts a thread
            return contextlib.nullcontext()
        return tqdm(total=self.total_steps, desc=type(self.estimator).__name__, unit=" steps")

    def _iterate(self, callback: Callback | None, bar: Any) -> None:
        training, budget = self.training, self.experience.budget
        budget.limit = self.total_steps - self.validator.reserve()
        planned = self.steps_before + self.total_steps
        training.progress = (self.steps_before + budget.spent) / planned
        if (limit := self.estimator.cost_limit) is None:
            diagnostics = self.learner.iterate() or {}
        else:
            diagnostics = self._iterate_at_a_price(limit)
        self._count_steps()
        mean_return = self.experience.mean_return()
        seconds = self.seconds_before + perf_counter() - self.began
        row = {"steps": training.n_steps, "seconds": seconds, "mean_return": mean_return}
        training.record(row | diagnostics)
        if bar is not None:
            bar.set_postfix({"return": f"{mean_return:.4g}"}, refresh=False)
            bar.update(budget.spent - bar.n)
        if callback and asks_to_stop(callback(self.estimator)):
            self.stopped_by = "callback"
        elif self._validation_is_due(mean_return):
            self._check_target(self._screen(training.policy, training.n_iter))

    def _iterate_at_a_price(self, limit: float) -> Diagnostics:
        multiplier, progress = self.training.multiplier, self.training.progress
        price = self.experience.price = multiplier.price(progress)
        diagnostics = self.learner.iterate() or {}
        returns, costs = self.experience.returns_and_costs()
        if len(costs):
            multiplier.update(returns, costs, limit, progress, by_budget(0.4, 0.2)(self.learner))
        mean_cost = float(costs.mean()) if len(costs) else math.nan
        return diagnostics | {"mean_cost": mean_cost, "multiplier": price}

    def _validate_start(self) -> None:
        """The last fit's choice, or the user's policy, is what this fit has to beat."""
        training = self.training
        given = self.estimator.initial_policy is not None or self.estimator.policy is not None
        if self.validator.size and (training.n_iter or training.best or given):
            before = training.best_return
            start = self.validator.start = self._screen(training.best or training.policy, -1)
            if not training.n_iter:
                self._check_target(start)
            elif abs(start.mean - before) > 2 * start.doubt + abs(before) / 10:
                self.learner.explore_again()

    def _validation_is_due(self, mean_return: float) -> bool:
        budget, target, cost = (
            self.experience.budget,
            self.estimator.target_return,
            self.validator.cost,
        )
        # Screening takes a tenth of the steps, and more where it may end the fit.
        gap = 9 if target is None else 1 if mean_return >= target else 3 if self._is_near() else 9
        return budget.spent - self._validated_at >= gap * cost and budget.left > 2 * cost

    def _is_near(self) -> bool:
        """Whether the best policy has come half the way from the worst episode to the target."""
        best, worst = self.validator.best, self.validator.worst
        return best is None or best.mean >= (worst + self.estimator.target_return) / 2

    def _screen(self, policy: Any, n_iter: int) -> Checkpoint:
        checkpoint = self.validator.screen(policy, n_iter)
        self._note(checkpoint, self.validator.best)
        return checkpoint

    def _check_target(self, checkpoint: Checkpoint) -> None:
        target = self.estimator.target_return
        if (
            target is not None
            and checkpoint.mean >= target
            and not self.validator.excess(checkpoint)
        ):
            if self.validator.reaches(checkpoint, target):
                self.stopped_by, self.validator.best = "target_return", checkpoint
            self._note(checkpoint, self.validator.best)

    def _note(self, checkpoint: Checkpoint, best: Checkpoint) -> None:
        training, self._validated_at = self.training, self.experience.budget.spent
        training.best, training.best_return = best.policy, best.mean
        if checkpoint.n_iter == training.n_iter and checkpoint.outcome:
            training.history["validation_return"][-1] = checkpoint.mean

    def _count_steps(self) -> None:
        self.training.n_steps = self.steps_before + self.experience.budget.spent
