"""What a policy sees of the past."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from sklearn.base import clone

from .._declared import Declared, settings_of
from .._format import EARLIER_MEMORY
from .._parameters import FRACTION, Flag, Rule, Size, check_parameters, one_of
from .._spaces import Actions, Observations
from .._storage import PublicName, stored
from .._utils import Array, check_size
from .actors import Act, Actor
from .signals import CHOICE, Signals, plain, refuse_a_bare_pair
from .windup import AntiWindup

_CHOICES = "sums", "differences"
_SMOOTHING = Rule("a number from 0 to below 1", lambda x: FRACTION.accepts(x) and x < 1)
_ACTION = Rule(
    "a finite number, or a list of them",
    lambda x: all(isinstance(y, Real) and math.isfinite(y) for y in np.array(x, object).flat),
)


class Memory(PublicName, Declared):
    """Extra inputs for a policy, computed from earlier steps of the episode.

    The policy's inputs, also called its terms, are the flattened observation followed by the sums,
    differences, earlier observations and earlier actions, in that order. Pass a Memory as an
    estimator's ``memory``, and run the fitted policy with a `Controller`.

    In a Pipeline, the observation is the output of the step before. So put no scaler in front of a
    pair: it would scale the set point and the measurement differently.

    Parameters
    ----------
    sums : bool or list
        Whether to add the running sum of the observation, including the current step, like the
        integral term of a PID controller. A list selects components by position or by name (a key
        of a ``Dict`` space, or a column of a log). An item may also be a pair
        ``(set_point, measurement)``, which stands for the first less the second. The set point is
        another component, or a constant if it is a ``float``. Single components follow the order
        of the observation, and not that of the list. Pairs come after them, as listed.
    differences : bool or list
        Whether to add the change of the observation since the previous step, like the derivative
        term of a PID controller. It is 0 at the first step. A list selects components and
        pairs, as for ``sums``.
    n_observations : int
        The number of earlier observations to add, latest first. At the start of an episode, the
        missing ones are copies of the first observation.
    n_actions : int
        The number of earlier actions to add, as they were applied and latest first. At the start of
        an episode, the missing ones are ``initial_action``.
    smoothing : float
        The coefficient of a low-pass filter on the differences, which reduces sensor noise. It must
        be at least 0 and below 1. Each difference is ``smoothing`` times its previous value, plus
        ``1 - smoothing`` times the new change.
    anti_windup : bool
        Whether a sum stops growing while the actions that it drives are at their bounds. It can
        always shrink. :doc:`/controllers` gives the rule.
    initial_action : float or list
        What stands for the earlier actions at the start of an episode: one number for all, or one
        for each component. The action at which your plant rests avoids a kick.

    Examples
    --------
    >>> from sklpg import NPG, Memory
    >>> npg = NPG(memory=Memory(sums=[1], n_actions=2), total_steps=2000)
    >>> npg.fit("Pendulum-v1").coef_.shape
    (1, 6)

    The sum of an error, here 1 less the cosine of the angle, gives integral action:

    >>> npg.set_params(memory=Memory(sums=[(1.0, 0)])).fit("Pendulum-v1").coef_.shape
    (1, 4)
    """

    sums: Annotated[Any, CHOICE] = False
    differences: Annotated[Any, CHOICE] = False
    n_observations: Size = 0
    n_actions: Size = 0
    smoothing: Annotated[float, _SMOOTHING] = 0.0
    anti_windup: Flag = True
    initial_action: Annotated[Any, _ACTION] = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(EARLIER_MEMORY | state)


@settings_of.register
def _(memory: Memory) -> dict[str, Any]:
    """As text, since the position 1 equals the constant 1.0, but means something else."""
    settings = memory.get_params()
    return settings | {x: repr(plain(settings[x])) for x in _CHOICES if CHOICE.accepts(settings[x])}


MEMORY = Rule(
    "'pid', or a sklpg.Memory", lambda x: one_of("pid").accepts(x) or isinstance(x, Memory)
).or_none()


def as_memory(memory: Any) -> Memory | None:
    """A copy of what a ``memory`` parameter stands for."""
    # Terms does not check this, so that a saved policy with a tuple of two components still runs.
    for name in _CHOICES:
        refuse_a_bare_pair(name, getattr(memory, name, None))
    return Memory(sums=True, differences=True) if memory == "pid" else memory and clone(memory)


NAMED_MEMORIES = {"pid": lambda: as_memory("pid")}


class _Block(NamedTuple):
    """Terms of one kind. The fields are those of `Terms`."""

    label: str
    column: Array
    origin: Array
    first_gain: float
    gain: float
    carry: float
    inertia: float = 0.0


@stored("terms")
@dataclass(eq=False)
class Terms:
    """A `Memory` on given spaces. The last terms and the last action are all of its state.

    Term ``i`` is ``gain[i] * x[column[i]] + carry[i] * past[origin[i]] + inertia[i] * past[i]``,
    unless it is a sum that anti-windup holds. At an episode's first step it is
    ``first_gain[i] * x[column[i]] + first_offset[i]``. Here ``x`` is the `Signals` of the
    observation, and ``past`` is the state, followed by the errors of the observation in it.
    """

    memory: Memory
    source: Observations
    actions: Actions

    def __post_init__(self) -> None:
        check_parameters(memory := self.memory)
        d, k, smoothing = self.source.size, self.actions.size, float(memory.smoothing)
        everything = np.arange(d)
        self.signals = Signals(self.source, sums=memory.sums, differences=memory.differences)
        self.summed, changes = self.signals.chosen.values()
        self.sums = slice(d, d + len(self.summed))
        first_lag = self.sums.stop + len(changes)
        n_seen = first_lag + int(memory.n_observations) * d
        self.size = size = n_seen + int(memory.n_actions) * k
        check_size("The number of terms", size, "features", "Use a shorter memory.")
        change = "change of {}" + f", smoothed by {smoothing:g}" * bool(smoothing)
        before = np.where(changes < d, changes, changes - d + size + k)
        self.n_past = size + k + len(self.signals.pairs)
        self._reads_errors = bool((changes >= d).any())
        self._blocks = blocks = [
            _Block("{}", everything, everything, 1, 1, 0),
            _Block("sum of {}", self.summed, d + np.arange(len(self.summed)), 1, 1, 1),
            _Block(change, changes, before, 0, 1 - smoothing, smoothing - 1, smoothing),
        ]
        for lag in range(memory.n_observations):
            later = first_lag + (lag - 1) * d if lag else 0
            blocks.append(_Block(_ago(lag), everything, later + everything, 1, 0, 1))
        for lag in range(memory.n_actions):
            later = n_seen + (lag - 1) * k if lag else size
            blocks.append(_Block(_ago(lag), np.zeros(k, int), later + np.arange(k), 0, 0, 1))
        _, columns, origins, *numbers = zip(*blocks)
        self.column, self.origin = np.concatenate(columns), np.concatenate(origins)
        self.first_gain, self.gain, self.carry, self.inertia = np.repeat(
            np.array(numbers, float), list(map(len, columns)), axis=1
        )

        if np.size(memory.initial_action) not in (1, k):
            raise ValueError(
                f"Memory's initial_action needs one number, or {k} for {self.actions.space}; got "
                f"{memory.initial_action!r}."
            )
        self.initial_action = np.full(k, np.ravel(memory.initial_action), float)
        self.first_offset = np.append(
            np.zeros(n_seen), np.tile(self.initial_action, memory.n_actions)
        )

        # Indicators keep their natural size, unless they are summed.
        unit = np.append(self.source.fixed_std, np.zeros(len(self.signals.pairs)))[self.column]
        categories = np.ones(k)
        categories[self.actions.numeric] = 0
        unit[self.sums], unit[n_seen:] = 0, np.tile(categories, memory.n_actions)
        self.output = Observations(Box(-np.inf, np.inf, (size,), np.float64), self.names(), unit)
        self._for_any_policy = self.anti_windup(None)

    @property
    def roles(self) -> list[str]:
        """Names that mean the same in every memory on these spaces."""
        return self.names([f"[{i}]" for i in range(self.source.size)])

    def names(self, flat_names: Sequence[str] = ()) -> list[str]:
        seen = self.signals.names(flat_names or self.source.flat_names())
        n_seen = 3 + self.memory.n_observations
        of_observations = [x.label.format(seen[i]) for x in self._blocks[:n_seen] for i in x.column]
        actions = self.actions.flat_names()
        return of_observations + [x.label.format(y) for x in self._blocks[n_seen:] for y in actions]

    def anti_windup(self, actor: Actor | None) -> AntiWindup | None:
        """The rule for the sums while this actor runs, or None if no sum can ever be held."""
        is_bounded = np.isfinite([self.actions.low, self.actions.high]).any()
        if not (self.memory.anti_windup and len(self.summed) and is_bounded):
            return None
        gains = actor.gains() if actor else None
        gains = np.zeros((self.actions.size, self.size)) if gains is None else gains
        return AntiWindup.of(self.actions, gains[..., self.sums])

    def matrices(self) -> tuple[Array, Array]:
        """The slopes of the new terms, by the new observation and by the state, if no sum is held.

        Constant set points are an offset, and so have no part in them.
        """
        d, n_state, terms = self.source.size, self.size + self.actions.size, np.arange(self.size)
        from_signals = np.zeros((self.signals.size, self.size))
        from_past = np.eye(self.n_past, self.size) * self.inertia
        from_signals[self.column, terms] = self.gain
        from_past[self.origin, terms] += self.carry
        from_past[:d] += self.signals.matrix @ from_past[n_state:]
        return from_signals[:d] + self.signals.matrix @ from_signals[d:], from_past[:n_state]

    def first(self, obs: Array) -> Array:
        return self.signals(obs)[:, self.column] * self.first_gain + self.first_offset

    def after(
        self,
        terms: Array,
        outputs: Array,
        obs: Array,
        anti_windup: AntiWindup | None = None,
        applied: Array | None = None,
    ) -> Array:
        """``applied`` is the flat action, where the caller has it already."""
        past = terms
        if self.memory.n_actions:
            actions = self.actions
            applied = actions.flatten(actions.decode(outputs)) if applied is None else applied
            past = np.concatenate([terms, applied], axis=1)
        if self._reads_errors:
            known, past = past, np.empty((len(terms), self.n_past))
            past[:, : known.shape[1]] = known
            past[:, -len(self.signals.pairs) :] = self.signals.errors(terms[:, : self.source.size])
        seen = self.signals(obs)[:, self.column]
        new = seen * self.gain + past[:, self.origin] * self.carry
        if self.memory.smoothing:
            new += terms * self.inertia
        if anti_windup := anti_windup or self._for_any_policy:
            new[:, self.sums] = anti_windup.summed(terms[:, self.sums], seen[:, self.sums], outputs)
        return new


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
        if not (self.transform or self.terms):
            return inner
        anti_windup = self.terms.anti_windup(self.actor) if self.terms else None

        def act(obs: Array, episodes: Array) -> Array:
            x = self.transform(obs) if self.transform else obs
            if self.terms and last:
                rows = np.searchsorted(last[0], episodes)
                x = self.terms.after(last[1][rows], last[2][rows], x, anti_windup)
            elif self.terms:
                x = self.terms.first(x)
            last[:] = episodes, x, inner(x, episodes)  # a mask is applied to the outputs in place
            return last[2]

        return act
