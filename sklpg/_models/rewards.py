"""Whether there is anything to learn from the rewards so far."""

import numpy as np

from .._experience import Batch
from .._maths import ridge
from .._spaces import Actions


def rewards_tell_states_apart(batch: Batch, actions: Actions) -> bool:
    """Whether an episode has terminated, or a reward is more than a price on its action."""
    return bool(batch.terminated.any()) or _depend_on_the_state(batch, actions, 1.0)


def rewards_are_dense(batch: Batch, actions: Actions) -> bool:
    """Whether ordinary steps, and not rare events alone, have rewards that depend on the state."""
    return _depend_on_the_state(batch, actions, 0.75)


def _depend_on_the_state(batch: Batch, actions: Actions, share: float) -> bool:
    """Judged on the ``share`` of the steps whose rewards are nearest to the median."""
    rows = np.arange(0, len(batch), 1 + batch.actions.size // 2**18)
    distances = np.abs(batch.rewards[rows] - np.median(batch.rewards))
    rows = rows[distances <= np.quantile(distances, share)]
    applied = np.clip(batch.actions[rows], actions.low, actions.high) / actions.scale
    prices = np.column_stack([applied, applied**2, np.abs(applied), np.ones(len(applied))])
    rewards = batch.rewards[rows]
    unexplained = rewards - prices @ ridge(prices, rewards, 1e-12)
    return bool(np.ptp(rewards) and unexplained.std() > 1e-3 * rewards.std())
