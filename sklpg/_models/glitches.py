"""A sensor's rare false readings. One of them would swamp a model, a whitening and a return.

A glitch is a jump far beyond a sensor's other changes, which is undone at once, which nothing else
explains, and which does not keep recurring.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._experience import Batch, Log
from .._utils import Array

_MOST = 8  # glitches of one sensor. More are taken for the plant's own pulses.
_LONGEST = 3  # readings in a row
_FAR = 10  # times a sensor's other changes, which even noise with heavy tails seldom reaches
_CLEARLY = 4  # times the distance that a jump leaves behind, or that of the sensor's real jumps
_ABSURD = 100  # times a sensor's size, for a jump that a flag or a crash could otherwise explain
_FEWEST_CHANGES = 20  # from which to tell what is usual
_CODES = 999, 9999, 99999, 999999  # that loggers write for a missing value, however often
_AFTERMATH = 20  # steps, in which a controller's reaction to a glitch shows
_MOST_NAMED = 3  # in a message


class Glitch(NamedTuple):
    """Step ``t`` begins with this reading. After an episode's last step, ``t`` is its length."""

    episode: int
    t: int
    component: int
    reading: float
    guess: float  # of the true value, from the readings around it


def find_glitches(log: Log) -> list[Glitch]:
    """In the order of their steps."""
    batch, stops = log.batch, log.batch.starts + log.batch.lengths
    readings, counts = batch.obs, batch.lengths + log.has_final_obs
    if log.has_final_obs:
        readings = np.insert(readings, stops, batch.final_obs, axis=0)
    if counts.sum() - len(counts) < _FEWEST_CHANGES:
        return []
    firsts, sensors = np.cumsum(counts) - counts, np.ascontiguousarray(readings.T)
    jumps = _jumps(sensors, firsts)
    suspects = np.flatnonzero(jumps.any(axis=1) & (log.observations.fixed_std == 0))
    if not len(suspects):
        return []
    episodes, has_ended = np.arange(len(counts)).repeat(counts), batch.terminated[batch.ends]
    spikes = {c: _spikes(sensors[c], jumps[c], episodes, has_ended) for c in suspects}
    for c, spans in spikes.items():
        for begin, end in spans:
            jumps[c, begin : end + 1] = False
    # What comes with a lasting jump, or follows one of the actions, has really happened.
    moved = _jumps(np.ascontiguousarray(batch.actions.T), batch.starts).max(axis=0)
    is_explained = jumps.max(axis=0)
    is_explained[1:] |= (np.insert(moved, stops, False) if log.has_final_obs else moved)[:-1]
    is_explained[firsts] = False
    found = []
    for c, spans in spikes.items():
        x, hit = sensors[c], {episodes[begin] for begin, _ in spans}
        recurs = len(hit) > max(len(counts) / 2, 2)
        lasting = np.abs(np.diff(x))[jumps[c, 1:]].max(initial=0)
        for begin, end in spans:
            episode = int(episodes[begin])
            around = [i for i in (begin - 1, end) if 0 <= i < len(x) and episodes[i] == episode]
            guesses = np.interp(rows := np.arange(begin, end), around, x[around])
            is_real = recurs or is_explained[begin]
            is_real |= abs(x[begin] - guesses[0]) < _CLEARLY * lasting
            if not is_real or abs(x[begin]) in _CODES:
                steps = (rows - firsts[episode]).tolist()
                found += [Glitch(episode, t, int(c), *y) for t, *y in zip(steps, x[rows], guesses)]
    return sorted(found)


def _jumps(series: Array, firsts: Array) -> Array:
    """For each row, the places that it reaches by a change far beyond all but a few others."""
    changes = usual = np.abs(np.diff(series, prepend=0))
    changes[:, firsts] = 0
    if max(series.max(), -series.min()) >= min(_CODES):
        is_code = np.isin(np.abs(series), _CODES)
        usual = changes * ~(is_code | np.roll(is_code, 1, axis=1))
    rank = -1 - min(2 * _MOST, (series.shape[1] - len(firsts)) // 4)
    return changes > _FAR * np.partition(usual, rank)[:, [rank]]


def _spikes(x: Array, jumps: Array, episodes: Array, has_ended: Array) -> list[tuple[int, int]]:
    """The first row of each excursion that is undone at once, and the row after it."""

    def is_within(row: int, other: int) -> bool:
        return 0 <= row < len(x) and episodes[row] == episodes[other]

    calm = x[~(jumps | np.roll(jumps, -1))]
    if not len(calm):
        return []
    absurd = _ABSURD * max(np.abs(calm).max(), 1)
    # A signal that rests between its jumps, such as a flag or a set point, has no usual change.
    rests = np.count_nonzero(np.diff(x)[~jumps[1:] & (np.diff(episodes) == 0)]) == 0
    spans, done = list[tuple[int, int]](), 0
    for row in np.flatnonzero(jumps).tolist():
        size = abs(x[row] - x[row - 1])
        if row <= done or (rests and size < absurd):
            continue
        ends = [i for i in range(row + 1, row + 1 + _LONGEST) if is_within(i, row)]
        back = [i for i in ends if _CLEARLY * abs(x[i] - x[row - 1]) < size]
        # At an episode's edge no reading says where the sensor was, so it must be out of range.
        is_out = np.maximum(x[row - 1 : row + 1] - calm.max(), calm.min() - x[row - 1 : row + 1])
        is_out = is_out > np.ptp(calm)
        if not is_within(row - 2, row) and is_out[0] and not is_out[1]:
            begin, end = row - 1, row
            is_spike = is_within(row + 1, row) and size > _FAR * abs(x[row + 1] - x[row])
        elif back:
            # A real kick fades step by step, whereas a sensor comes back in one.
            begin, end = row, back[0]
            is_spike = _CLEARLY * np.ptp(x[begin:end]) < size
        else:
            begin, end = row, row + 1
            is_spike = not ends and is_out[1] and size > _FAR * abs(x[row - 1] - x[row - 2])
            is_spike &= size > absurd or not has_ended[episodes[row]]
        if is_spike:
            spans.append((begin, done := end))
    return spans


def mended(log: Log, glitches: list[Glitch] | None = None) -> Log:
    """With guesses for the glitches, and for rewards and costs that were computed from them."""
    if not (glitches := find_glitches(log) if glitches is None else glitches):
        return log
    batch = log.batch
    obs, final_obs, is_touched = (
        batch.obs.copy(),
        batch.final_obs.copy(),
        np.zeros(len(batch), bool),
    )
    for episode, t, c, reading, guess in glitches:
        first, length = batch.starts[episode], batch.lengths[episode]
        if t < length:
            obs[first + t, c] = guess
        if final_obs[episode, c] == reading:
            final_obs[episode, c] = guess
        is_touched[first + max(t - 1, 0) : first + min(t + 1, length)] = True
    rewards = _in_line(batch.rewards, is_touched, batch)
    costs = None if batch.costs is None else _in_line(batch.costs, is_touched, batch)
    batch = replace(batch, obs=obs, final_obs=final_obs, rewards=rewards, costs=costs)
    return replace(log, batch=batch)


def _in_line(paid: Array, is_touched: Array, batch: Batch) -> Array:
    """Those that are touched give way to a guess, if they stand out from the steps around them."""
    paid, episodes = paid.copy(), batch.starts.searchsorted(np.flatnonzero(is_touched), "right") - 1
    for row, episode in zip(np.flatnonzero(is_touched), episodes):
        first, stop = batch.starts[episode], batch.starts[episode] + batch.lengths[episode]
        near = np.arange(max(row - _AFTERMATH, first), min(row + _AFTERMATH, stop))
        if len(near := near[~is_touched[near]]) > 1:
            guess = np.interp(row, near, paid[near])
            if abs(paid[row] - guess) > 2 * np.abs(np.diff(paid[near])).max():
                paid[row] = guess
    return paid


def fair_lengths(batch: Batch, glitches: list[Glitch]) -> Array:
    """The steps of each mended episode that say how good its policy is.

    They stop before a glitch if the controller, in reacting to it, has thrown the plant far off.
    """
    lengths, is_after = batch.lengths.copy(), np.zeros(len(batch), bool)
    aftermaths = [
        batch.starts[x.episode]
        + np.arange(max(x.t - 1, 0), min(x.t + _AFTERMATH, lengths[x.episode]))
        for x in glitches
    ]
    for rows in aftermaths:
        is_after[rows] = True
    if len(usual := batch.rewards[~is_after]):
        worst = usual.min() - _CLEARLY * np.ptp(usual)
        for x, rows in zip(glitches, aftermaths):
            if batch.rewards[rows].min(initial=np.inf) < worst:
                lengths[x.episode] = np.clip(x.t - 1, 1, lengths[x.episode])
    return lengths


def describe(glitches: list[Glitch], log: Log) -> str:
    """A message for the user."""
    names = log.observations.names
    if names is None or len(names) != log.observations.size:
        names = [f"component {c}" for c in range(log.observations.size)]
    named = [
        f"{x.reading:.6g} for {names[x.component]} at step {x.t} of episode {x.episode}"
        for x in glitches[:_MOST_NAMED]
    ]
    more = [f"and {len(glitches) - len(named)} more"] * (len(glitches) > len(named))
    return (
        f"Some readings look like faults of a sensor: {', '.join(named + more)} "
        "(counting from 0). They were replaced from the steps around them, and so were the rewards "
        "that depend on them. Check the sensor, and filter such readings before they reach the "
        "controller."
    )
