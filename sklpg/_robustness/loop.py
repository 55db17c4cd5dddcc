"""A policy in closed loop with variations of one plant."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from .._experience import Batch, Environments, NotFinite, Outcome, Task
from .._experience.env_lanes import layers
from .._experience.sources import PASS_A_FUNCTION, Source
from .._maths import mean_and_std, reciprocal
from .._policies import Act, Actor, LinearActor
from .._running import actor_for, extras_for, spaces_of, unwrap
from .._spaces import Actions
from .._training.learner import is_real
from .._utils import Array
from ..simulators._simulator import time_limit_of
from ..wrappers import Perturb

LONG = 10  # episode lengths
_DITHER, _DITHERED = 0.01, 0.1  # its size, of the actions' spread; and its share of the run
_DECAYED, _SMALL, _ROUNDING = 0.7, 0.01, 1e-4  # see `Loop.response`


@dataclass
class Response:
    """What became of a small disturbance."""

    has_died_down: bool
    has_grown: bool


class Loop:
    """Use it in a ``with``. ``changes`` are always the parameters of `Perturb`."""

    def __init__(self, policy: Any, task: Task, seeds: Array, limit: int | None) -> None:
        self.policy, self.seeds, self.source = policy, seeds, task.source
        self.limit = limit or getattr(unwrap(policy)[0], "max_episode_steps", None)

    def __enter__(self) -> "Loop":
        source, self._stack = self.source, ExitStack()
        self.plant: Any = source.instance or source.simulator
        if source.make:
            self.plant = made = source.make()
            if not source.holds(made):
                self._stack.callback(made.close)
        if isinstance(self.plant, gym.vector.VectorEnv):
            self._stack.close()
            raise TypeError(f"robustness cannot vary a VectorEnv. {PASS_A_FUNCTION}")
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._stack.close()

    @contextmanager
    def _opened(self, changes: dict[str, Any], n_steps: int | None) -> Iterator[Environments]:
        """With ``n_steps`` in the place of any time limit that can be changed."""
        plant: Any = Perturb(self.plant, **changes)
        is_env = isinstance(plant, gym.Env)
        limits = {
            x: x._max_episode_steps for x in layers(plant) if isinstance(x, gym.wrappers.TimeLimit)
        }
        try:
            for wrapper, limit in limits.items():
                wrapper._max_episode_steps = n_steps or limit
            if not is_env:
                plant.max_episode_steps = n_steps or time_limit_of(self.plant)
            name = self.source.name
            source = Source(name, instance=plant) if is_env else Source(name, simulator=plant)
            with Environments(
                [Task(source, supervised=True)],
                spaces_of(self.policy),
                max_episode_steps=n_steps or self.limit,
                extras=extras_for(self.policy),
            ) as envs:
                yield envs
        finally:
            for wrapper, limit in limits.items():
                wrapper._max_episode_steps = limit

    def measure(self) -> tuple[Outcome, Outcome]:
        """The episodes of the policy, and of doing nothing, with no change. Call it first."""
        with self._opened({}, None) as envs:
            self.actor, self.actions = actor_for(self.policy, envs, True), envs.actions
            self.observations = envs.source
            own = envs.episodes(self.actor, self.seeds, record=True)
            zeros = np.zeros((envs.source.size, envs.actions.size))
            idle = LinearActor(envs.actions, None, zeros, envs.actions.zero)
            nothing = envs.episodes(idle, self.seeds)
        self.horizon, self.spread = int(own.lengths.max()), mean_and_std(own.batch.all_obs)[1]
        applied = own.batch.actions.clip(self.actions.low, self.actions.high)
        sizes = mean_and_std(applied)[1]
        self.dither = _DITHER * np.where(sizes > 0, sizes, self.actions.scale)
        return own, nothing

    def run(self, actor: Actor, seeds: Array, n_steps: int | None, **changes: Any) -> Batch | None:
        """None if the numbers overflow."""
        with self._opened(changes, n_steps) as envs, np.errstate(all="ignore"):
            try:
                return envs.episodes(actor, seeds, record=True).batch
            except (NotFinite, OverflowError):
                return None

    def mean_return(self, **changes: Any) -> float:
        batch = self.run(self.actor, self.seeds, None, **changes)
        return -np.inf if batch is None else float(batch.rewards.sum() / len(self.seeds))

    def response(self, **changes: Any) -> Response | None:
        """From two long runs of the same episode, of which one has its first actions disturbed.

        Set points, loads and noise cancel in their difference. Its steps are measured, so that a
        lasting shift, as of a cart that nothing brings back, is no sign of instability. It is None
        where the task cannot tell: actions are not real numbers, or the runs end too soon.
        """
        if not is_real(self.actions.space):
            return None
        n_steps, seed = LONG * self.horizon, self.seeds[:1]
        plain = self.run(self.actor, seed, n_steps, **changes)
        if plain is None:
            return Response(False, True)
        until = max(_DITHERED * len(plain), 1)
        dithered = _Dithered(self.actor, self.actions, self.dither, until)
        other = self.run(dithered, seed, n_steps, **changes)
        if other is None or self.fails_late(plain) or self.fails_late(other):
            return Response(False, True)
        if (n := min(len(plain), len(other))) < max(self.horizon, 12):
            return None
        gaps = (plain.obs[:n] - other.obs[:n]) * reciprocal(self.spread)
        sizes = np.abs(np.diff(gaps, axis=0)).sum(axis=1)
        first, earlier, _, later = (x.mean() for x in np.array_split(sizes, 4))
        # Far from where it began, a plant that runs away at its actuator's limit looks the same in
        # both runs. So does one that has come to rest against a stop, which the return shows.
        reach = [
            np.abs((x - plain.obs[0]) * reciprocal(self.spread)).max()
            for x in np.array_split(plain.obs, 4)
        ]
        if reach[3] > max(3 * reach[1], 100):
            return Response(False, True)
        is_gone = later <= _ROUNDING * first or later < min(earlier, _SMALL * first)
        return Response(is_gone or later < _DECAYED * earlier, not is_gone and later > 2 * earlier)

    def fails_late(self, batch: Batch) -> bool:
        """Whether an episode terminated after the usual ones had ended."""
        return bool(np.any(batch.terminated & (batch.t >= self.horizon)))


@dataclass
class _Dithered(Actor):
    """Adds noise to its first actions, after clipping, so that a saturated one gets some too."""

    actor: Actor
    actions: Actions
    std: Array
    n_steps: float

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act, clock, own_rng = self.actor.start(n_lanes, rng), 0, np.random.default_rng(0)

        def dithered(obs: Array, episodes: Array) -> Array:
            nonlocal clock
            outputs, clock = act(obs, episodes), clock + 1
            if clock > self.n_steps:
                return outputs
            noise = self.std * own_rng.standard_normal(outputs.shape)
            return outputs.clip(self.actions.low, self.actions.high) + noise

        return dithered
