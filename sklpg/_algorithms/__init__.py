"""The estimators, a file each."""

from typing import Any

from .._base.publishing import publish
from .enac import ENAC
from .npg import NPG
from .ppo import PPO
from .reinforce import REINFORCE
from .trpo import TRPO

__all__ = ["ENAC", "NPG", "PPO", "REINFORCE", "TRPO"]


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
