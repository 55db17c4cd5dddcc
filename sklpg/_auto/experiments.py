"""Experiments that show a model how the plant answers: random levels, held for random times."""

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from .._models.endings import without_time_limit
from .._models.runaways import steps_before_runaways
from .._policies import Act, Actor, LinearActor
from .._spaces import Actions
from .._utils import Array
from .real_task import RealTask

_HOLDS = 2, 8, 32, 128  # steps, on average. Short ones show quick modes, and long ones slow modes.
FIRST_SHARE, N_PIECES = 0.1, 6  # of the budget, for a first experiment at most; and its starts
_MOST_FIRST_STEPS, _LONG_EXPERIMENT = 300, 1000
# The shares of an experiment's steps that its runs take. A model without memory loses nothing by
# short runs, and gains more starts. The long one shows where the policy leads.
HALVING_RUNS, MANY_STARTS = (1 / 2, 1 / 4, 1 / 8, 1 / 8), (1 / 3, *[1 / 24] * 16)
_CHANCE = 0.1  # of a random category, in the steps around a controller
_FIRST_LEVELS, _LEAST_SHARE, _WIDENING = 0.1, 0.02, 2.5  # of the levels, from piece to piece
_MOST_PIECES = 40  # of an experiment. Episodes that are shorter than that allows run in groups.
_N_RECENT = 12  # episodes, beside which the latest is examined


@dataclass
class Stepped(Actor):
    """Adds a random level to each number, and takes some choices at random."""

    actor: Actor
    actions: Actions
    levels: Array  # the lowest and the highest, for each output
    chance: float  # that a category is chosen at random
    hold: float = 1.0  # steps, on average

    @classmethod
    def around(
        cls, actor: Actor, actions: Actions, taken: Array, hold: float = 1.0, least: float = 0.01
    ) -> "Stepped":
        """Return it with half the spread of the actions ``taken``, or of ``least`` half ranges."""
        spread = spread_of(taken, actions)
        size = np.maximum(spread, least * actions.scale) / 2 * 3**0.5  # of a uniform distribution
        return cls(actor, actions, np.outer([-1, 1], size), _CHANCE, hold)

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act, numeric = self.actor.start(n_lanes, rng), self.actions.numeric
        shape, left = (n_lanes, self.actions.size), np.zeros(self.actions.size)
        levels, is_random = np.zeros(shape), np.zeros(shape, bool)

        def stepped(obs: Array, episodes: Array) -> Array:
            left[:] -= 1
            if (is_due := left <= 0).any():
                left[is_due] = rng.geometric(1 / self.hold, is_due.sum())
                levels[:, is_due] = rng.uniform(self.levels[0], self.levels[1], shape)[:, is_due]
                is_random[:, is_due] = rng.random(shape)[:, is_due] < self.chance
            outputs, n = act(obs, episodes), len(obs)
            outputs[:, numeric] += levels[:n, numeric]  # in place, so that a memory holds it too
            for group in self.actions.groups:
                rows = np.flatnonzero(is_random[:n, group.start])
                outputs[rows, group] = levels[rows, group]
            return outputs

        return stepped


def spread_of(taken: Array, actions: Actions) -> Array:
    """Return the standard deviation of each action, as the plant got it."""
    return np.clip(taken, actions.low, actions.high).std(axis=0)


def first_steps(task: RealTask) -> float:
    """Return the steps of an experiment from which a first model is fitted."""
    return min(FIRST_SHARE * task.total_steps, _MOST_FIRST_STEPS)


def long_experiment(task: RealTask) -> float:
    """Return the steps of an experiment in a fit that has no target, and so takes all its steps."""
    return min(FIRST_SHARE * task.total_steps, _LONG_EXPERIMENT)


def run_briefly(task: RealTask, actor: Actor, n_steps: float, n_pieces: int = N_PIECES) -> None:
    """Take a few steps from each of several starts."""
    budget, before, until = task.budget, -1, task.budget.spent + n_steps
    while before < budget.spent < until:
        before = budget.spent
        task.play_briefly(actor, min(n_steps / n_pieces, until - before))


def excite(task: RealTask, stepped: Stepped, n_steps: float, longest: float, share: float) -> None:
    """Run it with a ``share`` of its levels, in pieces of at most ``longest`` steps.

    The share grows while the plant bears it, and shrinks when an episode fails or runs away. The
    next piece after a runaway is also shorter, since its later steps would show nothing.
    """
    record, until = task.record, task.budget.spent + n_steps
    before, length, n_episodes, holds = -1, longest, 1, cycle(np.roll(_HOLDS, -len(record.results)))
    while before < task.budget.spent <= until - 1:
        before, hold = task.budget.spent, min(next(holds), max(length / 2, 1))
        chance = stepped.chance if stepped.chance == 1 else share * stepped.chance
        actor = replace(stepped, levels=share * stepped.levels, chance=chance, hold=hold)
        task.play_briefly(actor, min(until - before, n_episodes * length), n_episodes)
        numbers = np.arange(len(record.log.batch.starts))[-_N_RECENT:]
        batch = without_time_limit(record.log.batch.select(numbers))
        n_taken, n_kept = (
            batch.lengths[-1],
            steps_before_runaways(replace(record.log, batch=batch))[-1],
        )
        is_too_much = n_kept < n_taken or (
            batch.terminated[-1] and n_taken < batch.lengths.max() / 2
        )
        share = max(share / 2, _LEAST_SHARE) if is_too_much else min(_WIDENING * share, 1.0)
        length = min(n_kept if n_kept < n_taken else 1.2 * length, longest)
        has_ended = record.results.whole[-1] and n_kept == n_taken
        n_episodes = max(int(n_steps / _MOST_PIECES / n_taken), 1) if has_ended else 1


def feel_the_way(task: RealTask, idle: Actor, n_steps: float, longest: float) -> None:
    """Begin with small actions, since an actuator may be far larger than its plant needs."""
    actions, results = task.envs.actions, task.record.results
    middle = np.zeros(actions.size)
    middle[actions.numeric] = (actions.centre - actions.zero)[actions.numeric]
    if results.terminated[-1] and results.lengths[-1] < longest:  # doing nothing is not safe either
        no_gains = np.zeros((task.envs.source.size, actions.size))
        idle, middle = LinearActor(actions, None, no_gains, actions.zero + middle), 0 * middle
    stepped = Stepped(idle, actions, middle + np.outer([-1, 1], actions.scale), 1.0)
    excite(task, stepped, n_steps, longest, _FIRST_LEVELS)
