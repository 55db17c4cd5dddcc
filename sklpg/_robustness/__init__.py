"""How much a plant may change before a policy fails on it."""

from .margins import Robustness, robustness
