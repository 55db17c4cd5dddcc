"""Batched models of environments: your own, classic control, and regulators."""

from importlib import import_module
from typing import Any

from ._classic import Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum
from ._lqr import LQR
from ._simulator import Simulator

__all__ = [
    "LQR",
    "Acrobot",
    "CartPole",
    "LearnedSimulator",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "Simulator",
]


def __getattr__(name: str) -> Any:
    if name != "LearnedSimulator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("sklpg").LearnedSimulator  # it reads logs, which build on this package
