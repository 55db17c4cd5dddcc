"""Settings that the user has changed since the last call, such as bounds or a cost limit."""

from contextlib import suppress

from .._experience import OutOfBudget
from .._judge import Candidate
from .._predictor import policy_of
from .campaign import Campaign
from .recipes import holding_numbers, law_of

_STAND_IN = "the nearest within the new settings"


def follow_settings(campaign: Campaign) -> None:
    """Set aside the policies that the law no longer allows, and take back those that it does.

    Their episodes stay, and go on teaching the model.
    """
    record, recipe, asked = campaign.record, campaign.recipe, campaign.record.asked
    if recipe.cost_limit is not None and record.log.batch.costs is None:
        raise ValueError(
            "cost_limit needs the cost of each step, and some episodes have none. Pass cost= when "
            "you create the Episodes, and tell them all to a new tuner."
        )
    if asked and asked.policy.cost_limit != recipe.cost_limit:
        record.asked = None
    if all(x.forecast for x in record.contenders) and campaign.judge.excess(record.leader):
        campaign.choose()  # another may be within a limit that is new
    law, before = None if recipe.policy is None else law_of(campaign), record.contenders
    if asked and law and not law.allows(policy_of(asked.policy)):
        record.asked = None
    # One that seemed to have been stopped comes back if its length turns out to be the usual one.
    every = before + [x for x in record.set_aside if len(x.episodes) or x.start]
    allowed = [x for x in every if not law or law.allows(policy_of(x.policy))]
    record.set_aside = [
        x for x in before + record.set_aside if x not in allowed and x.origin != _STAND_IN
    ]
    starts = sorted((x for x in allowed if x.start), key=lambda x: x.origin == _STAND_IN)
    for extra in starts[1:]:  # the start itself is back
        extra.start = ""
    record.contenders = [x for x in allowed if x not in starts[1:] or len(x.results)]
    if law and not starts:
        start = next((x for x in every if x.start and allowed), every[0])  # or else the leader
        estimator = holding_numbers(law.numbers_like(policy_of(start.policy)), campaign)
        record.contenders.append(Candidate(estimator, _STAND_IN, "given"))
    if record.contenders != before:
        with suppress(OutOfBudget):
            campaign.forecast(record.contenders)
        campaign.choose()
