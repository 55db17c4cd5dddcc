"""Trying policies out on a model, and holding that against their real episodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from .._experience import Batch, Environments, Extras, resolve
from .._policies import Act, Actor
from .._utils import Array
from .practice import Variant
from .real import Campaign, Trial
from .simulator import LearnedSimulator, learned_of

_N_EPISODES = 32  # for each estimate of a return
_N_REAL = 8  # of a policy's latest real episodes, which are replayed


class Verdict(NamedTuple):
    """The first three are each a mean return and a mean cost."""

    expected: Array  # on the model, without noise
    real: Array
    replayed: Array  # on the model, from the same starts and with the same noise as ``real``
    luck: float  # the deviation that the model gives the real return
    doubt: float  # the standard error of the expected return
    actions: Array  # on the model, without noise

    @property
    def value(self) -> Array:
        """What is expected, corrected by what really happened.

        A few real episodes alone would mostly measure the luck of their starts.
        """
        gap = self.real - self.replayed
        gap[0] -= np.clip(gap[0], -2 * self.luck, 2 * self.luck)
        value = self.expected + gap
        value[0] = min(value[0], max(self.expected[0], self.real[0]))  # the model may diverge
        return value


def rehearse(
    model: LearnedSimulator, campaign: Campaign, trials: list[Trial], horizon: int, extras: Extras
) -> list[Verdict]:
    """All the trials run in one batch, and meet the same episodes at every call."""
    learned, places = learned_of(model), np.arange(_N_EPISODES)
    starts = model.initial(ndtri((places[:, None] + 0.5) / _N_EPISODES))
    real = [campaign.latest(trial, _N_REAL) for trial in trials]
    runs = [(trial.actor(), starts) for trial in trials]
    for trial, batch in zip(trials, real):
        if batch is not None:
            states = starts.copy()  # which have the constants of many episodes
            obs = batch.obs[batch.starts[places % len(batch.starts)]]
            states[:, : learned.terms.size] = learned.terms.first(obs)
            runs.append((trial.actor(noisy=True), states))
    actors, beginnings = zip(*runs)
    task = Variant(model, lambda noise: np.vstack(beginnings), model.step, horizon)
    with Environments(resolve(task), extras=extras, n_envs=_N_EPISODES * len(runs)) as envs:
        played = envs.episodes(_SideBySide(actors), np.tile(places, len(runs)), record=True).batch
    parts = (played.select(places + i * _N_EPISODES) for i in range(len(runs)))
    plain = [next(parts) for _ in trials]
    return [
        _verdict(own, batch, batch and next(parts), horizon, len(campaign.whole))
        for own, batch in zip(plain, real)
    ]


def _verdict(plain: Batch, real: Any, replayed: Any, horizon: int, n_starts: int) -> Verdict:
    totals = _totals(plain)
    expected, doubt = totals.mean(axis=0), totals[:, 0].std() / min(n_starts, _N_EPISODES) ** 0.5
    if real is None:
        return Verdict(expected, expected, expected, 0.0, doubt, plain.actions)
    # An episode that was cut short is replayed as far as it went.
    n, lengths = len(real.starts), np.where(real.terminated[real.ends], horizon, real.lengths)
    guesses = _totals(
        replayed, replayed.t < np.repeat(np.resize(lengths, _N_EPISODES), replayed.lengths)
    )
    means = np.mean([guesses[i::n].mean(axis=0) for i in range(n)], axis=0)
    luck = np.mean([guesses[i::n, 0].var() / n for i in range(n)]) ** 0.5
    return Verdict(expected, _totals(real).mean(axis=0), means, float(luck), doubt, plain.actions)


def _totals(batch: Batch, counted: Any = True) -> Array:
    costs = 0 * batch.rewards if batch.costs is None else batch.costs
    return np.column_stack([batch.totals(x * counted) for x in (batch.rewards, costs)])


@dataclass
class _SideBySide(Actor):
    """Each of the actors runs ``_N_EPISODES``."""

    actors: tuple[Actor, ...]

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        acts = [actor.start(_N_EPISODES, rng) for actor in self.actors]
        firsts, running, parts = _N_EPISODES * np.arange(len(acts) + 1), None, list[Any]()

        def act(obs: Array, episodes: Array) -> Array:
            nonlocal running, parts
            if episodes is not running:
                running, cuts = episodes, episodes.searchsorted(firsts).tolist()
                spans = zip(acts, map(slice, cuts, cuts[1:]), firsts)
                parts = [(f, x, episodes[x] - first) for f, x, first in spans if x.start < x.stop]
            return np.concatenate([f(obs[rows], own) for f, rows, own in parts])

        return act
