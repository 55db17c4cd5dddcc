"""Whether there is anything to learn from the rewards so far."""

import numpy as np

from .._experience import Batch
from .._maths import ridge
from .._spaces import Actions


def rewards_tell_states_apart(batch: Batch, actions: Actions) -> bool:
    """Whether an episode has terminated, or a reward is more than a price on its action."""
    rows = slice(None, None, 1 + batch.actions.size // 2**18)
    applied = np.clip(batch.actions[rows], actions.low, actions.high) / actions.scale
    prices = np.column_stack([applied, applied**2, np.abs(applied), np.ones(len(applied))])
    rewards = batch.rewards[rows]
    unexplained = rewards - prices @ ridge(prices, rewards, 1e-12)
    return bool(batch.terminated.any() or unexplained.std() > 1e-3 * rewards.std() > 0)
