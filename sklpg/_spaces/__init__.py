"""All handling of Gymnasium spaces: native values on one side, flat arrays on the other."""

from .actions import Actions
from .observations import Observations

__all__ = ["Actions", "Observations"]
