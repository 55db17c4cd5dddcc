"""A plant whose gain and delay differ from episode to episode, as they do under `Perturb`.

One regression for all episodes would give the mean plant, and a controller that is tuned to it
alone. So each episode gets a gain and a delay, which are fitted in turn with the shared weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from .._maths import reciprocal, ridge
from .._spaces import Actions
from .._utils import Array
from ..simulators._simulator import ActuatorRanges
from .steps import Steps

_FEWEST_EPISODES, _N_ITERATIONS = 8, 5
_WIDEST = ActuatorRanges(0.25, 4.0, 4)  # that are looked for, where the task states none
_WORTH_A_TRY, _CLEAR_GAIN = 1.03, 1.15  # times less error: at the first guess, and in the end
_PRIOR = 0.05  # that damps a step, as a share of what the median episode says of it
_RARE = 0.05  # the share of the episodes that may lie beyond a corner


class Spread(NamedTuple):
    """The gain and the delay of each step's episode."""

    gains: Array
    delays: Array

    def arriving(self, steps: Steps, actions: Actions, n_seen: int, about: Any) -> Steps:
        """With the actions that reached the plant. Those of a state begin at ``n_seen``."""
        sent = np.hstack([steps.actions, steps.states[:, n_seen:]])
        sent = sent.reshape(len(sent), -1, actions.size)
        late = np.zeros(sent.shape)
        for delay in np.unique(self.delays):
            rows = self.delays == delay
            late[rows, : max(sent.shape[1] - delay, 0)] = sent[rows, delay:]
        # Zeros stand for the time before the episode, even where the bounds leave 0 out.
        scaled = about + (late - about) * self.gains[:, None, None]
        is_before = self.delays[:, None] + np.arange(sent.shape[1]) > steps.t[:, None]
        late = np.clip(scaled, actions.low, actions.high) * ~is_before[..., None]
        states = np.hstack([steps.states[:, :n_seen], late[:, 1:].reshape(len(late), -1)])
        return steps._replace(states=states, actions=late[:, 0])

    def ranges(self) -> ActuatorRanges:
        low, high = np.quantile(self.gains, [_RARE, 1 - _RARE])
        return ActuatorRanges(low, high, int(np.quantile(self.delays, 1 - _RARE, method="lower")))


class SpreadFinder:
    """``regressors`` gives those of a linear model, for any spread. ``shares`` weigh the steps."""

    def __init__(
        self, regressors: Callable[[Spread], Array], y: Array, shares: Array, episodes: Array
    ) -> None:
        self.regressors, self.y, self.shares = regressors, y * shares[:, None], shares[:, None]
        self.episodes = np.unique(episodes, return_inverse=True)[1]
        self.n = self.episodes.max() + 1

    def within(self, ranges: ActuatorRanges) -> Spread:
        """For a task that states its ranges, and draws uniformly from them."""
        middle = (ranges.low_gain + ranges.high_gain) / 2
        if self.n < _FEWEST_EPISODES:
            return self._of_steps(middle, ranges.delay // 2)
        gains, lags, _ = self._first_guess(middle)
        delays = ((rankdata(lags) - 0.5) / self.n * (ranges.delay + 1)).astype(int)
        for _ in range(_N_ITERATIONS):
            gains, delays = self._improved(gains, delays, ranges.delay)
            gains = (gains * middle / gains.mean()).clip(ranges.low_gain, ranges.high_gain)
        return self._of_steps(gains, delays)

    def if_clear(self) -> Spread | None:
        """None if one gain and one delay for all episodes predict about as well."""
        if self.n < _FEWEST_EPISODES:
            return None
        gains, lags, promise = self._first_guess(1.0)
        if not promise > _WORTH_A_TRY:
            return None
        delays = np.rint(lags - np.quantile(lags, 0.2)).clip(0, _WIDEST.delay).astype(int)
        for _ in range(_N_ITERATIONS):
            gains, delays = self._improved(gains, delays, min(delays.max() + 1, _WIDEST.delay))
            gains = gains.clip(_WIDEST.low_gain, _WIDEST.high_gain)
        delays -= delays.min()
        before, after = (self._fit(self._x(*each))[2] for each in ((1.0, 0), (gains, delays)))
        ratios = after[before > 0] / before[before > 0]
        is_clear = np.prod(ratios ** (1 / len(ratios))) < 1 / _CLEAR_GAIN
        return self._of_steps(gains, delays) if is_clear else None

    def _first_guess(self, gain: float) -> tuple[Array, Array, float]:
        """One step of Gauss-Newton, with delays as real numbers; and how much it helps."""
        weights, y, _ = self._fit(x := self._x(gain, 0))
        residuals = y - x @ weights
        lags, left = self._along((self._x(gain, 1) - x) @ weights, residuals)
        changes, left = self._along((x - self._x(0.9 * gain, 0)) @ weights / 0.1, left)
        promise = np.abs(residuals).sum() / (np.abs(left).sum() or np.inf)
        return gain * (1 + changes).clip(0.5, 2), lags, promise

    def _improved(self, gains: Array, delays: Array, longest: int) -> tuple[Array, Array]:
        """Refit the weights. Then try every delay, each with a Gauss-Newton step in the gain."""
        (weights, y, _), tried = self._fit(self._x(gains, delays)), []
        for delay in range(longest + 1):
            here, lower = (self._x(factor * gains, delay) @ weights for factor in (1, 0.9))
            changes, left = self._along((here - lower) / 0.1, y - here)
            tried.append((np.bincount(self.episodes, np.abs(left).sum(axis=1)), changes))
        errors, changes = np.transpose(tried, (1, 0, 2))
        delays = errors.argmin(axis=0)
        return gains * (1 + changes[delays, np.arange(self.n)].clip(-0.3, 0.3)), delays

    def _of_steps(self, gains: Array | float, delays: Array | int) -> Spread:
        return Spread(*(np.broadcast_to(x, self.n)[self.episodes] for x in (gains, delays)))

    def _x(self, gains: Array | float, delays: Array | int) -> Array:
        return self.regressors(self._of_steps(gains, delays)) * self.shares

    def _fit(self, x: Array) -> tuple[Array, Array, Array]:
        """The weights and the targets, in units of the typical residuals; and those residuals."""
        weights = ridge(x, self.y, 1e-5 / len(x))
        typical = np.abs(self.y - x @ weights).mean(axis=0)
        return weights * reciprocal(typical), self.y * reciprocal(typical), typical

    def _along(self, slopes: Array, residuals: Array) -> tuple[Array, Array]:
        """For each episode, the multiple of ``slopes`` that best explains it; and what is left."""
        known = np.bincount(self.episodes, np.sum(slopes**2, axis=1))
        pull = np.bincount(self.episodes, np.sum(slopes * residuals, axis=1))
        steps = pull * reciprocal(known + _PRIOR * np.median(known))
        return steps, residuals - slopes * steps[self.episodes, None]
