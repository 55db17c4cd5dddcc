"""Policies that are linear in their features, with Gaussian and softmax noise."""

from .actors import Actor, LinearActor, RandomActor
from .distribution import Distribution
from .fisher import Fisher
from .policy import Policy

__all__ = ["Actor", "Distribution", "Fisher", "LinearActor", "Policy", "RandomActor"]
