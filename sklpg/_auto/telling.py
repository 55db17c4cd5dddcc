"""Episodes that were run elsewhere, and the policies that they are credited to."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.start import is_controller
from .._experience import Batch, Log, OutOfBudget, Results
from .._judge import Candidate
from .._logs.episodes import episodes_of
from .._models.glitches import mended
from .._predictor import policy_of
from .._running import own_policy
from .._utils import seeded_clone, warn
from .campaign import Campaign
from .findings import conclude
from .recipes import candidate_of, holding_numbers, law_of
from .record import Record, with_spaces
from .start import as_estimator, hold_start, is_exact

_TOLD = "a policy that was told"


def tell(campaign: Campaign, log: Log | None, policy: Any) -> None:
    record = campaign.record
    is_the_trial = record.asked is not None and _is_same(policy, record.asked.policy)
    could_not_run, log = log is None, log and without_repeats(log, record.raw_log)
    if log is None:  # episodes that are told twice by mistake change nothing
        record.asked = None if could_not_run or is_the_trial else record.asked
        return
    if policy is not None and log.batch.log_prob is not None:
        warn(
            "These episodes were sampled with exploration noise, so they are used to improve the "
            "model, but not to evaluate the policy. To have the policy evaluated, record its "
            "episodes with rollout(..., deterministic=True)."
        )
    is_first, results = not record.contenders, add_episodes(campaign, log, policy)
    record.n_steps += len(log.batch)
    if not is_first and policy is not None and (candidate := _candidate(campaign, policy, results)):
        expected = candidate.forecast
        candidate.results += results
        record.entry(candidate.origin).n_steps += len(log.batch)
    else:
        candidate, expected = Candidate(None, "the told episodes", results=results), None
    record.asked = None
    record.mark_whole_episodes()
    if len(candidate.results) and not len(candidate.episodes) and len(record.leader.episodes):
        # It may have been stopped for a danger that its steps do not show yet.
        record.contenders = [x for x in record.contenders if x is not candidate or x.start]
    with suppress(OutOfBudget):
        campaign.forecast(record.contenders)
    campaign.choose()
    campaign.note_turn(candidate, expected)
    conclude(campaign, "Run more experiments.", is_over=record.n_steps >= campaign.budget.limit)


def add_episodes(campaign: Campaign, log: Log, policy: Any) -> Results:
    """Record the episodes, and give those that tell how a policy does without noise.

    The first ones set the start: the ``policy`` that ran, or else the estimator's own start, which
    has then run nothing, or else an imitation of the logged controller.
    """
    record, recipe = campaign.record, campaign.recipe
    if recipe.cost_limit is not None and log.batch.costs is None:
        raise ValueError(
            "cost_limit needs the cost of each step, and these episodes have none. Pass cost= "
            "when you create the Episodes."
        )
    if record.log:
        log = in_the_records_spaces(log, record)
        record.learn_spaces(log.observations, log.actions)
    results = record.add(Results.of(log.batch, record.time_limit), log)
    own = results if log.batch.log_prob is None else Results.none()
    if not record.contenders:
        if recipe.policy is not None and policy is not None:
            law = law_of(recipe, log).starting_at(_numbers(recipe, policy))
            campaign.recipe = seeded_clone(recipe, record.rng).set_params(policy=law)
            hold_start(campaign, None, own)
        elif policy is not None:
            hold_start(campaign, policy, own)
        elif recipe.initial_policy is not None or recipe.policy is not None:
            hold_start(campaign, recipe.initial_policy, Results.none())
        else:
            hold_start(campaign, episodes_of(mended(log)), results)
    record.mark_whole_episodes()
    return own


def in_the_records_spaces(log: Log, record: Record) -> Log:
    spaces = record.log.observations, record.log.actions
    return with_spaces(log.like(*spaces), *spaces)


def _candidate(campaign: Campaign, policy: Any, results: Results) -> Candidate | None:
    """The contender to credit. What can only be imitated gets one, and keeps its own episodes."""
    record, recipe = campaign.record, campaign.recipe
    if recipe.policy is not None and not hasattr(policy, "fit"):
        estimator = holding_numbers(_numbers(recipe, policy), campaign)
    elif is_exact(policy):
        estimator = as_estimator(campaign, policy, record.asked and record.asked.policy)
    else:
        record.controller = Candidate(None, results=results)
        record.contenders.append(candidate_of(as_estimator(campaign, policy), _TOLD))
        return None
    for known in record.contenders:
        if _is_same(estimator, known.policy):
            return known
    candidate, asked = candidate_of(estimator, _TOLD), record.asked
    if asked and (_is_same(policy, asked.policy) or not hasattr(policy, "fit")):  # or its numbers
        candidate.origin, candidate.forecast = asked.origin, asked.forecast
        candidate.diverges, candidate.from_a_model = asked.diverges, asked.from_a_model
    record.contenders.append(candidate)
    return candidate


def _numbers(recipe: Any, policy: Any) -> Any:
    """Those that the user's law ran with."""
    theta = getattr(policy, "theta_", getattr(policy, "theta", policy))
    if callable(theta) or np.shape(theta) != np.shape(np.atleast_1d(recipe.policy.theta)):
        raise ValueError(
            "With policy=FunctionPolicy(...), tell needs the estimator that ask returned, or the "
            f"{np.size(recipe.policy.theta)} numbers that ran as theta; got {policy!r}."
        )
    return theta


def _is_same(policy: Any, estimator: Any) -> bool:
    """Whether it is that estimator, or a copy, as after a pickle."""
    if not (is_controller(policy) and is_exact(policy)):
        return False
    a, b = own_policy(policy), policy_of(estimator)
    if estimator.policy is not None:
        return np.array_equal(getattr(policy, "theta_", ()), estimator.theta_)
    return all(np.array_equal(getattr(a, x), getattr(b, x)) for x in ("weights", "mean", "std"))


def without_repeats(log: Log, known: Log | None) -> Log | None:
    log = log.like(known.observations, known.actions) if known else log
    seen, new = set(_digests(known.batch) if known else ()), []
    for i, digest in enumerate(_digests(log.batch)):
        new += [i] * (digest not in seen)
        seen.add(digest)
    return replace(log, batch=log.batch.select(np.array(new))) if new else None


def _digests(batch: Batch) -> list[bytes]:
    """Of each episode, in single precision, which a round trip through a text file keeps."""
    steps = np.column_stack([batch.obs, batch.actions, batch.rewards]).astype(np.float32) + 0
    return [hashlib.sha256(steps[rows].tobytes()).digest() for rows in batch.segments]
