"""The poles of a PID's loop on the linear part of each member of a `Narx`."""

import numpy as np

from .._policies.loops import Loops
from .._utils import Array
from .narx import Narx


class LoopPoles:
    """The plant is taken with each of some ``factors`` on its gain."""

    def __init__(self, narx: Narx, loops: Loops, factors: Array) -> None:
        self.loops, inputs, is_moved = loops, narx.inputs, narx.structure.simulated
        self.n_observed = d = inputs.n_observed
        # A state holds the inputs that are not the present action, of the signals that it moves.
        signals, lags = inputs.signals[d:], inputs.lags[d:]
        is_present = (signals >= d) & (lags == 0)
        is_kept = np.append(is_moved, np.ones(inputs.n_outputs, bool))[signals] & ~is_present
        moves = np.zeros((len(narx.members), len(lags), len(lags)))
        moves[:, :d] = narx.members[:, : len(lags)].swapaxes(1, 2) + np.eye(d, len(lags))
        earlier = np.flatnonzero(lags > 0)
        moves[:, earlier, inputs.columns(signals[earlier], lags[earlier] - 1) - d] = 1
        self.A = np.tile(moves[:, is_kept][..., is_kept], (len(factors), 1, 1))
        self.B = np.concatenate([x * moves[:, is_kept][..., is_present] for x in factors])
        self.C = np.eye(d, len(lags))[:, is_kept]

    def radii(self, gains: Array) -> Array:
        """Return the size of the largest pole, for each factor and member."""
        F, G, H, J = self.loops.linearised(gains, self.n_observed)
        own = np.hstack([G @ self.C, F])
        plant = np.concatenate([self.A + self.B @ J @ self.C, self.B @ H], axis=2)
        closed = np.concatenate([plant, np.broadcast_to(own, (len(plant), *own.shape))], axis=1)
        return np.abs(np.linalg.eigvals(closed)).max(axis=1)
