"""The one fit loop: budget, validation, history and progress."""

import contextlib
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from tqdm import tqdm

from .._experience import OutOfBudget
from .._judge import Candidate
from .._maths import confidence_radius
from .._utils import asks_to_stop
from .learner import Learner, by_budget
from .state import Diagnostics
from .validation import Validator, differs

Callback = Callable[[Any], Any]


class Fit:
    """One call of ``fit``. All that must outlast it is in its `Training`, at every moment."""

    def __init__(self, learner: Learner, began: float) -> None:
        self.learner, self.began, self.estimator = learner, began, learner.estimator
        self.training, self.experience = learner.training, learner.experience
        self.total_steps, self.stopped_by = int(self.estimator.total_steps), "total_steps"
        self.steps_before, self.updates_before = self.training.n_steps, self.training.n_iter
        self.seconds_before = (self.training.history["seconds"] or [0.0])[-1]
        self.validator = Validator(learner)
        self._validated_at, self._cost_of_exploring = 0, 0.0

    def run(self, callback: Callback | None) -> None:
        training, budget, validator = self.training, self.experience.budget, self.validator
        seconds = self.estimator.max_time or math.inf
        budget.limit, budget.deadline = self.total_steps, self.began + 0.9 * seconds
        # A callback sees the last iterate, of which nothing is known.
        training.active, training.report = training.policy, validator.judge.report(None)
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
                last = Candidate(training.policy.copy(), training.n_iter)
                validator.choose(last, was_stopped=self.stopped_by == "callback")
                self._note(last)
        finally:
            self._count_steps()
            training.active = training.best or training.policy
            training.report = validator.judge.report(validator.best)

    def _progress_bar(self) -> Any:
        if not self.estimator.verbose:  # even a disabled bar starts a thread
            return contextlib.nullcontext()
        return tqdm(total=self.total_steps, desc=type(self.estimator).__name__, unit=" steps")

    def _iterate(self, callback: Callback | None, bar: Any) -> None:
        training, budget = self.training, self.experience.budget
        budget.limit = self.total_steps - self.validator.reserve()
        planned = self.steps_before + max(budget.limit, budget.spent, 1)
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
            latest = self._screen(Candidate(training.policy.copy(), training.n_iter))
            self._allow_for_exploring(latest, diagnostics.get("mean_cost", math.nan))
            self._check_target(latest, mean_return)

    def _iterate_at_a_price(self, limit: float) -> Diagnostics:
        multiplier, progress = self.training.multiplier, self.training.progress
        price = self.experience.price = multiplier.price(progress) * self.learner.takes_a_price
        diagnostics = self.learner.iterate() or {}
        returns, costs = self.experience.returns_and_costs()
        if len(costs):
            limit, gain = limit + self._cost_of_exploring, by_budget(0.4, 0.2)(self.learner)
            multiplier.update(returns, costs, limit, progress, gain)
        mean_cost = float(costs.mean()) if len(costs) else math.nan
        return diagnostics | {"mean_cost": mean_cost, "multiplier": price}

    def _allow_for_exploring(self, screened: Candidate, in_training: float) -> None:
        """The limit is on the policy without noise, whose episodes may cost far less."""
        costs = screened.episodes.costs
        if len(costs) > 1 and not math.isnan(in_training):
            self._cost_of_exploring = max(in_training - costs.mean() - confidence_radius(costs), 0)

    def _validate_start(self) -> None:
        """The last fit's choice, or the user's policy, is what this fit has to beat."""
        training, validator = self.training, self.validator
        given = self.estimator.initial_policy is not None or self.estimator.policy is not None
        if not (training.n_iter or training.best) and given:
            training.best, training.best_is_start = training.policy.copy(), "given"
        if validator.size and (training.n_iter or training.best):
            before, role = training.best_return, training.best_is_start
            validator.start = Candidate(training.best or training.policy.copy(), -1, role)
            start = self._screen(validator.start)
            if not training.n_iter:
                self._check_target(start)
            elif differs(before, start):
                self.learner.explore_again()

    def _validation_is_due(self, mean_return: float) -> bool:
        if self.estimator.target_return is None and self.validator.is_frugal:
            return False
        budget, cost = self.experience.budget, self.validator.cost
        waited = budget.spent - self._validated_at
        return waited >= self._gap(mean_return) * cost and budget.left > 2 * cost

    def _gap(self, mean_return: float) -> int:
        """Training steps for each that screening takes. They are fewer where it may end the fit."""
        target, best = self.estimator.target_return, self.validator.best
        usual = 9 if self.estimator.cost_limit is None else 3  # for `_allow_for_exploring`
        if target is None:
            return usual
        halfway = (self.experience.seen()[0].min(initial=np.inf) + target) / 2
        is_near = best is None or max(best.mean, mean_return) >= halfway
        return 1 if mean_return >= target else 3 if is_near else usual

    def _screen(self, candidate: Candidate) -> Candidate:
        self.validator.screen(candidate)
        if self.validator.task_has_changed(candidate):
            self.learner.explore_again()
        self._note(candidate)
        return candidate

    def _check_target(self, candidate: Candidate, in_training: float = -math.inf) -> None:
        target = self.estimator.target_return
        if target is None:
            return
        if candidate.mean >= target or (in_training >= target and not differs(target, candidate)):
            # The steps that are held back for the final choice are not needed if this ends the fit.
            self.experience.budget.limit = self.total_steps
            if confirmed := self.validator.confirm(candidate):
                self.stopped_by, self.validator.best = "target_return", confirmed
            self._note(confirmed or candidate)

    def _note(self, candidate: Candidate) -> None:
        training, best = self.training, self.validator.best or candidate
        self._validated_at = self.experience.budget.spent
        training.best, training.best_return = best.policy, best.mean
        training.best_is_start = best.start
        if candidate.origin == training.n_iter and len(candidate.results):
            training.history["validation_return"][-1] = candidate.mean

    def _count_steps(self) -> None:
        self.training.n_steps = self.steps_before + self.experience.budget.spent
