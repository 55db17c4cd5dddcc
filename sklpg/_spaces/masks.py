"""Masks: a flag for each output, which says whether that choice is allowed."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from .._utils import Array
from .actions import Actions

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
            "An action mask allows nothing. Allow one action at least, or end the episode there."
        )
    return allowed


def _rows(masks: Any, size: int, n: int) -> Array:
    def flat(x: Any) -> Array:
        return np.hstack(list(map(flat, x))) if _is_nested(x) else np.ravel(x).astype(float)

    whole = flat(masks)
    each = len(masks) == n and whole.size == n * size
    return whole.reshape(n, size) if each else whole[None]


def _is_nested(x: Any) -> bool:
    return isinstance(x, list | tuple) or getattr(x, "dtype", None) == np.dtype(object)
