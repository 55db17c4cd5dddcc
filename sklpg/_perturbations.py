"""What `Perturb` does to a plant, on batches of flat arrays."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from scipy.special import ndtr

from ._spaces import Actions, Observations
from ._utils import Array, check_size
from .simulators import Simulator
from .simulators._simulator import ActuatorRanges, names_of, ranges_of, time_limit_of


class Drawn(NamedTuple):
    """The values of some episodes, with a row for each."""

    gain: Array
    shift: Array  # which is added after the gain, so that one action stays as it is
    delay: Array
    noise: Array
    offset: Array


def _is_real(space: Any) -> bool:
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)


def _ends(name: str, given: Any, size: int) -> Array:
    """The lowest and the highest value of each of ``size`` components."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if is_pair and isinstance(given, list) and size == 2 and np.isscalar(given[0]):
        raise ValueError(
            f"{name}={given} is ambiguous: it may be a range, or a value for each of two "
            f"components. Write a range as the tuple {tuple(given)}, and values as "
            f"np.array({given})."
        )
    try:
        ends = np.array(
            [np.full(size, np.ravel(x), float) for x in (given if is_pair else [given] * 2)]
        )
    except (TypeError, ValueError):
        each = f", an array of {size} numbers" * (size > 1)
        raise ValueError(
            f"{name} must be a number{each}, or a range (low, high); got {given!r}."
        ) from None
    if not (np.isfinite(ends).all() and np.all(ends[0] <= ends[1])):
        raise ValueError(f"{name} must be finite, and a range must be (low, high); got {given!r}.")
    if name in ("delay", "noise") and ends.min() < 0:
        raise ValueError(f"{name} cannot be negative; got {given!r}.")
    return ends


def _action(about: Any, actions: Actions) -> Array:
    if not _is_real(actions.space):
        raise ValueError(f"about needs actions in a Box of floats; got {actions.space}.")
    try:
        action = np.full(actions.size, np.ravel(about), float)
    except (TypeError, ValueError):
        action = np.full(actions.size, np.nan)
    rounded = action.astype(actions.space.dtype)  # as the bounds are
    if not np.all(np.isfinite(action) & (actions.low <= rounded) & (rounded <= actions.high)):
        raise ValueError(f"about must be one action within {actions.space}; got {about!r}.")
    return action


class Perturbation:
    """The ranges, checked against a task's spaces."""

    def __init__(
        self, env: Any, gain: Any, delay: Any, noise: Any, offset: Any, about: Any
    ) -> None:
        self.observations = Observations(env.observation_space)
        self.actions = actions = Actions(env.action_space)
        d = self.observations.size
        self.gain, self.delay = _ends("gain", gain, actions.size), _ends("delay", delay, 1)
        self.noise, self.offset = _ends("noise", noise, d), _ends("offset", offset, d)
        if (self.delay % 1).any():
            raise ValueError(f"delay counts whole steps; got {delay!r}.")
        self.longest_delay = int(self.delay.max())
        check_size("delay", self.longest_delay, "features", "Let each step last longer.")
        if (self.gain != 1).any() and not _is_real(actions.space):
            raise ValueError(
                f"gain needs actions in a Box of floats; got {actions.space}. Leave it at 1."
            )
        self.has_sensor_errors = bool(self.noise.any() or self.offset.any())
        if self.has_sensor_errors and not _is_real(self.observations.space):
            raise ValueError(
                f"noise and offset need observations in a Box of floats; got "
                f"{self.observations.space}. Apply gymnasium.wrappers.FlattenObservation first."
            )
        self.n_draws = 3 + d
        self.about = actions.flatten(actions.decode(actions.zero[None]))[0]
        if about is not None:
            self.about = _action(about, actions)

    def as_lists(self) -> dict[str, Any]:
        """The arguments, in a form that means the same after JSON has made tuples into lists."""
        ends = {name: vars(self)[name].tolist() for name in ("gain", "delay", "noise", "offset")}
        return ends | {"about": self.about.tolist() if _is_real(self.actions.space) else None}

    def actuator_ranges(self) -> ActuatorRanges | None:
        """With the gain of the action whose range is widest. What never varies is the plant's."""
        low, high = np.sort(np.abs(self.gain[:, np.ptp(self.gain, axis=0).argmax()]))
        if low == high or np.prod(self.gain, axis=0).min() <= 0:
            low = high = 1.0
        delay = int(np.ptp(self.delay))
        ranges = ActuatorRanges(float(low), float(high), delay, tuple(self.about.tolist()))
        return ranges if low < high or delay else None

    def drawn(self, uniform: Array) -> Drawn:
        """From ``n_draws`` columns. Each sensor has its own draw for its offset."""
        parts = (self.gain, self.delay + [[0], [1]], self.noise, self.offset)
        shares = np.hsplit(uniform, [1, 2, 3])
        gain, delay, noise, offset = (a + x * (b - a) for (a, b), x in zip(parts, shares))
        steps = np.minimum(delay[:, 0].astype(int), self.longest_delay)
        return Drawn(gain, (1 - gain) * self.about, steps, noise, offset)

    def applied(self, drawn: Drawn, line: Array, actions: Any) -> tuple[Any, Array]:
        """The actions that reach the plant now, and the new ``line`` of those on their way.

        The line has the shape (episodes, ``longest_delay``, outputs), with the latest first.
        """
        line = np.concatenate([self.actions.flatten(actions)[:, None], line], axis=1)
        arriving = line[np.arange(len(line)), drawn.delay]
        return self.actions.decode(drawn.gain * arriving + drawn.shift), line[:, :-1]

    def measured(self, drawn: Drawn, obs: Any, normal: Array) -> Any:
        """A batch of observations as the sensors give it, within the observation space."""
        if not self.has_sensor_errors:
            return obs
        space = self.observations.space
        errors = (drawn.offset + drawn.noise * normal).reshape(-1, *space.shape)
        return np.clip(np.reshape(obs, errors.shape) + errors, space.low, space.high).astype(
            space.dtype
        )


class PerturbedSimulator(Simulator):
    """A state is the draws, the sensors' present noise, the delay line, and the plant's own."""

    def __init__(self, plant: Simulator, perturbation: Perturbation) -> None:
        self.plant, self.perturbation, self._names = plant, perturbation, names_of(plant)
        self.observation_space, self.action_space = plant.observation_space, plant.action_space
        self.max_episode_steps = time_limit_of(plant)
        self.actuator_ranges = perturbation.actuator_ranges() or ranges_of(plant)
        self._n_sensors = perturbation.observations.size * perturbation.has_sensor_errors
        sizes = (
            perturbation.n_draws,
            self._n_sensors,
            perturbation.longest_delay * len(perturbation.about),
        )
        self._cuts = np.cumsum(sizes)
        self.n_initial_noise = plant.n_initial_noise + int(self._cuts[1])
        self.n_step_noise = plant.n_step_noise + self._n_sensors
        first = np.asarray(plant.initial(np.zeros((1, plant.n_initial_noise))))
        self._form = first.shape[1:], first.dtype

    def __repr__(self) -> str:
        return f"<Perturb{self.plant!r}>"

    def _split(self, states: Array) -> tuple[Array, Array, Array, Array]:
        uniform, normal, line, own = np.hsplit(states, self._cuts)
        shape, dtype = self._form
        return uniform, normal, line, own.reshape(len(own), *shape).astype(dtype)

    def initial(self, noise: Array) -> Array:  # type: ignore[override]
        own, draws, normal = np.hsplit(noise, self.plant.n_initial_noise + np.r_[0, self._cuts[0]])
        line = np.tile(self.perturbation.about, (len(noise), self.perturbation.longest_delay))
        first = np.reshape(self.plant.initial(own), (len(noise), -1))
        return np.hstack([ndtr(draws), normal, line, first])

    def step(self, states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:  # type: ignore[override]
        (uniform, _, line, own), n, perturbation = (
            self._split(states),
            len(states),
            self.perturbation,
        )
        line = line.reshape(n, perturbation.longest_delay, len(perturbation.about))
        applied, line = perturbation.applied(perturbation.drawn(uniform), line, actions)
        own_noise, normal = np.hsplit(noise, [self.plant.n_step_noise])
        following, *rest = self.plant.step(own, applied, own_noise)
        parts = uniform, normal, line.reshape(n, line[0].size), np.reshape(following, (n, -1))
        return np.hstack(parts), *rest

    def observe(self, states: Array) -> Any:  # type: ignore[override]
        uniform, normal, _, own = self._split(states)
        drawn = self.perturbation.drawn(uniform)
        return self.perturbation.measured(drawn, self.plant.observe(own), normal)

    @property
    def action_mask(self) -> Any:  # type: ignore[override]
        mask = self.plant.action_mask
        return mask and (lambda states: mask(self._split(states)[3]))
