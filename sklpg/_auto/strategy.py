"""The strategy of Dyna and AutoPolicy: model, search, try and judge."""

from collections.abc import Callable
from contextlib import suppress

from .._experience import OutOfBudget
from .._judge import Candidate
from .._judge.judge import estimate
from .campaign import Campaign
from .proposer import FINAL, Proposer, Turn
from .region import review
from .safe_trials import within_the_evidence
from .tryout import meets_target, run_the_given_start, try_out, with_room_to_run


def take_turns(
    campaign: Campaign, proposers: list[Proposer], wants_to_stop: Callable[[], bool]
) -> bool:
    """Go on until the target is met or the budget ends, and tell whether the caller stopped it."""
    budget = campaign.budget
    with suppress(OutOfBudget):
        run_the_given_start(campaign)
        while not meets_target(campaign) and budget.left >= 1:
            proposer = cheapest(campaign, proposers)
            turn = with_room_to_run(campaign, proposer.plan(campaign))
            leader = campaign.record.leader
            to_beat = estimate(leader)
            challenger = ask(campaign, proposer, turn)
            proposer.experiment(campaign, challenger, turn)
            expected = challenger.forecast
            try_out(campaign, challenger, turn)
            proposer.review(campaign, challenger, turn, to_beat)
            if challenger.from_a_model and (
                proposer.keeps_to_the_evidence or campaign.must_be_safe
            ):
                review(campaign.record, leader, challenger, 0, estimate(challenger) - to_beat)
            campaign.note_turn(challenger, expected)
            if wants_to_stop():
                return True
            if budget.spent == turn.first_step:  # too few steps are left for a VectorEnv
                break
    return False


def cheapest(campaign: Campaign, proposers: list[Proposer]) -> Proposer:
    """Return the proposer whose next gain should take the fewest steps. Ties go to the earlier."""
    proposer = min(proposers, key=lambda x: x.cost(campaign))
    if proposer.uses_the_model and campaign.has_unmodelled_steps:
        campaign.model()  # which takes time, so it is fitted only now. It may change the costs.
        return cheapest(campaign, proposers)
    return proposer


def ask(campaign: Campaign, proposer: Proposer, turn: Turn = FINAL) -> Candidate:
    """Return the next policy to run.

    On a rig or under a cost limit, it goes only as far towards the proposal as the data support.
    """
    proposal = proposer.propose(campaign, turn)
    is_a_leap = proposal.from_a_model and not proposer.keeps_to_the_evidence
    is_a_leap &= campaign.must_be_safe or not campaign.task
    return within_the_evidence(campaign, proposal) if is_a_leap else proposal
