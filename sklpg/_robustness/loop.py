"""A policy in closed loop with variations of one plant."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from .._experience import Batch, Environments, NotFinite, Task
from .._experience.env_lanes import layers
from .._experience.sources import PASS_A_FUNCTION, Source
from .._maths import mean_and_std, reciprocal
from .._policies import Act, Actor, LinearActor
from .._running import actor_for, extras_for, spaces_of, unwrap
from .._spaces import Actions
from .._training.learner import is_real
from .._utils import Array, draw_seeds
from ..simulators._simulator import time_limit_of
from ..wrappers import Perturb
from .linear import PRECISE, Differences, LinearLoop, operating_points

LONG, _N_LONG_RUNS = 10, 3  # episode lengths of a long run, and the number of such runs
# Times the spread of the actions, which may be far below their range.
_DITHERS = 0.03, 0.3, 3.0, 30.0
_AT_REST = 1e-6  # of an action's range, below which its spread is only rounding
_FEWEST_DITHERED = 30  # steps, for which a short run does not wait out its first transient
_HOLD = 8  # steps of a level in the dither
_LENGTHS = 200, 1000  # the fewest and the most steps of a longer run with dither
_FLAWLESS = 1e-9  # the error of a model, below which even a short run has missed no slow mode
_N_OPERATING_POINTS = 40  # episodes, which hold one of the worst tenth with a chance of 98%
_AT_EACH_BOUND = 0.2  # of the steps, in a limit cycle
_DECAYED, _LARGE, _SMALL, _ROUNDING = 0.7, 0.3, 0.01, 1e-4  # see `Loop._response_in`


@dataclass
class Response:
    """What became of a small disturbance."""

    has_died_down: bool
    has_grown: bool


class Loop:
    """Use it in a ``with``. ``changes`` are always the parameters of `Perturb`."""

    def __init__(self, policy: Any, task: Task, seeds: Array, limit: int | None) -> None:
        self.policy, self.seeds, self.source = policy, seeds, task.source
        self.about: Array | None = None  # the action at which the loop settles
        self.dither = _DITHERS[0]  # the size that has shown the loop best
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
        is_env = isinstance(self.plant, gym.Env)
        plant: Any = self.plant if is_env else copy(self.plant)  # whose time limit will be set
        plant = Perturb(plant, about=self.about, **changes) if changes else plant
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

    def measure(self) -> tuple[Batch, Array]:
        """Return the policy's episodes, and the returns of doing nothing. Call it first."""
        with self._opened({}, None) as envs:
            self.actor, self.actions = actor_for(self.policy, envs, True), envs.actions
            self.observations = envs.source
            self.own = own = envs.episodes(self.actor, self.seeds, record=True).batch
            zeros = np.zeros((envs.source.size, envs.actions.size))
            idle = LinearActor(envs.actions, None, zeros, envs.actions.zero)
            nothing = envs.episodes(idle, self.seeds)
        self.horizon, self.spread = int(own.lengths.max()), mean_and_std(own.all_obs)[1]
        applied = self._applied(own.actions)
        sizes = mean_and_std(applied)[1]
        self.action_spread = np.where(
            sizes > _AT_REST * self.actions.scale, sizes, self.actions.scale
        )
        if is_real(self.actions.space):
            is_late = own.t >= own.lengths.repeat(own.lengths) // 2
            self.about = applied[is_late].mean(axis=0).clip(self.actions.low, self.actions.high)
        return own, nothing.returns

    def _applied(self, outputs: Array) -> Array:
        return outputs.clip(self.actions.low, self.actions.high)

    def run(self, actor: Actor, seeds: Array, n_steps: int | None, **changes: Any) -> Batch | None:
        """Return the episodes, or None if the numbers overflow."""
        with self._opened(changes, n_steps) as envs, np.errstate(all="ignore"):
            try:
                return envs.episodes(actor, seeds, record=True).batch
            except (NotFinite, OverflowError):
                return None

    def mean_return(self, **changes: Any) -> float:
        batch = self.run(self.actor, self.seeds, None, **changes)
        return -np.inf if batch is None else float(batch.rewards.sum() / len(self.seeds))

    def linearised(self, rng: np.random.Generator) -> list[LinearLoop]:
        """Return a linear model for each operating point, or none if the loop has no such models.

        It tries the cheapest experiment first. Longer runs show slow modes better, and a larger
        dither rises above a sensor's rounding. Where operating points differ, it looks at more.
        """
        if not is_real(self.actions.space):
            return []
        best = self._operating_points(self.own, self.seeds, None, self.dither, rng)
        if error_of(best) < _FLAWLESS and len(best) == 1:
            return best
        n_steps, seeds = int(np.clip(self.horizon, *_LENGTHS)), self.seeds
        plain = self.own if n_steps == self.horizon else self.run(self.actor, seeds, n_steps)
        for size in _DITHERS[plain is self.own :]:
            found = self._operating_points(plain, seeds, n_steps, size, rng)
            if found and (size == self.dither or error_of(found) < error_of(best) / 2):
                best, self.dither = found, size
            if error_of(best) < PRECISE or (best and size > self.dither):
                break
        if len(best) > 1 and len(seeds) < _N_OPERATING_POINTS:
            seeds = draw_seeds(rng, _N_OPERATING_POINTS - len(seeds))
            plain = self.run(self.actor, seeds, n_steps)
            best += self._operating_points(plain, seeds, n_steps, self.dither, rng)
        return best

    def _operating_points(
        self,
        plain: Batch | None,
        seeds: Array,
        n_steps: int | None,
        size: float,
        rng: np.random.Generator,
    ) -> list[LinearLoop]:
        """Run the ``plain`` episodes again, with a dither once their first transient is over."""
        if plain is None:
            return []
        n, unit = plain.lengths.max(), size * self.action_spread
        begin = max(min(self.horizon // 3, n // 3, n - _FEWEST_DITHERED), 0)
        # Quick changes show the high frequencies, and held levels the low ones.
        quick, slow = rng.uniform(-1, 1, (2, len(seeds), n, self.actions.size))
        dither = unit * (quick + slow[:, np.arange(n) // _HOLD]) * (np.arange(n) >= begin)[:, None]
        if (other := self.run(_Dithered(self.actor, self.actions, dither), seeds, n_steps)) is None:
            return []
        n = min(n, other.lengths.max())
        asked, sent = (x.padded(x.actions)[:, :n] for x in (plain, other))
        low, high, dtype = self.actions.low, self.actions.high, self.actions.space.dtype
        asked, again = self._applied(asked), sent - dither[:, :n]
        margin = 1e-6 * unit  # for the rounding in that subtraction
        is_at_bound = [(x <= low + margin) | (x >= high - margin) for x in (asked, again)]
        n_at_bounds = np.sum(is_at_bound, axis=0)
        n_at_bounds[np.arange(n) >= np.minimum(plain.lengths, other.lengths)[:, None]] = -1
        applied = self._applied(sent).astype(dtype).astype(float) - asked.astype(dtype)
        changes = [(n_at_bounds >= 0) * x / unit for x in (again - asked, applied)]
        return operating_points(Differences(changes[0], changes[1], n_at_bounds, begin, n))

    def long_runs(self, **changes: Any) -> Batch | None:
        return self.run(self.actor, self.seeds[:_N_LONG_RUNS], LONG * self.horizon, **changes)

    def response(self, plain: Batch | None, n_runs: int, **changes: Any) -> Response | None:
        """Repeat some of the `long_runs` with their first actions disturbed, and take the worst.

        It is None where the task cannot tell: actions are not real numbers, or runs end too soon.
        """
        if not is_real(self.actions.space):
            return None
        if plain is None:
            return Response(False, True)
        seeds, n_steps = self.seeds[: min(n_runs, _N_LONG_RUNS)], int(plain.lengths.max())
        noise = np.random.default_rng(0).standard_normal(
            (len(seeds), n_steps // LONG + 1, self.actions.size)
        )
        dithered = _Dithered(self.actor, self.actions, self.dither * self.action_spread / 3 * noise)
        other = self.run(dithered, seeds, LONG * self.horizon, **changes)
        if other is None or self.fails_late(plain) or self.fails_late(other):
            return Response(False, True)
        pairs = [(plain.obs[a], other.obs[b]) for a, b in zip(plain.segments, other.segments)]
        if not (each := [x for pair in pairs if (x := self._response_in(*pair))]):
            return None
        has_died_down = all(x.has_died_down for x in each) and not self._swings_between_bounds(
            plain
        )
        return Response(has_died_down, any(x.has_grown for x in each))

    def _swings_between_bounds(self, runs: Batch) -> bool:
        """Tell whether the runs end in such a limit cycle, in which disturbances die down too."""
        late = runs.actions[runs.t >= runs.t.max() // 2]
        shares = np.mean([late <= self.actions.low, late >= self.actions.high], axis=1)
        return bool(shares.min(axis=0).max() > _AT_EACH_BOUND)

    def _response_in(self, plain: Array, disturbed: Array) -> Response | None:
        """Measure the steps of their difference, in which set points, loads and noise cancel.

        So a lasting shift, as of a cart that nothing brings back, is no sign of instability.
        """
        if (n := min(len(plain), len(disturbed))) < max(self.horizon, 12):
            return None
        gaps = (plain[:n] - disturbed[:n]) * reciprocal(self.spread)
        sizes = np.abs(np.diff(gaps, axis=0)).sum(axis=1)
        first, earlier, _, later = (x.mean() for x in np.array_split(sizes, 4))
        # Far from where it began, a plant that runs away at its actuator's limit looks the same in
        # both runs. So does one that has come to rest against a stop, which the return shows.
        distances = np.abs((plain - plain[0]) * reciprocal(self.spread))
        reach = [x.max() for x in np.array_split(distances, 4)]
        if reach[3] > max(3 * reach[1], 100):
            return Response(False, True)
        is_gone = later <= _ROUNDING * first or later < min(earlier, _SMALL * first)
        has_grown = later > max(2 * earlier, _LARGE * first)  # which rounding alone stays below
        return Response(is_gone or later < _DECAYED * earlier, has_grown)

    def fails_late(self, batch: Batch) -> bool:
        """Tell whether an episode terminated after the usual ones had ended."""
        return bool(np.any(batch.terminated & (batch.t >= self.horizon)))


def error_of(loops: list[LinearLoop]) -> float:
    """Return the typical error of some linear models, which is infinite if there are none."""
    return float(np.median([x.error for x in loops])) if loops else np.inf


@dataclass
class _Dithered(Actor):
    """Adds a signal to the actions, after clipping, so that a saturated one gets some too."""

    actor: Actor
    actions: Actions
    dither: Array  # by episode, step and action. After its last step, nothing is added.

    def part(self, episodes: Array) -> Actor:
        return replace(self, dither=self.dither[episodes])

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act, steps = self.actor.start(n_lanes, rng), iter(self.dither.swapaxes(0, 1))
        low, high = self.actions.low, self.actions.high

        def dithered(obs: Array, episodes: Array) -> Array:
            outputs = act(obs, episodes)
            if (step := next(steps, None)) is None:
                return outputs
            return np.minimum(np.maximum(outputs, low), high) + step[episodes]

        return dithered
