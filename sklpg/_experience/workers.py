"""Rollouts in joblib workers.

joblib cannot send a job to a given worker, so a job carries all that decides its result: an
actor and seeds. Workers keep their environments open between jobs only to save making them.
"""

import contextlib
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from typing import Any

import cloudpickle
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from .._utils import one_thread
from .batch import Outcome
from .interface import Budget, OutOfBudget
from .open_end import OpenEnd
from .open_task import OpenTask

# The index of a task, one of its methods, and the arguments after the budget.
Job = tuple[int, str, tuple[Any, ...]]

_MOST_IDLE = 64
_idle: list[tuple[tuple[str, int], OpenTask]] = []  # in a worker; threads may share it
_lock = threading.Lock()


def is_nested() -> bool:
    """Whether we are in a joblib worker already, as under ``GridSearchCV(n_jobs=...)``."""
    if dask := sys.modules.get("distributed"):  # whose backend does not count the levels
        with contextlib.suppress(ValueError):
            return bool(dask.get_worker())
    return bool(get_active_backend()[0].nesting_level)


class Workers:
    """Runs jobs on copies of ``tasks``, with whatever backend joblib is configured for."""

    def __init__(self, tasks: Sequence[OpenTask], n_jobs: int) -> None:
        self.token, self.n_jobs = uuid.uuid4().hex, n_jobs
        self.tasks, self.recipes = tasks, dict[int, bytes]()
        self.parallel = Parallel(n_jobs=n_jobs, batch_size=1, pre_dispatch="all")

    def run(self, jobs: Sequence[Job], budget: Budget) -> list[Outcome]:
        """The caller makes sure that the budget has the steps for all of the jobs."""
        seconds = budget.deadline - time.perf_counter()
        calls = [
            delayed(_work)(
                (self.token, index),
                self._recipe(index),
                self._open_end(index, method),
                seconds,
                method,
                args,
            )
            for index, method, args in jobs
        ]
        try:
            results = self.parallel(calls)
        except BrokenExecutor as error:
            raise RuntimeError(
                "A worker process died: the environment crashed, or memory ran out. The estimator "
                "keeps its best policy so far; fit again with warm_start=True to go on."
            ) from error
        for (index, *_), (_, spent, recordings, samples, open_end) in zip(jobs, results):
            budget.spent += spent
            self.tasks[index].open_end.take_from(open_end)
            if recordings:
                self.tasks[index].recipe.tape.from_workers += recordings
            if samples and (ours := self.tasks[index].samples):
                ours.take_from(samples)
        if any(outcome is None for outcome, *_ in results):
            raise OutOfBudget
        return [outcome for outcome, *_ in results]

    def _open_end(self, index: int, method: str) -> OpenEnd:
        """The budget is sure to cover whole episodes only up to the limit that is assumed."""
        known = self.tasks[index].open_end
        return replace(known, bound=known.assumed_limit if method == "episodes" else known.bound)

    def _recipe(self, index: int) -> bytes:
        if index not in self.recipes:
            task = self.tasks[index]
            settings = task.recipe, task.model is not None, task.max_episode_steps
            self.recipes[index] = cloudpickle.dumps(settings)
        return self.recipes[index]

    def __exit__(self, kind: Any, *exc_info: Any) -> None:
        # After an error joblib has ended the workers, and would start new ones just for this.
        if self.recipes and kind is None:
            # A worker that this misses closes its environments when it needs the room.
            with contextlib.suppress(Exception):
                self.parallel(delayed(_release)(self.token) for _ in range(2 * self.n_jobs))
        _release(self.token, pause=0)  # threads are this process


def _work(
    key: tuple[str, int],
    recipe: bytes,
    open_end: OpenEnd,
    seconds: float,
    method: str,
    args: tuple[Any, ...],
) -> tuple[Outcome | None, int, Any, Any, OpenEnd]:
    with _lock:
        found = next((i for i, (other, _) in enumerate(_idle) if other == key), None)
        task = None if found is None else _idle.pop(found)[1]
    task = task or OpenTask(*cloudpickle.loads(recipe))
    vars(task.open_end).update(vars(open_end))  # in place, since its lanes share it
    budget, outcome = Budget(deadline=time.perf_counter() + seconds), None
    with contextlib.ExitStack() as on_error:
        on_error.callback(task.close)
        with one_thread(), contextlib.suppress(OutOfBudget):
            outcome = getattr(task, method)(budget, *args)
        on_error.pop_all()
    recordings = task.recipe.tape and task.recipe.tape.take()
    samples = task.samples and task.samples.take()
    open_end = replace(task.open_end)
    with _lock:
        _idle.append((key, task))
        if len(_idle) > _MOST_IDLE:
            _idle.pop(0)[1].close()
    return outcome, budget.spent, recordings, samples, open_end


def _release(token: str, pause: float = 0.02) -> None:
    with _lock:
        for entry in [entry for entry in _idle if entry[0][0] == token]:
            _idle.remove(entry)
            entry[1].close()
    time.sleep(pause)  # so that one quick worker does not take all of these jobs
