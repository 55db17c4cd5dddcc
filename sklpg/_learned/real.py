"""Steps on the real task, of which none may be lost."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._experience import Batch, Environments, Log, OutOfBudget, costs_if_any, join
from .._policies import Act, Actor, RandomActor
from .._spaces import Actions
from .._storage import stored
from .._utils import Array


@dataclass
class Jolted(Actor):
    """Adds Gaussian noise to the numbers. Now and then, it takes categories at random."""

    actor: Any
    actions: Actions
    std: Array
    epsilon: float

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act = self.actor.start(n_lanes, rng)

        def jolted(obs: Array, episodes: Array) -> Array:
            outputs = act(obs, episodes)
            noise = rng.standard_normal(outputs.shape)
            for group in self.actions.groups:
                rows = rng.random(len(obs)) < self.epsilon
                outputs[rows, group] = noise[rows, group]
            return outputs + self.std * noise

        return jolted


@stored("trial")
@dataclass(eq=False)
class Trial:
    """A policy, and the numbers of its real episodes. Random actions have no ``estimator``."""

    estimator: Any
    episodes: list[int] = field(default_factory=list)
    noise: Any = 0.0, 0.0  # as for `Jolted`
    misled: bool = False  # whether the model's promise for it failed


@stored("campaign")
@dataclass(eq=False)
class Campaign:
    """All that `Dyna` has seen of the real task. It is whole after every step."""

    rng: np.random.Generator
    log: Any = None
    whole: list[bool] = field(default_factory=list)  # whether each episode ran to its end
    trials: list[Trial] = field(default_factory=list)
    n_steps: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)

    def batch_of(self, trial: Trial) -> Batch:
        return self.log.batch.select(np.array(trial.episodes))

    def run(
        self, envs: Environments, trial: Trial, actor: Any, n_steps: float, longest: float
    ) -> None:
        """Episodes of at most ``longest`` steps, until ``n_steps`` are taken or the budget ends."""
        self.trials.append(trial)
        spent, batches, whole = envs.budget.spent, list[Batch](), list[bool]()
        try:
            while envs.budget.spent - spent < n_steps:
                _episode(
                    envs, actor or RandomActor(envs.actions), self.rng, longest, batches, whole
                )
        except OutOfBudget:
            pass
        finally:
            self.n_steps += envs.budget.spent - spent
            if batches:
                trial.episodes += range(len(self.whole), len(self.whole) + len(whole))
                self.add(Log(join(batches), envs.source, envs.actions), whole)
            else:
                self.trials.pop()

    def add(self, log: Log, whole: list[bool]) -> None:
        self.log, self.whole = Log.join([self.log, log]) if self.log else log, self.whole + whole


def _episode(
    envs: Environments,
    actor: Actor,
    rng: np.random.Generator,
    longest: float,
    batches: list[Batch],
    whole: list[bool],
) -> None:
    seed, lane = rng.integers(2**30, size=1), np.zeros(1, int)
    lanes, act, steps = envs.tasks[seed[0] % envs.n_tasks].lanes, actor.start(1, rng), list[Any]()
    obs, done, terminated = lanes.reset(seed), np.zeros(1, bool), np.zeros(1, bool)
    try:
        while not done[0] and len(steps) < longest:
            outputs = act(obs, lane)
            following, rewards, terminated, done = lanes.step(outputs, envs.budget)
            steps.append((obs, outputs, rewards, lanes.costs, lanes.masks))
            obs = following
    finally:
        if steps:
            size, t = envs.source.size, np.arange(len(steps))  # a memory's terms begin with these
            columns: list[Any] = [
                np.concatenate(x) if all(map(np.ndim, x)) else None for x in zip(*steps)
            ]
            seen, taken, paid, costs, masks = columns
            ends = t == t[-1]
            batch = Batch(
                seen[:, :size],
                envs.actions.taken(taken),
                paid,
                t,
                ends & terminated,
                ends,
                obs[:, :size],
            )
            batch.costs, batch.masks = costs_if_any(costs), masks
            batches.append(batch)
            whole.append(bool(done[0]))
