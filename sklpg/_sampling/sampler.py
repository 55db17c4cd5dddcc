"""The one interface between estimators and environments."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from joblib import effective_n_jobs

from .._limits import check_batch
from .._policies import Actor
from .._seeding import draw_seeds
from .._spaces.leaves import same_space
from .._typing import Array
from .._warnings import warn
from .batch import Batch, Outcome, join
from .budget import Budget, OutOfBudget
from .lanes import DEFAULT_EPISODE_STEPS
from .rollouts import Stream
from .runner import Runner
from .tally import Tally
from .tasks import Task
from .workers import Job, Workers, is_nested

_SIMULATOR_LANES, _ENV_LANES = 64, 16
_SHORTEST_SEGMENT = 32


class Sampler:
    """Runs actors on a list of tasks, within a budget. Use it as a context manager."""

    def __init__(
        self,
        tasks: Sequence[Task],
        *,
        n_envs: int | None = None,
        n_jobs: int | None = 1,
        use_simulator: bool = True,
        max_episode_steps: int | None = None,
    ) -> None:
        self.budget, self.n_envs = Budget(), n_envs
        self.n_jobs = effective_n_jobs(n_jobs)
        self.tally, self._warned = Tally(), False
        self.runners: list[Runner] = []
        with ExitStack() as self._stack:
            # Items of make_envs differ only in their seeds, and can share one batch.
            for task in {(task.source, task.views): task for task in tasks}.values():
                self.runners.append(Runner(self._prepared(task), use_simulator, max_episode_steps))
                self._stack.callback(self.runners[-1].close)
                self._check(self.runners[-1])
                # Copies that are made only for the workers' sake still run one lane each.
                self.runners[-1].n_lanes = n_envs or (None if task.source.instance is None else 1)
            self._workers = Workers(self.runners, self.n_jobs)
            self._stack.callback(self._workers.close)
            self._stack = self._stack.pop_all()
        first = self.runners[0]
        self.observations, self.actions = first.lanes.observations, first.lanes.actions
        self.fingerprints = [view.fingerprint for view in first.task.views]
        self.horizon = max(runner.lanes.horizon for runner in self.runners)

    def __enter__(self) -> "Sampler":
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._stack.close()

    def _prepared(self, task: Task) -> Task:
        vector_width = getattr(task.source.instance, "num_envs", 1)
        if self.n_envs not in (None, vector_width):
            return replace(task, source=task.source.copyable(f"n_envs={self.n_envs}"))
        if self.n_jobs > 1 and isinstance(task.source.instance, gym.Env):
            return replace(task, source=task.source.copyable(f"n_jobs={self.n_jobs}"))
        return task

    def _check(self, runner: Runner) -> None:
        first, lanes = self.runners[0].lanes, runner.lanes
        for a, b in (first.observations, lanes.observations), (first.actions, lanes.actions):
            if not same_space(a.space, b.space):
                raise ValueError(
                    f"A list of environments needs the same spaces; got {a.space} and {b.space}."
                )
        if lanes.width and self.n_envs not in (None, lanes.width):
            raise ValueError(
                f"n_envs={self.n_envs}, but the function gives {lanes.width} lane(s): the same "
                "instance at each call, or a VectorEnv. Make it build a new Env each time."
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
        for index, runner in enumerate(self.runners):
            rows = np.flatnonzero(seeds % len(self.runners) == index)
            size = self._group_size(runner, len(rows))
            groups += [(index, rows[i : i + size]) for i in range(0, len(rows), size)]
        # The groups do not depend on n_jobs, and so neither does any bit of the result.
        jobs = [
            (i, "episodes", (actor.part(rows), seeds[rows], record, gamma)) for i, rows in groups
        ]
        parts = self._run(jobs, [len(rows) * self.horizon for _, rows in groups])
        order = np.concatenate([rows for _, rows in groups])
        outcome = self._merge(parts, training)
        if not record:  # a batch stays in the order of running, and the returns with it
            outcome.returns, outcome.lengths, outcome.discounted = (
                x[np.argsort(order)] for x in (outcome.returns, outcome.lengths, outcome.discounted)
            )
        return outcome

    def _group_size(self, runner: Runner, n_episodes: int) -> int:
        default = 4096 if runner.model else min(max(n_episodes // 8, 4), _ENV_LANES)
        return runner.lanes.width or runner.n_lanes or default

    def _run(self, jobs: list[Job], most_steps: list[int]) -> list[Outcome]:
        """Run jobs side by side, as many at a time as the budget is sure to cover."""
        parallel = self.n_jobs > 1 and not is_nested()
        parallel = parallel and not any(self.runners[job[0]].lanes.width for job in jobs)
        outcomes: list[Outcome] = []
        while (done := len(outcomes)) < len(jobs):
            n = int(np.sum(np.cumsum(most_steps[done:]) <= self.budget.left)) if parallel else 1
            if n > 1:
                outcomes += self._workers.run(jobs[done : done + n], self.budget)
            else:
                index, method, args = jobs[done]
                outcomes.append(getattr(self.runners[index], method)(self.budget, *args))
        return outcomes

    def transitions(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        """Take about ``n_steps``, going on from where the last call stopped."""
        if self.n_jobs > 1 and not any(r.model or r.lanes.width for r in self.runners):
            parts = self._bursts(actor, n_steps, rng)
        else:
            parts = [
                stream.collect(actor, length, self.budget, int(rng.integers(2**63)))
                for stream, length in self.streams(n_steps, rng)
            ]
        batch = self._merge(parts, training=True).batch
        if not len(batch):  # the budget's last step was a reset
            raise OutOfBudget
        return batch

    def _bursts(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> list[Outcome]:
        """A worker cannot go on from a state, so each lane starts anew and runs a whole horizon."""
        n_bursts = -(-self.n_jobs // len(self.runners)) * len(self.runners)
        share = int(min(max(n_steps // n_bursts, self.horizon), self.budget.left / n_bursts))
        if not share:
            raise OutOfBudget
        jobs: list[Job] = []
        for index in np.arange(n_bursts) % len(self.runners):
            most = self.runners[index].n_lanes or _ENV_LANES
            n_lanes = min(max(share // self.horizon, 1), most)
            jobs.append((index, "burst", (actor, draw_seeds(rng, n_lanes), share // n_lanes)))
        return self._run(jobs, [share] * n_bursts)

    def streams(
        self, n_steps: int, rng: np.random.Generator, max_lanes: int = _SIMULATOR_LANES
    ) -> list[tuple[Stream, int]]:
        """Each task's stream, and the steps per lane that make ``n_steps`` in all."""
        share = int(min(n_steps, self.budget.left)) // len(self.runners)
        plan = []
        for runner in self.runners:
            stream = runner.stream
            if stream is None:
                n_lanes = self._n_lanes(runner, share, max_lanes, _SHORTEST_SEGMENT)
                stream = runner.start_stream(draw_seeds(rng, n_lanes))
            n_lanes = len(stream.obs)
            if self.budget.left < n_lanes * len(self.runners):
                raise OutOfBudget
            plan.append((stream, max(1, share // n_lanes)))
        return plan

    def _n_lanes(self, runner: Runner, n_steps: int, most: int, depth: int) -> int:
        most = most if runner.model else min(most, _ENV_LANES)
        wanted = min(runner.n_lanes, n_steps) if runner.n_lanes else min(most, n_steps // depth)
        return runner.lanes.width or max(1, wanted)

    def survey(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        """Take about ``n_steps`` from fresh starts, deep into episodes, as a look around."""
        share, parts = max(1, n_steps // len(self.runners)), []
        for runner in self.runners:
            n_lanes = self._n_lanes(runner, share, _SIMULATOR_LANES, min(self.horizon, 256))
            seeds = draw_seeds(rng, n_lanes)
            parts.append(runner.burst(self.budget, actor, seeds, max(1, share // n_lanes)))
        return self._merge(parts, training=False).batch

    def glimpse(self, actor: Actor, n_starts: int, n_steps: int, rng: np.random.Generator) -> Array:
        """The rewards in the first steps of a few episodes of the first task."""
        runner, seeds = self.runners[0], draw_seeds(rng, n_starts)
        width = runner.lanes.width or n_starts
        batches = [
            runner.burst(self.budget, actor, np.resize(seeds[i:], width), n_steps).batch
            for i in range(0, n_starts, width)
        ]
        return np.concatenate([np.resize(b.rewards, width * n_steps) for b in batches])

    def glimpse_cost(self, n_starts: int, n_steps: int) -> int:
        width = self.runners[0].lanes.width or n_starts
        return -(-n_starts // width) * width * n_steps

    def check_memory(self, n_steps: int, n_features: int) -> None:
        check_batch(int(min(n_steps, self.budget.limit)), max(n_features, self.observations.size))

    def _merge(self, parts: list[Outcome], training: bool) -> Outcome:
        merged = Outcome(
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            notes=[note for part in parts for note in part.notes],
            hit_default_limit=any(part.hit_default_limit for part in parts),
        )
        if parts[0].batch is not None:
            merged.batch = join([part.batch for part in parts])
        if parts[0].discounted is not None:
            merged.discounted = np.concatenate([part.discounted for part in parts])
        self.note(merged, merged.batch.rewards if merged.batch else None, training)
        return merged

    def note(self, outcome: Outcome, rewards: Array | None, training: bool = True) -> None:
        """Take note of finished episodes, and of the latest rewards."""
        if outcome.hit_default_limit and not self._warned:
            self._warned = True
            warn(
                f"An episode was still running after {DEFAULT_EPISODE_STEPS} steps, and no "
                "TimeLimit wrapper says how long it may last, so it was cut. Set max_episode_steps "
                "to choose the length."
            )
        if training:
            self.tally.add(outcome.returns, rewards)

    def mean_return(self) -> float:
        return self.tally.take_mean(self.horizon)
