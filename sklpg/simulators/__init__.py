"""Batched models of environments: your own, classic control, and regulators."""

from ._classic import Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum
from ._lqr import LQR
from ._simulator import Simulator

__all__ = [
    "LQR",
    "Acrobot",
    "CartPole",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "Simulator",
]
