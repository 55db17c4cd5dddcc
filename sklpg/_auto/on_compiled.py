"""Designing a controller on the compiled model, as a candidate of a campaign."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._experience import OutOfBudget
from .._judge import Candidate
from .._models.compiled import Objective, can_compile
from .._models.runaways import without_runaways
from .._models.simulator import learned_of
from .._policies import LinearPolicy, Memory
from .._policies.memory import as_memory
from .._predictor import policy_of
from .._utils import seeded_clone
from ..features import RotatingFeatures
from .campaign import Campaign
from .designs import Designer
from .finishing import bounded, may_be_the_result
from .paths import with_weights
from .recipes import candidate_of, held
from .stability import long_run

_N_STEPS = 200  # of an episode on the model, or twice as many for a final policy
_LONGEST = 1500  # steps of a run on which a diverging policy learns to settle
_POOR = 0.05  # the quantile of the rewards whose shortfall is the penalty for a step at a limit
# How far each action's gain varies in the search. A nonlinear plant's is known less well.
_GAIN_SPREAD, _NONLINEAR_GAIN_SPREAD = 0.1, 0.3
_PATIENCE = 3  # of every so many turns in which nothing beats the start, other policies get one


def suits(campaign: Campaign, origin: str) -> bool:
    """Tell whether the next policy should be designed on the compiled model."""
    record, learned = campaign.record, learned_of(campaign.model())
    recipe = campaign.recipe
    is_plain = recipe.policy is None and recipe.cost_limit is None and learned.masks is None
    if not (is_plain and can_compile(learned)) or campaign.should_explore():
        return False
    # A linear policy does not swing anything up. Nor may it be enough where it has failed.
    structure, n_misses = learned.dynamics.moves.structure, record.entry(origin).n_misses
    has_failed = record.leader.start and n_misses % _PATIENCE == _PATIENCE - 1
    return not structure.angles.size and (structure.set_points.any() or not has_failed)


def designed(campaign: Campaign, origin: str, is_final: bool) -> Candidate:
    """Return the best linear controller on the latest model, with its forecast."""
    record, designer = campaign.record, _designer(campaign, is_final)
    entry = record.entry(origin)
    known = [x.policy for x in record.contenders if x.start != "nothing"] + [entry.design]
    earlier = [x for each in filter(None, known) if (x := LinearPolicy.of(policy_of(each)))]
    if campaign.chooses_memory:
        policy = designer.with_chosen_memory(earlier)
    else:
        policy = designer.with_memory(as_memory(campaign.recipe.memory) or Memory(), earlier)
    campaign.forecast([candidate := _candidate(campaign, policy, origin)])
    candidate.settles = designer.has_settled

    def settled(_: Candidate, n_lengths: int) -> Candidate:
        nonlocal policy
        model, n_steps = long_run(campaign, n_lengths)
        for_long = replace(designer, learned=learned_of(model), n_steps=min(n_steps, _LONGEST))
        policy = for_long.polished(policy, campaign.chooses_memory)
        campaign.forecast([rival := _candidate(campaign, policy, origin)])
        return rival

    if may_be_the_result(campaign, candidate, is_final):
        with suppress(OutOfBudget):  # without gradients, a search on long runs would take seconds
            candidate = bounded(
                campaign, candidate, [], None if record.log.actions.groups else settled
            )
    entry.design = candidate.policy
    return candidate


def _designer(campaign: Campaign, is_final: bool) -> Designer:
    record, learned = campaign.record, learned_of(campaign.model())
    batch, actions = without_runaways(record.log_for_models()).batch, record.log.actions
    usual = batch.rewards[~batch.terminated | batch.terminated.all()]
    gain_spread = _NONLINEAR_GAIN_SPREAD if len(learned.dynamics.moves.products) else _GAIN_SPREAD
    objective = Objective(usual.max() - np.quantile(usual, _POOR), gain_spread)
    spread = np.clip(batch.actions, actions.low, actions.high).std(axis=0) + 1e-6 * actions.scale
    n_steps = min(campaign.horizon, _N_STEPS * (1 + is_final))
    return Designer(learned, objective, n_steps, spread, is_final, record.rng, campaign.budget)


def _candidate(campaign: Campaign, policy: LinearPolicy, origin: str) -> Candidate:
    """Wrap the policy in an ordinary estimator."""
    estimator = seeded_clone(campaign.recipe, campaign.record.rng)
    if campaign.chooses_memory and policy.terms.size > policy.terms.source.size:
        estimator.set_params(memory=policy.terms.memory)
    if not policy.turning:
        estimator.set_params(initial_policy=policy.weights)
        return candidate_of(held(estimator, campaign), origin)
    estimator.set_params(features=RotatingFeatures(*policy.turning), initial_policy=None)
    candidate = candidate_of(held(estimator, campaign), origin)
    return with_weights(candidate, policy_of(estimator).whitened(*policy.weights), origin)
