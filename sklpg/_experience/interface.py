"""What a fit learns from, and the budget that it may spend."""

import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from .._policies import Actor
from .._spaces import Actions, Observations
from .._utils import Array, check_batch
from .batch import Batch
from .mask_samples import MaskSamples


class OutOfBudget(Exception):
    """The next step would pass the limit on steps or on time."""


@dataclass
class Budget:
    """Steps spent and allowed, and a deadline on the `perf_counter` clock."""

    limit: float = math.inf
    deadline: float = math.inf
    spent: int = 0

    @property
    def left(self) -> float:
        return self.limit - self.spent

    @property
    def is_late(self) -> bool:
        return perf_counter() > self.deadline

    def check_time(self) -> None:
        self.spend(0)

    def spend(self, steps: int) -> None:
        if self.spent + steps > self.limit or perf_counter() > self.deadline:
            raise OutOfBudget
        self.spent += steps


class Experience(ABC):
    """Steps from environments, simulators or logs, within a budget. Use it in a ``with``.

    A learner that asks for more than is declared here says so in its tags.
    """

    log: Any = None  # the steps, if they are fixed before the fit
    surveyed: Any = None  # the steps behind the latest `survey`
    n_trials = 0  # the episodes that it takes to try a policy out
    supervised = False  # whether the caller judges the fit's result, and speaks to the user
    moving_scale: str | None = None  # a wrapper that keeps rescaling the rewards
    terminates = False  # whether a sampled episode has
    has_context = False  # a component, such as a set point, that changes only between episodes
    terms: Any = None  # with memory, what makes ``observations``
    price = 0.0  # of a unit of cost, which comes off the rewards that a learner sees
    masked = False  # whether masks are applied
    steps_before = 0  # that the steps of a Pipeline have just taken, to fit themselves
    n_tasks, has_simulator, takes_seeds = 1, False, False
    has_gradients = False  # exact ones, from that simulator

    def __init__(self, observations: Observations, actions: Actions, horizon: int) -> None:
        self.observations, self.actions, self._horizon = observations, actions, horizon
        self.budget = Budget()
        self.fingerprints: list[Array] = []  # of the pipeline steps before the estimator
        self.seeds: list[int] = []  # those of make_envs
        self.recent_returns: deque[float] = deque(maxlen=20)  # of training episodes
        self.typical_length: float = horizon  # of the latest episodes
        self.return_range, self.longest = (math.inf, -math.inf), 0
        self.finished = [np.empty((2, 0))]  # the returns and lengths of all whole episodes

    @property
    def horizon(self) -> int:
        """The length of episode to plan for."""
        return self._horizon

    @property
    def assumed_limit(self) -> int:
        """The length that an episode may well reach."""
        return self.horizon

    def seen(self) -> tuple[Array, Array]:
        """The return and the length of every episode so far, in order."""
        if len(self.finished) > 1:
            self.finished = [np.hstack(self.finished)]
        return self.finished[0][0], self.finished[0][1]

    @property
    def source(self) -> Observations:
        """The observations before any memory."""
        return self.terms.source if self.terms else self.observations

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exc_info: Any) -> None:  # noqa: B027
        """Close what was opened."""

    @abstractmethod
    def transitions(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Batch:
        """About ``n_steps`` to learn from."""

    @abstractmethod
    def survey(self, actor: Actor, n_steps: int, rng: np.random.Generator) -> Array:
        """About ``n_steps`` observations from all over the episodes, to fit features on."""

    @abstractmethod
    def mean_return(self) -> float:
        """Of the training episodes since the last call."""

    def measured_actions(self, max_steps: float, rng: np.random.Generator) -> Actions:
        """``actions``, with units for the components that have no bounds."""
        return self.actions

    def mask_samples(self) -> MaskSamples:
        """The masks that were met."""
        return MaskSamples.of(self.log)

    def check_memory(self, n_steps: int, n_features: int) -> None:
        width = max(n_features, self.observations.size, self.actions.size)
        check_batch(int(min(n_steps, self.budget.limit)), width)
