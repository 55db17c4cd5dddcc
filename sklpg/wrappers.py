"""Wrappers that make a plant differ from its model, as the real one will."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from ._perturbations import Perturbation, PerturbedSimulator
from .simulators import Simulator

__all__ = ["Perturb"]


class Perturb(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Change a plant's gain, delay its actions, and give its sensors noise and an offset.

    Fit on the wrapped environment to get a controller that is robust to these variations (domain
    randomisation). Each parameter is a fixed value, or a tuple ``(low, high)`` from which a value
    is drawn uniformly for each episode. Except for ``delay``, a value may be an array with a number
    for each component.

    `~sklpg.Dyna` and `~sklpg.AutoPolicy` read the ranges of the gain and the delay from the
    wrapper. If their learned model is linear, they train on the combinations of the extreme values.

    The spaces stay as they are, and actions and observations are clipped to them. For the same
    seed, the plant itself starts in the same state and meets the same noise as without the wrapper.

    Parameters
    ----------
    env : gymnasium.Env or Simulator
        For a `~sklpg.Simulator`, the result is a Simulator too, which steps many episodes at once.
    gain : float or tuple, default=1
        A factor on the action's distance from ``about``. It needs a ``Box`` of floats. All
        components share one draw. The result is clipped, so a gain above 1 adds no power at the
        actuator's limit.
    delay : int or tuple, default=0
        The steps until an action reaches the plant. A range includes both its ends. Until the
        first action arrives, the plant gets the action ``about``.
    noise : float or tuple, default=0
        The standard deviation of Gaussian noise on the observations, in their own units.
    offset : float or tuple, default=0
        A constant that is added to the observations. Each sensor draws its own.
    about : float or array-like, default=None
        The action that ``gain`` leaves as it is, such as the one at which your plant rests. By
        default it is that of doing nothing, which is zero wherever the bounds include it.

    Examples
    --------
    >>> import gymnasium as gym
    >>> from sklpg.wrappers import Perturb
    >>> plant = Perturb(gym.make("Pendulum-v1"), gain=(0.8, 1.3), delay=(0, 1), noise=0.01)
    >>> plant.reset(seed=0)[0].shape
    (3,)
    """

    def __new__(
        cls,
        env: Any = None,
        *,
        gain: Any = 1,
        delay: Any = 0,
        noise: Any = 0,
        offset: Any = 0,
        about: Any = None,
    ) -> Any:
        if isinstance(env, Simulator):
            return PerturbedSimulator(env, Perturbation(env, gain, delay, noise, offset, about))
        return super().__new__(cls)

    def __init__(
        self,
        env: Any,
        *,
        gain: Any = 1,
        delay: Any = 0,
        noise: Any = 0,
        offset: Any = 0,
        about: Any = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"Perturb wraps one gymnasium.Env or sklpg.Simulator; got {env!r}. For an id, "
                "write Perturb(gymnasium.make(id), ...)."
            )
        self._perturbation = Perturbation(env, gain, delay, noise, offset, about)
        gym.utils.RecordConstructorArgs.__init__(self, **self._perturbation.as_lists())
        gym.Wrapper.__init__(self, env)
        self.actuator_ranges = self._perturbation.actuator_ranges()  # which a model trains for
        self._plants_rng: np.random.Generator | None = None  # as at the latest reset

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draw this episode's values, and reset the plant."""
        obs, info = self.env.reset(seed=seed, options=options)
        # A stream of its own, so that the plant's draws do not shift.
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        elif self.np_random is not self._plants_rng:
            self._rng = np.random.default_rng(deepcopy(self.np_random).integers(2**63))
        self._plants_rng = self.np_random
        perturbation = self._perturbation
        self._drawn = perturbation.drawn(self._rng.random((1, perturbation.n_draws)))
        self._line = np.tile(perturbation.about, (1, perturbation.longest_delay, 1))
        return self._measured(obs), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Apply the delayed and scaled action to the plant, and perturb its observation."""
        if self._plants_rng is None:
            raise gym.error.ResetNeeded("Call reset before step.")
        actions = self._perturbation.actions
        batch = actions.unflatten(actions.flatten_list([action]))
        applied, self._line = self._perturbation.applied(self._drawn, self._line, batch)
        obs, reward, terminated, truncated, info = self.env.step(actions.split(applied, 1)[0])
        return self._measured(obs), reward, terminated, truncated, info

    def _measured(self, obs: Any) -> Any:
        if not self._perturbation.has_sensor_errors:
            return obs
        normal = self._rng.standard_normal(self._drawn.noise.shape)
        return self._perturbation.measured(self._drawn, obs, normal)[0]
