"""From every form of ``env`` to transitions and returns."""

from .batch import Batch, Outcome
from .budget import Budget, OutOfBudget
from .rollouts import Stream
from .sampler import Sampler
from .tasks import Task, is_env, resolve

__all__ = [
    "Batch",
    "Budget",
    "OutOfBudget",
    "Outcome",
    "Sampler",
    "Stream",
    "Task",
    "is_env",
    "resolve",
]
