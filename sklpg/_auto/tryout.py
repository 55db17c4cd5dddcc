"""How a new policy is tried against the leader."""

from functools import partial

import numpy as np

from .._experience import NO_SEED
from .._judge import Candidate
from .._judge.judge import FEWEST_PAIRS
from .._policies import RandomActor
from .campaign import Campaign
from .real_task import RealTask
from .start import run_briefly


def try_out(campaign: Campaign, task: RealTask, challenger: Candidate, n_steps: float) -> None:
    """Race it against the leader, and let the winner take the rest, if that shows something.

    Where they are too few for a race, it runs alone, and the model compares the contenders.
    """
    record, judge, spent = campaign.record, campaign.judge, campaign.budget.spent
    leader, few, is_last = record.leader, steps_to_compare(task), n_steps >= campaign.budget.left
    longest = max(2 * n_steps, task.longest_episode)  # steps, after which episodes are cut
    if challenger.forecast and campaign.should_explore():  # there is nothing to race for yet
        # A reward may also wait near some of the starts, which a policy would rush away from.
        n_random = min(n_steps / 2, n_steps - task.trials.length())
        run_briefly(task, RandomActor(task.envs.actions), n_random)
        if not campaign.should_explore():
            return
        task.within(longest, partial(_run_until, task, challenger, spent + n_steps))
    elif challenger.forecast and n_steps < 2 * few:
        task.within(longest, partial(_run_until, task, challenger, spent + min(n_steps, few / 2)))
    else:
        finalists, start = [leader, challenger], record.start
        # The start runs too, until there are enough of its episodes to hold leaders against.
        if start not in (None, leader) and len(judge.gaps(start, start)) < FEWEST_PAIRS:
            finalists.append(start)
        seeds = _seeds_of(leader)  # which it need not rerun
        n_racing = max(n_steps / 2, min(n_steps, few * len(finalists)))
        task.within(longest, partial(task.trials.race, finalists, n_racing, seeds))
        if leader is start:
            # The challenger's episodes may have turned out much longer than any before.
            n_left = spent + max(n_steps, steps_to_compare(task)) - campaign.budget.spent
            task.within(longest, partial(task.trials.race_on, challenger, start, n_left))
    is_paired = len(judge.gaps(challenger, leader)) >= FEWEST_PAIRS
    if is_paired or not challenger.forecast or judge.is_better(leader, challenger):
        record.contenders = [x for x in record.contenders if x is leader or x.start]
    else:
        campaign.forecast([*record.contenders, challenger])
    record.contenders.append(challenger)
    campaign.choose()
    if challenger.forecast or record.leader is challenger or is_last:
        task.within(longest, partial(_run_until, task, record.leader, spent + n_steps))
        campaign.choose()


def try_alone(campaign: Campaign, task: RealTask, challenger: Candidate, n_steps: float) -> None:
    """Run it for no more than these steps, on the leader's episodes first.

    If those are too few for a comparison, they still correct its forecast.
    """
    record, until = campaign.record, campaign.budget.spent + n_steps

    def run() -> None:
        for seed in _seeds_of(record.leader):
            task.trials.run(challenger, np.array([seed]))
        _run_until(task, challenger, until)

    task.within(n_steps, run)
    record.contenders = [
        *(x for x in record.contenders if x is record.leader or x.start),
        challenger,
    ]
    campaign.forecast(record.contenders)
    campaign.choose()


def steps_to_compare(task: RealTask) -> float:
    """Those of the fewest episodes on which a policy can be compared."""
    return FEWEST_PAIRS * task.envs.n_tasks * task.trials.length()


def _seeds_of(candidate: Candidate) -> list[int]:
    """Return those of its episodes that can be repeated, the latest first."""
    return [x for x in candidate.episodes.seeds[::-1] if x != NO_SEED]


def _run_until(task: RealTask, candidate: Candidate, spent: float) -> None:
    """In growing waves, since the length of its episodes is not known at first."""
    while task.budget.spent < spent:
        room = int((spent - task.budget.spent) / task.trials.length(candidate) / 2)
        wave = max(min(room, 2 * len(candidate.episodes)), 1)
        task.trials.run(candidate, task.trials.new_seeds(wave))
