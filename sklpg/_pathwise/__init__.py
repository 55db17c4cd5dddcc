"""Derivatives of a return along the paths of a model, whose noise is held fixed."""

from .closed_loop import ClosedLoop
from .differences import ByDifferences
from .scenarios import Scenarios
from .smooth_policy import SmoothPolicy, placed_on
from .windows import PullBack, SmoothModel, Windows, critic_for
