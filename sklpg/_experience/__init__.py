"""Environments, simulators and logs behind one interface."""

from .batch import Batch, Outcome, join
from .environments import Environments
from .extras import NO_MASK, Extras, costs_if_any
from .interface import Budget, Experience, OutOfBudget
from .lanes import NotFinite
from .logs import Log, Replay
from .mask_samples import MaskSamples
from .results import NO_SEED, Results
from .rollouts import Stream
from .tape import MOST_STEPS, Recording, Tape
from .tasks import Task, is_env, resolve
