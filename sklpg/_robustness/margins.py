"""The search for the limits of gain and delay, and its result."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import resolve
from .._parameters import COUNT, FRACTION
from .._storage import PublicName
from .._training.learner import is_real
from .._utils import Array, draw_seeds, make_rng, one_thread
from .linear import FAIR
from .loop import LONG, Loop, error_of

_WIDEST_GAIN, _LONGEST_DELAY = 16.0, 30
_GAIN_STEP, _N_HALVINGS = 2**0.5, 3  # of a search by runs, which so ends within 4.4%
_TOLERANCE = 0.5  # where there is no linear model
_NOISE_LEVELS = 0.01, 0.03, 0.1, 0.3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Robustness(PublicName):
    """The result of `robustness`. Printing it shows a summary table.

    Attributes
    ----------
    gain_range : tuple of float
        The gain margins: the lowest and the highest factor by which the action can be multiplied
        while the loop stays stable, and within any ``tolerance``. Factors from 1/16 to 16 are
        searched. It is ``(1, 1)`` if the policy already fails on the unchanged plant, and NaN if
        the actions are not continuous.
    max_delay : int
        The delay margin: the largest added delay, in steps, up to which the policy passes at every
        delay. Delays up to 30 are searched.
    peak_sensitivity : float
        The largest magnitude of ``1 / (1 + L)`` over frequency, with the loop of one action opened
        at a time, at the worst operating point. Up to 2 is usual for a robust design. It is NaN if
        the loop is unstable, or cannot be linearised.
    settles : bool or None
        Whether a small disturbance dies down on the unchanged plant, or None if that cannot be
        measured in this environment. If it does not die down, as in a periodic gait, a changed
        plant passes when the return stays high enough and the disturbance does not grow.
    holds : bool or None
        Whether the policy still performs well at the end of a run that is ten times as long as an
        episode. None if the environment cannot run for that long.
    mean_return, idle_return, lowest_return : float
        The policy's mean return on the unchanged plant, the mean return of doing nothing, and the
        lowest mean return that passes. That is minus infinity where only stability counts.
    gains, gain_returns : ndarray
        The gain factors that were tried, in increasing order, and the mean return at each.
    delays, delay_returns : ndarray
        The delays that were tried, in increasing order, and the mean return at each.
    noises, noise_returns : ndarray
        The levels of sensor noise that were tried, and the mean return at each. A level is the
        standard deviation of the noise, as a fraction of the spread of that sensor's readings. Both
        are empty unless the observations are continuous.
    """

    gain_range: tuple[float, float]
    max_delay: int
    peak_sensitivity: float = math.nan
    settles: bool | None
    holds: bool | None
    mean_return: float
    idle_return: float
    lowest_return: float
    gains: Array
    gain_returns: Array
    delays: Array
    delay_returns: Array
    noises: Array
    noise_returns: Array

    def __repr__(self) -> str:
        (low, high), answers = self.gain_range, {True: "yes", False: "no", None: "cannot tell"}
        largest, more = _WIDEST_GAIN / 1.001, " or more"
        gains = f"{low:.3g}{' or less' * (low < 1 / largest)} to {high:.3g}"
        gains += more * (high > largest)
        delays = f"{self.max_delay}{more * (self.max_delay == _LONGEST_DELAY)}"
        peak = self.peak_sensitivity
        rows = {
            "Mean return": f"{self.mean_return:.4g}",
            "Doing nothing": f"{self.idle_return:.4g}",
            "Lowest return that passes": f"{self.lowest_return:.4g}",
            "Gain may be multiplied by": "no gain to vary" if math.isnan(low) else gains,
            "Steps of further delay": delays,
            "These margins are from": "runs and returns"
            if math.isnan(peak)
            else "the loop's poles",
            "Peak sensitivity": "cannot tell" if math.isnan(peak) else f"{peak:.3g}",
            "A disturbance dies down": answers[self.settles],
            f"Holds for {LONG} episodes' length": answers[self.holds],
        }
        for share, mean in zip(self.noises, self.noise_returns):
            rows[f"Return with {share:.0%} sensor noise"] = f"{mean:.4g}"
        if self.lowest_return == -math.inf:
            del rows["Lowest return that passes"]
        elif not self.mean_return > self.idle_return:
            rows["Note"] = "it is no better than doing nothing, so it has no margins"
        return "\n".join(f"{name:<32}{value}" for name, value in rows.items())


def robustness(
    policy: Any,
    env: Any,
    *,
    tolerance: float | None = None,
    n_episodes: int = 10,
    random_state: Any = 0,
    max_episode_steps: int | None = None,
) -> Robustness:
    """Find how far the plant's gain and delay can change before the loop becomes unstable.

    A margin is the limit of stability, at the worst of the episodes' operating points. To find it,
    each episode is run twice, once with a small signal added to the actions. The difference gives a
    linear model of the loop, whose poles show the limits. So the policy may be any function, and
    the margins do not depend on where an actuator's zero lies.

    No linear model fits a loop that never settles, such as a gait or one with on/off actions, nor
    one with a dead band or an actuator that keeps hitting its limits. A changed plant then passes
    if the policy keeps enough of its return; see ``tolerance``. Also, in runs of ten times the
    length of an episode, a small disturbance must die down if it does on the unchanged plant, and
    must otherwise not grow.

    For longer runs, the limit of a ``TimeLimit`` wrapper or a simulator is raised. An environment
    that ends its episodes by itself is never stepped past their end, so a slow instability may then
    go undetected.

    Gain and delay are changed one at a time, for all actions together, as
    `~sklpg.wrappers.Perturb` changes them about the action at which the loop settles. The test
    takes 200 episodes or more, and some are unstable, so run it on a model and not on hardware.

    Parameters
    ----------
    policy : object with ``predict``, or callable
        As for `evaluate`.
    env : str, EnvSpec, callable, Env or Simulator
        One plant.
    tolerance : float, default=None
        The fraction of the policy's advantage in return over doing nothing that may be lost before
        a changed plant counts as a failure. By default only stability counts, but it is 0.5
        where the loop never settles or cannot be linearised.
    n_episodes : int, default=10
        The number of episodes behind each mean return. Every changed plant uses the same seeds.
        If their operating points differ, the margins are the worst of at least 40 episodes.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes.
    max_episode_steps : int, default=None
        Cut episodes at this length. By default, the policy's own ``max_episode_steps``.

    Returns
    -------
    result : Robustness
        The gain margins (``gain_range``), the delay margin (``max_delay``), ``peak_sensitivity``,
        the returns under sensor noise, and whether the policy keeps working in long runs.

    Examples
    --------
    >>> from sklpg import robustness
    >>> from sklpg.simulators import LQR
    >>> result = robustness(lambda x: -0.5 * x, LQR([[1.0]], [[1.0]]))
    >>> round(result.gain_range[1], 1), result.max_delay
    (4.0, 2)
    """
    FRACTION.or_none().check("tolerance", tolerance)
    COUNT.check("n_episodes", n_episodes)
    COUNT.or_none().check("max_episode_steps", max_episode_steps)
    task, *others = resolve(env)
    if others or task.steps:
        raise ValueError(
            "robustness takes one plant: not a list, and not an environment that a pipeline step "
            "has transformed. Call it for each item of a list. With a Pipeline, pass the whole "
            "Pipeline as the policy, and the original environment."
        )
    rng = make_rng(random_state, *([] if task.seed is None else [task.seed]))
    seeds = draw_seeds(rng, n_episodes)
    with Loop(policy, task, seeds, max_episode_steps) as loop, one_thread():
        search = _Search(loop, tolerance, rng)
        low = high = math.nan
        if is_real(loop.actions.space):
            low, high = search.gain_limit(1 / _WIDEST_GAIN), search.gain_limit(_WIDEST_GAIN)
        max_delay = search.delay_limit()
        gains, delays = (np.array(sorted(search.returns[x].items())).T for x in ("gain", "delay"))
        shares = _NOISE_LEVELS * is_real(loop.observations.space)
        return Robustness(
            gain_range=(low, high),
            max_delay=max_delay,
            peak_sensitivity=search.peak_sensitivity(),
            settles=search.settles,
            holds=search.holds(),
            mean_return=search.mean,
            idle_return=search.idle,
            lowest_return=search.lowest,
            gains=gains[0],
            gain_returns=gains[1],
            delays=delays[0].astype(int),
            delay_returns=delays[1],
            noises=np.array(shares),
            noise_returns=np.array([loop.mean_return(noise=x * loop.spread) for x in shares]),
        )


class _Search:
    """It goes outwards from the plant as it is, and stops at the first change that fails.

    Linear models say where the loop is stable. Without them, runs of each change must show it.
    """

    def __init__(self, loop: Loop, tolerance: float | None, rng: np.random.Generator) -> None:
        own, idle = loop.measure()
        self.loop, self.long_runs = loop, loop.long_runs()
        self.mean, self.idle = float(own.rewards.sum() / len(own.starts)), float(idle.mean())
        self.linear = loop.linearised(rng)
        self.response = response = loop.response(self.long_runs, 1)
        self.has_grown = bool(response and response.has_grown)
        self.settles = response.has_died_down if response else None
        is_linear = self.settles or error_of(self.linear) < FAIR
        if self.linear and is_linear and not self.has_grown:
            self.settles = all(x.is_stable() for x in self.linear)  # however slowly
            self.has_grown = not self.settles
        else:
            self.linear = []
        if tolerance is None and not (self.linear or self.has_grown):
            tolerance = _TOLERANCE
        self.tolerance, self.lead = tolerance, max(self.mean - self.idle, 0)
        self.lowest = -math.inf if tolerance is None else self.mean - tolerance * self.lead
        self.works = not self.has_grown and (tolerance is None or self.lead > 0)
        self.returns: dict[str, dict[float, float]] = {
            "gain": {1: self.mean},
            "delay": {0: self.mean},
        }

    def _mean_return(self, name: str, value: float) -> float:
        if value not in (known := self.returns[name]):
            known[value] = self.loop.mean_return(**{name: value})
        return known[value]

    def _passes(self, name: str, value: float) -> bool:
        if not (self._mean_return(name, value) >= self.lowest and self.works):
            return False
        if self.linear or not self.response:
            return True
        runs = self.loop.long_runs(**{name: value})
        if not (response := self.loop.response(runs, len(self.loop.seeds), **{name: value})):
            return True
        return response.has_died_down if self.settles else not response.has_grown

    def gain_limit(self, furthest: float) -> float:
        for linear in self.linear if self.works else ():
            furthest = linear.gain_limit(furthest) if furthest != 1 else 1.0
        if self.linear and self.works and self.tolerance is None:
            for gain in furthest**0.5, furthest:  # for the picture
                self._mean_return("gain", gain)
            return furthest
        passed, n_steps = 1.0, math.ceil(abs(math.log(furthest, _GAIN_STEP)) - 1e-9)
        for gain in np.geomspace(1, furthest, n_steps + 1)[1:].tolist():
            if not self._passes("gain", gain):
                break
            passed = gain
        else:
            return passed
        for _ in range(_N_HALVINGS):
            middle = (passed * gain) ** 0.5
            passed, gain = (middle, gain) if self._passes("gain", middle) else (passed, middle)
        return passed

    def delay_limit(self) -> int:
        longest = _LONGEST_DELAY
        for linear in self.linear if self.works else ():
            longest = linear.delay_limit(longest)
        if self.linear and self.works and self.tolerance is None:
            for delay in longest // 2, longest, min(longest + 1, _LONGEST_DELAY):  # for the picture
                self._mean_return("delay", delay)
            return longest
        return next((x - 1 for x in range(1, longest + 1) if not self._passes("delay", x)), longest)

    def peak_sensitivity(self) -> float:
        peaks = [x.peak_sensitivity() for x in self.linear if self.settles]
        return max(peaks, default=math.nan)

    def holds(self) -> bool | None:
        """Tell whether long runs keep half of the lead, and at most triple their cost."""
        loop, batch = self.loop, self.long_runs
        if batch is None or loop.fails_late(batch) or self.has_grown:
            return False
        is_long = batch.lengths == LONG * loop.horizon
        if not is_long.any():
            return None
        windows = batch.t < loop.horizon, batch.t >= (LONG - 1) * loop.horizon
        first, last = (batch.totals(batch.rewards * x)[is_long].mean() for x in windows)
        cost = loop.horizon * loop.own.rewards.max() - min(first, self.mean)
        share = _TOLERANCE if self.tolerance is None else self.tolerance
        allowed = min(share * self.lead, 2 * cost)
        return bool(last >= min(first, self.mean) - allowed - 1e-9 * abs(first))
