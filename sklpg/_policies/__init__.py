"""Policies that are linear in their features, with Gaussian and softmax noise."""

from .actors import Act, Actor, LinearActor, RandomActor, WatchedActor, draw_noise
from .distribution import Distribution
from .fisher import Fisher
from .function import FunctionPolicy, TunedFunction, outputs_of
from .law import TunedLaw
from .likelihood import fit_likelihood
from .linear import LinearPolicy
from .memory import ChainedActor, Memory, Terms
from .pid import PID, is_pid
from .policy import Policy
from .population import JitteredActor, PopulationActor
from .transforms import Transform, as_function, chain, named, picks_by_name, unit_of
from .tuned_pid import TunedPID, tuned
from .windup import AntiWindup
