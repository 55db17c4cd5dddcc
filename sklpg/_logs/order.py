"""Which rows make an episode, in which order, and where some are missing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._utils import Array
from . import keys
from .columns import Column
from .headers import plain

_NEAR = 0.1  # how far a regular difference may be from the stride, as a share of it
_GAP = 1.75  # in strides: a lost row makes about 2, and a late one less


@dataclass
class Order:
    """``rows`` by episode and step. The other arrays say something of each, in that order."""

    rows: Array
    last: Array  # it is the last of its episode
    gap: Array  # rows are missing after it
    period: tuple[float, str] | None = None  # see `Log`


def arrange(
    episode: Sequence[Column], step: Column | None, terminated: Array, truncated: Array
) -> Order:
    done, n = terminated | truncated, len(terminated)
    time = keys.times(step) if step else np.arange(n)
    ranks = [keys.labels(column) for column in episode]
    if not ranks:  # the flags end episodes, in the order of the steps unless those start again
        rows = np.argsort(time, kind="stable")
        rows = rows if np.diff(time[rows]).all() else np.arange(n)
        ranks = [np.empty(n, int)]
        ranks[0][rows] = np.cumsum(done[rows]) - done[rows]
    rows = np.lexsort((time, *ranks[::-1]))
    inner = np.all([np.diff(rank[rows]) == 0 for rank in ranks], axis=0)
    differences, gap = np.diff(time[rows]).astype(float), np.zeros(n, bool)
    if step:
        later = step.take(rows[1:])
        advice = "Drop one of the rows, or tell the episodes apart with episode=."
        later.refuse(inner & (differences == 0), f"the episode has this step twice. {advice}")
        gap[:-1][inner] = _gaps(differences[inner], np.cumsum(~inner)[inner])
    period = _period(np.diff(time[rows])[inner], step) if step and inner.any() else None
    return Order(rows, np.append(~inner, True), gap, period)


def _period(differences: Array, step: Column) -> tuple[float, str]:
    if differences.dtype.kind == "m":
        return float(np.median(differences.astype("m8[ns]").astype(float))) / 1e9, "seconds"
    return float(np.median(differences.astype(float))), f"in the column {plain(step.title)!r}"


def lengths_of(ends: Array) -> Array:
    return np.diff(np.flatnonzero(ends), prepend=-1)


def _gaps(differences: Array, episode: Array) -> Array:
    """Which differences skip steps. Irregular time stamps skip none."""
    if not len(differences):
        return differences

    def near(stride: Array) -> Array:
        return abs(differences - stride) <= _NEAR * stride

    # The stride is the median, of the whole log unless an episode clearly has a rate of its own.
    counts = lengths_of(np.append(np.diff(episode) != 0, True))
    starts = np.cumsum(counts) - counts
    medians = differences[np.lexsort((differences, episode))][starts + (counts - 1) // 2]
    agree = np.add.reduceat(near(np.repeat(medians, counts)), starts, dtype=int)
    common = np.quantile(differences, 0.5, method="lower")
    stride = np.repeat(np.where((agree > 2) & (2 * agree > counts), medians, common), counts)
    strides, share = differences / stride, near(stride).mean()
    on_a_grid = np.allclose(strides, strides.round())  # settles a tie, as in steps 0, 2, 3
    regular = share > 0.5 or (share == 0.5 and on_a_grid)
    return regular & (strides > _GAP)
