"""What a policy sees of the past."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from sklearn.base import clone

from .._declared import Declared
from .._parameters import Flag, Rule, Size, check_parameters, one_of
from .._spaces import Actions, Observations
from .._storage import PublicName, stored
from .._utils import Array, check_size
from .actors import Act, Actor


class Memory(PublicName, Declared):
    """The terms of the past that a policy sees, after the flat observation and in this order.

    Pass it as an estimator's ``memory``, and run the result with a `Controller`.

    Parameters
    ----------
    sums : bool
        The observation's sum over the episode, this step included.
    differences : bool
        Its change since the last step, which is 0 at first.
    n_observations : int
        Earlier observations, latest first. The first one is repeated at the start.
    n_actions : int
        Earlier actions as they were applied, latest first. They are 0 at the start.

    Examples
    --------
    >>> from sklpg import NPG, Memory
    >>> npg = NPG(memory=Memory(n_observations=1, n_actions=2), total_steps=2000)
    >>> npg.fit("Pendulum-v1").coef_.shape
    (1, 8)
    """

    sums: Flag = False
    differences: Flag = False
    n_observations: Size = 0
    n_actions: Size = 0


MEMORY = Rule(
    "'pid', or a sklpg.Memory", lambda x: one_of("pid").accepts(x) or isinstance(x, Memory)
).or_none()


def as_memory(memory: Any) -> Memory | None:
    """A copy of what a ``memory`` parameter stands for."""
    return Memory(sums=True, differences=True) if memory == "pid" else memory and clone(memory)


NAMED_MEMORIES = {"pid": lambda: as_memory("pid")}


@stored("terms")
@dataclass(eq=False)
class Terms:
    """A `Memory` on given spaces. The last terms and the last action are all of its state.

    Term ``i`` is ``gain[i] * obs[column[i]] + carry[i] * state[origin[i]]``, and at an episode's
    first step ``first_gain[i] * obs[column[i]]``.
    """

    memory: Memory
    source: Observations
    actions: Actions

    def __post_init__(self) -> None:
        check_parameters(memory := self.memory)
        d, k = self.source.size, self.actions.size
        n_seen = (1 + memory.sums + memory.differences + memory.n_observations) * d
        self.size = size = int(n_seen + memory.n_actions * k)
        check_size("The number of terms", size, "features", "Use a shorter memory.")
        # A label, then first_gain, gain, carry, and where the block that is carried begins.
        blocks: list[tuple[str, int, int, int, int]] = [("{}", 1, 1, 0, 0)]
        blocks += [("sum of {}", 1, 1, 1, d)] * bool(memory.sums)
        blocks += [("change of {}", 0, 1, -1, 0)] * bool(memory.differences)
        for lag in range(memory.n_observations):
            blocks.append((_ago(lag), 1, 0, 1, (len(blocks) - 1) * d if lag else 0))
        widths = [d] * len(blocks) + [k] * memory.n_actions
        for lag in range(memory.n_actions):
            blocks.append((_ago(lag), 0, 0, 1, n_seen + (lag - 1) * k if lag else size))
        self._labels, *numbers = zip(*blocks)
        self.first_gain, self.gain, self.carry, begins = np.repeat(numbers, widths, axis=1)
        place = np.concatenate([np.arange(width) for width in widths])
        self.origin, self.column = begins + place, place * (np.arange(size) < n_seen)

        # Indicators keep their natural size, unless they are summed.
        unit = self.source.fixed_std[self.column] * ~((self.gain == 1) & (self.carry == 1))
        categories = np.ones(k)
        categories[self.actions.numeric] = 0
        unit[n_seen:] = np.tile(categories, memory.n_actions)
        self.output = Observations(Box(-np.inf, np.inf, (size,), np.float64), self.names(), unit)

    @property
    def roles(self) -> list[str]:
        """Names that mean the same in every memory on these spaces."""
        return self.names([f"[{i}]" for i in range(self.source.size)])

    def names(self, flat_names: Sequence[str] = ()) -> list[str]:
        seen = flat_names or self.source.flat_names()
        n_seen = len(self._labels) - self.memory.n_actions
        return [
            label.format(name)
            for block, label in enumerate(self._labels)
            for name in (seen if block < n_seen else self.actions.flat_names())
        ]

    def first(self, obs: Array) -> Array:
        return obs[:, self.column] * self.first_gain

    def after(self, terms: Array, outputs: Array, obs: Array) -> Array:
        if self.memory.n_actions:
            terms = np.hstack([terms, self.actions.flatten(self.actions.decode(outputs))])
        return obs[:, self.column] * self.gain + terms[:, self.origin] * self.carry


def _ago(lag: int) -> str:
    return f"{{}}, {lag + 1} step{'s' * bool(lag)} ago"


@dataclass
class ChainedActor(Actor):
    """Transforms and remembers for another actor. It serves whole episodes, and no stream."""

    actor: Actor
    transform: Any = None
    terms: Terms | None = None

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        inner, last = self.actor.start(n_lanes, rng), list[Array]()

        def act(obs: Array, episodes: Array) -> Array:
            x = self.transform(obs) if self.transform else obs
            if self.terms and last:
                rows = np.searchsorted(last[0], episodes)
                x = self.terms.after(last[1][rows], last[2][rows], x)
            elif self.terms:
                x = self.terms.first(x)
            last[:] = episodes, x, inner(x, episodes)  # a mask is applied to the outputs in place
            return last[2]

        return act
