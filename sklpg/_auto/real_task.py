"""Steps on the user's task. Whoever takes them, they all go into the record."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base.extras import extras_of
from .._base.start import spaces_of_start
from .._experience import Environments, Extras, Log, OutOfBudget, Tape, resolve
from .._experience.open_end import DEFAULT_EPISODE_STEPS, LONGEST_WAIT
from .._judge import Candidate, Trials
from .._judge.judge import FEWEST_IN_A_BUDGET, FEWEST_OF_A_RESULT, FEWEST_PAIRS
from .._models.endings import ends_by_the_clock
from .._models.model import actor_of
from .._policies import Actor
from .._predictor import policy_of
from .._spaces import same_space
from .._utils import Array
from .campaign import Campaign

# Of the budget, for an episode whose length is not declared. Two then leave some steps to spare.
_LONGEST_SHARE = 0.45


class RealTask:
    """Use it in a ``with``. Each lane is without memory, since policies bring their own."""

    def __init__(self, env: Any, campaign: Campaign) -> None:
        self.record, self.budget, self.tape = campaign.record, campaign.budget, Tape()
        recipe, log, tasks = campaign.recipe, self.record.log, resolve(env)
        like = log and SimpleNamespace(source=log.observations, actions=log.actions)
        wanted = extras_of(recipe)
        self.envs = Environments(
            [replace(task, tape=self.tape) for task in tasks],
            like or spaces_of_start(recipe.initial_policy),
            extras=Extras(None, wanted.costs or "if there", wanted.masks or "if there"),
            use_simulator=False,
            max_episode_steps=recipe.max_episode_steps,
            n_envs=1 if all(task.source.make for task in tasks) else None,
            longest_episode=_LONGEST_SHARE * self.budget.limit,
        )
        self.envs.budget, self.total_steps = self.budget, self.budget.limit
        self.longest_episode = self.total_steps / 4  # so that a small budget has several turns
        self.max_episode_steps = recipe.max_episode_steps
        self.order = self.envs.source.space, self.envs.actions.space
        self.width = max(task.lanes.width or 1 for task in self.envs.tasks)  # of a VectorEnv
        self.record.note_ranges([task.lanes.actuator_ranges for task in self.envs.tasks])
        self.tasks = [self.envs.shared(task) for task in tasks]
        self.steps_before = self.record.n_steps + self.envs.steps_before
        self.trials = Trials(campaign.judge, self.envs, self._run, self.record.rng)
        self._open_ends = [x.open_end for x in self.envs.tasks if x.lanes.open_end]
        self._was_cut = self._recall_lengths()

    def __enter__(self) -> "RealTask":
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self.envs.__exit__(*exc_info)

    def _recall_lengths(self) -> bool:
        """Take over what an earlier fit has seen, and say if it applied the default limit."""
        record = self.record
        if not (record.log and DEFAULT_EPISODE_STEPS <= record.time_limit < math.inf):
            return False
        longest, ended = int(record.log.batch.lengths.max()), int(record.seen()[1].max(initial=0))
        was_cut = longest > record.time_limit == DEFAULT_EPISODE_STEPS
        for end in self._open_ends:
            end.is_endless = was_cut and longest >= end.bound
            end.longest = longest if end.is_endless or not was_cut else 0
            end.longest_ended = 0 if was_cut else ended
        return was_cut

    @property
    def is_length_unknown(self) -> bool:
        """Tell whether no time limit is declared, and no episode has yet shown one."""
        results = self.record.results
        has_shown = np.any(results.whole & ~results.terminated)
        has_shown |= ends_by_the_clock(results.lengths, results.terminated)
        return any(not end.is_endless for end in self._open_ends) and not has_shown

    @property
    def steps_of_an_episode(self) -> float:
        """Return the steps of a trial's shortest run, which is a whole episode if that fits."""
        return min(self.trials.length(), self.longest_episode)

    @property
    def steps_to_compare(self) -> float:
        """Return the steps of the fewest episodes on which a policy can be compared."""
        return FEWEST_PAIRS * self.envs.n_tasks * self.trials.length()

    def steps_owed(self, candidate: Candidate | None = None) -> float:
        """Return the steps that it must still run to be the result, or else those of a new policy.

        None are owed if the whole budget holds too few episodes.
        """
        length, longest = float(self.record.horizon), self.total_steps / FEWEST_IN_A_BUDGET
        if self.is_length_unknown:  # they may be as long as any that the rule applies to
            length = min(longest, LONGEST_WAIT)
        elif self.envs.n_tasks > 1 and not self._open_ends:  # the longest may not have been seen
            length = self.envs.assumed_limit
        n_run = len(self.trials.judge.sample(candidate)) if candidate else 0
        return max(FEWEST_OF_A_RESULT - n_run, 0) * length * (length <= longest)

    def check_spaces(self, log: Log | None) -> None:
        pairs = (
            zip((log.observations, log.actions), (self.envs.source, self.envs.actions))
            if log
            else ()
        )
        for old, new in pairs:
            if not same_space(old.space, new.space):
                raise ValueError(
                    f"The earlier episodes and the task need the same spaces, but {old.space} is "
                    f"now {new.space}. Fit with warm_start=False to start again, or pass "
                    "observation_space and action_space when you make Episodes."
                )

    def within(self, n_steps: float, job: Callable[[], Any]) -> None:
        """Do a job, and cut it short once it has taken ``n_steps``."""
        self.budget.limit = min(self.budget.spent + max(n_steps, self.width), self.total_steps)
        try:
            with suppress(OutOfBudget):
                job()
        finally:
            self.budget.limit = self.total_steps

    def play(self, actor: Actor, seeds: Array, candidate: Candidate | None = None) -> None:
        """Run an episode for each seed, and credit the ``candidate`` with them."""
        try:
            self.envs.episodes(actor, seeds, training=False)
        finally:
            self._take_off_the_tape(self.tape, candidate)

    def play_briefly(self, actor: Actor, n_steps: float, n_episodes: int = 1) -> None:
        """Run new episodes, for ``n_steps`` at most. The tasks of a list take turns."""
        seeds = np.roll(self.trials.new_seeds(n_episodes), -len(self.record.results))
        self.within(n_steps, lambda: self.play(actor, seeds[:n_episodes]))

    def _run(self, candidate: Candidate, seeds: Array) -> None:
        self.play(actor_of(policy_of(candidate.policy)), seeds, candidate)

    def train(self, learner: Any, n_steps: float, planned: float) -> None:
        """Let an estimator take ``n_steps``, out of the ``planned`` that set its schedule."""
        tape, seconds = Tape(), self.budget.deadline - perf_counter()
        self.budget.check_time()
        tasks = [replace(x, tape=tape, supervised=True, order=self.order) for x in self.tasks]
        learner.set_params(
            total_steps=int(planned), max_time=seconds / 2 if seconds < 1e9 else None
        )
        try:
            learner.fit(tasks, callback=lambda _: tape.budget.spent >= n_steps)
        finally:
            self.budget.spent += tape.budget.spent
            is_short = learner.max_episode_steps != self.max_episode_steps
            self._take_off_the_tape(tape, cut_at=learner.max_episode_steps if is_short else None)

    def _take_off_the_tape(
        self, tape: Tape, candidate: Candidate | None = None, cut_at: int | None = None
    ) -> None:
        record, actions = self.record, self.envs.actions
        record.n_steps = self.steps_before + self.budget.spent
        for results, batch in tape.take():
            log, results.whole = (
                None,
                results.whole & (results.terminated | (results.lengths != cut_at)),
            )
            if batch is not None:
                batch.actions = actions.taken(batch.actions)
                log = Log(batch, self.envs.source, actions)
            results = record.add(results, log)
            if candidate:
                candidate.results += results
        if self._open_ends and record.log:
            self._settle_time_limit(candidate)

    def _settle_time_limit(self, candidate: Candidate | None) -> None:
        """Bring the record in line with what the episodes have shown of their length."""
        record, ends = self.record, self._open_ends
        if self.total_steps - self.budget.spent < self.width or self.budget.is_late:
            for end in ends:  # no later episode can end, and the report needs a length
                end.is_endless |= end.is_in_doubt
        if any(end.is_endless for end in ends):
            if (
                record.results.lengths.max() > self.envs.assumed_limit
                or not record.results.whole.any()
            ):
                record.cut_at(self.envs.assumed_limit, candidate)
        elif self._was_cut and any(end.longest_ended > DEFAULT_EPISODE_STEPS for end in ends):
            record.lift_limit(DEFAULT_EPISODE_STEPS, candidate)
        record.time_limit = self.envs.assumed_limit
        self.envs.warn_if_cut()
