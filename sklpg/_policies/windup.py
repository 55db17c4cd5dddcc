"""Anti-windup by conditional integration (Åström and Hägglund, 2006, section 3.5)."""

from dataclasses import dataclass, replace

import numpy as np

from .._maths import reciprocal
from .._spaces import Actions
from .._utils import Array

# Of a sum's gains, which must be on blocked actions for it to be held. It is well above a half,
# since of a heater and a cooler that share a sum, one always rests at its bound.
HELD_SHARE = 0.8


@dataclass
class AntiWindup:
    """Says which sums the actions cannot answer.

    An action is blocked if it is at a bound, and the sums together would not pull it back inside.
    A policy that is not linear has no gains to tell that by, or to tell whose sum is whose. So
    there, any action at a bound holds every sum.
    """

    low: Array
    high: Array
    gains: Array  # of each action on each sum; a population has a leading axis for its lanes
    shares: Array  # likewise, and they add up to 1 for each sum

    @classmethod
    def of(cls, actions: Actions, gains: Array) -> "AntiWindup":
        margin = np.zeros(actions.size)  # a whole number is rounded to its bound from here on
        for leaf in actions.leaves:
            margin[leaf.columns] = 0.5 * (leaf.choices is None and leaf.space.dtype.kind != "f")
        shares = cls.shares_of(gains / actions.scale[:, None])
        return cls(actions.low + margin, actions.high - margin, gains, shares)

    @staticmethod
    def shares_of(gains: Array) -> Array:
        """Return each action's share of each sum, from gains in halves of the actions' ranges."""
        totals = np.abs(gains).sum(axis=-2, keepdims=True)
        return np.where(totals > 0, np.abs(gains) * reciprocal(totals), 1.0)

    def of_lanes(self, rows: Array) -> "AntiWindup":
        if self.gains.ndim == 2:
            return self
        return replace(self, gains=self.gains[rows], shares=self.shares[rows])

    def summed(self, sums: Array, steps: Array, outputs: Array) -> Array:
        """``sums + steps``, except where a sum is held and would grow."""
        at_top, at_bottom = outputs >= self.high, outputs <= self.low
        if not (np.count_nonzero(at_top) or np.count_nonzero(at_bottom)):
            return sums + steps
        pushes = np.einsum("...ks,...s->...k", self.gains, steps)
        blocked = at_top & (pushes >= 0) | at_bottom & (pushes <= 0)
        held = np.einsum("...ks,...k->...s", self.shares, blocked) >= HELD_SHARE
        return np.where(held & (sums * steps > 0), sums, sums + steps)
