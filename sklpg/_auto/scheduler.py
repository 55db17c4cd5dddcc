"""Who gets the next real steps."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .._experience import OutOfBudget
from .campaign import Campaign
from .on_model import OnModel
from .on_task import OnTask
from .real_task import RealTask
from .rounds import practise
from .tryout import steps_to_compare, try_out

Proposer = OnModel | OnTask

_GROWTH = 0.5  # of a proposer's steps so far, which its next turn takes
_FEWEST_STEPS, _FEWEST_EPISODES = 10_000, 20  # from which an estimator learns without a model
_TRIAL_SHARE = 0.2  # of such an estimator's turn, in which its policy is tried


class Scheduler:
    """One call of ``fit`` on an environment."""

    def __init__(self, campaign: Campaign, task: RealTask, proposers: list[Proposer]) -> None:
        self.campaign, self.task, self.proposers = campaign, task, proposers
        self.record, self.budget, self.judge = campaign.record, campaign.budget, campaign.judge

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
        campaign, task, budget = self.campaign, self.task, self.budget
        entry, leader = self.record.entry(proposer.name), self.record.leader
        before, n_steps = budget.spent, self.turn_size(proposer)
        # What would be left is too little to try another policy on.
        is_last = budget.left < 1.25 * n_steps + min(task.trials.length(), task.longest_episode)
        n_steps = trial_steps = budget.left if is_last else n_steps
        if isinstance(proposer, OnModel):
            practise(campaign, task, proposer, n_steps)
            trial_steps = max(n_steps - (budget.spent - before), 1)
            challenger = proposer.propose(campaign, effort=1 + is_last)
        else:
            trial_steps = min(max(_TRIAL_SHARE * n_steps, 2 * steps_to_compare(task)), n_steps / 2)
            planned = max(budget.left - trial_steps, 1)
            challenger = proposer.propose(campaign, task, n_steps - trial_steps, planned)
        expected = challenger.forecast.mean if challenger.forecast else math.nan
        try_out(campaign, task, challenger, budget.left if is_last else trial_steps)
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

    def meets_target(self) -> bool:
        leader = self.record.leader
        try:
            is_met = self.task.trials.confirm(leader)
        finally:
            self.campaign.choose()  # its new episodes may have cost it the lead
        return is_met and leader is self.record.leader
