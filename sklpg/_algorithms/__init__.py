"""The estimators, a file each."""

from typing import Any

from .._publishing import publish
from .actor_critic import ActorCritic
from .ars import ARS
from .dpg import DPG
from .enac import ENAC
from .finite_differences import FiniteDifferences
from .guided_policy_search import GuidedPolicySearch
from .importance_sampled_pg import ImportanceSampledPG
from .kiefer_wolfowitz import KieferWolfowitz
from .nac import NAC
from .npg import NPG
from .off_pac import OffPAC
from .pegasus import PEGASUS
from .pgpe import PGPE
from .power import PoWER
from .ppo import PPO
from .reinforce import REINFORCE
from .reps import REPS
from .rwr import RWR
from .sarsa import SARSA
from .spsa import SPSA
from .trpo import TRPO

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
    "FiniteDifferences",
    "GuidedPolicySearch",
    "ImportanceSampledPG",
    "KieferWolfowitz",
    "OffPAC",
    "PoWER",
]


def all_estimators() -> list[tuple[str, Any]]:
    """List the estimators.

    Returns
    -------
    estimators : list of tuple
        ``(name, class)`` pairs, sorted by name.

    Examples
    --------
    >>> from sklpg import NPG, all_estimators
    >>> dict(all_estimators())["NPG"] is NPG
    True
    """
    return [(name, globals()[name]) for name in sorted(__all__)]


for _, _cls in all_estimators():
    publish(_cls, "sklpg")
