"""Logs in the place of an environment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._policies import Actor, Terms, Transform
from .._spaces import Actions, Observations, same_space
from .._storage import stored
from .._utils import Array, check_batch
from .batch import Batch, join
from .extras import NO_MASK, Extras
from .interface import Experience, OutOfBudget


@stored("log")
@dataclass(eq=False)
class Log:
    """Whole episodes and their spaces: what `Episodes` holds."""

    batch: Batch
    observations: Observations
    actions: Actions
    has_final_obs: bool = True
    period: tuple[float, str] | None = None  # the usual time between two rows, and its unit

    @staticmethod
    def join(parts: Sequence["Log"]) -> "Log":
        first = parts[0]
        parts = [part.like(first.observations, first.actions) for part in parts]
        for part in parts:
            for a, b in (first.observations, part.observations), (first.actions, part.actions):
                if a is not b and not same_space(a.space, b.space):
                    raise ValueError(
                        f"Episodes must have the same spaces; got {a.space} and {b.space}."
                    )
        periods = [x.period for x in parts if x.period]
        for period, other in zip(periods[:1] * len(periods), periods):
            if period[1] == other[1] and abs(other[0] / period[0] - 1) > 0.1:
                raise ValueError(
                    f"Some episodes have a row every {period[0]:g} {period[1]}, and others every "
                    f"{other[0]:g}. A step must always take the same time, so record or resample "
                    "them all at one period."
                )
        batch, has_final_obs = join([x.batch for x in parts]), all(x.has_final_obs for x in parts)
        return Log(batch, first.observations, first.actions, has_final_obs, *periods[:1])

    def like(self, observations: Observations, actions: Actions) -> "Log":
        """This log with its columns in the order of other layouts, where keys or names tell."""
        log = self
        for role, layout, columns in (
            ("observations", observations, ("obs", "final_obs")),
            ("actions", actions, ("actions", "masks")),
        ):
            own = getattr(self, role)
            order = None if own is layout else layout.columns_in(own)
            if order is not None and (np.diff(order) < 0).any():
                moved = {
                    name: getattr(log.batch, name)[:, order]
                    for name in columns
                    if getattr(log.batch, name) is not None
                }
                changes: Any = {"batch": replace(log.batch, **moved), role: layout}
                log = replace(log, **changes)
        return log

    def log_prob(self, user: str) -> Array:
        """Of the logged actions, for a ``user`` that cannot do without them."""
        if self.batch.log_prob is None:
            raise ValueError(
                f"{user} needs the probability with which the logging controller chose each "
                "action, but the column 'probability' (or 'log_probability') is missing. Add it "
                "to the Episodes, or use a method that does not need it: DPG, or imitation with "
                "initial_policy=."
            )
        return self.batch.log_prob

    @cached_property
    def transitions(self) -> Batch:
        """The steps whose next observation is known or does not matter."""
        batch = self.batch
        is_unknown = ~batch.terminated[batch.ends] & (not self.has_final_obs)
        if not (lengths := batch.lengths - is_unknown).any():
            raise ValueError(
                "No step in these Episodes has a known next observation, so there are no "
                "transitions to learn from. Pass next_observation or terminated when you create "
                "them."
            )
        return batch.shortened(lengths)

    def through(self, transform: Transform, observations: Observations) -> "Log":
        obs, final_obs = transform(self.batch.obs), transform(self.batch.final_obs)
        batch = replace(self.batch, obs=obs, final_obs=final_obs)
        return replace(self, batch=batch, observations=observations)

    def remembered(self, terms: Terms | None, actor: Actor | None = None) -> "Log":
        """With a memory's terms in the place of the observations, as any ``actor`` sees them."""
        if terms is None:
            return self
        batch, rows = self.batch, self.batch.starts
        check_batch(len(batch), terms.size)
        seen = np.empty((len(batch), terms.size))
        after = partial(terms.after, anti_windup=terms.anti_windup(actor))
        seen[rows] = terms.first(batch.obs[rows])
        while len(rows := rows[~batch.ends[rows]] + 1):
            seen[rows] = after(seen[rows - 1], batch.actions[rows - 1], batch.obs[rows])
        final_obs = after(seen[batch.ends], batch.actions[batch.ends], batch.final_obs)
        batch = replace(batch, obs=seen, final_obs=final_obs)
        return replace(self, batch=batch, observations=terms.output)

    def seen_by(self, policy: Any) -> Batch:
        """The steps as a policy would have seen them."""
        log = self.like(policy.source, policy.actions)
        policy.check_fits(log.observations, log.actions)
        if policy.masked and log.batch.masks is None:
            raise ValueError(NO_MASK)
        return log.remembered(policy.terms, policy.actor()).batch


class Replay(Experience):
    """Gives what was logged, whatever the actor. A step costs a step each time it is read."""

    log: Log

    def __init__(self, log: Log, total_steps: float, extras: Extras) -> None:
        self.has_masks, self.masked = log.batch.masks is not None, extras.masks == "required"
        if self.masked and not self.has_masks:
            raise ValueError(NO_MASK)
        self.terms = extras.memory and Terms(extras.memory, log.observations, log.actions)
        log = log.remembered(self.terms)
        super().__init__(log.observations, log.actions, int(log.batch.lengths.max()))
        self.log, self.budget.limit = log, total_steps

    def transitions(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        batch, n_steps = self.log.transitions, int(min(n_steps, self.budget.left))
        if not n_steps:
            raise OutOfBudget
        order = rng.choice(len(batch.starts), min(len(batch.starts), n_steps), replace=False)
        chosen = order[: np.searchsorted(np.cumsum(batch.lengths[order]), n_steps) + 1]
        self.budget.spend(int(batch.lengths[chosen].sum()))
        return batch.select(chosen)

    def survey(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Array:
        return rng.permutation(self.log.batch.obs)[:n_steps]

    def mean_return(self) -> float:
        return float(self.log.batch.totals(self.log.batch.rewards).mean())
