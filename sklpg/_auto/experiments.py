"""Experiments that show a model how the plant answers: random levels, held for random times."""

from dataclasses import dataclass

import numpy as np

from .._models.endings import without_time_limit
from .._models.runaways import steps_before_runaways
from .._policies import Act, Actor, LinearActor
from .._spaces import Actions
from .._tune import T
from .._utils import Array
from .real_task import RealTask

_LEAST_SHARE = 0.02
_HOLDS = 2, 8, 32, 128  # steps, on average. Short ones show quick modes, and long ones slow modes.


@dataclass
class Stepped(Actor):
    """Adds a level from ``low`` to ``high`` to each number, and takes some choices at random."""

    actor: Actor
    actions: Actions
    low: Array
    high: Array
    chance: float  # that a category is chosen at random
    hold: float

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act, numeric = self.actor.start(n_lanes, rng), self.actions.numeric
        shape, left = (n_lanes, self.actions.size), np.zeros(self.actions.size)
        levels, is_random = np.zeros(shape), np.zeros(shape, bool)

        def stepped(obs: Array, episodes: Array) -> Array:
            left[:] -= 1
            if (is_due := left <= 0).any():
                left[is_due] = rng.geometric(1 / self.hold, is_due.sum())
                levels[:, is_due] = rng.uniform(self.low, self.high, shape)[:, is_due]
                is_random[:, is_due] = rng.random(shape)[:, is_due] < self.chance
            outputs, n = act(obs, episodes), len(obs)
            outputs[:, numeric] += levels[:n, numeric]  # in place, so that a memory holds it too
            for group in self.actions.groups:
                rows = np.flatnonzero(is_random[:n, group.start])
                outputs[rows, group] = levels[rows, group]
            return outputs

        return stepped


def excite(
    task: RealTask,
    actor: Actor,
    levels: Array,
    chance: float,
    n_steps: float,
    longest: float,
    share: float = 1.0,
) -> None:
    """Run a policy with a ``share`` of the ``levels`` added, in pieces of at most ``longest`` steps.

    The share grows while the plant bears it, and shrinks when an episode fails or runs away. The
    next piece after a runaway is also shorter, since its later steps would show nothing.
    """
    actions, record, until = task.envs.actions, task.record, task.budget.spent + n_steps
    before, length = -1, longest
    while before < task.budget.spent <= until - 1:
        before, hold = task.budget.spent, _HOLDS[len(record.results) % len(_HOLDS)]
        hold = min(hold, max(length / 2, 1))
        stepped = Stepped(
            actor, actions, *levels * share, chance * (share if chance < 1 else 1), hold
        )
        task.play_briefly(stepped, min(until - before, length))
        batch = record.log.batch
        n_taken, n_kept = batch.lengths[-1], steps_before_runaways(record.log)[-1]
        has_failed = without_time_limit(batch).terminated[-1] and n_taken < batch.lengths.max() / 2
        share = (
            max(share / 2, _LEAST_SHARE)
            if has_failed or n_kept < n_taken
            else min(T("widen", 2.5) * share, 1.0)
        )
        length = min(n_kept if n_kept < n_taken else 1.2 * length, longest)


def feel_the_way(task: RealTask, idle: Actor, n_steps: float, longest: float) -> None:
    """Begin with small actions, since an actuator may be far larger than its plant needs."""
    actions, results = task.envs.actions, task.record.results
    middle = np.zeros(actions.size)
    middle[actions.numeric] = (actions.centre - actions.zero)[actions.numeric]
    if results.terminated[-1] and results.lengths[-1] < longest:  # doing nothing is not safe either
        idle = LinearActor(
            actions, None, np.zeros((task.envs.source.size, actions.size)), actions.zero + middle
        )
        middle = 0 * middle
    excite(
        task,
        idle,
        middle + np.outer([-1, 1], actions.scale),
        1.0,
        n_steps,
        longest,
        T("first", 0.1),
    )
