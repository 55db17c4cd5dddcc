"""Pictures of fits and policies, as scikit-learn Display classes. They need the extra ``plot``."""

from ._curves import LearningCurveDisplay, StepSizeDisplay
from ._maps import PolicyDisplay, ValueDisplay
from ._model import ModelDisplay
from ._robustness import RobustnessDisplay
from ._trajectories import TrajectoryDisplay
from ._weights import WeightsDisplay

__all__ = [
    "LearningCurveDisplay",
    "ModelDisplay",
    "PolicyDisplay",
    "RobustnessDisplay",
    "StepSizeDisplay",
    "TrajectoryDisplay",
    "ValueDisplay",
    "WeightsDisplay",
]
