"""Taking the states that do not matter out of a linear system in discrete time."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from .._utils import Array

_ROUNDING = 1e-8  # below which a direction is not reached. States must have sizes of about 1.
# Shares of the frequency response that dropping the mode of a load may change, or any other mode.
# The first is large, since loads make a model's slowest part wrong by about that much.
_FOR_A_LOAD, _NEGLIGIBLE = 0.3, 0.001
_FLOOR = 0.1  # of the response's median size, below which a change counts as if it were that large
_SLOW = 0.9  # a real pole above this may be that of a load


class StateSpace(NamedTuple):
    """``x[t + 1] = A x[t] + B u[t]``, and ``y[t] = C x[t]``."""

    A: Array
    B: Array
    C: Array

    def dual(self) -> "StateSpace":
        return StateSpace(self.A.T, self.C.T, self.B.T)

    def within(self, axes: Array) -> "StateSpace":
        """Return its part along some orthonormal columns."""
        return StateSpace(axes.T @ self.A @ axes, axes.T @ self.B, self.C @ axes)

    def response(self, frequencies: Array) -> Array:
        shifts = np.exp(1j * frequencies)[:, None, None] * np.eye(len(self.A))
        return self.C @ np.linalg.solve(shifts - self.A, self.B[None].astype(complex))


def minimal(system: StateSpace, horizon: int) -> StateSpace:
    """Drop what the inputs do not move or the outputs do not show, over ``horizon`` steps.

    A model that was fitted under constant loads has a pole near 1 for each, which a zero cancels
    nearly but not exactly. Left in, it would seem to be a slow pole of every closed loop.
    """
    system = _reachable(_reachable(system).dual()).dual()
    frequencies = np.geomspace(np.pi / max(horizon, 2), np.pi, 40)
    response = system.response(frequencies)
    sizes = np.linalg.norm(response, axis=2)
    sizes = np.maximum(sizes, _FLOOR * np.median(sizes, axis=0)) + _ROUNDING

    def change(other: StateSpace) -> float:
        return np.max(np.linalg.norm(other.response(frequencies) - response, axis=2) / sizes)

    while len(system.A) > 1:
        poles = np.linalg.eigvals(system.A)
        tried = np.append(poles.real[(poles.imag == 0) & (poles.real > _SLOW)], [1.0, 0.0])
        smaller = [_without_mode(system, x) for x in tried]
        smaller += [_without_mode(system.dual(), x).dual() for x in tried]
        allowed = np.tile(np.where(tried > _SLOW, _FOR_A_LOAD, _NEGLIGIBLE), 2)
        changes = np.array(list(map(change, smaller))) / allowed
        if not changes.min() < 1:
            break
        system = smaller[changes.argmin()]
    return system


def _reachable(system: StateSpace) -> StateSpace:
    """Return its part within the Krylov space of the inputs."""
    axes, new = system.B[:, :0], system.B / (np.linalg.norm(system.B) or 1.0)
    while new.size:
        for _ in range(2):  # once is not enough to stay orthogonal
            new = new - axes @ (axes.T @ new)
        directions, sizes, _ = np.linalg.svd(new, full_matrices=False)
        added = directions[:, sizes > _ROUNDING]
        axes, new = np.hstack([axes, added]), system.A @ added
    return system.within(axes)


def _without_mode(system: StateSpace, pole: float) -> StateSpace:
    """Drop the direction that is nearest to an unobservable mode at this pole (Hautus, 1969)."""
    test = np.vstack([system.A - pole * np.eye(len(system.A)), system.C])
    return system.within(null_space(np.linalg.svd(test)[2][-1:]))
