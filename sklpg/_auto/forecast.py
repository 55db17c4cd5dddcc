"""What a model expects of policies, held against their real episodes."""

from typing import Any

import numpy as np

from .._experience import Batch, Results
from .._judge import Candidate, Forecast
from .._models.model import N_EPISODES, Model, totals
from .._predictor import policy_of

_N_REPLAYED = 8  # of a policy's latest real episodes


def forecast(
    model: Model, candidates: list[Candidate], horizon: int, ceiling: float, scale: float
) -> None:
    """Set each one's ``forecast``. All run in one batch, and meet the same episodes.

    Each also runs from the starts of its real episodes. A few of those alone would mostly measure
    the luck of their starts, but beside the model's they show what it gets wrong. A model that
    replays those very episodes has their starts already. A real episode is ``scale`` times as long.
    """
    have_run = [x for x in candidates if len(x.results) and not model.is_a_replay]
    policies = [policy_of(x.policy) for x in candidates + have_run]
    starts = [model.starts] * len(candidates)
    starts += [model.starting_at(x.results.starts[-_N_REPLAYED:]) for x in have_run]
    runs = model.episodes(policies, horizon, starts)
    for candidate, run in zip(candidates, runs):
        mean, cost = (scale * totals(run).mean(axis=0)).tolist()
        gaps = ceiling - scale * run.totals(run.rewards)
        spread = float(gaps.std() / gaps.mean()) if gaps.mean() > 0 else np.nan
        candidate.forecast = Forecast(mean, cost, 0.0, np.inf, scale * run.lengths.mean(), spread)
        if model.is_a_replay and len(candidate.results):
            _correct_replay(candidate, run, horizon)
    for candidate, run in zip(have_run, runs[len(candidates) :]):
        _correct(candidate.forecast, candidate.results[-_N_REPLAYED:], run, horizon)


def _correct_replay(candidate: Any, runs: Batch, horizon: int) -> None:
    """It gets a policy's own episodes wrong if its reward is off, or the law at a limit."""
    expected, real, gaps = candidate.forecast, candidate.episodes, []
    returns, firsts = runs.totals(runs.rewards), runs.obs[runs.starts]
    for start, own in zip(
        real.starts[real.lengths <= horizon], real.returns[real.lengths <= horizon]
    ):
        if len(guesses := returns[(firsts == start).all(axis=1)]):
            gaps.append(own - np.clip(own, guesses.min(), guesses.max()))
    expected.mean += float(np.mean(gaps or 0.0))
    expected.cost = float(candidate.results.costs.mean())


def _correct(expected: Any, real: Results, replayed: Batch, horizon: int) -> None:
    # An episode that was cut short is replayed as far as it went.
    n, lengths = len(real), np.where(real.whole, horizon, real.lengths)
    guesses = totals(replayed, replayed.t < np.resize(lengths, N_EPISODES).repeat(replayed.lengths))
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
