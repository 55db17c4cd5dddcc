"""A turn on a compiled model: design a controller, and learn more by running it."""

from typing import Any

import numpy as np

from .._judge import Candidate
from .._models.compiled import Objective
from .._models.runaways import without_runaways
from .._models.simulator import learned_of
from .._policies import LinearPolicy, Memory
from .._policies.memory import as_memory
from .._predictor import policy_of
from .._tune import T
from .._utils import Array, seeded_clone
from ..features import RotatingFeatures
from .campaign import Campaign
from .designs import Designer
from .experiments import excite
from .forecast import actor_of, side_by_side, spread_starts
from .paths import with_weights
from .real_task import RealTask
from .recipes import candidate_of, held

_LONGEST_WAIT = 0.4


def designed(
    campaign: Campaign, origin: str, effort: float, caution: float, is_last: bool
) -> Candidate:
    """Return the best linear controller on the latest model, with its forecast."""
    record, learned = campaign.record, learned_of(campaign.model())
    batch, entry = without_runaways(record.log_for_models()).batch, record.entry(origin)
    usual = batch.rewards[~batch.terminated | batch.terminated.all()]
    loss = usual.max() - np.quantile(usual, 0.05)
    objective = Objective(
        T("limit", 1.0) * loss,
        T("beyond", 1.0) * loss,
        T("gain", 0.1) * (1 + T("gainp", 2) * bool(len(learned.dynamics.moves.products))),
    )
    applied = np.clip(batch.actions, record.log.actions.low, record.log.actions.high)
    spread = np.maximum(applied.std(axis=0), 1e-6 * record.log.actions.scale)
    n_steps = min(campaign.horizon, int(T("H", 200) * effort))
    designer = Designer(learned, objective, n_steps, spread, effort, record.rng, campaign.budget)
    known = [x.policy for x in record.contenders if x.start != "nothing"] + [entry.design]
    earlier = [x for each in filter(None, known) if (x := LinearPolicy.of(policy_of(each)))]
    if campaign.chooses_memory:
        policy = designer.with_chosen_memory(earlier)
    else:
        policy = designer.design(as_memory(campaign.recipe.memory) or Memory(), earlier).policy
    candidate = _candidate(campaign, policy, origin)
    entry.design = candidate.policy
    campaign.forecast([candidate])
    return candidate


def _candidate(campaign: Campaign, policy: LinearPolicy, origin: str) -> Candidate:
    estimator = seeded_clone(campaign.recipe, campaign.record.rng)
    if campaign.chooses_memory and policy.terms.size > policy.terms.source.size:
        estimator.set_params(memory=policy.terms.memory)
    if not policy.turning:
        return candidate_of(
            held(estimator.set_params(initial_policy=policy.weights), campaign), origin
        )
    estimator.set_params(features=RotatingFeatures(*policy.turning), initial_policy=None)
    candidate = candidate_of(held(estimator, campaign), origin)
    return with_weights(candidate, policy_of(estimator).whitened(*policy.weights), origin)


def design_and_excite(
    campaign: Campaign, task: RealTask, proposer: Any, n_steps: float
) -> tuple[Candidate, float, bool]:
    """Return the new candidate, the steps in which to try it out, and whether it is the last."""
    budget, total, reserve = campaign.budget, task.total_steps, _reserve(campaign, task)
    if campaign.judge.target is None:  # no turn can be the last before the budget is spent
        n_steps = max(T("growth", 0.6) * n_steps, min(total / 10, 1000))
    is_last = budget.left < reserve + min(n_steps, total / 10) / 2
    challenger = proposer.propose(campaign, effort=1 + is_last, is_last=is_last)
    if is_last:
        return challenger, budget.left, True
    n_steps = budget.left - reserve if budget.left - reserve < 1.5 * n_steps else n_steps
    until, n_noisy = budget.spent + n_steps, T("noisy", 0.7) * n_steps
    longest = max(n_noisy / 2, min(task.trials.length(), n_noisy, 250))
    levels = np.outer([-1, 1], _size_of_levels(campaign, challenger, budget.spent / total))
    excite(task, actor_of(challenger), levels, T("chance", 0.15), n_noisy, longest)
    return challenger, max(until - budget.spent, 1), False


def _reserve(campaign: Campaign, task: RealTask) -> float:
    """Return the steps to keep for the last policy: two episodes, or one if they are long."""
    record, total, length = campaign.record, task.total_steps, task.trials.length()
    if task.is_length_unknown:
        length = max(length, _LONGEST_WAIT * total)
    return min(max(T("reserve", 0.15) * total, min(2 * length, 0.4 * total), length), 0.45 * total)


def _size_of_levels(campaign: Campaign, challenger: Candidate, progress: float) -> Array:
    """Return about the spread of the policy's own actions, and less as the budget is spent.

    While the model sees little to gain, that may be because small actions show too little.
    """
    record, model, actions = campaign.record, campaign.model(), campaign.record.log.actions
    runs = [(x, spread_starts(model)) for x in (challenger, record.start or challenger)]
    run, of_start = side_by_side(model, runs, min(campaign.horizon, 200), *campaign.limits())
    recent = record.log.batch.actions[len(record.log.batch) // 2 :]
    own, logged = (np.clip(x, actions.low, actions.high).std(axis=0) for x in (run.actions, recent))
    size = np.maximum(own, T("floor", 0.25) * logged) * T("noise", 1.0)
    size = np.minimum(size, np.where(actions.unbounded, np.inf, actions.scale / 2))
    best = record.log.batch.rewards.max()
    has_promise = best - run.rewards.mean() < T("promise", 0.7) * (best - of_start.rewards.mean())
    if (
        record.start
        and record.start.start == "nothing"
        and not (has_promise or of_start.terminated.any())
    ):
        size, progress = np.maximum(size, actions.scale), progress / 2
    for group in actions.groups:
        size[group] = 1.0  # only the order of a choice's levels counts
    return size * (1 - T("fade", 0.9) * progress)
