"""A `PID` as the policy of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from sklearn.base import clone

from .._spaces import Actions, Observations
from .._storage import stored
from .._utils import Array
from .function import TunedFunction
from .law import TunedLaw
from .loops import Loops, PIDActor, gains_of
from .pid import GAINS, PID, bounds_of, cascades_of, is_pid

_WIDEST = 20.0  # the logarithm of the largest factor on a gain, so that none overflows


@stored("pid_policy")
@dataclass(eq=False)
class TunedPID(TunedLaw):
    """Its numbers are the gains that are on, and its weights the logarithms of factors on them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loops = Loops.of(self.recipe, self.observations, self.actions)
        pids = pids_of(self.recipe)
        self._gains = gains_of(pids)
        self.is_on = np.isfinite(self._gains) & ((self._gains != 0) | [True, False, False])
        self.start = self._gains[self.is_on]
        self._bounds = np.array(list(map(bounds_of, pids)))
        self.low, self.high = self._bounds[self.is_on].T
        nearest = self.start.clip(self.low, self.high)
        if np.any(np.sign(nearest) != np.sign(self.start)):
            raise ValueError(
                f"A PID's gains keep their signs, but its bounds lead from {self.start} to "
                f"{nearest}. Correct the bounds, or turn the term off in the PID itself."
            )

    @classmethod
    def of(cls, recipe: Any, observations: Observations, actions: Actions) -> "TunedPID":
        none = np.empty(0)
        policy = cls(observations, actions, None, none, none, none, None, recipe=recipe)
        policy.weights = np.zeros((1, len(policy.start)))
        return policy

    @classmethod
    def alone(cls, law: Any, obs: Any = None) -> "TunedPID":
        """Return it where no spaces are known. They are made to fit ``obs``, or else the law."""
        actions = _unbounded((len(cascades_of(law)),))
        return cls.of(as_it_runs(law), _observations_for(law, obs), Actions(actions))

    def check_start(self) -> None:
        for (loop, i), value in np.ndenumerate(self._gains):
            low, high = self._bounds[loop, i]
            if not low <= value <= high:
                raise ValueError(
                    f"PID's {GAINS[i]}={value:g} is outside its bounds, {low:g} to {high:g}. Start "
                    "within them, or widen them."
                )

    @property
    def has_memory(self) -> bool:
        return True

    def numbers(self, weights: Array) -> Array:
        return np.clip(self.start * np.exp(weights.clip(-_WIDEST, _WIDEST)), self.low, self.high)

    def weights_for(self, numbers: Array) -> Array:
        return np.log(np.where(self.start, numbers, 1) / np.where(self.start, self.start, 1))

    def gains_for(self, numbers: Array) -> Array:
        """Return the gains of `Loops` for each row of numbers."""
        gains = np.tile(self._gains, (*numbers.shape[:-1], 1, 1))
        gains[..., self.is_on] = numbers
        return gains

    @property
    def gains(self) -> Array:
        return self.gains_for(self.own_numbers)

    def starting_at(self, numbers: Array) -> Any:
        numbers = np.asarray(numbers, float)
        law = with_gains(self.recipe, self.gains_for(numbers))
        return law if np.all(numbers == numbers.clip(self.low, self.high)) else as_it_runs(law)

    def numbers_like(self, other: Any) -> Array:
        numbers = self.start
        if isinstance(other, TunedPID) and other.is_on.shape == self.is_on.shape:
            is_alike = other.is_on & (np.sign(other.gains) == np.sign(self._gains))
            numbers = np.where(is_alike, other.gains, self._gains)[self.is_on]
        return numbers.clip(self.low, self.high)

    def allows(self, other: Any) -> bool:
        """A term that is on here may be off there, as when a PI is to become a PID."""
        if not isinstance(other, TunedPID):
            return False
        if Loops.of(other.recipe, self.observations, self.actions) != self.loops:
            return False
        is_within = (self._bounds[..., 0] <= other.gains) & (other.gains <= self._bounds[..., 1])
        return bool(np.all(is_within & (self.is_on | ~other.is_on)))

    def population(self, thetas: Array) -> PIDActor:
        return PIDActor(self.loops, self.actions, self.gains_for(self.numbers(thetas)))


def tuned(law: Any, observations: Observations, actions: Actions) -> TunedLaw:
    """Return the user's `PID` or `FunctionPolicy` at its start, on these spaces."""
    return (TunedPID if is_pid(law) else TunedFunction).of(law, observations, actions)


def pids_of(law: Any) -> list[PID]:
    return [pid for cascade in cascades_of(law) for pid in cascade]


def with_gains(law: Any, gains: Array) -> Any:
    """Return a copy of a PID or a list of them, with a row of gains for each loop."""
    for pid, row in zip(pids_of(law := clone(law)), gains.tolist()):
        pid.set_params(**{name: x for name, x in zip(GAINS, row) if x != getattr(pid, name)})
    return law


def as_it_runs(law: Any) -> Any:
    """Return a copy without bounds, which only matter for tuning."""
    cascades_of(law)  # clone would not end on a PID that is its own set point
    for pid in pids_of(law := clone(law)):
        pid.bounds = None
    return law


def _unbounded(shape: tuple[int, ...]) -> Box:
    return Box(-np.inf, np.inf, shape, np.float64)


def _observations_for(law: Any, obs: Any) -> Observations:
    read = [x for pid in pids_of(law) for x in (pid.measurement, pid.set_point, pid.error)]
    names = list(dict.fromkeys(x for x in read if isinstance(x, str)))
    positions = [int(x) for x in read if isinstance(x, int | np.integer)]
    if isinstance(obs, Mapping):
        return Observations(Dict([(key, _unbounded(np.shape(x))) for key, x in obs.items()]))
    if obs is not None and not names:
        return Observations(_unbounded((np.size(obs),)))
    if obs is not None and not hasattr(obs, "iloc"):
        raise ValueError(
            f"This PID reads {names} by name, so give the observation as a dict, or as a row of a "
            "DataFrame."
        )
    if (names and positions) or min(positions, default=0) < 0:
        raise ValueError(
            "Without an observation space, a PID's components must all be names, or all be "
            f"positions from 0; got {names + positions}. Write them so, or use the estimator that "
            "has tuned it."
        )
    return Observations(_unbounded((len(names) or max(positions) + 1,)), names or None)
