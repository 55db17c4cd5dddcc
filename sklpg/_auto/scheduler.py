"""Who gets the next real steps, and how its policy is tried against the leader."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from .._experience import NO_SEED, OutOfBudget
from .._judge import Candidate
from .._judge.judge import FEWEST_PAIRS
from .campaign import Campaign
from .proposers import OnModel, OnTask
from .real_task import RealTask

Proposer = OnModel | OnTask

_GROWTH = 0.5  # of a proposer's steps so far, which its next turn takes
_FEWEST_STEPS, _FEWEST_EPISODES = 10_000, 20  # from which an estimator learns without a model
_TRIAL_SHARE = 0.2  # of such an estimator's turn, in which its policy is tried


class Scheduler:
    """One call of ``fit`` on an environment."""

    def __init__(self, campaign: Campaign, task: RealTask, proposers: list[Proposer]) -> None:
        self.campaign, self.task, self.proposers = campaign, task, proposers
        self.record, self.budget, self.judge = campaign.record, campaign.budget, campaign.judge
        self.longest_episode = task.total_steps / 4  # so that a small budget has several turns

    def run(self, wants_to_stop: Callable[[], bool]) -> bool:
        """Give turns until the budget ends or the target is met. Say if the caller stopped it."""
        with suppress(OutOfBudget):
            while not self.meets_target() and self.budget.left >= 1:
                before, proposer = self.budget.spent, self.next_proposer()
                self.take_turn(proposer)
                if wants_to_stop():
                    return True
                if self.budget.spent == before:  # less than a step of each lane is left
                    break
        return False

    def next_proposer(self) -> Proposer:
        """The one whose next gain is expected to cost the fewest steps (Wang et al., 2021).

        That cost is the steps that it has taken since its last gain, and those of its next turn.
        """
        able = [x for x in self.proposers if self.fewest_steps(x) <= self.budget.left]
        return min(
            able or self.proposers,
            key=lambda x: self.record.entry(x.name).since_gain + self.turn_size(x),
        )

    def turn_size(self, proposer: Proposer) -> float:
        return max(self.fewest_steps(proposer), _GROWTH * self.record.entry(proposer.name).n_steps)

    def take_turn(self, proposer: Proposer) -> None:
        campaign, budget, leader = self.campaign, self.budget, self.record.leader
        entry, before, n_steps = (
            self.record.entry(proposer.name),
            budget.spent,
            self.turn_size(proposer),
        )
        if is_last := budget.left < 1.5 * n_steps + min(
            self.task.trials.length(), self.longest_episode
        ):
            n_steps = budget.left
        if isinstance(proposer, OnModel):
            challenger = proposer.propose(campaign, effort=1 + is_last)
        else:
            trial_steps = min(max(_TRIAL_SHARE * n_steps, 2 * self.few_steps()), n_steps / 2)
            challenger = proposer.propose(
                campaign, self.task, n_steps - trial_steps, max(budget.left - trial_steps, 1)
            )
            n_steps = budget.left if is_last else trial_steps
        expected = challenger.forecast.mean if challenger.forecast else math.nan
        self.try_out(challenger, n_steps)
        has_gained = self.record.leader is challenger and self.judge.is_better(challenger, leader)
        entry.n_steps += budget.spent - before
        entry.since_gain = 0 if has_gained else entry.since_gain + budget.spent - before
        entry.best_return = float(np.fmax(entry.best_return, challenger.mean))
        campaign.note_turn(challenger, expected)

    def fewest_steps(self, proposer: Proposer) -> float:
        """That its turn is worth. Where no model can stand in, a small budget is shared."""
        if isinstance(proposer, OnModel):
            return 1
        steps: float = _FEWEST_STEPS
        if not any(isinstance(x, OnModel) for x in self.proposers):
            steps = min(steps, self.task.total_steps / len(self.proposers) / 4)
        return max(steps, _FEWEST_EPISODES * self.task.trials.length())

    def few_steps(self) -> float:
        """Those of the fewest episodes on which a policy can be compared."""
        return FEWEST_PAIRS * self.judge.n_tasks * self.task.trials.length()

    def try_out(self, challenger: Candidate, n_steps: float) -> None:
        """Race it against the leader, and give the rest of the steps to the winner.

        Where they are too few for a race, it runs alone, and the model compares the contenders.
        """
        campaign, record, task, trials = self.campaign, self.record, self.task, self.task.trials
        leader, spent, few = record.leader, self.budget.spent, self.few_steps()
        longest = max(2 * n_steps, self.longest_episode)  # steps, after which episodes are cut
        if challenger.forecast and n_steps < 2 * few:
            task.within(longest, partial(self.run_until, challenger, spent + min(n_steps, few / 2)))
        else:
            seeds = [x for x in leader.episodes.seeds[::-1] if x != NO_SEED]
            finalists, start = [leader, challenger], record.start
            # The start runs too, until there are enough of its episodes to hold leaders against.
            if start not in (None, leader) and len(self.judge.gaps(start, start)) < FEWEST_PAIRS:
                finalists.append(start)
            n_racing = max(n_steps / 2, min(n_steps, few * len(finalists)))
            task.within(longest, partial(trials.race, finalists, n_racing, seeds))
        is_paired = len(self.judge.gaps(challenger, leader)) >= FEWEST_PAIRS
        if is_paired or not challenger.forecast or self.judge.is_better(leader, challenger):
            record.contenders = [x for x in record.contenders if x is leader or x.start]
        else:
            campaign.forecast([*record.contenders, challenger])
        record.contenders.append(challenger)
        campaign.choose()
        task.within(longest, partial(self.run_until, record.leader, spent + n_steps))
        campaign.choose()

    def run_until(self, candidate: Candidate, spent: float) -> None:
        trials, budget = self.task.trials, self.budget
        while budget.spent < spent:
            n_episodes = (spent - budget.spent) / trials.length(candidate) / 2
            trials.run(
                candidate,
                trials.new_seeds(max(min(int(n_episodes), 2 * len(candidate.episodes)), 1)),
            )

    def meets_target(self) -> bool:
        leader = self.record.leader
        try:
            is_met = self.task.trials.confirm(leader)
        finally:
            self.campaign.choose()  # its new episodes may have cost it the lead
        return is_met and leader is self.record.leader
