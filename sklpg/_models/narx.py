"""The regression on lags, products and angles: a polynomial NARX model (Ljung, 1999)."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone

from .._kernels import LANES, in_blocks
from .._policies import Memory
from .._storage import stored
from .._utils import Array
from ..simulators._simulator import ActuatorRanges
from .inputs import Inputs
from .moves import Moves
from .products import Products
from .steps import Steps
from .structure import Structure

N_MEMBERS = 4
N_SCENARIOS = N_MEMBERS * LANES
_ROOM = 100  # times the logged range, on each side, for a run that may diverge
_MARGIN = 1.15  # on a range of gains, since the best gains are near instability at a corner


@stored("narx")
@dataclass(eq=False)
class Narx(Moves):
    """The change of the observation, from it, the action, earlier ones of both, and products.

    An episode on it is one of ``N_SCENARIOS``. Each has a member, drawn from the posterior, and a
    track of logged residuals. Since these stay in their order, they bring the plant's loads and
    drifts along with its noise. A given signal has no weights, so its track replays it. A state's
    hidden columns are its scenario and its time.

    If the gain or the delay differs between episodes, the members are at the four corners.
    """

    memory: Memory
    members: Array  # of shape (N_MEMBERS, inputs and products and a constant, observation)
    rest: Array  # the action that is taken to have held before an episode began
    tracks: Array  # of shape (N_SCENARIOS, steps, observation)
    error: Array  # of each output, over its own mean size
    dead_time: int = field()
    structure: Structure = field()
    firsts: Any = None  # the first observation of each scenario
    nominal: Any = None  # if the members are at corners: the same with a gain of 1 and no delay
    n_disturbed: float = math.inf  # steps, after which nothing more happens from outside
    gain_from_the_past: float = 1.0  # times smaller residuals than without earlier steps
    is_a_replay: bool = False  # whether each scenario is a logged episode, or a piece of one
    standing: Any = None  # for each scenario, the actions that a PID's integrals hold at its start

    def __post_init__(self) -> None:
        # A pickle restores this layout, and with another one products would be rounded otherwise.
        self.members = np.ascontiguousarray(self.members)

    @cached_property
    def inputs(self) -> Inputs:
        sizes = self.members.shape[2], len(self.rest)
        return Inputs(*sizes, self.memory.n_observations, self.memory.n_actions)

    @cached_property
    def products(self) -> Products:
        """The structure's products, reading this model's inputs without the next observation."""
        d, m, chosen = self.members.shape[2], len(self.rest), self.structure.products
        return replace(
            chosen, columns=Inputs.longest(d, m).moved_to(self.inputs, chosen.columns) - d
        )

    @cached_property
    def tracks_in_blocks(self) -> Array:
        return in_blocks(self.tracks)

    def at_the_corners(self, ranges: ActuatorRanges) -> "Narx":
        """Return it with each member behind its own gain and delay."""
        d, m, longest = self.members.shape[2], len(self.rest), ranges.delay
        cuts = np.cumsum([d, m, self.memory.n_observations * d, self.memory.n_actions * m])

        def behind(member: Array, gain: float, delay: int) -> Array:
            obs, action, earlier, acted, others = np.split(member, cuts)
            padding = (delay * m, (longest - delay) * m), (0, 0)
            effects = np.vstack([action, acted])
            late, shift = np.pad(gain * effects, padding), np.resize(ranges.about, len(effects))
            constant = others[-1] + (1 - gain) * shift @ effects
            return np.vstack([obs, late[:m], earlier, late[m:], others[:-1], constant])

        margin = _MARGIN if ranges.low_gain < ranges.high_gain else 1.0
        corners = product((ranges.low_gain / margin, ranges.high_gain * margin), (0, longest))
        return replace(
            self,
            memory=clone(self.memory).set_params(n_actions=self.memory.n_actions + longest),
            members=np.array([behind(x, *corner) for x, corner in zip(self.members, corners)]),
            dead_time=self.dead_time + longest,
            nominal=np.array([behind(x, 1.0, 0) for x in self.members]),
        )

    def of_member(self, i: int) -> "Narx":
        """Return it with one member, and that one's tracks, in every scenario."""
        members, tracks = (np.split(x, N_MEMBERS)[i] for x in (self.members, self.tracks))
        return replace(
            self, members=members.repeat(N_MEMBERS, 0), tracks=np.vstack([tracks] * N_MEMBERS)
        )

    def with_loads(self, sizes: Array) -> "Narx":
        """Return it with steps of a load in its tracks: up, back, down and back again."""
        d, n_steps = self.members.shape[2], self.tracks.shape[1]
        signals = self.inputs.signals[d:]
        effects = np.append(np.zeros(d), sizes)[signals] @ self.members[:, : len(signals)]
        steps = np.array([0, 1, 1, 0, 0, -1, -1, 0, 0])[9 * np.arange(n_steps) // n_steps]
        loads = steps[:, None] * effects.repeat(LANES, axis=0)[:, None]
        return replace(self, tracks=self.tracks + loads)

    def growth(self) -> float:
        """Return the factor by which the fastest mode of its linear part grows in a step."""
        mean, n_lags = self.members.mean(axis=0), self.memory.n_observations
        d, m = mean.shape[1], len(self.rest)
        newest = np.vstack([mean[:d] + np.eye(d), mean[d + m : d + m + n_lags * d]]).T
        companion = np.vstack([newest, np.eye(n_lags * d, (1 + n_lags) * d)])
        matters = np.tile(self.structure.simulated, 1 + n_lags)
        return float(np.abs(np.linalg.eigvals(companion[matters][:, matters])).max(initial=0))

    def hidden_at(self, steps: Steps, rng: np.random.Generator | None = None) -> Array:
        scenarios = rng.integers(N_SCENARIOS, size=len(steps.t)) if rng else 0 * steps.t
        return np.column_stack([scenarios, steps.t])

    def hidden_at_starts(self, n_starts: int, n_episodes: int) -> Array:
        return np.column_stack([np.arange(n_starts), np.zeros(n_starts)])

    def hidden_after(self, hidden: Array, n_steps: int = 1) -> Array:
        return hidden + [0, n_steps]

    def left_to_settle(self, obs_range: Array) -> tuple["Narx", Array]:
        """Its disturbances stop after one episode, since repeating them would pile up a load."""
        room = _ROOM * np.outer([-1, 1], np.ptp(obs_range, axis=0))
        return replace(self, n_disturbed=self.tracks.shape[1] - 1), obs_range + room

    def filled(self, x: Array, hidden: Array) -> Array:
        return self.inputs.filled(x, hidden[:, 1], self.rest)

    def _each(self, x: Array, members: Array) -> Array:
        if len(self.products):
            x = np.concatenate([x, self.products(x)], axis=1)
        return x @ members[:, :-1] + members[:, -1:]

    def of_each_member(self, x: Array) -> Array:
        return self._each(x, self.members)

    def change(self, x: Array, hidden: Any, is_noisy: bool) -> Array:
        """Predict a step of a scenario, or else the mean step, in which given signals hold."""
        each = self.of_each_member(self.filled(x, hidden))
        if not is_noisy:
            return each.mean(axis=0)
        scenarios, t = np.rint(hidden.T).astype(int)
        own = each[scenarios // (N_SCENARIOS // N_MEMBERS), np.arange(len(x))]
        return own + self.disturbances(scenarios, t)

    def disturbances(self, scenarios: Array, t: Array) -> Array:
        return self.tracks[scenarios, t % self.tracks.shape[1]] * (t < self.n_disturbed)[..., None]

    @cached_property
    def offsets(self) -> Array:
        """Return the members less their mean, which is what the data leave open.

        Corners differ on purpose, so that does not count.
        """
        members = self.members if self.nominal is None else self.nominal
        return members - members.mean(axis=0)

    def deviations(self, x: Array) -> Array:
        return self._each(x, self.offsets)
