"""A fit's state, the one loop, and the extension point for update rules."""

from .learner import (
    Forms,
    Learner,
    Parameter,
    State,
    TaskTags,
    UnsupportedTask,
    by_budget,
    unless_published,
)
from .state import Diagnostics, Training
