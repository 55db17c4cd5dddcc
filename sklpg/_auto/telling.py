"""Episodes that were run elsewhere, and the policies that they are credited to."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.start import is_controller
from .._experience import Log, OutOfBudget, Results
from .._judge import Candidate
from .._logs.episodes import episodes_of
from .._models.glitches import mended
from .._models.model import Model
from .._policies import TunedLaw, TunedPID, is_pid
from .._policies.tuned_pid import as_it_runs
from .._predictor import policy_of
from .._utils import warn
from .campaign import Campaign
from .findings import conclude
from .recipes import candidate_of, holding_law, holding_numbers, law_of
from .record import Record, digests, with_spaces
from .region import review
from .replay import check_replay, period_against
from .settings import follow_settings
from .start import as_estimator, hold_start, initial_of, is_exact

_TOLD = "a policy that was told"


def tell(campaign: Campaign, told: Log | None, policy: Any) -> None:
    record, is_first = campaign.record, not campaign.record.contenders
    if told is None:
        return _refuse(campaign, policy)
    if policy is not None and told.batch.log_prob is not None:
        warn(
            "These episodes were sampled with exploration noise, so they are used to improve the "
            "model, but not to evaluate the policy. To have the policy evaluated, record its "
            "episodes with rollout(..., deterministic=True)."
        )
    log, leader = without_repeats(told, record.raw_log), record.leader
    if log is None and policy is None:  # episodes that are told twice by mistake change nothing
        return None
    n_before, earlier = len(record.results), campaign.latest_model
    if log:
        add_episodes(campaign, log, policy)
        record.n_steps += len(log.batch)
    candidate = Candidate(None, "the told episodes", results=record.results[n_before:])
    if policy is not None:
        own = record.leader if is_first else _candidate(campaign, policy)
        if _is_held_exactly(campaign, policy):
            check_replay(policy_of(own.policy), in_the_records_spaces(told, record))
        if not is_first:
            credit(record, candidate := own, told, _is_held_exactly(campaign, policy))
            record.entry(own.origin).n_steps += len(log.batch) if log else 0
    record.asked, record.refused, expected = None, [], candidate.forecast
    follow_settings(campaign)
    was_stopped = len(candidate.results) and not len(candidate.episodes)
    if candidate.policy and was_stopped and len(record.leader.episodes):
        # It may have been stopped for a danger that its steps do not show yet.
        record.refused = [candidate]
        if candidate in record.contenders and not candidate.start:
            record.contenders.remove(candidate)
            record.set_aside.append(candidate)
    with suppress(OutOfBudget):
        campaign.forecast(record.contenders)
        if log and earlier and candidate.policy and candidate is not leader:
            _review(campaign, earlier, leader, candidate)
    campaign.choose()
    if log:
        campaign.note_turn(candidate, expected)
    conclude(campaign, "Run more experiments.", is_over=record.n_steps >= campaign.budget.limit)
    return None


def _review(campaign: Campaign, earlier: Model, leader: Candidate, trial: Candidate) -> None:
    """Hold what the earlier model expected of the trial against what the new one says."""
    policies, limit = [policy_of(x.policy) for x in (leader, trial)], campaign.recipe.cost_limit
    expected, gain = (
        np.diff(x.outcomes(policies, campaign.horizon)[..., 0].mean(axis=1))[0]
        for x in (earlier, campaign.model())
    )
    is_over_the_limit = campaign.must_be_safe and trial.results.costs.mean() > limit
    has_failed = is_over_the_limit or not len(trial.episodes)
    review(campaign.record, leader, trial, expected, -np.inf if has_failed else gain)


def _refuse(campaign: Campaign, policy: Any) -> None:
    """The next trial is another one, and nearer to the leader."""
    record = campaign.record
    known = list(record.contenders)
    if (refused := _candidate(campaign, policy)) is not record.leader:
        review(record, record.leader, refused, 0, -np.inf)
        record.refused.append(refused)
    record.contenders, record.asked = known, None


def credit(record: Record, candidate: Candidate, told: Log, is_exact: bool) -> None:
    """Give it the episodes. Any that were told before with another policy are a correction."""
    if told.batch.log_prob is not None:
        return
    results = record.results_of(told)
    owner = candidate if is_exact else (controller := Candidate(None))
    for other in record.contenders + record.set_aside:
        if other is not owner and len(other.results):
            kept = ~np.isin(other.results.checksums, results.checksums)
            other.results, other.n_choosing = other.results[kept], kept[: other.n_choosing].sum()
            if not kept.any() and is_exact:  # it has never run, and so was not the start either
                candidate.start, other.start = candidate.start or other.start, ""
                record.contenders = [x for x in record.contenders if x is not other]
    owner.results += results[~np.isin(results.checksums, owner.results.checksums)]
    if not is_exact:
        record.controller = controller


def add_episodes(campaign: Campaign, log: Log, policy: Any) -> None:
    """Record the episodes.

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
    if not record.contenders:
        if policy is not None:
            initial = policy if recipe.policy is None else _as_a_law(campaign, policy)
            hold_start(campaign, initial, results if log.batch.log_prob is None else Results.none())
        elif recipe.initial_policy is not None or recipe.policy is not None:
            hold_start(campaign, initial_of(recipe), Results.none())
        else:
            hold_start(campaign, episodes_of(mended(log)), results)
        if other_period := period_against(policy_of(record.leader.policy), log):
            warn(other_period)
    record.mark_whole_episodes(are_experiments=not campaign.is_on_logs)


def in_the_records_spaces(log: Log, record: Record) -> Log:
    spaces = record.log.observations, record.log.actions
    return with_spaces(log.like(*spaces), *spaces)


def _candidate(campaign: Campaign, policy: Any) -> Candidate:
    """Return the contender that is this policy, or imitates it. It may be a new one."""
    record, asked = campaign.record, campaign.record.asked
    if campaign.recipe.policy is not None:
        estimator = _as_a_law(campaign, policy)
    else:
        estimator = as_estimator(campaign, policy, asked and asked.policy)
    for known in record.contenders + record.set_aside:
        if _is_same(estimator, known.policy):
            return known
    candidate = candidate_of(estimator, _TOLD)
    is_typed_in = _is_held_exactly(campaign, policy) and not hasattr(policy, "fit")
    if asked and (is_typed_in or _is_same(estimator, asked.policy)):
        candidate.origin, candidate.forecast = asked.origin, asked.forecast
        candidate.diverges, candidate.from_a_model = asked.diverges, asked.from_a_model
    record.contenders.append(candidate)
    return candidate


def _is_held_exactly(campaign: Campaign, policy: Any) -> bool:
    return campaign.recipe.policy is not None or is_exact(policy)


def _as_a_law(campaign: Campaign, policy: Any) -> Any:
    """Return an estimator that runs the user's law as it was told."""
    law, policy = law_of(campaign), getattr(policy, "law_", policy)
    if is_pid(policy) and is_pid(law.recipe):
        told = TunedPID.of(as_it_runs(policy), law.observations, law.actions)
        if not (law.allows(told) and told.start.shape == law.start.shape):
            return holding_law(told.recipe, campaign)
        policy = told.start
    theta = getattr(policy, "theta_", getattr(policy, "theta", policy))
    if is_controller(theta) or np.shape(theta) != law.start.shape:
        raise ValueError(
            "With policy=, tell needs the estimator that ask returned, a law of the same kind, or "
            f"the {len(law.start)} numbers that ran as theta; got {policy!r}."
        )
    return holding_numbers(theta, campaign)


def _is_same(a: Any, b: Any) -> bool:
    """Tell whether two estimators hold the same policy, as after a pickle."""
    a, b = policy_of(a), policy_of(b)
    if isinstance(a, TunedLaw) or isinstance(b, TunedLaw):
        is_alike = type(a) is type(b) and getattr(a, "loops", None) == getattr(b, "loops", None)
        return is_alike and np.array_equal(a.own_numbers, b.own_numbers)
    return all(np.array_equal(getattr(a, x), getattr(b, x)) for x in ("weights", "mean", "std"))


def without_repeats(log: Log, known: Log | None) -> Log | None:
    log = log.like(known.observations, known.actions) if known else log
    seen, new = set(digests(known.batch) if known else ()), []
    for i, digest in enumerate(digests(log.batch)):
        new += [i] * (digest not in seen)
        seen.add(digest)
    return replace(log, batch=log.batch.select(np.array(new))) if new else None
