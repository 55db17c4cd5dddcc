"""All that a fit has learned: what a pickle stores, and a warm start resumes."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._declared import differ
from .._experience import Experience
from .._judge import Report
from .._policies import Policy
from .._spaces import same_space
from .._storage import stored
from .._utils import Array
from .multiplier import Multiplier

Diagnostics = dict[str, float]
_COLUMNS = "steps", "seconds", "mean_return", "validation_return"


@stored("learner_state")
class LearnerState(SimpleNamespace):
    """What a learner keeps between updates; see `State`."""


@stored("training")
@dataclass(eq=False)
class Training:
    """The state of a fit, which is whole after every update."""

    policy: Policy  # the last iterate
    active: Policy  # the one that predicts: the last iterate during a fit, then the best
    rng: np.random.Generator
    fingerprints: list[Array]  # of the pipeline steps before the estimator
    best: Policy | None = None
    best_return: float = math.nan  # of ``best``, by which a warm start notices another task
    best_is_start: Any = ""  # as `Candidate.start`
    report: Report = Report()  # on ``active``
    settings: dict[str, Any] = field(default_factory=dict)  # those that set the fit up
    state: LearnerState = field(default_factory=LearnerState)
    history: dict[str, list[float]] = field(default_factory=lambda: {x: [] for x in _COLUMNS})
    n_steps: int = 0
    n_iter: int = 0
    start_spread: float = 0.0  # of the actions of initial_policy, in half ranges
    multiplier: Multiplier = field(default_factory=Multiplier)
    progress: float = 0.0  # the share of the budget that is spent

    def record(self, row: Diagnostics) -> None:
        """Count an update, and add its row to the history."""
        self.n_iter += 1
        for name in [*self.history, *row]:
            column = self.history.setdefault(name, [])
            column += [math.nan] * (self.n_iter - len(column))
            column[-1] = row.get(name, math.nan)

    def check_resumable(
        self,
        experience: Experience,
        features: Any,
        stochastic: bool,
        function: Any,
        intercept: bool,
    ) -> None:
        advice, policy = "Fit with warm_start=False to start again.", self.policy
        if stochastic != (policy.log_std is not None):
            raise ValueError(f"A warm start cannot change to or from form='step'. {advice}")
        for name, new, old in (
            ("policy", function, getattr(policy, "recipe", None)),
            ("memory", *(x.terms and x.terms.memory for x in (experience, policy))),
            ("fit_intercept", intercept or bool(function), policy.actions.centred),
        ):
            if differ(new, old):
                raise ValueError(f"A warm start cannot change {name}. {advice}")
        if not function and differ(features, policy.features):
            old, new = ("linear" if x is None else x for x in (policy.features, features))
            raise ValueError(
                f"A warm start needs the same features, but {old!r} is now {new!r}. " + advice
            )
        pairs = (policy.source, experience.source), (policy.actions, experience.actions)
        for a, b in pairs:
            if not same_space(a.space, b.space):
                raise ValueError(
                    f"A warm start needs the same spaces, but {a.space} is now {b.space}. " + advice
                )
        if len(self.fingerprints) != len(experience.fingerprints) or not all(
            map(np.array_equal, self.fingerprints, experience.fingerprints)
        ):
            raise ValueError(
                "A warm start needs the same features, but a pipeline step before the estimator "
                f"has changed. Give each step an integer random_state. {advice}"
            )
