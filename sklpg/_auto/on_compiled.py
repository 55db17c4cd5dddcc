"""A turn on a compiled model: design a controller, and learn more by running it."""

from typing import Any

import numpy as np

from .._judge import Candidate
from .._models.compiled import Objective
from .._models.simulator import learned_of
from .._policies import LinearPolicy, Memory
from .._policies.memory import as_memory
from .._predictor import policy_of
from .._tune import T
from .._utils import seeded_clone
from ..features import RotatingFeatures
from .campaign import Campaign
from .designs import Designer
from .experiments import excite
from .forecast import actor_of, side_by_side, spread_starts
from .paths import with_weights
from .real_task import RealTask
from .recipes import candidate_of, held


def designed(
    campaign: Campaign, origin: str, effort: float, caution: float, is_last: bool
) -> Candidate:
    """Return the best linear controller on the latest model, with its forecast."""
    record, learned = campaign.record, learned_of(campaign.model())
    batch, entry = record.log_for_models().batch, record.entry(origin)
    usual = batch.rewards[~batch.terminated | batch.terminated.all()]
    loss = usual.max() - np.quantile(usual, 0.05)
    objective = Objective(T("limit", 1.0) * loss, T("beyond", 1.0) * loss, T("gain", 0.1))
    applied = np.clip(batch.actions, record.log.actions.low, record.log.actions.high)
    spread = np.maximum(applied[len(applied) // 2 :].std(axis=0), 1e-6 * record.log.actions.scale)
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
    budget, record, total, length = (
        campaign.budget,
        campaign.record,
        task.total_steps,
        task.trials.length(),
    )
    reserve = min(
        max(T("reserve", 0.15) * total, min(2 * length, 0.4 * total), length), 0.45 * total
    )
    if (
        not record.results.whole[
            ~record.log_for_models().batch.terminated[record.log.batch.ends]
        ].any()
        and False
    ):
        reserve = 0.4 * total
    if campaign.judge.target is None:
        n_steps = max(T("growth", 0.6) * n_steps, min(total / 10, 1000))
    is_last = budget.left < reserve + min(n_steps, total / 10) / 2
    n_steps = budget.left - reserve if budget.left - reserve < 1.5 * n_steps else n_steps
    challenger = proposer.propose(campaign, effort=1 + is_last, is_last=is_last)
    if is_last:
        return challenger, budget.left, True
    actions, batch, before = record.log.actions, record.log.batch, budget.spent
    model = campaign.model()
    run = side_by_side(
        model, [(challenger, spread_starts(model))], min(campaign.horizon, 200), *campaign.limits()
    )[0]
    own, logged = (
        np.clip(x, actions.low, actions.high).std(axis=0)
        for x in (run.actions, batch.actions[len(batch) // 2 :])
    )
    size = np.minimum(
        np.maximum(own, T("floor", 0.5) * logged),
        0.5 * np.where(actions.unbounded, np.inf, actions.scale),
    )
    size = size * T("noise", 1.0) * (1 - T("fade", 0.9) * budget.spent / total)
    size[np.setdiff1d(np.arange(actions.size), np.arange(actions.size)[actions.numeric])] = 1
    n_noisy = T("noisy", 0.7) * n_steps
    excite(
        task,
        actor_of(challenger),
        np.outer([-1, 1], size),
        T("chance", 0.15),
        n_noisy,
        max(n_noisy / T("pieces", 2), min(length, n_noisy, 250)),
    )
    return challenger, max(n_steps - (budget.spent - before), 1), False
