"""Policy search for Gymnasium environments, as scikit-learn estimators."""

from . import base, critics, export, features, model_selection, plotting, simulators, wrappers
from ._algorithms.actor_critic import ActorCritic
from ._algorithms.ars import ARS
from ._algorithms.bayesian_search import BayesianSearch
from ._algorithms.cmaes import CMAES
from ._algorithms.dpg import DPG
from ._algorithms.enac import ENAC
from ._algorithms.finite_differences import FiniteDifferences
from ._algorithms.guided_policy_search import GuidedPolicySearch
from ._algorithms.importance_sampled_pg import ImportanceSampledPG
from ._algorithms.kiefer_wolfowitz import KieferWolfowitz
from ._algorithms.nac import NAC
from ._algorithms.npg import NPG
from ._algorithms.off_pac import OffPAC
from ._algorithms.pegasus import PEGASUS
from ._algorithms.pgpe import PGPE
from ._algorithms.power import PoWER
from ._algorithms.ppo import PPO
from ._algorithms.reinforce import REINFORCE
from ._algorithms.reps import REPS
from ._algorithms.rwr import RWR
from ._algorithms.sarsa import SARSA
from ._algorithms.spsa import SPSA
from ._algorithms.svg import SVG
from ._algorithms.trpo import TRPO
from ._auto.auto_policy import AutoPolicy
from ._auto.dyna import Dyna
from ._base import all_estimators
from ._controller import Controller
from ._evaluation import Evaluation, evaluate, rollout
from ._judge import Finding, Report
from ._logs.episodes import Episodes
from ._models.simulator import LearnedSimulator
from ._off_policy import OffPolicyEvaluation, evaluate_off_policy
from ._policies import PID, FunctionPolicy, Memory
from ._robustness import Robustness, robustness
from ._saving import save
from ._storage import unpickle as unpickle
from .model_selection import make_envs
from .simulators import Simulator

__version__ = "0.3.0"

__all__ = [
    "ARS",
    "CMAES",
    "DPG",
    "ENAC",
    "NAC",
    "NPG",
    "PEGASUS",
    "PGPE",
    "PID",
    "PPO",
    "REINFORCE",
    "REPS",
    "RWR",
    "SARSA",
    "SPSA",
    "SVG",
    "TRPO",
    "ActorCritic",
    "AutoPolicy",
    "BayesianSearch",
    "Controller",
    "Dyna",
    "Episodes",
    "Evaluation",
    "Finding",
    "FiniteDifferences",
    "FunctionPolicy",
    "GuidedPolicySearch",
    "ImportanceSampledPG",
    "KieferWolfowitz",
    "LearnedSimulator",
    "Memory",
    "OffPAC",
    "OffPolicyEvaluation",
    "PoWER",
    "Report",
    "Robustness",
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
    "robustness",
    "rollout",
    "save",
    "simulators",
    "wrappers",
]
