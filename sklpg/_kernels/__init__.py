"""The closed loop of policies on a model: in C where that was compiled, and else in NumPy."""

from .program import LANES, N_KNEES, Operation, Program, Writer, earlier, in_blocks
from .running import costs_and_gradient, costs_of, trace_of
