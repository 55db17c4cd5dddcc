"""A record during one call: its model, and which of its policies leads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from .._base.estimator import masks_to_apply
from .._declared import differ
from .._experience import MOST_STEPS, NO_SEED, Budget, Extras, Log, OutOfBudget, Results
from .._judge import Candidate, Finding, Judge
from .._judge.judge import FEWEST_PAIRS, estimate
from .._models.endings import failure_penalty
from .._models.glitches import mended
from .._models.learned import Hints
from .._models.long_runs import LONG, is_one_long_run, rejoined
from .._models.rewards import rewards_tell_states_apart
from .._models.simulator import LearnedSimulator, learn, learned_of, tracked_by
from .._policies.memory import Terms, as_memory
from .._predictor import training_of
from .._utils import seeded_clone
from ..simulators._simulator import ActuatorRanges
from .by_returns import model_is_poor, surest
from .forecast import forecast
from .record import Record

_SHARE_FOR_NETWORKS = 0.05  # of the budget, before which steps are cheaper than their training
_MOST_CONTENDERS = 8  # that a model compares, beside the start


class Campaign:
    """What ``fit``, ``ask`` and ``tell`` share. ``recipe`` has the settings of the task."""

    def __init__(
        self, owner: Any, recipe: Any, simulator: Any, record: Record, began: float
    ) -> None:
        self.recipe, self.record, self.began = recipe, record, began
        self.simulator, self.verbose = simulator, owner.verbose
        self.may_lack_memory = getattr(owner, "memory", "set on its estimators") is None
        self.may_lack_memory &= recipe.policy is None  # a law has its own inputs
        self.chooses_memory = getattr(owner, "memory", None) == "auto"
        self.budget = Budget(owner.total_steps, began + 0.9 * (owner.max_time or math.inf))
        self.judge = Judge(owner.target_return, recipe.cost_limit, record.seen)
        self.judge.n_attempts, self.judge.idle_returns = record.n_attempts, record.idle_returns
        self.judge.full_length = self._length_if_fined
        self.seconds_before = (record.history["seconds"] or [0.0])[-1]
        self._is_in_service = False

    @property
    def horizon(self) -> int:
        """Of the episodes that policies train on. It does not matter how a long run was cut."""
        return LONG if self._is_in_service else self.record.horizon

    @property
    def must_be_safe(self) -> bool:
        """Whether trials keep to the cost limit: unless the user's start was always over it."""
        record, limit = self.record, self.recipe.cost_limit
        if limit is None or not (record.start and record.start.start == "given"):
            return False
        costs = (record.controller or record.start).episodes.costs
        return not (len(costs) and costs.min() > limit)

    def _length_if_fined(self) -> float:
        record = self.record
        is_fined = record.results.terminated.any() and failure_penalty(
            record.log_for_models().batch, 1
        )
        return record.horizon * bool(is_fined)

    def resume(self, recipes: list[Any], time_limit: int) -> None:
        """Begin a fit. The task may have changed since the last, so its episodes prove nothing."""
        record = self.record
        learned = [x.policy for x in record.contenders if x.start != "given"]
        if not all(any(self._runs_alike(x, y) for y in [self.recipe, *recipes]) for x in learned):
            record.contenders, record.controller, record.entries = (
                [],
                None,
                {},
            )  # the steps still count
        for candidate in record.contenders:
            if record.time_limit not in (time_limit, math.inf):
                candidate.results = Results.none()
            unpaired = np.full(len(candidate.results), NO_SEED)
            candidate.results, candidate.attempt = replace(candidate.results, seeds=unpaired), 0
            candidate.diverges = None
            candidate.pick()
        record.tried = []
        record.time_limit, record.asked, self.judge.n_attempts = time_limit, None, 0

    def log_to_model(self, log: Log) -> Log:
        """In a fit on logs: all steps so far, or the ``log`` if it is too long for the record."""
        return rejoined(
            mended(log) if len(log.batch) > MOST_STEPS else self.record.log_for_models()
        )

    def model(self, log: Any = None) -> Any:
        """Fitted on all the steps so far, or on the `log_to_model`."""
        record, is_a_log = self.record, log is not None
        if is_a_log or record.n_modelled < len(record.results):
            # A fit on logs must pay for leaving them, and training on networks cannot do that.
            wants_networks = not is_a_log and self.recipe.memory is None
            log = log or record.log_for_models()
            model = seeded_clone(self.simulator or LearnedSimulator(memory="auto"), record.rng)
            model.max_episode_steps = model.max_episode_steps or record.horizon
            wants_networks &= len(log.batch) >= _SHARE_FOR_NETWORKS * self.budget.limit
            ranges = ActuatorRanges(*record.actuator_ranges) if record.actuator_ranges else None
            earlier = None if is_a_log else record.model and learned_of(record.model)
            hints = Hints(earlier, wants_networks, ranges, is_a_log)
            self._is_in_service = is_a_log and is_one_long_run(log)
            record.model = learn(model, log, self.budget, hints)
            record.n_modelled = len(record.results)
        return record.model

    def has_seen_no_reward(self) -> bool:
        """That tells one state from another, and has been given none."""
        log, own = self.record.log_for_models(), self.simulator
        is_given = own and (own.reward or own.terminated)
        return not (is_given or rewards_tell_states_apart(log.batch, log.actions))

    @property
    def is_half_time(self) -> bool:
        """Whether half of ``max_time`` is spent, so that a new policy should soon be tried."""
        return perf_counter() > (self.began + self.budget.deadline) / 2

    def should_explore(self) -> bool:
        """Only while there is nothing to learn, which is not so if an action pays by itself.

        A start or a limit of the user's says that the unknown may not be safe.
        """
        record = self.record
        is_free = record.leader.start == "nothing" and self.recipe.cost_limit is None
        if not (is_free and self.has_seen_no_reward()):
            return False
        idle = record.leader.results
        rate = idle.returns.sum() / idle.lengths.sum() if len(idle) else math.inf
        return bool(record.log.batch.rewards.max() <= rate + 1e-6 * abs(rate))

    def limits(self) -> tuple[Extras, float]:
        """What a run on the model reads beside the rewards, and its deadline."""
        return Extras(None, "if there", masks_to_apply(self.recipe)), self.budget.deadline

    def forecast(self, candidates: list[Candidate]) -> None:
        forecast(self.model(), candidates, self.horizon, *self.limits())
        if start := self.record.start:
            self.judge.return_of_start = estimate(start)

    def choose(self) -> None:
        """Put the best contender first. The start stays among them, and can win the lead back."""
        record, judge = self.record, self.judge
        leader, start = record.leader, record.start
        learned = [x for x in record.contenders if x is not start]
        best = judge.choose(learned) if learned else start
        if start and best is not start and (leader is start or not judge.stays_ahead(best, start)):
            is_stale = best.forecast and record.n_modelled < len(record.results)
            if is_stale and len(judge.gaps(best, start)) < FEWEST_PAIRS:
                with suppress(OutOfBudget):
                    self.forecast(record.contenders)
            best = judge.choose([best, start])
            if best is start and leader is not start and judge.stays_ahead(leader, start):
                best = leader  # a newcomer that cannot prove itself must not cost the lead as well
        best = self._by_returns_alone(learned) or best
        if best is not leader:
            best.pick()
        others = [x for x in learned if x is not best][-_MOST_CONTENDERS:]
        record.contenders = [best, *[start] * (start not in (None, best)), *others]
        self.update_report()

    def _by_returns_alone(self, learned: list[Candidate]) -> Candidate | None:
        """Where neither the model nor shared episodes can compare a law's numbers."""
        record, judge = self.record, self.judge
        for candidate in record.contenders:
            record.note_numbers(candidate)
        if self.recipe.policy is None or not (record.start and model_is_poor(record)):
            return None
        if any(len(judge.gaps(x, record.start)) >= FEWEST_PAIRS for x in learned):
            return None
        ran = [x for x in learned if len(x.episodes) and not judge.excess(x)]
        return surest(record, self.recipe, ran)

    def update_report(self, findings: Sequence[Finding] = ()) -> None:
        """The leader's own estimator gets it too, since that is handed to the user."""
        record = self.record
        report = replace(
            self.judge.report(record.leader), findings=tuple(findings), tracked=self._tracked()
        )
        record.report = training_of(record.leader.policy).report = report
        record.n_attempts = self.judge.n_attempts

    def _tracked(self) -> tuple[tuple[Any, Any], ...]:
        """Return the pairs that the user's memory names, and then those that the model found."""
        log, model, memory = self.record.log, self.record.model, as_memory(self.recipe.memory)
        if log is None:
            return ()
        own = Terms(memory, log.observations, log.actions).signals.pairs if memory else []
        pairs = [(x.set_point, x.measurement, x.constant) for x in own]
        pairs += [x[:3] for x in tracked_by(model)] if model else []
        names = log.observations.labels()
        named = [(value if i is None else names[i], names[j]) for i, j, value in pairs]
        return tuple({repr(x): x for x in named}.values())  # the constant 1.0 is not position 1

    def note_turn(self, challenger: Candidate, expected: float) -> None:
        """Add a row to the history."""
        record = self.record
        row = {
            "steps": record.n_steps,
            "seconds": self.seconds_before + perf_counter() - self.began,
            "mean_return": challenger.mean,
            "expected_return": expected,
            "best_return": record.report.mean_return,
        }
        for name, value in row.items():
            record.history[name].append(value)
        if self.verbose:
            print(
                f"{record.n_steps:,} steps: {challenger.origin} scored {challenger.mean:.4g}. "
                f"The best, at about {row['best_return']:.4g}, is from {record.leader.origin}.",
                flush=True,
            )

    def _runs_alike(self, fitted: Any, recipe: Any) -> bool:
        """Whether the user runs and reads both policies in the same way."""
        is_same = (masks_to_apply(recipe) == "required") == (masks_to_apply(fitted) == "required")
        is_same &= self.chooses_memory or not differ(recipe.memory, fitted.memory)
        return is_same and (fitted.policy is None) == (recipe.policy is None)
