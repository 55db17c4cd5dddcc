"""Actions that act in a turning frame, as the phase voltages of a three-phase motor do.

Such a plant is nearly linear in the actions once they are turned into that frame (Park, 1929).
"""

from dataclasses import dataclass

import numpy as np

from .._maths import mean_and_std, reciprocal, ridge, whiten
from .._storage import stored
from .._utils import Array

_MOST_ROWS = 2000
_NEARLY_ALL = 0.2  # of what the plain actions leave of a change, which turned ones may leave
_SOME = 0.8  # of what turned actions leave of a change, if plain ones are needed for it too
_WEAK = 0.2  # of the strongest axis's effect, below which an axis is taken for noise


@stored("frame")
@dataclass(eq=False)
class Frame:
    """The actions times the cosine and the sine of an observed angle, on a few axes."""

    angle: int
    period: float
    axes: Array  # from the actions times the cosine, and then times the sine
    turning: Array  # whether each component turns with the frame, as a phase current does

    def __call__(self, angles: Array, actions: Array) -> Array:
        return _turned(2 * np.pi / self.period * angles, actions) @ self.axes


def _turned(radians: Array, actions: Array) -> Array:
    return np.concatenate([f(radians)[..., None] * actions for f in (np.cos, np.sin)], axis=-1)


def find_frame(obs: Array, actions: Array, following: Array) -> Frame | None:
    """Try each component that wraps round as the angle of a frame in which the actions act."""
    rows = slice(None, None, 1 + len(obs) // _MOST_ROWS)
    for angle, period in _periods(following - obs, np.ptp(obs, axis=0)):
        turned = _turned(2 * np.pi / period * obs[rows, angle], actions[rows])
        plain = np.hstack([obs[rows], actions[rows]])
        plain, y = (whiten(x, *mean_and_std(x)) for x in (plain, (following - obs)[rows]))
        size = np.sqrt(np.mean(turned**2)) or 1.0
        both = np.hstack([plain, (turned - turned.mean(axis=0)) / size])
        weights = ridge(both, y, 1e-6)
        before, after = (
            np.mean(e**2, 0) for e in (y - plain @ ridge(plain, y, 1e-6), y - both @ weights)
        )
        if (is_turned := after < _NEARLY_ALL * before - 1e-4).any():
            effects = weights[plain.shape[1] :, is_turned]
            axes, strengths, _ = np.linalg.svd(
                effects * reciprocal(np.linalg.norm(effects, axis=0))
            )
            n = min(np.sum(strengths > _WEAK * strengths[0]), actions.shape[1])
            alone = np.delete(both, obs.shape[1] + np.arange(actions.shape[1]), axis=1)
            turning = after < _SOME * np.mean((y - alone @ ridge(alone, y, 1e-6)) ** 2, axis=0)
            turning &= ~is_turned
            return Frame(angle, period, axes[:, :n] / size, turning)
    return None


def _periods(steps: Array, ranges: Array) -> list[tuple[int, float]]:
    """Return the components that move in small steps but for jumps across their whole range."""
    found = []
    for i, (step, size) in enumerate(zip(steps.T, ranges)):
        jumps = np.flatnonzero(np.abs(step) > size / 3)
        if size and len(jumps) and np.all(np.abs(step[jumps]) > size * 2 / 3):
            period = np.median(np.abs(step[jumps] - step[jumps - 1]))
            if np.all(step[jumps] * step[jumps - 1] < 0) or len(jumps) > 2:
                found.append(
                    (
                        i,
                        float(f"{period:.4g}")
                        if abs(period / (2 * np.pi) - 1) > 1e-3
                        else 2 * np.pi,
                    )
                )
    return found
