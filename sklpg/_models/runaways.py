"""An unstable plant with no stops grows without limit, and those steps would swamp all others."""

from dataclasses import replace
from typing import cast

import numpy as np
from gymnasium.spaces import Box, flatten_space

from .._experience import Log
from .._utils import Array

_GROWTH = 4  # from each third of an episode to the next. A cubic ramp grows by less.
_NO_BOUND = 1e4  # a component whose space is narrower than this cannot run away
_N_EARLY = 5  # steps, whose sizes are taken for the usual ones
_FARTHEST = 30  # times those


def without_runaways(log: Log) -> Log:
    """Cut each episode that grows exponentially, where it leaves the usual sizes far behind."""
    batch, lengths = log.batch, steps_before_runaways(log)
    return replace(log, batch=batch.shortened(lengths)) if any(lengths < batch.lengths) else log


def steps_before_runaways(log: Log) -> Array:
    """Return how many steps of each episode come before any runaway."""
    batch, space = log.batch, cast(Box, flatten_space(log.observations.space))
    has_stops = np.maximum(-space.low, space.high) < _NO_BOUND
    sizes = np.abs(batch.obs - np.median(batch.obs[batch.starts], axis=0)) * ~has_stops
    usual = np.median([sizes[rows][:_N_EARLY].max(axis=0) for rows in batch.segments], axis=0)
    return np.array([_steps_kept(sizes[rows], usual) for rows in batch.segments])


def steps_before_runs_grow(obs: Array) -> int:
    """Return the steps before the median run runs away. The axes are time, runs and components."""
    sizes = np.median(np.abs(obs - np.median(obs[0], axis=0)), axis=1)
    return _steps_kept(sizes, sizes[:_N_EARLY].max(axis=0))


def _steps_kept(sizes: Array, usual: Array) -> int:
    if len(sizes) < 3 * _N_EARLY:
        return len(sizes)
    first, second, third = (x.max(axis=0) for x in np.array_split(sizes, 3))
    grows = (second > _GROWTH * first) & (third > _GROWTH * second) & (usual > 0)
    is_far = (sizes > _FARTHEST * usual)[:, grows].any(axis=1)
    return max(int(is_far.argmax()), _N_EARLY) if is_far.any() else len(sizes)
