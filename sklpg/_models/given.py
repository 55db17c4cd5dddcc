"""Finding the given signals: those that the actions do not move, such as set points and weather."""

import numpy as np

from .._maths import mean_and_std, whiten
from .._utils import Array
from .inputs import NEXT, Inputs

_MOSTLY = 0.8  # of the steps, on which a signal of jumps or ramps goes on as before
_PLAINLY = 0.5  # of such a signal's changes, which must be explained for it to count as moved
_N_LAGS, _STEPS_AHEAD = 4, 6
_EVIDENCE = 3.0  # times the gain that as many meaningless regressors would bring
_ROUNDING = 1e-5  # of the largest change, within which two changes are the same
_LEAST_GAIN, _EXACT = 0.02, 1e-5  # as shares of a sum of squares
_MOST_ROWS = 4000


def find_given(x: Array, t: Array, inputs: Inputs, turned: Array) -> Array:
    """Tell for each component of the observation whether it is given.

    A signal is moved if the actions, or signals that they move, help to predict it (Granger, 1969).
    A slow signal's answer is lost in the noise of one step, so a few steps ahead are tried too.
    ``turned`` has the actions in any `Frame`.
    """
    d, m = inputs.n_observed, inputs.n_outputs
    steps = x[:, :d] - x[:, d : 2 * d]
    stands_still = np.mean(steps == 0, axis=0)
    goes_on = np.abs(np.diff(steps, axis=0)) <= _ROUNDING * np.abs(steps).max(axis=0)
    is_steady = goes_on.mean(axis=0) > _MOSTLY
    rows = np.flatnonzero(t >= min(_N_LAGS, np.median(t) // 2))  # the first steps have no past
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    later = np.minimum(rows + _STEPS_AHEAD - 1, len(x) - 1)
    later = np.where(t[later] - t[rows] == _STEPS_AHEAD - 1, later, rows)
    changes = [x[ahead, :d] - x[rows, d : 2 * d] for ahead in (rows, later)]
    is_read = (inputs.lags != NEXT) & (inputs.is_action | (inputs.lags <= _N_LAGS))
    z = np.hstack([x[rows][:, is_read], turned[rows], *changes])
    z = whiten(z, *mean_and_std(z))
    z /= np.sqrt(1 + np.mean(z**2, axis=1, keepdims=True))  # so that far steps cannot swamp it
    z -= z.mean(axis=0)
    gram, lags = z.T @ z / len(z), np.pad(inputs.lags[is_read], (0, turned.shape[1]))
    signals = np.pad(inputs.signals[is_read], (0, turned.shape[1]), constant_values=d)

    def left(is_used: Array, i: int) -> Array:
        """Return the shares of its two changes that these regressors do not explain."""
        used, targets = np.flatnonzero(is_used), len(signals) + np.array([i, d + i])
        moments, totals = gram[np.ix_(used, targets)], gram[targets, targets] + 1e-300
        weights = np.linalg.solve(gram[np.ix_(used, used)] + 1e-11 * np.eye(len(used)), moments)
        return np.maximum(1 - np.sum(weights * moments, axis=0) / totals, 0) + _EXACT

    is_moved = np.repeat([False, True], [d, m])
    n_rows = np.minimum(len(z), len(x) / np.array([1, _STEPS_AHEAD / 2]))  # longer changes overlap
    for _ in range(d):
        found = []
        for i in np.flatnonzero(~is_moved[:d] & (stands_still < 1)).tolist():
            own = ~is_moved[signals] & ((signals == i) | (lags == 0))
            more = is_moved[signals] & ((signals >= d) | (lags <= 1))
            # On a fixed schedule, old actions that answered one jump would predict the next.
            if is_steady[i]:
                more &= lags <= _N_LAGS
            gains = np.log(left(own, i) / left(own | more, i))
            least = _LEAST_GAIN + _EVIDENCE * more.sum() / np.maximum(n_rows - own.sum(), 1)
            if np.any(gains > least - np.log1p(-_PLAINLY) * is_steady[i]):
                found.append(i)
        if not found:
            break
        is_moved[found] = True
    # Where too few steps show any effect, it is better to predict a signal than to replay it.
    return ~is_moved[:d] if is_moved[:d].any() else stands_still > _MOSTLY
