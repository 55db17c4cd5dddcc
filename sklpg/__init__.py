"""Policy search for Gymnasium environments, as scikit-learn estimators."""

from . import critics, features, model_selection, simulators
from ._algorithms import ENAC, NPG, PPO, REINFORCE, TRPO, all_estimators
from ._evaluation import Evaluation, evaluate
from .model_selection import make_envs
from .simulators import Simulator

__version__ = "0.1.0"

__all__ = [
    "ENAC",
    "NPG",
    "PPO",
    "REINFORCE",
    "TRPO",
    "Evaluation",
    "Simulator",
    "all_estimators",
    "critics",
    "evaluate",
    "features",
    "make_envs",
    "model_selection",
    "simulators",
]
