"""Linear models of a loop, from the difference that a small dither makes to its episodes.

Two runs of one episode share their set points, loads and noise, so all of these cancel in the
difference. What is left is the loop's own response, from the action that the plant gets to the one
that the policy asks for. An ARX model of that (Ljung, 1999) needs no access to plant or policy.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lstsq

from .._utils import Array

_ORDERS = 1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64
_ROWS_PER_WEIGHT = 3
_AS_GOOD = 2  # times the least error, within which the lowest order is taken
# Errors of a model, as shares of the response.
_EXACT = 1e-6  # which rounding in double precision stays below
PRECISE = 1e-4  # below which no other experiment would do better
_ALIKE = 0.003  # above which there may be several operating points
FAIR = 0.05  # below which its poles are believed, whatever long runs seem to show
_USELESS = 0.2
_SHORTEST = 24  # steps of an operating point
_FREE_SHARE = 0.25  # of the steps, in which an action must be off its bounds to be part of the loop
_GAIN_STEP = 2 ** (1 / 16)  # so fine that no narrow band of unstable gains is stepped over
_N_HALVINGS = 4
# A limit on the gain is moved inwards by this share, and by half the root of the model's error: it
# may rest on frequencies that have only a small part in that error.
_LEAST_DOUBT = 0.01
_FREQUENCIES = np.append(np.geomspace(1e-4, 0.1, 150), np.linspace(0.1, np.pi, 300))


@dataclass(frozen=True)
class LinearLoop:
    """``asked[t] = sum(own[k] @ asked[t - 1 - k] + inputs[k] @ applied[t - 1 - k])``."""

    own: Array  # of shape (lags, actions, actions), like the next
    inputs: Array
    error: float  # the share of the closed loop's response that it misses
    n_steps: int  # that it stands for

    def _polynomial(self, gain: float, delay: int) -> Array:
        """Return the weights of the closed loop, in which the plant gets what the policy asks."""
        padding = np.zeros((delay, *self.own.shape[1:]))
        return np.concatenate([self.own, padding]) + gain * np.concatenate([padding, self.inputs])

    def poles(self, gain: float = 1.0, delay: int = 0) -> Array:
        top = np.hstack(list(self._polynomial(gain, delay)))
        return np.linalg.eigvals(np.vstack([top, np.eye(top.shape[1] - len(top), top.shape[1])]))

    def is_stable(self, gain: float = 1.0, delay: int = 0) -> bool:
        return bool(np.abs(self.poles(gain, delay)).max() < 1)

    def gain_limit(self, furthest: float) -> float:
        """Return how far the gain can go from 1 towards ``furthest``, with the loop stable."""
        direction, gain = (1 if furthest > 1 else -1), 1.0
        step, doubt = _GAIN_STEP**direction, (1 + _LEAST_DOUBT + self.error**0.5 / 2) ** direction
        while self.is_stable(gain * step):
            gain *= step
            if gain / doubt / furthest >= 1 if direction > 0 else gain / doubt / furthest <= 1:
                return furthest
        for _ in range(_N_HALVINGS):
            step **= 0.5
            gain *= step if self.is_stable(gain * step) else 1
        return float(np.median([1, gain / doubt, furthest]))

    def delay_limit(self, longest: int) -> int:
        """Go step by step, since an oscillating loop can be stable again at a longer delay."""
        # The model may be off in its gain, or in its phase.
        gains = 1 + max(self.error, self.error**0.5 / 4) * np.array([1, -1, 2j])
        for delay in range(1, longest + 1):
            if not all(self.is_stable(gain, delay) for gain in gains):
                return delay - 1
        return longest

    def peak_sensitivity(self) -> float:
        """Return the peak of ``1 / (1 + L)``, for the action whose loop has the highest."""
        frequencies = np.append(_FREQUENCIES, np.abs(np.angle(self.poles())).clip(_FREQUENCIES[0]))
        closed, opened = (_at(frequencies, x) for x in (self._polynomial(1, 0), self.own))
        return float(np.abs(np.linalg.solve(closed, opened).diagonal(0, 1, 2)).max())


def _at(frequencies: Array, weights: Array) -> Array:
    """Return the identity less the polynomial of these weights, at each frequency."""
    shifts = np.exp(-1j * np.outer(frequencies, 1 + np.arange(len(weights))))
    return np.eye(weights.shape[1]) - np.tensordot(shifts, weights, 1)


class Differences(NamedTuple):
    """What the dither changed in each episode, step and action."""

    asked: Array
    applied: Array
    n_at_bounds: Array  # in how many of the two runs the action was at a bound, or -1 after the end
    begin: int  # the steps to learn from. Those before the first dither are all 0.
    end: int

    def halves(self) -> list["Differences"]:
        """Return each episode by itself, or else the two halves of the only one."""
        if len(self.asked) > 1:
            rows = zip(*(x[:, None] for x in self[:3]))
            return [Differences(a, b, c, self.begin, self.end) for a, b, c in rows]
        middle = (self.begin + self.end) // 2
        parts = self._replace(end=middle), self._replace(begin=middle)
        return list(parts) if middle - self.begin >= _SHORTEST else []


def operating_points(differences: Differences) -> list[LinearLoop]:
    """Return a model for each operating point, or none if they fit less than half of the steps.

    One of several that is unstable and inexact may only show a transient, such as a swing-up.
    """
    loops = _models(differences, _ORDERS[-1])
    sure = FAIR if len(loops) == 1 else PRECISE
    loops = [x for x in loops if x.error < sure or (x.error < _USELESS and x.is_stable())]
    n_steps = np.sum(differences.n_at_bounds[:, differences.begin : differences.end, 0] >= 0)
    return loops if 2 * sum(x.n_steps for x in loops) >= n_steps else []


def _models(differences: Differences, highest: int) -> list[LinearLoop]:
    """Fit one model, and then models of ever smaller parts while those fit clearly better."""
    if (whole := _best_order(differences, highest)) is None or whole.error < _ALIKE:
        return [whole] if whole else []
    # A mixture of operating points looks like noise, behind which some lags may be hidden.
    highest = 2 * len(whole.own) + 2
    parts = [_models(x, highest) for x in differences.halves()]
    each = [x for part in parts for x in part]
    is_better = bool(each) and np.median([x.error for x in each]) < whole.error / _AS_GOOD**0.5
    return [whole] if not is_better else each if all(parts) else [replace(whole, n_steps=0), *each]


def _best_order(differences: Differences, highest: int) -> LinearLoop | None:
    fits = list[LinearLoop]()
    for order in _ORDERS:
        is_too_high = order > min(highest, (differences.end - differences.begin) / 2)
        if is_too_high or (fit := _fit(differences, order)) is None:
            break
        fits.append(fit)
        if fit.error < _EXACT and fit.is_stable():
            return fit
    least = max(min((x.error for x in fits), default=math.inf), _EXACT)
    # A mode that hardly shows may come out on either side of the unit circle, so the orders vote.
    good = [x for x in fits if x.error <= _AS_GOOD * least < math.inf]
    stable = [x for x in good if x.is_stable()]
    majority = stable if 2 * len(stable) >= len(good) else [x for x in good if not x.is_stable()]
    return next(iter(majority), None)


def _fit(differences: Differences, order: int) -> LinearLoop | None:
    """Fit by least squares, on steps that follow no contact with a bound. None if too few do."""
    asked, applied, n_at_bounds, begin, end = differences

    def windows(x: Array) -> Array:
        """Return the values by episode, step, lag and action. The lags begin with 0."""
        padded = np.pad(x, ((0, 0), (order, 0), (0, 0)))[:, begin : end + order]
        return sliding_window_view(padded, order + 1, axis=1)[..., ::-1].swapaxes(2, 3)

    contacts = n_at_bounds[:, begin:end]
    n_steps = int(np.sum(contacts[..., 0] >= 0))
    # An action that mostly rests at a bound, as a cooler does beside a heater, is no part of it.
    is_free = np.sum(contacts == 0, axis=(0, 1)) > _FREE_SHARE * n_steps
    is_unusual = (n_at_bounds != 2 * ~is_free) & np.logical_or.accumulate(applied != 0, axis=1)
    is_valid = ~windows(is_unusual | (n_at_bounds < 0)).any(axis=(2, 3))
    past, m = windows(asked[..., is_free])[is_valid], int(is_free.sum())
    x = np.concatenate([past[:, 1:], windows(applied)[is_valid][:, 1:]], axis=2)
    if not m or len(x) < _ROWS_PER_WEIGHT * (n_weights := order * x.shape[2]):
        return None
    x, y = x.reshape(len(x), -1), past[:, 0]
    weights = lstsq(x, y, cond=1e-11, lapack_driver="gelsy", check_finite=False)[0]
    own, inputs = np.split(weights.reshape(order, -1, m).swapaxes(1, 2), [m], axis=2)
    loop = LinearLoop(own, inputs[..., is_free], math.inf, n_steps)
    if not y.any():  # a dead time may be longer than this order
        return loop
    # What counts is not the error of one step, but what the closed loop makes of those errors.
    residuals = np.zeros((*is_valid.shape, m))
    residuals[is_valid] = y - x @ weights
    spectrum = np.fft.rfft(residuals, n := 2 * is_valid.shape[1], axis=1).transpose(1, 2, 0)
    closed = _at(np.pi * (2 * np.arange(len(spectrum)) + 1e-3) / n, own + loop.inputs)
    missed = np.fft.irfft(np.linalg.solve(closed, spectrum), axis=0)
    error = np.linalg.norm(missed) / np.linalg.norm(y) * len(y) / (len(y) - n_weights)
    return replace(loop, error=float(error))
