"""What the bench needs to know about a task to fit a policy and to judge it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np


@dataclass(frozen=True)
class Reference:
    """The mean returns, on a task's fixed episodes, that a policy is judged by.

    Attributes
    ----------
    best : float
        The return of the reference controller.
    nothing : float
        The return of doing nothing.
    threshold : float
        The return from which the task counts as solved.
    """

    best: float
    nothing: float
    threshold: float


@dataclass(frozen=True)
class Task:
    """An environment, a budget and a way to judge the fitted policy.

    Attributes
    ----------
    name : str
        The name of the task, which is unique within its suite.
    make_env : callable
        Returns a new environment to fit on.
    total_steps : int
        The budget of the fit, in steps of the environment.
    returns : callable
        Takes a fitted policy and gives its returns on fixed episodes.
    reference : callable or None
        Returns the task's `Reference`, if it has one.
    options : dict
        Further arguments of ``AutoPolicy``.
    details : callable or None
        Takes a fitted policy and its returns, and gives further fields for the row of its fit.
    """

    name: str
    make_env: Callable[[], gym.Env]
    total_steps: int
    returns: Callable[[Any], np.ndarray]
    reference: Callable[[], Reference] | None = None
    options: dict = field(default_factory=lambda: {"memory": "auto"})
    details: Callable[..., dict] | None = None
