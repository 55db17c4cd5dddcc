"""Policy search for Gymnasium environments, as scikit-learn estimators."""

from . import critics, features, model_selection, simulators
from ._algorithms import (
    ARS,
    ENAC,
    NPG,
    PEGASUS,
    PGPE,
    PPO,
    REINFORCE,
    REPS,
    RWR,
    SPSA,
    TRPO,
    FiniteDifferences,
    KieferWolfowitz,
    PoWER,
    all_estimators,
)
from ._evaluation import Evaluation, evaluate
from .model_selection import make_envs
from .simulators import Simulator

__version__ = "0.1.0"

__all__ = [
    "ARS",
    "ENAC",
    "NPG",
    "PEGASUS",
    "PGPE",
    "PPO",
    "REINFORCE",
    "REPS",
    "RWR",
    "SPSA",
    "TRPO",
    "Evaluation",
    "FiniteDifferences",
    "KieferWolfowitz",
    "PoWER",
    "Simulator",
    "all_estimators",
    "critics",
    "evaluate",
    "features",
    "make_envs",
    "model_selection",
    "simulators",
]
