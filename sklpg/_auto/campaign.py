"""A record during one call: its model, and which of its policies leads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from .._base.extras import masks_to_apply
from .._declared import differ
from .._experience import MOST_STEPS, NO_SEED, Budget, Extras, Log, OutOfBudget, Results
from .._judge import Candidate, Finding, Forecast, Judge
from .._judge.judge import FEWEST_PAIRS, estimate
from .._models.endings import failure_penalty
from .._models.glitches import mended
from .._models.learned import Hints
from .._models.long_runs import LONG, has_long_runs, is_one_long_run, rejoined
from .._models.loop_fit import LONGEST_REPLAY, Law
from .._models.model import Model
from .._models.objective import Objective
from .._models.rewards import rewards_tell_states_apart
from .._models.runaways import without_runaways
from .._models.simulator import LearnedSimulator, learn, learned_of
from .._models.structure import Tracked
from .._policies import TunedPID, is_pid
from .._policies.loops import Loops
from .._policies.memory import Terms, as_memory
from .._policies.signals import Pair
from .._predictor import policy_of, training_of
from .._utils import Array, seeded_clone
from ..simulators._simulator import ActuatorRanges
from .forecast import forecast
from .record import Record

_POOR = 0.05  # the quantile of the rewards whose shortfall is the penalty for a step at a limit
REACH = 0.03  # of an observation's range so far. A cost may begin anywhere beyond that range.
_BETWEEN_LOOKS = 1.1  # times the episodes, until it is asked again whether failures are fined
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
        self.judge.full_length, self.judge.bounds = self._length_if_fined, record.bounds
        self.seconds_before = (record.history["seconds"] or [0.0])[-1]
        self.is_on_logs = self._is_in_service = False
        self._is_fined: bool | None = None
        self._n_examined = 0
        self.task: Any = None  # the `RealTask`, during a fit on an environment

    @property
    def horizon(self) -> int:
        """Return the steps of an episode in training. How a long run was cut does not matter."""
        if self.record.model and self.latest_model.is_a_replay:
            return min(self.record.horizon, LONGEST_REPLAY)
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
        record, n = self.record, len(self.record.results)
        if (
            self._is_fined is None or n > _BETWEEN_LOOKS * self._n_examined
        ):  # it reads all the steps
            has_ended, self._n_examined = record.results.terminated.any(), n
            self._is_fined = (
                bool(failure_penalty(record.log_for_models().batch, 1)) if has_ended else None
            )
        return record.horizon * bool(self._is_fined)

    def resume(self, recipes: list[Any], time_limit: int) -> None:
        """Begin a fit. The task may have changed since the last, so its episodes prove nothing."""
        record = self.record
        learned = [x.policy for x in record.contenders if x.start != "given"]
        if not all(any(self._runs_alike(x, y) for y in [self.recipe, *recipes]) for x in learned):
            record.contenders, record.controller, record.entries = [], None, {}
        for candidate in record.contenders:
            if record.time_limit not in (time_limit, math.inf):
                candidate.results = Results.none()
            unpaired = np.full(len(candidate.results), NO_SEED)
            candidate.results, candidate.attempt = replace(candidate.results, seeds=unpaired), 0
            candidate.diverges = None
            candidate.pick()
        record.time_limit, record.asked, self.judge.n_attempts = time_limit, None, 0

    @property
    def spaces(self) -> tuple[Any, Any]:
        """Return the layouts of the observations and of the actions."""
        if self.task:
            return self.task.envs.source, self.task.envs.actions
        return self.record.log.observations, self.record.log.actions

    @property
    def is_masked(self) -> bool:
        if self.task:
            return self.task.envs.masked
        return bool(self.recipe.mask_actions) and self.record.log.batch.masks is not None

    @property
    def latest_model(self) -> Any:
        """Return the `Model` as it was last fitted, or None."""
        extras = Extras(None, "if there", masks_to_apply(self.recipe))
        return self.record.model and Model(self.record.model, extras, self.budget)

    @property
    def has_unmodelled_steps(self) -> bool:
        return self.record.n_modelled < len(self.record.results)

    def model(self) -> Any:
        """Return the `Model` of all the steps so far."""
        if self.has_unmodelled_steps:
            record, log = self.record, self.record.log_for_models()
            is_enough = len(log.batch) >= _SHARE_FOR_NETWORKS * self.budget.limit
            earlier = record.model and learned_of(record.model)
            wants_networks = is_enough and self.recipe.memory is None
            self._fit_model(log, Hints(earlier, wants_networks, is_of_a_campaign=True))
        return self.latest_model

    def whole_log(self, log: Log) -> Log:
        """Return all steps so far, or the ``log`` itself if it is too long for the record."""
        is_too_long = len(log.batch) > MOST_STEPS
        return rejoined(mended(log) if is_too_long else self.record.log_for_models())

    def model_logs(self, log: Log) -> None:
        """Fit the model for a fit on logs."""
        self._is_in_service = is_one_long_run(log)
        # Networks are left out, since their gradients have no penalty for leaving the logs.
        self._fit_model(log, Hints(wants_networks=False, is_a_log=True))

    def _fit_model(self, log: Log, hints: Hints) -> None:
        record = self.record
        model = seeded_clone(self.simulator or LearnedSimulator(memory="auto"), record.rng)
        model.max_episode_steps = model.max_episode_steps or record.horizon
        ranges = ActuatorRanges(*record.actuator_ranges) if record.actuator_ranges else None
        hints = hints._replace(actuator_ranges=ranges, law=self._law(log))
        record.model = learn(model, log, self.budget, hints)
        record.n_modelled = len(record.results)

    @property
    def tunes_a_law(self) -> bool:
        """Tell whether trials are sought near the numbers of the user's law that have run.

        A function may start anywhere, so where steps are cheap or all there, it is searched widely.
        """
        is_on_a_rig = not (self.task or self.is_on_logs)
        return is_pid(self.recipe.policy) or (self.recipe.policy is not None and is_on_a_rig)

    def _law(self, log: Log) -> Law | None:
        """Return what a model that replays this log is to know, if such a model is wanted.

        It suits a policy that stays near those that have run, and a long log of a plant in service.
        """
        errors = [Tracked(*x) for x in self.own_pairs()]
        if not is_pid(self.recipe.policy):
            if self.is_on_logs:
                return Law(errors) if has_long_runs(log) else None
            is_cautious = (self.must_be_safe or not self.task) and self.own_pairs(sums_too=True)
            return Law(errors) if self.tunes_a_law or is_cautious else None
        record, law = self.record, TunedPID.of(self.recipe.policy, *self.spaces)
        checksums = Results.of(log.batch, math.inf).checksums
        gains = np.tile(law.gains, (len(checksums), 1, 1))
        for candidate in record.contenders + record.set_aside:
            own = policy_of(candidate.policy)
            if isinstance(own, TunedPID) and own.gains.shape == law.gains.shape:
                gains[np.isin(checksums, candidate.results.checksums)] = own.gains
        return Law(errors, law.loops, gains)

    def objective(self, horizon: int) -> Objective:
        """Return what a search on the model is to maximise, in episodes of this length."""
        log = self.record.log_for_models()
        batch, bounds = without_runaways(log).batch, None
        usual = batch.rewards[~batch.terminated | batch.terminated.all()]
        # A proposal far beyond the safe range would leave no room for a step towards it.
        if self.must_be_safe:
            bounds = self.safe_range()
            bounds += np.outer([-REACH, REACH], np.ptp(bounds, axis=0))
        at_limit = usual.max() - np.quantile(usual, _POOR)
        return Objective(failure_penalty(log.batch, horizon), at_limit, self.is_on_logs, bounds)

    def safe_range(self) -> Array:
        """Return the range of the observations so far, with the set points they are to reach."""
        seen = self.record.log.batch.all_obs
        reached = seen.copy()
        for set_point, measurement, constant in self.own_pairs(sums_too=True):
            reached[:, measurement] = constant if set_point is None else seen[:, set_point]
        both = np.vstack([seen, reached])
        return np.array([both.min(axis=0), both.max(axis=0)])

    def has_seen_no_reward(self) -> bool:
        """Tell whether no reward so far, logged or given, tells one state from another."""
        log, own = self.record.log_for_models(), self.simulator
        is_given = own and (own.reward or own.terminated)
        return not (is_given or rewards_tell_states_apart(log.batch, log.actions))

    @property
    def is_half_time(self) -> bool:
        """Whether half of ``max_time`` is spent, so that a new policy should soon be tried."""
        return perf_counter() > (self.began + self.budget.deadline) / 2

    def should_explore(self) -> bool:
        """Tell whether there is nothing to learn yet, which is not so if an action pays by itself.

        A start or a limit of the user's says that the unknown may not be safe.
        """
        record = self.record
        is_free = record.leader.start == "nothing" and self.recipe.cost_limit is None
        if self.is_on_logs or not (is_free and self.has_seen_no_reward()):
            return False
        idle = record.leader.results
        rate = idle.returns.sum() / idle.lengths.sum() if len(idle) else math.inf
        return bool(record.log.batch.rewards.max() <= rate + 1e-6 * abs(rate))

    def forecast(self, candidates: list[Candidate], refits: bool = True) -> None:
        model = self.model() if refits else self.latest_model
        scale = self.record.horizon / self.horizon if model.is_a_replay else 1.0
        forecast(model, candidates, self.horizon, self.record.bounds()[1], scale)
        if start := self.record.start:
            # Its one or two episodes may have been easy ones, unlike those of a forecast.
            is_foretold = start.forecast and len(start.episodes) < FEWEST_PAIRS
            self.judge.return_of_start = start.forecast.mean if is_foretold else estimate(start)

    def choose(self) -> None:
        """Put the best contender first. The start stays among them, and can win the lead back."""
        record, judge = self.record, self.judge
        leader, start = record.leader, record.start
        learned = [x for x in record.contenders if x is not start]
        if any(map(self._may_be_the_result, record.contenders)):
            eligible = list(filter(self._may_be_the_result, learned))
            # If all of those exceed the cost limit, a policy that has run once may be chosen too.
            # Otherwise the fit would fall back to its start, and lose all that it has gained.
            are_over = eligible and all(map(judge.excess, eligible))
            learned = [x for x in learned if x in eligible or (are_over and len(x.episodes))]
        best = judge.choose(learned) if learned else start or leader
        if start and best is not start and (leader is start or not judge.stays_ahead(best, start)):
            is_stale = best.forecast and self.has_unmodelled_steps
            if is_stale and len(judge.gaps(best, start)) < FEWEST_PAIRS:
                with suppress(OutOfBudget):
                    self.forecast(record.contenders)
            best = judge.choose([best, start])
            if best is start and leader in learned and judge.stays_ahead(leader, start):
                best = leader  # a newcomer that cannot prove itself must not cost the lead as well
        if best is not leader:
            best.pick()
        others = [x for x in learned if x is not best][-_MOST_CONTENDERS:]
        record.contenders = [best, *[start] * (start not in (None, best)), *others]
        self.update_report()

    def _may_be_the_result(self, candidate: Candidate) -> bool:
        """Tell whether it has run enough episodes for that, or still can."""
        return not self.task or self.task.steps_owed(candidate) <= self.budget.left

    def update_report(self, findings: Sequence[Finding] = ()) -> None:
        """The leader's own estimator gets it too, since that is handed to the user."""
        record = self.record
        report = replace(
            self.judge.report(record.leader), findings=tuple(findings), tracked=self._tracked()
        )
        record.report = training_of(record.leader.policy).report = report
        record.n_attempts = self.judge.n_attempts

    def own_pairs(self, sums_too: bool = False) -> list[Pair]:
        """Return the errors that the user's PID or memory names. A summed component is one too."""
        if is_pid(self.recipe.policy):
            loops = Loops.of(self.recipe.policy, *self.spaces)
            return [Pair(x.set_point, x.column, x.constant) for x, *_ in loops.cascades]
        if not (memory := as_memory(self.recipe.memory)):
            return []
        terms = Terms(memory, *self.spaces)
        summed = terms.summed[terms.summed < terms.source.size].tolist() * sums_too
        return [Pair(None, i) for i in summed] + terms.signals.pairs

    def _tracked(self) -> tuple[tuple[Any, Any], ...]:
        """Return the pairs that the user has named, and then those that the model found."""
        log, model = self.record.log, self.latest_model
        if log is None:
            return ()
        pairs: list[Any] = self.own_pairs()
        pairs += [x[:3] for x in model.tracked] if model else []
        names = log.observations.labels()
        named = [(value if i is None else names[i], names[j]) for i, j, value in pairs]
        return tuple({repr(x): x for x in named}.values())  # the constant 1.0 is not position 1

    def note_turn(self, challenger: Candidate, expected: Forecast | None) -> None:
        """Add a row to the history."""
        record = self.record
        row = {
            "steps": record.n_steps,
            "seconds": self.seconds_before + perf_counter() - self.began,
            "mean_return": challenger.mean,
            "expected_return": expected.mean if expected else math.nan,
            "best_return": record.report.mean_return,
        }
        for name, value in row.items():
            record.history[name].append(value)
        if self.verbose:
            if len(challenger.episodes):
                outcome = f"scored {challenger.mean:.4g} (episodes: {len(challenger.episodes)})"
            else:
                outcome = "has run no whole episode"
            verdict = "It leads" if record.leader is challenger else "An earlier policy leads"
            print(
                f"{record.n_steps:,} steps: {challenger.origin} {outcome}. {verdict}, with an "
                f"estimated return of {row['best_return']:.4g}.",
                flush=True,
            )

    def _runs_alike(self, fitted: Any, recipe: Any) -> bool:
        """Whether the user runs and reads both policies in the same way."""
        is_same = (masks_to_apply(recipe) == "required") == (masks_to_apply(fitted) == "required")
        is_same &= self.chooses_memory or not differ(recipe.memory, fitted.memory)
        kinds = {(x.policy is None, is_pid(x.policy)) for x in (fitted, recipe)}
        return is_same and len(kinds) == 1
