"""Whether policies stay bounded on the model, long after an episode would have ended."""

from typing import Any

import numpy as np

from .._experience import Batch
from .._judge import Candidate
from .._judge.judge import LONG_RUN
from .._models.endings import ends_by_failing
from .._models.model import N_EPISODES
from .._models.narx import N_MEMBERS
from .._models.runaways import without_runaways
from .._models.steps import Steps
from .._predictor import policy_of
from .._utils import Array
from .campaign import Campaign

_MOST_STEPS = 5000  # of a long run
_WORSE = 3  # times the cost of the first episode's length, in the last
_GROWTH = 2  # of a mode during a long run, beyond which it is no integrator with a small error
_BY_ITSELF = 0.99  # the correlation of a signal's changes with its size, in exponential growth


def mark_divergence(campaign: Campaign, candidates: list[Candidate]) -> None:
    """Set ``diverges`` of each, by one long run and by the poles of its closed loop.

    Most of the members must agree, unless each stands for a corner of a range of plants. It stays
    open for a policy that mostly ends within an episode's length, since that shows nothing.
    """
    model, horizon = campaign.latest_model.left_to_settle(), campaign.horizon
    n_steps = min(LONG_RUN * horizon, _MOST_STEPS)
    if not candidates or n_steps < 2 * horizon or model.learned.dynamics.pays is None:
        return
    log = without_runaways(campaign.record.log_for_models())
    most = 0.5 if model.learned.dynamics.moves.nominal is None else 0.5 / N_MEMBERS
    # On other models a good policy may keep moving, as a gait does, and choices have no slope.
    has_poles = model.structure and not (log.actions.groups or model.structure.angles.size)
    policies = [policy_of(x.policy) for x in candidates]
    for candidate, policy, run in zip(candidates, policies, model.episodes(policies, n_steps)):
        if np.mean(run.lengths <= horizon) > 0.5:
            continue
        is_bad = _costs_more(run, horizon, n_steps, log.batch)
        is_bad |= (run.lengths < n_steps) & ends_by_failing(log.batch)
        candidate.diverges = bool(is_bad.mean() > most)
        if has_poles and not candidate.diverges:
            radii = np.abs(model.poles(policy, run.shortened(np.minimum(run.lengths, horizon))))
            is_unstable = radii.max(axis=1) > _GROWTH ** (1 / (LONG_RUN * horizon))
            candidate.diverges = bool(is_unstable.sum() > most * N_EPISODES)


def _costs_more(runs: Batch, horizon: int, n_steps: int, logged: Batch) -> Array:
    costs = (logged.rewards.max() - runs.rewards).clip(0)
    usual = runs.totals(costs * (runs.t < horizon)).mean() + 1e-9 * np.ptp(logged.rewards)
    return runs.totals(costs * (runs.t >= n_steps - horizon)) > _WORSE * usual


def growing_by_themselves(campaign: Campaign) -> list[Any]:
    """Name the signals that the model does not simulate, and that grow exponentially in the log.

    No long run can show that, since such a signal is replayed or left out.
    """
    log, model = campaign.record.log_for_models(), campaign.latest_model
    if not (model and (structure := model.structure)):
        return []
    batch, d = log.transitions, log.observations.size
    steps = Steps.of(batch, batch.actions, d, np.arange(len(batch)))
    # Each episode has its own means, or ramps of different slopes would pass for growth.
    both = np.hstack([steps.states, steps.obs - steps.states])
    means = np.add.reduceat(both, batch.starts) / batch.lengths[:, None]
    sizes, changes = np.hsplit(both - means.repeat(batch.lengths, axis=0), 2)
    most = np.linalg.norm(sizes, axis=0) * np.linalg.norm(changes, axis=0)
    grows = ~structure.simulated & (np.sum(sizes * changes, axis=0) > _BY_ITSELF * most)
    grows &= np.ptp(changes, axis=0) > 1e-6 * np.ptp(sizes, axis=0)  # which rounding is below
    return [name for name, is_growing in zip(log.observations.labels(), grows) if is_growing]
