"""The estimators, a file each."""

from typing import Any

from .._base.publishing import publish
from .ars import ARS
from .enac import ENAC
from .finite_differences import FiniteDifferences
from .kiefer_wolfowitz import KieferWolfowitz
from .npg import NPG
from .pegasus import PEGASUS
from .pgpe import PGPE
from .power import PoWER
from .ppo import PPO
from .reinforce import REINFORCE
from .reps import REPS
from .rwr import RWR
from .spsa import SPSA
from .trpo import TRPO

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
    "FiniteDifferences",
    "KieferWolfowitz",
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
