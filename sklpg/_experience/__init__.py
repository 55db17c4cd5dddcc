"""Environments, simulators and logs behind one interface."""

from .batch import Batch, Outcome, join
from .environments import Environments
from .extras import NO_MASK, Extras, costs_if_any
from .interface import Budget, Experience, OutOfBudget
from .logs import Log, Replay
from .rollouts import Stream
from .tasks import Task, is_env, resolve
