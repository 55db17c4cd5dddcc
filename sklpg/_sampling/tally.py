"""The returns of training episodes, for the history and the diagnosis."""

import math
from collections import deque

import numpy as np

from .._typing import Array


class Tally:
    def __init__(self) -> None:
        self.recent: deque[float] = deque(maxlen=20)
        self.range = math.inf, -math.inf
        self._new: list[Array] = []
        self._reward_rate = math.nan

    def add(self, returns: Array, rewards: Array | None) -> None:
        self._new.append(returns)
        self.recent.extend(returns[-20:])
        if rewards is not None and len(rewards):
            self._reward_rate = float(rewards.mean())

    def take_mean(self, horizon: int) -> float:
        """Of the episodes since the last call, or the latest 20 if those are few.

        Until an episode has ended, it is the mean reward times the time limit.
        """
        new, self._new = np.concatenate([[], *self._new]), []
        low, high = self.range
        self.range = float(new.min(initial=low)), float(new.max(initial=high))
        if not self.recent:
            return self._reward_rate * horizon
        return float(np.mean(new if len(new) >= 10 else self.recent))
