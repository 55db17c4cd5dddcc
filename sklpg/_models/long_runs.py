"""A plant that never stops is logged as one long run, or as that run cut into episodes."""

from dataclasses import replace

import numpy as np

from .._experience import Log

LONG = 250  # steps, beyond which a single run is taken for a plant in service
# Its disturbances repeat after this many steps. So they add up to a lasting load, as such a plant
# will meet sooner or later, and a controller learns to remove that.
STRETCH = LONG // 5


def rejoined(log: Log) -> Log:
    """As one episode, if each goes on where the one before has stopped."""
    batch = log.batch
    if len(batch.starts) == 1 or batch.terminated.any() or log.observations.fixed_std.all():
        return log
    if log.has_final_obs:
        goes_on = np.allclose(batch.final_obs[:-1], batch.obs[batch.starts[1:]], rtol=1e-6, atol=0)
    else:
        changes, is_cut = np.abs(np.diff(batch.obs, axis=0)), batch.ends[:-1]
        goes_on = not is_cut.all() and _are_alike(changes[is_cut], changes[~is_cut])
    if not goes_on:
        return log
    t = np.arange(len(batch))
    return replace(log, batch=replace(batch, t=t, ends=t == t[-1], final_obs=batch.final_obs[-1:]))


def _are_alike(across: np.ndarray, within: np.ndarray) -> bool:
    """Whether the changes from one episode to the next are no larger than those of a step."""
    usual = np.quantile(within, 0.9, axis=0)
    return bool(np.all(np.median(across, axis=0) <= usual) and np.all(across <= 2 * within.max(0)))


def is_one_long_run(log: Log) -> bool:
    return len(log.batch.starts) == 1 and len(log.batch) > LONG


def has_long_runs(log: Log) -> bool:
    """Tell whether most steps are in long runs, such as those between the gaps of a historian."""
    lengths = log.batch.lengths
    return bool(2 * lengths[lengths > LONG].sum() > lengths.sum())
