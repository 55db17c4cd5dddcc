"""State-value critics, for ``critic=``."""

from ._linear import RidgeCritic

__all__ = ["RidgeCritic"]

for _cls in (RidgeCritic,):
    _cls.__module__ = __name__  # the path that pickles record
