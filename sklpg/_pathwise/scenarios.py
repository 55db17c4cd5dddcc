"""What a model must do for a gradient to pass through it."""

from abc import ABC, abstractmethod

from .._utils import Array


class Scenarios(ABC):
    """Episodes with fixed starts and fixed noise, which can be run again and again.

    A run is ``begin``, ``step`` for each of ``horizon`` steps, and ``rewards``. For its gradient,
    go on with ``differentiate``, and ``pull_back`` for each step from the last to the first.
    """

    horizon: int

    @abstractmethod
    def begin(self) -> Array:
        """The first observations."""

    @abstractmethod
    def step(self, t: int, actions: Array) -> Array:
        """The next observations. The actions are within their bounds."""

    @abstractmethod
    def rewards(self) -> tuple[Array, Array]:
        """The rewards, and whether each episode was still running, with time first."""

    @abstractmethod
    def differentiate(self) -> None:
        """Prepare the backward pass."""

    @abstractmethod
    def pull_back(self, t: int, by_obs: Array) -> Array:
        """The derivative of each return by the action of step ``t``.

        ``by_obs`` is that by the observation after it, as far as it acts through the policy.
        """
