"""Policy search for Gymnasium environments, as scikit-learn estimators."""

from . import base, critics, export, features, model_selection, plotting, simulators
from ._algorithms import (
    ARS,
    DPG,
    ENAC,
    NAC,
    NPG,
    PEGASUS,
    PGPE,
    PPO,
    REINFORCE,
    REPS,
    RWR,
    SARSA,
    SPSA,
    TRPO,
    ActorCritic,
    FiniteDifferences,
    GuidedPolicySearch,
    ImportanceSampledPG,
    KieferWolfowitz,
    OffPAC,
    PoWER,
    all_estimators,
)
from ._evaluation import Evaluation, evaluate
from ._logs.episodes import Episodes
from ._logs.off_policy import OffPolicyEvaluation, evaluate_off_policy
from ._logs.recording import rollout
from .model_selection import make_envs
from .simulators import Simulator

Evaluation.__module__ = OffPolicyEvaluation.__module__ = __name__  # the path that pickles record

__version__ = "0.1.0"

__all__ = [
    "ARS",
    "DPG",
    "ENAC",
    "NAC",
    "NPG",
    "PEGASUS",
    "PGPE",
    "PPO",
    "REINFORCE",
    "REPS",
    "RWR",
    "SARSA",
    "SPSA",
    "TRPO",
    "ActorCritic",
    "Episodes",
    "Evaluation",
    "FiniteDifferences",
    "GuidedPolicySearch",
    "ImportanceSampledPG",
    "KieferWolfowitz",
    "OffPAC",
    "OffPolicyEvaluation",
    "PoWER",
    "Simulator",
    "all_estimators",
    "base",
    "critics",
    "evaluate",
    "evaluate_off_policy",
    "export",
    "features",
    "make_envs",
    "model_selection",
    "plotting",
    "rollout",
    "simulators",
]
