"""Experience from environments and simulators."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
from joblib import effective_n_jobs

from .._policies import Actor
from .._spaces import Actions, same_space
from .._utils import Array, draw_seeds, warn
from .batch import Batch, Outcome
from .extras import Extras
from .interface import Budget, Experience, OutOfBudget
from .mask_samples import MaskSamples
from .open_end import DEFAULT_EPISODE_STEPS
from .open_task import OpenTask
from .rollouts import Stream
from .tasks import Task
from .units import measure_actions
from .workers import Job, Workers, is_nested

_SIMULATOR_LANES, _ENV_LANES = 64, 16
_SHORTEST_SEGMENT = 32
_FEWEST_EPISODES = 5  # that a budget must hold, for an estimator to learn from them


class Environments(Experience):
    """Runs actors on a list of tasks, within a budget."""

    def __init__(
        self,
        tasks: Sequence[Task],
        like: Any = None,
        total_steps: float = np.inf,
        *,
        n_envs: int | None = None,
        n_jobs: int | None = None,
        use_simulator: bool = True,
        max_episode_steps: int | None = None,
        extras: Extras | None = None,
        longest_episode: float | None = None,
    ) -> None:
        """``like`` has the ``source`` and ``actions`` whose order of keys is to hold.

        ``longest_episode`` is the steps that one may take, where no time limit is declared.
        """
        # What is sampled depends on the parameter alone, and never on joblib's context.
        self.n_jobs = effective_n_jobs(n_jobs) if (n_jobs or 1) < 0 else n_jobs or 1
        self.supervised = self._warned = tasks[0].supervised
        self.n_envs, budget = n_envs, Budget(total_steps)
        if tasks[0].tape:
            tasks[0].tape.budget = budget
        order = (like.source.space, like.actions.space) if like else tasks[0].order
        alone = n_envs == 1 and self.n_jobs == 1
        self._new_returns: list[Array] = []
        self._new_costs: list[Array] = []  # rows of a return and a cost
        self._reward_rate = np.nan
        self._contexts: tuple[Array, ...] = ()  # their range so far
        self.tasks: list[OpenTask] = []
        self._open_ends = {}
        longest_episode = longest_episode or total_steps / _FEWEST_EPISODES
        with ExitStack() as self._stack:
            # Items of make_envs differ only in their seeds, and can share one batch.
            for task in {(task.source, task.steps): task for task in tasks}.values():
                simulate = use_simulator and task.source.agrees(budget)
                recipe = replace(self._prepared(task), order=order, extras=extras or Extras())
                self.tasks.append(OpenTask(recipe, simulate, max_episode_steps, alone))
                self._stack.callback(self.tasks[-1].close)
                opened, lanes = self.tasks[-1], self.tasks[0].lanes
                if not (task.open_end or opened.model):  # a simulator cannot truncate an episode
                    opened.open_end.allow(longest_episode / (opened.lanes.width or 1))
                self._open_ends[task.source, task.steps] = opened.open_end
                order = order or (lanes.native.space, lanes.actions.space)
                self._check(opened)
                # Copies that are made only for the workers' sake still run one lane each.
                opened.n_lanes = n_envs or (None if task.source.instance is None else 1)
            # Steps of all tasks share a batch, so if one has masks, the others allow everything.
            if found := [x.lanes.extras for x in self.tasks if x.lanes.extras.lenient]:
                for opened in self.tasks:
                    opened.set_extras(found[0])
            if self.n_jobs > 1:
                self._workers = Workers(self.tasks, self.n_jobs)
                self._stack.push(self._workers.__exit__)
            self._stack = self._stack.pop_all()
        first = self.tasks[0]
        super().__init__(first.lanes.observations, first.lanes.actions, self.horizon)
        self.budget, self.terms = budget, first.lanes.terms
        self.fingerprints = [step.fingerprint for step in first.recipe.steps]
        self.steps_before = 0 if self.supervised else sum(x.n_sampled for x in first.recipe.steps)
        self.seeds = [task.seed for task in tasks if task.seed is not None]
        self.masked = first.lanes.extras.masks == "required"
        self.n_tasks = len(self.tasks)
        self.has_simulator = all(task.model is not None for task in self.tasks)
        self.has_gradients = all(task.scenarios for task in self.tasks)
        self.takes_seeds = all(task.lanes.seedable for task in self.tasks)
        # On a simulator, more lanes take no more time.
        self.n_trials = (16 if first.model else 8) * (tasks[0].validates or not self.supervised)
        self.moving_scale = next(filter(None, (x.lanes.moving_scale for x in self.tasks)), None)

    def __exit__(self, *exc_info: Any) -> None:
        self._stack.__exit__(*exc_info)

    @property
    def horizon(self) -> int:
        """Without a declared limit, it follows the episodes that are seen."""
        return max(task.lanes.horizon for task in self.tasks)

    @property
    def assumed_limit(self) -> int:
        """The declared limit, or else the length that an episode may well reach."""
        return max(task.lanes.assumed_limit for task in self.tasks)

    def shared(self, task: Task) -> Task:
        """One of the tasks, for another fit that is to share what is known of its episodes."""
        return replace(task, open_end=self._open_ends[task.source, task.steps])

    def mask_samples(self) -> MaskSamples:
        samples = MaskSamples(self.observations)
        for each in filter(None, (task.samples for task in self.tasks)):
            samples.take_from(each)
        return samples

    def _prepared(self, task: Task) -> Task:
        vector_width = getattr(task.source.instance, "num_envs", 1)
        if self.n_envs not in (None, vector_width):
            return replace(task, source=task.source.copyable(f"n_envs={self.n_envs}"))
        if self.n_jobs > 1 and isinstance(task.source.instance, gym.Env):
            return replace(task, source=task.source.copyable(f"n_jobs={self.n_jobs}"))
        return task

    def _check(self, task: OpenTask) -> None:
        first, lanes = self.tasks[0].lanes, task.lanes
        for a, b in (first.observations, lanes.observations), (first.actions, lanes.actions):
            if not same_space(a.space, b.space):
                raise ValueError(
                    f"A list of environments needs the same spaces; got {a.space} and {b.space}."
                )
        if lanes.normalizer and not self.supervised:
            warn(
                f"The wrapper {lanes.normalizer} normalises observations with running statistics "
                "that are not saved with the policy, so the policy will fail on a new copy of the "
                "environment. Drop the wrapper: sklpg standardises observations itself."
            )
        if lanes.width and self.n_envs not in (None, lanes.width):
            raise ValueError(
                f"n_envs={self.n_envs} was requested, but the function provides {lanes.width} "
                "environment(s), because it returns the same instance at each call or returns a "
                "VectorEnv. Make it build a new Env each time."
            )

    def episodes(
        self,
        actor: Actor,
        seeds: Array,
        *,
        record: bool = False,
        gamma: float = 1.0,
        training: bool = True,
    ) -> Outcome:
        """Run a whole episode for each seed. The seed also picks the task."""
        groups = []
        for index, task in enumerate(self.tasks):
            rows = np.flatnonzero(seeds % len(self.tasks) == index)
            size = self._group_size(task, len(rows))
            groups += [(index, rows[i : i + size]) for i in range(0, len(rows), size)]
        # The groups do not depend on n_jobs, and so neither does any bit of the result.
        jobs = [
            (i, "episodes", (actor.part(rows), seeds[rows], record, gamma)) for i, rows in groups
        ]
        parts = self._run(jobs, [len(rows) * self.assumed_limit for _, rows in groups])
        for k, job in enumerate(jobs):
            if self._is_of_another_length(parts[k], self.tasks[job[0]]):
                parts[k] = self._run_here(job)
        order = np.concatenate([rows for _, rows in groups])
        outcome = self._merge(parts, training)
        if not record:  # a batch stays in the order of running, and the returns with it
            vars(outcome).update({k: x[np.argsort(order)] for k, x in outcome.columns().items()})
        return outcome

    def _is_of_another_length(self, outcome: Outcome, task: OpenTask) -> bool:
        """Whether a worker gave up on episodes, or they ran before the default limit applied."""
        if task.lanes.is_endless:  # a tape has the steps, from which its owner can cut them
            return outcome.lengths.max() > DEFAULT_EPISODE_STEPS and not task.recipe.tape
        return outcome.hit_default_limit

    def _group_size(self, task: OpenTask, n_episodes: int) -> int:
        default = 4096 if task.model else min(max(n_episodes // 8, 4), _ENV_LANES)
        return task.lanes.width or task.n_lanes or default

    def _run(self, jobs: list[Job], most_steps: list[int]) -> list[Outcome]:
        """Run jobs side by side, as many at a time as the budget is sure to cover."""
        parallel = self.n_jobs > 1 and not is_nested()
        parallel = parallel and not any(self.tasks[job[0]].lanes.width for job in jobs)
        outcomes: list[Outcome] = []
        while (done := len(outcomes)) < len(jobs):
            n = int(np.sum(np.cumsum(most_steps[done:]) <= self.budget.left)) if parallel else 1
            if n > 1:
                outcomes += self._workers.run(jobs[done : done + n], self.budget)
            else:
                outcomes.append(self._run_here(jobs[done]))
        return outcomes

    def _run_here(self, job: Job) -> Outcome:
        index, method, args = job
        return getattr(self.tasks[index], method)(self.budget, *args)

    def transitions(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        """Take about ``n_steps``, going on from where the last call stopped."""
        if self.n_jobs > 1 and not any(r.model or r.lanes.width for r in self.tasks):
            parts = self._from_fresh_starts(actor, n_steps, rng)
        else:
            parts = [
                stream.collect(actor, length, self.budget, int(rng.integers(2**63)))
                for stream, length in self.streams(n_steps, rng)
            ]
        batch = self._merge(parts, training=True).batch
        if not len(batch):  # the budget's last step was a reset
            raise OutOfBudget
        return batch

    def _from_fresh_starts(
        self, actor: Actor, n_steps: int, rng: np.random.Generator
    ) -> list[Outcome]:
        """A worker cannot go on from a state, so each lane starts anew and runs a whole horizon."""
        n_parts = -(-self.n_jobs // len(self.tasks)) * len(self.tasks)
        share = int(min(max(n_steps // n_parts, self.horizon), self.budget.left / n_parts))
        if not share:
            raise OutOfBudget
        jobs: list[Job] = []
        for index in np.arange(n_parts) % len(self.tasks):
            most = self.tasks[index].n_lanes or _ENV_LANES
            n_lanes = min(max(share // self.horizon, 1), most)
            jobs.append((index, "fresh_steps", (actor, draw_seeds(rng, n_lanes), share // n_lanes)))
        return self._run(jobs, [share] * n_parts)

    def streams(
        self, n_steps: int, rng: np.random.Generator, max_lanes: int = _SIMULATOR_LANES
    ) -> list[tuple[Stream, int]]:
        """Each task's stream, and the steps per lane that make ``n_steps`` in all."""
        share = int(min(n_steps, self.budget.left)) // len(self.tasks)
        plan = []
        for task in self.tasks:
            stream = task.stream
            if stream is None:
                n_lanes = self._n_lanes(task, share, max_lanes, _SHORTEST_SEGMENT)
                stream = task.start_stream(draw_seeds(rng, n_lanes))
            n_lanes = len(stream.obs)
            if self.budget.left < n_lanes * len(self.tasks):
                raise OutOfBudget
            plan.append((stream, max(1, share // n_lanes)))
        return plan

    def _n_lanes(self, task: OpenTask, n_steps: int, most: int, depth: int) -> int:
        most = most if task.model else min(most, _ENV_LANES)
        wanted = min(task.n_lanes, n_steps) if task.n_lanes else min(most, n_steps // depth)
        return task.lanes.width or max(1, wanted)

    def survey(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Array:
        self.surveyed = self.from_the_start(actor, n_steps, rng)
        return self.surveyed.all_obs

    def from_the_start(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        """Take about ``n_steps`` from fresh starts, deep into episodes."""
        share, parts = max(1, n_steps // len(self.tasks)), []
        for task in self.tasks:
            # Where no limit is declared, episodes run to their ends, which shows their length.
            is_open = task.lanes.open_end and not task.model
            depth = self.horizon if is_open else min(self.horizon, 256)
            n_lanes = self._n_lanes(task, share, _SIMULATOR_LANES, depth)
            if task.model:  # however many lanes train, these must get away from their starts
                n_lanes = min(n_lanes, max(share // min(self.horizon, 2 * _SHORTEST_SEGMENT), 1))
            seeds = draw_seeds(rng, n_lanes)
            parts.append(task.fresh_steps(self.budget, actor, seeds, max(1, share // n_lanes)))
            if self.budget.is_late:
                break
        return self._merge(parts, training=False).batch

    def measured_actions(self, max_steps: float, rng: np.random.Generator) -> Actions:
        deadline = self.budget.deadline
        self.budget.deadline = (deadline + perf_counter()) / 2  # a survey follows
        try:
            measured = measure_actions(self.tasks[0], self.budget, max_steps, rng)
            return replace(self.actions, unit=measured.unit)
        except OutOfBudget:
            return self.actions
        finally:
            self.budget.deadline = deadline

    def _merge(self, parts: list[Outcome], training: bool) -> Outcome:
        merged = Outcome.join(parts)
        self.note(merged, merged.batch.rewards if merged.batch else None, training)
        self.terminates |= bool(merged.batch and merged.batch.terminated.any())
        if training and self.price:
            if merged.discounted is not None:
                merged.discounted = merged.discounted - self.price * merged.discounted_costs
            if merged.batch is not None:
                merged.batch.rewards = merged.batch.rewards - self.price * merged.batch.costs
        return merged

    def note(self, outcome: Outcome, rewards: Array | None, training: bool = True) -> None:
        """Take note of finished episodes, and of the latest rewards."""
        self.warn_if_cut()
        if len(outcome):
            self.typical_length = float(outcome.lengths.mean())
            self.finished.append(np.array([outcome.returns, outcome.lengths]))
        if outcome.contexts is not None:
            seen = np.vstack([outcome.contexts, *self._contexts])
            self._contexts = low, high = seen.min(axis=0), seen.max(axis=0)
            self.has_context = bool(np.any(low < high))
        if training:
            self._new_returns.append(outcome.returns)
            if outcome.costs is not None:
                self._new_costs.append(np.column_stack([outcome.returns, outcome.costs]))
            self.longest = int(outcome.lengths.max(initial=self.longest))
            self.recent_returns.extend(outcome.returns[-20:])
            if rewards is not None and len(rewards):
                self._reward_rate = float(rewards.mean())

    def warn_if_cut(self) -> None:
        """Say once that the default limit applies."""
        endless = [task.open_end for task in self.tasks if task.lanes.is_endless]
        if endless and not self._warned:
            self._warned = True
            warn(
                f"An episode was still running after {endless[0].longest} steps, and the "
                "environment has no TimeLimit wrapper, so episodes are truncated at "
                f"{DEFAULT_EPISODE_STEPS} steps. Set max_episode_steps to choose the length."
            )

    def returns_and_costs(self) -> Array:
        """Of the training episodes since the last call."""
        new, self._new_costs = np.concatenate([np.empty((0, 2)), *self._new_costs]), []
        return new.T

    def mean_return(self) -> float:
        """Of the episodes since the last call, or the latest 20 if those are few.

        Until an episode has ended, it is the mean reward times the time limit.
        """
        new, self._new_returns = np.concatenate([[], *self._new_returns]), []
        low, high = self.return_range
        self.return_range = float(new.min(initial=low)), float(new.max(initial=high))
        if not self.recent_returns:
            return self._reward_rate * self.horizon
        return float(np.mean(new if len(new) >= 10 else self.recent_returns))
