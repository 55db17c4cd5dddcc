"""What a model expects of policies, held against their real episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from .._experience import Batch, Budget, Environments, Extras, Results, resolve
from .._judge import Candidate, Forecast
from .._models.compiled import can_play, play
from .._models.practice import Variant
from .._models.simulator import LearnedSimulator, learned_of
from .._policies import Act, Actor, ChainedActor, LinearPolicy
from .._predictor import policy_of
from .._utils import Array

_N_EPISODES = 32  # on the model, for each estimate
_N_REPLAYED = 8  # of a policy's latest real episodes


def actor_of(candidate: Candidate) -> Actor:
    """It brings its own memory, so that policies with different ones can share a task."""
    policy = policy_of(candidate.policy)
    return ChainedActor(policy.actor(), None, policy.terms)


def forecast(
    model: LearnedSimulator,
    candidates: list[Candidate],
    horizon: int,
    extras: Extras,
    deadline: float,
) -> None:
    """Set each one's ``forecast``. All run in one batch, and meet the same episodes.

    Each also runs from the starts of its real episodes. A few of those alone would mostly measure
    the luck of their starts, but beside the model's they show what it gets wrong.
    """
    terms, lanes, starts = learned_of(model).terms, np.arange(_N_EPISODES), spread_starts(model)
    real = [x.results[-_N_REPLAYED:] for x in candidates]
    runs = [(x, starts) for x in candidates]
    for candidate, results in zip(candidates, real):
        if len(results):
            states = starts.copy()  # which have the constants of many episodes
            states[:, : terms.size] = terms.first(results.starts[lanes % len(results)])
            runs.append((candidate, states))
    parts = iter(side_by_side(model, runs, horizon, extras, deadline))
    expected = [next(parts) for _ in candidates]
    for candidate, run, results in zip(candidates, expected, real):
        mean, cost = totals(run).mean(axis=0)
        late = run.rewards[run.t >= 3 * horizon // 4]
        settled = horizon * late.mean() if run.lengths.min() == horizon else np.nan
        candidate.forecast = Forecast(float(mean), float(cost), 0.0, float(settled))
        candidate.forecast.length = float(run.lengths.mean())
        if len(results):
            _correct(candidate.forecast, results, next(parts), horizon)


def spread_starts(model: LearnedSimulator) -> Array:
    """The same starts at every call, spread evenly over those of the model."""
    return model.initial(ndtri((np.arange(_N_EPISODES)[:, None] + 0.5) / _N_EPISODES))


def side_by_side(
    model: LearnedSimulator,
    runs: list[tuple[Candidate, Array]],
    horizon: int,
    extras: Extras,
    deadline: float,
) -> list[Batch]:
    """The episodes of each candidate from its own starts. All meet the same noise."""
    learned = learned_of(model)
    policies = [x for each, _ in runs if (x := LinearPolicy.of(policy_of(each.policy)))]
    if can_play(learned) and len(policies) == len(runs) and not (model.reward or model.terminated):
        Budget(deadline=deadline).check_time()
        return [play(learned, x, starts, horizon) for x, (_, starts) in zip(policies, runs)]
    (candidates, beginnings), lanes = zip(*runs), np.arange(_N_EPISODES)
    task = Variant(model, lambda noise: np.vstack(beginnings), model.step, horizon)
    with Environments(resolve(task), extras=extras, n_envs=_N_EPISODES * len(runs)) as envs:
        envs.budget.deadline, actor = deadline, _SideBySide(tuple(map(actor_of, candidates)))
        played = envs.episodes(actor, np.tile(lanes, len(runs)), record=True).batch
    return [played.select(lanes + i * _N_EPISODES) for i in range(len(runs))]


def _correct(expected: Forecast, real: Results, replayed: Batch, horizon: int) -> None:
    # An episode that was cut short is replayed as far as it went.
    n, lengths = len(real), np.where(real.whole, horizon, real.lengths)
    guesses = totals(
        replayed, replayed.t < np.resize(lengths, _N_EPISODES).repeat(replayed.lengths)
    )
    guessed_return, guessed_cost = np.mean([guesses[i::n].mean(axis=0) for i in range(n)], axis=0)
    luck = np.mean([guesses[i::n, 0].var() / n for i in range(n)]) ** 0.5
    gap = real.returns.mean() - guessed_return
    corrected = expected.mean + gap - np.clip(gap, -2 * luck, 2 * luck)
    # Where the model diverges from a real start, the gap is no gain.
    expected.mean = float(min(corrected, max(expected.mean, real.returns.mean())))
    # Where the model overrates a cost, its other guesses shrink alike: none comes out below 0.
    cost = real.costs.mean()
    share = cost / guessed_cost if guessed_cost > cost >= 0 else 1.0
    expected.cost = float(cost + share * (expected.cost - guessed_cost))
    expected.error = float(gap)


def totals(batch: Batch, counted: Any = True) -> Array:
    """The return and the cost of each episode."""
    costs = 0 * batch.rewards if batch.costs is None else np.nan_to_num(batch.costs)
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
