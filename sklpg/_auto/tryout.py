"""How a new policy is tried against the leader, and how the leader is held against the target."""

from functools import partial

import numpy as np

from .._experience import NO_SEED
from .._judge import Candidate
from .._judge.judge import FEWEST_PAIRS
from .campaign import Campaign
from .proposer import Turn
from .real_task import RealTask

_FOR_A_CLOSE_CALL = 0.02  # of the budget, which may go on a policy that is just about at the target


def run_the_given_start(campaign: Campaign) -> None:
    """Let it run enough to be the result, since it is kept even if the last policy fails late."""
    task, start = campaign.task, campaign.record.start
    while start and start.start == "given" and (owed := task.steps_owed(start)):
        if task.budget.left < 2 * (owed + task.steps_owed()):  # or too little is left to learn from
            break
        n_before = len(start.episodes)
        task.within(owed, partial(task.trials.run, start, task.trials.new_seeds(1)))
        if len(start.episodes) == n_before:  # its episodes are longer than the rule is for
            break


def with_room_to_run(campaign: Campaign, turn: Turn) -> Turn:
    """Return the turn, with a trial in which a last policy can run enough to be the result."""
    task, left = campaign.task, campaign.budget.left
    if not task.steps_owed() or left - turn.n_steps >= task.steps_owed():
        return turn
    n_trial_steps = min(max(turn.n_trial_steps, task.steps_owed()), left)
    return Turn(turn.first_step, left, n_trial_steps)


def try_out(campaign: Campaign, challenger: Candidate, turn: Turn) -> None:
    """Race it against the leader, and let the winner take the rest of the steps.

    Where they are too few for a race, it runs alone, and the model compares the contenders.
    """
    record, judge, task, budget = campaign.record, campaign.judge, campaign.task, campaign.budget
    spare = max(task.steps_of_an_episode, task.steps_owed())
    is_last = turn.is_last or budget.left < turn.n_trial_steps + spare
    n_steps = budget.left if is_last and not turn.cuts_episodes else turn.n_trial_steps
    leader, until, few = record.leader, budget.spent + n_steps, task.steps_to_compare
    longest = n_steps if turn.cuts_episodes else max(2 * n_steps, task.longest_episode)
    if not is_last:
        longest = min(longest, budget.left - task.steps_owed())
    room = 2 * (few if leader.start else task.steps_owed())
    if is_last and challenger.forecast and task.steps_owed() and budget.left < room:
        return _run_the_likeliest(campaign, challenger)
    if challenger.forecast and (
        n_steps < 2 * few or turn.cuts_episodes or campaign.should_explore()
    ):
        own = until if turn.cuts_episodes or leader.start else min(until, budget.spent + few / 2)
        task.within(longest, partial(_run_until, task, challenger, own, _seeds_of(leader)))
    else:
        _race(campaign, challenger, n_steps, longest)
    is_paired = len(judge.gaps(challenger, leader)) >= FEWEST_PAIRS
    is_judged = is_paired or not challenger.forecast or judge.is_better(leader, challenger)
    if is_judged or turn.cuts_episodes:
        record.contenders = [x for x in record.contenders if x is leader or x.start]
    record.contenders.append(challenger)
    if challenger.forecast:
        campaign.forecast([challenger] if is_judged else record.contenders, refits=not is_judged)
    campaign.choose()
    if challenger.forecast or record.leader is challenger or is_last:
        longest = min(longest, budget.left - task.steps_owed() * (not is_last))
        task.within(longest, partial(_run_until, task, record.leader, until, []))
        campaign.choose()


def _run_the_likeliest(campaign: Campaign, challenger: Candidate) -> None:
    """The steps are too few for a race, so the model picks one again after each episode."""
    record, task, before = campaign.record, campaign.task, -1
    record.contenders.append(challenger)
    while before < task.budget.spent and task.budget.left >= 1:
        before = task.budget.spent
        campaign.forecast(record.contenders, refits=False)
        campaign.choose()
        # The start may lead for want of evidence alone, so it gets only the steps that it needs.
        runner, spare = record.leader, task.budget.left - task.steps_owed(record.leader)
        if runner.start and spare >= max(task.steps_owed(challenger), task.steps_of_an_episode):
            runner = challenger
        n_episodes = max(len(runner.episodes) // FEWEST_PAIRS, 1)  # more if they turn out short
        seeds = task.trials.new_seeds(n_episodes)
        task.within(task.budget.left, partial(task.trials.run, runner, seeds))
    campaign.forecast(record.contenders, refits=False)
    campaign.choose()


def _race(campaign: Campaign, challenger: Candidate, n_steps: float, longest: float) -> None:
    task, spent = campaign.task, campaign.budget.spent
    leader, start = campaign.record.leader, campaign.record.start
    finalists = [leader, challenger]
    # The start runs too, until there are enough of its episodes to hold leaders against.
    if start not in (None, leader) and len(campaign.judge.gaps(start, start)) < FEWEST_PAIRS:
        finalists.append(start)
    n_racing = max(n_steps / 2, min(n_steps, task.steps_to_compare * len(finalists)))
    task.within(longest, partial(task.trials.race, finalists, n_racing, _seeds_of(leader)))
    if leader is start:  # the challenger's episodes may have turned out longer than any before
        n_left = spent + max(n_steps, task.steps_to_compare) - campaign.budget.spent
        task.within(longest, partial(task.trials.race_on, challenger, start, n_left))


def _seeds_of(candidate: Candidate) -> list[int]:
    """Return those of its episodes that can be repeated, the latest first."""
    return [x for x in candidate.episodes.seeds[::-1] if x != NO_SEED]


def _run_until(task: RealTask, candidate: Candidate, spent: float, seeds: list[int]) -> None:
    """Run these ``seeds`` and then new ones, in growing waves, since lengths are not yet known."""
    while task.budget.spent < spent:
        room = int((spent - task.budget.spent) / task.trials.length(candidate) / 2)
        n = max(min(room, 2 * len(candidate.episodes)), 1)
        wave, seeds = np.array(seeds[:n]) if seeds else task.trials.new_seeds(n), seeds[n:]
        task.trials.run(candidate, wave)


def meets_target(campaign: Campaign) -> bool:
    """Run the leader for as long as its episodes are likely to confirm the target."""
    leader, trials = campaign.record.leader, campaign.task.trials
    try:
        is_met = trials.confirm(leader, _FOR_A_CLOSE_CALL * campaign.budget.limit)
        is_met = is_met or trials.run_until_it_fails(leader)
    finally:
        campaign.choose()  # its new episodes may have cost it the lead
    return is_met and leader is campaign.record.leader
