"""The search for the limits of gain and delay, and its result."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Outcome, resolve
from .._parameters import COUNT, FRACTION
from .._storage import PublicName
from .._training.learner import is_real
from .._utils import Array, draw_seeds, make_rng, one_thread
from .loop import LONG, Loop

_GAIN_STEP, _N_GAIN_STEPS, _N_HALVINGS = 2**0.5, 8, 3  # up to a factor of 16, to within 4.4%
_LONGEST_DELAY, _N_LONG_EPISODES = 30, 3
_NOISE_LEVELS = 0.01, 0.03, 0.1, 0.3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Robustness(PublicName):
    """The result of `robustness`. Printing it shows a summary table.

    Attributes
    ----------
    gain_range : tuple of float
        The gain margins: the lowest and the highest factor by which the action can be multiplied
        while the policy still passes the test of `robustness`. Factors from 1/16 to 16 are
        searched. It is ``(1, 1)`` if the policy already fails on the unchanged plant, and NaN if
        the actions are not continuous.
    max_delay : int
        The delay margin: the largest added delay, in steps, up to which the policy passes at every
        delay. Delays up to 30 are searched.
    settles : bool or None
        Whether a small disturbance dies down on the unchanged plant, or None if that cannot be
        measured in this environment. If it does not die down, as in a periodic gait, a changed
        plant passes when the return stays high enough and the disturbance does not grow.
    holds : bool or None
        Whether the policy still performs well at the end of a run that is ten times as long as an
        episode. None if the environment cannot run for that long.
    mean_return, idle_return, lowest_return : float
        The policy's mean return on the unchanged plant, the mean return of doing nothing, and the
        lowest mean return that passes the test.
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
        largest, more = _GAIN_STEP**_N_GAIN_STEPS / 1.001, " or more"
        gains = f"{low:.3g}{' or less' * (low < 1 / largest)} to {high:.3g}"
        gains += more * (high > largest)
        delays = f"{self.max_delay}{more * (self.max_delay == _LONGEST_DELAY)}"
        rows = {
            "Mean return": f"{self.mean_return:.4g}",
            "Doing nothing": f"{self.idle_return:.4g}",
            "Lowest return that passes": f"{self.lowest_return:.4g}",
            "Gain may be multiplied by": "no gain to vary" if math.isnan(low) else gains,
            "Steps of further delay": delays,
            "A disturbance dies down": answers[self.settles],
            f"Holds for {LONG} episodes' length": answers[self.holds],
        }
        for share, mean in zip(self.noises, self.noise_returns):
            rows[f"Return with {share:.0%} sensor noise"] = f"{mean:.4g}"
        if not self.mean_return > self.idle_return:
            rows["Note"] = "it is no better than doing nothing, so it has no margins"
        return "\n".join(f"{name:<32}{value}" for name, value in rows.items())


def robustness(
    policy: Any,
    env: Any,
    *,
    tolerance: float = 0.5,
    n_episodes: int = 10,
    random_state: Any = 0,
    max_episode_steps: int | None = None,
) -> Robustness:
    """Find how far the plant's gain and delay can change before a policy fails, by running it.

    The policy passes the test on a changed plant if two conditions hold. First, it keeps enough of
    its advantage in return over doing nothing; see ``tolerance``. Second, the closed loop still
    settles: a small disturbance must die down in a run that is ten times as long as an episode. For
    that run, the limit of a ``TimeLimit`` wrapper or a simulator is raised. An environment that
    ends its episodes by itself is never stepped past their end, so a slow instability may then go
    undetected.

    Gain and delay are changed one at a time, in the way that `~sklpg.wrappers.Perturb` changes
    them. The test takes as many steps as about a thousand episodes, and many of its runs are
    unstable, so run it on a model and not on hardware.

    Parameters
    ----------
    policy : object with ``predict``, or callable
        As for `evaluate`.
    env : str, EnvSpec, callable, Env or Simulator
        One plant.
    tolerance : float, default=0.5
        The fraction of the policy's advantage in return over doing nothing that may be lost before
        a changed plant counts as a failure.
    n_episodes : int, default=10
        The number of episodes behind each mean return. Every changed plant uses the same seeds.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes.
    max_episode_steps : int, default=None
        Cut episodes at this length. By default, the policy's own ``max_episode_steps``.

    Returns
    -------
    result : Robustness
        The gain margins (``gain_range``), the delay margin (``max_delay``), the returns under
        sensor noise, and whether the policy keeps working in long runs.

    Examples
    --------
    >>> from sklpg import robustness
    >>> from sklpg.simulators import LQR
    >>> result = robustness(lambda x: -0.5 * x, LQR([[1.0]], [[1.0]]))
    >>> round(result.gain_range[1], 1), result.max_delay
    (3.7, 2)
    """
    FRACTION.check("tolerance", tolerance)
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
        own, nothing = loop.measure()
        search = _Search(loop, own, nothing, tolerance)
        has_gain, shares = (
            is_real(loop.actions.space),
            _NOISE_LEVELS * is_real(loop.observations.space),
        )
        low, high = (search.gain_limit(_GAIN_STEP**x) if has_gain else math.nan for x in (-1, 1))
        max_delay = search.delay_limit()
        gains, delays = (np.array(sorted(search.returns[x].items())).T for x in ("gain", "delay"))
        return Robustness(
            gain_range=(low, high),
            max_delay=max_delay,
            settles=search.response.has_died_down if search.response else None,
            holds=search.holds(),
            mean_return=search.mean,
            idle_return=float(nothing.returns.mean()),
            lowest_return=search.lowest,
            gains=gains[0],
            gain_returns=gains[1],
            delays=delays[0].astype(int),
            delay_returns=delays[1],
            noises=np.array(shares),
            noise_returns=np.array([loop.mean_return(noise=x * loop.spread) for x in shares]),
        )


class _Search:
    """It goes outwards from the plant as it is, and stops at the first change that fails."""

    def __init__(self, loop: Loop, own: Outcome, nothing: Outcome, tolerance: float) -> None:
        self.loop, self.own, self.mean = loop, own, float(own.returns.mean())
        lead = self.mean - float(nothing.returns.mean())
        self.lowest, self.response = self.mean - tolerance * max(lead, 0), loop.response()
        self.works = lead > 0 and not (self.response and self.response.has_grown)
        self.returns: dict[str, dict[float, float]] = {
            "gain": {1: self.mean},
            "delay": {0: self.mean},
        }

    def passes(self, name: str, value: float) -> bool:
        mean = self.returns[name][value] = self.loop.mean_return(**{name: value})
        if not (self.works and mean >= self.lowest):
            return False
        if not (self.response and (response := self.loop.response(**{name: value}))):
            return True
        return response.has_died_down if self.response.has_died_down else not response.has_grown

    def gain_limit(self, step: float) -> float:
        gain = 1.0
        for _ in range(_N_GAIN_STEPS):
            if not self.passes("gain", gain * step):
                break
            gain *= step
        else:
            return gain
        for _ in range(_N_HALVINGS):
            step **= 0.5
            gain *= step if self.passes("gain", gain * step) else 1
        return gain

    def delay_limit(self) -> int:
        """One step at a time, since an oscillating loop can be stable again at a longer delay."""
        failures = (x for x in range(1, _LONGEST_DELAY + 1) if not self.passes("delay", x))
        return next(failures, _LONGEST_DELAY + 1) - 1

    def holds(self) -> bool | None:
        """Whether the last tenth of long runs would pass, and costs at most thrice the first."""
        loop, own = self.loop, self.own
        batch = loop.run(loop.actor, loop.seeds[:_N_LONG_EPISODES], LONG * loop.horizon)
        if batch is None or loop.fails_late(batch) or (self.response and self.response.has_grown):
            return False
        is_long = batch.lengths == LONG * loop.horizon
        if not is_long.any():
            return None
        windows = batch.t < loop.horizon, batch.t >= (LONG - 1) * loop.horizon
        first, last = (batch.totals(batch.rewards * x)[is_long].mean() for x in windows)
        cost = loop.horizon * own.batch.rewards.max() - min(first, self.mean)
        allowed = min(self.mean - self.lowest, 2 * cost)
        return bool(last >= min(first, self.mean) - allowed - 1e-9 * abs(first))
