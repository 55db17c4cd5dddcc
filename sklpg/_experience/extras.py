"""What lanes remember, and what they read from ``info``."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._utils import Array

Reading = Literal[None, "if there", "required"]
Masking = Literal[None, "if there", "auto", "required"]


@dataclass(frozen=True)
class Extras:
    """Masks that are required are also applied.

    Lanes turn ``"auto"`` into None if the task has no masks, and otherwise into required masks that
    are ``lenient``: a step without a usable mask allows every action.
    """

    memory: Any = None
    costs: Reading = None
    masks: Masking = None
    lenient: bool = False


NO_MASK = (
    'mask_actions=True needs a mask, and there is none: give info["action_mask"] at reset and at '
    'each step, obs["action_mask"], a method action_masks(), or action_mask= for a Simulator or '
    "for Episodes."
)


def parse_costs(values: Any, reading: Reading) -> Array:
    """NaN stands for a cost that is not there."""
    try:
        costs = np.array(values, float).reshape(len(values))
    except (TypeError, ValueError):
        costs = np.full(len(values), np.nan)
    if reading == "required" and not np.isfinite(costs).all():
        raise ValueError(
            'cost_limit needs one finite number as info["cost"] at every step, or as a fourth '
            f"value from a Simulator's step; got {values[np.isfinite(costs).argmin()]!r}."
        )
    return costs


def costs_if_any(costs: Any) -> Array | None:
    """Some environments give a cost only where it is not 0."""
    return None if costs is None or np.isnan(costs).all() else np.nan_to_num(costs)
