"""Steps on the real task, of which none may be lost."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._experience import Batch, Environments, Log, OutOfBudget, costs_if_any, join
from .._policies import Act, Actor, ChainedActor, RandomActor
from .._predictor import policy_of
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


def noise_for(actions: Actions, taken: Array, share: float) -> tuple[Array, float]:
    """A share of the spread of a policy's own actions, so that exploration stays near it."""
    std = np.zeros(actions.size)
    spread = np.clip(taken, actions.low, actions.high).std(axis=0)
    std[actions.numeric] = share * np.maximum(spread, 0.01 * actions.scale)[actions.numeric]
    return std, share / 5


@stored("trial")
@dataclass(eq=False)
class Trial:
    """A policy, and the numbers of its real episodes. Random actions have no ``estimator``."""

    estimator: Any
    episodes: list[int] = field(default_factory=list)
    noise: Any = 0.0, 0.0  # as for `Jolted`
    misled: bool = False  # whether the model's promise for it failed

    def actor(self, noisy: bool = False) -> Actor:
        policy = policy_of(self.estimator)
        actor = Jolted(policy.actor(), policy.actions, *self.noise) if noisy else policy.actor()
        return ChainedActor(actor, None, policy.terms) if policy.terms else actor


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

    def latest(self, trial: Trial, n: int) -> Batch | None:
        """Up to ``n`` of a trial's episodes."""
        return self.log.batch.select(np.array(trial.episodes[-n:])) if trial.episodes else None

    def time_limit(self, horizon: int) -> int:
        """The one that the episodes show, if any: no wrapper need tell it."""
        batch = self.log.batch
        is_seen = np.any(self.whole & ~batch.terminated[batch.ends])
        return min(horizon, int(batch.lengths.max())) if is_seen else horizon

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
            t = np.arange(len(steps))
            columns: list[Any] = [
                np.concatenate(x) if all(map(np.ndim, x)) else None for x in zip(*steps)
            ]
            seen, taken, paid, costs, masks = columns
            ends = t == t[-1]
            batch = Batch(
                seen,
                envs.actions.taken(taken),
                paid,
                t,
                ends & terminated,
                ends,
                obs,
            )
            batch.costs, batch.masks = costs_if_any(costs), masks
            batches.append(batch)
            whole.append(bool(done[0]))
