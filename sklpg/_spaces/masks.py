"""Masks: a flag for each output, which says whether that choice is allowed."""

from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete

from .._utils import Array, warn
from .actions import Actions
from .observations import Observations

RULED_OUT = -1e100  # a logit; finite, so that its product with a probability of 0 is 0


def masked(outputs: Array, masks: Any) -> Array:
    return outputs if masks is None else np.where(masks, outputs, RULED_OUT)


def takes_masks(actions: Actions) -> bool:
    return isinstance(actions.space, Discrete | MultiDiscrete)


def parse_masks(actions: Actions, masks: Any, n: int) -> Array:
    """From one mask, or ``n``. Each is flat, or has a part for each component of the action."""
    if not takes_masks(actions):
        raise ValueError(f"Masks need Discrete or MultiDiscrete actions; got {actions.space}.")
    try:
        flat = _rows(masks, actions.size, n)
    except (TypeError, ValueError):
        flat = np.empty(0)
    if (
        flat.shape not in ((1, actions.size), (n, actions.size))
        or ((flat != 0) & (flat != 1)).any()
    ):
        raise ValueError(
            f"An action mask for {actions.space} must have {actions.size} entries, each 0 or 1, "
            f"where 1 allows the action; got {str(masks)[:200]}."
        )
    allowed = np.broadcast_to(flat > 0, (n, actions.size))
    if not all(allowed[:, group].any(axis=1).all() for group in actions.groups):
        raise ValueError(
            "An action mask allows nothing: all its entries for an action are 0. Allow at least "
            "one action, or end the episode in that state."
        )
    return allowed


def usable_masks(actions: Actions, masks: Any) -> Array:
    """Parse a list of masks. One that is None or cannot be used allows every action."""
    allowed = np.ones((len(masks), actions.size), bool)
    for row, mask in zip(allowed, masks):
        try:
            row[:] = True if mask is None else parse_masks(actions, mask, 1)[0]
        except ValueError:
            warn(
                f"An action mask was ignored, because it allows nothing or does not have "
                f"{actions.size} entries that are each 0 or 1. Correct the mask, or set "
                "mask_actions=False to ignore all masks."
            )
    return allowed


def holds_masks(observations: Observations) -> bool:
    """Whether the mask is a part of the observation, as it is in PettingZoo."""
    return isinstance(observations.space, Dict) and "action_mask" in observations.space.spaces


def masks_in(observations: Observations, flat: Array) -> Array:
    """The masks in flat observations that hold them."""
    leaves = [leaf for leaf in observations.leaves if leaf.path[0] == "action_mask"]
    return np.hstack([leaf.read(flat).reshape(len(flat), -1) for leaf in leaves])


def _rows(masks: Any, size: int, n: int) -> Array:
    def flat(x: Any) -> Array:
        return np.hstack(list(map(flat, x))) if _is_nested(x) else np.ravel(x).astype(float)

    whole = flat(masks)
    each = len(masks) == n and whole.size == n * size
    return whole.reshape(n, size) if each else whole[None]


def _is_nested(x: Any) -> bool:
    return isinstance(x, list | tuple) or getattr(x, "dtype", None) == np.dtype(object)
