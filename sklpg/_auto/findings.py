"""Why a fit of Dyna or AutoPolicy may have gone wrong, and what to try next."""

from contextlib import suppress

import numpy as np

from .._experience import OutOfBudget
from .._judge import Finding
from .._judge.findings import ending_early_pays, kept_start, shortfalls
from .._models.endings import ends_by_failing
from .._models.glitches import describe, find_glitches
from .._models.selection import HIDDEN_STATE
from .._models.simulator import learned_of
from .campaign import Campaign
from .stability import growing_by_themselves, mark_divergence


def conclude(
    campaign: Campaign, advice: str, *, is_over: bool = True, own: Finding | None = None
) -> None:
    """Put the findings into the report. Until the fit ``is_over``, a poor return is none."""
    campaign.update_report()
    record, report = campaign.record, campaign.record.report
    found = shortfalls(campaign.judge, record.leader, report) + _worse_than_the_controller(campaign)
    is_below = any(x.code == "below_target" for x in found)
    if own:
        found.append(own)
    elif not is_over:
        found = [x for x in found if x.code != "below_target"]
    elif is_below:
        found.append(_symptom(campaign, advice) or Finding("not_improving", advice))
    elif report.target is None and (symptom := _symptom(campaign, advice)):
        found.append(symptom)
    if raw := record.unmended:
        found.append(Finding("bad_reading", describe(find_glitches(raw), raw)))
    campaign.update_report(found + (_slow_divergence(campaign) if is_over else []))


def _slow_divergence(campaign: Campaign) -> list[Finding]:
    """A verdict of divergence may be an earlier model's, so the latest one has the last word."""
    leader = campaign.record.leader
    if leader.from_a_model and (growing := growing_by_themselves(campaign)):
        message = (
            f"The observation {growing[0]!r} grows exponentially in the episodes, and the actions "
            "do not seem to affect that. It may run away when the policy runs for much longer "
            "than an episode. Check whether it needs an actuator of its own."
        )
        return [Finding("slow_divergence", message)]
    # Long runs show nothing of a policy whose episodes end, and a new model would take seconds.
    ends = leader.diverges is None and 2 * leader.episodes.terminated.sum() > len(leader.episodes)
    if leader.diverges is not False and leader.from_a_model and campaign.latest_model and not ends:
        with suppress(OutOfBudget):
            if leader.diverges:
                campaign.model()
            mark_divergence(campaign, [leader])
    message = (
        "On the learned model, the policy drifts away or fails when it runs for much longer than "
        "an episode, so the closed loop may be slowly unstable. Check it with sklpg.robustness. "
        "To correct it, fit on longer episodes, or add a penalty on the quantity that drifts."
    )
    return [Finding("slow_divergence", message)] if leader.diverges else []


def _worse_than_the_controller(campaign: Campaign) -> list[Finding]:
    controller, mean = campaign.record.controller, campaign.record.report.mean_return
    top = campaign.record.report.interval[1]
    if not (controller and (top if np.isfinite(top) else mean) < controller.mean):
        return []
    message = (
        f"Your controller scored {controller.mean:.4g}, but the fitted policy only about "
        f"{mean:.4g}. A controller that is given as a function or as logged episodes can only be "
        "imitated, and the imitation may be worse. To keep your controller's form and tune its "
        "parameters, give it as policy=FunctionPolicy(...)."
    )
    return [Finding("worse_than_controller", message)]


def _symptom(campaign: Campaign, advice: str) -> Finding | None:
    record, leader = campaign.record, campaign.record.leader
    batch, kept, lengths = record.log.batch, leader.episodes, record.seen()[1]
    if not record.history["steps"]:
        return Finding(
            "untried", f"The budget ended before any new policy could be evaluated. {advice}"
        )
    if leader.start and campaign.has_seen_no_reward():
        message = (
            "The reward did not distinguish between the states that were visited, so there was "
            "nothing to learn from. Add a reward for partial progress, or give an initial_policy "
            "that reaches the goal. " + advice
        )
        return Finding("equal_returns", message)
    if found := ending_early_pays(kept, lengths.max(initial=0)):
        return found
    # A start that lasts is kept against policies that fail, and then those show what went wrong.
    tried = record.results[record.results.whole] if leader.start else kept
    if found := ending_early_pays(tried, lengths.max(initial=0), "a policy in training"):
        return found
    ended = tried.terminated
    if len(ended) and np.ptp(lengths) and ended.mean() > 0.5 and ends_by_failing(batch):
        message = (
            "Most of the policy's episodes terminate before the time limit, which looks like a "
            f"failure. {advice} If ending early is not a failure in your task, set target_return "
            "to say what counts as success."
        )
        return Finding("keeps_failing", message)
    if (
        campaign.may_lack_memory
        and record.model
        and learned_of(record.model).gain_from_the_past > HIDDEN_STATE
    ):
        message = (
            "Earlier steps help to predict the next observation, so the observation may not "
            "contain the whole state. Try memory='auto', and run the fitted policy with "
            "sklpg.Controller."
        )
        return Finding("hidden_state", message)
    return kept_start(leader, advice) if leader.start else None
