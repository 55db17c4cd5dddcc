"""Transformers of observations, for ``features=`` and for Pipeline steps."""

from ._bases import FourierFeatures, RBFFeatures
from ._rotating import RotatingFeatures
from ._step import OnObservations

__all__ = ["FourierFeatures", "OnObservations", "RBFFeatures", "RotatingFeatures"]
