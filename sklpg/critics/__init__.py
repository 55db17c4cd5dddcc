"""State-value critics. Each evaluates a policy by itself, and can be an estimator's ``critic``."""

from ._critics import LSTDCritic, RidgeCritic, TDCritic

__all__ = ["LSTDCritic", "RidgeCritic", "TDCritic"]
