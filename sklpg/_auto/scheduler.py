"""Who gets the next real steps."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .._experience import OutOfBudget
from .._judge.judge import FEWEST_PAIRS, estimate
from .._models.simulator import learned_of
from .campaign import Campaign
from .compiled_turn import design_and_excite
from .on_model import OnModel
from .on_task import OnTask
from .real_task import RealTask
from .regulator import Regulator
from .rounds import practise
from .tryout import steps_to_compare, try_alone, try_out

Proposer = OnModel | OnTask | Regulator

_GROWTH = 0.5  # of a proposer's steps so far, which its next turn takes
_SAFE_GROWTH = 0.2  # where each trial is a small step, so that it takes more of them
_FEWEST_STEPS, _FEWEST_EPISODES = 10_000, 20  # from which an estimator learns without a model
_DEAR_STEPS = 50_000  # a budget up to which computing counts for nothing beside a step
_PRICE = 0.15  # of the budget beyond that, for a turn on a model, times that model's error
_ERRORS = 0.01, 0.3  # the range in which that error counts
_MOST_MISSES = 30  # that are counted, so that doubling cannot overflow
_LEAST_RISE = 0.05  # of the way from the start to the leader, or on to the target
_TRIAL_SHARE = 0.1  # of such an estimator's turn, in which its policy is tried


class Scheduler:
    """One call of ``fit`` on an environment."""

    def __init__(self, campaign: Campaign, task: RealTask, proposers: list[Proposer]) -> None:
        self.campaign, self.task = campaign, task
        self.regulators = [x for x in proposers if isinstance(x, Regulator)]
        self.proposers = [x for x in proposers if x not in self.regulators]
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
        if regulator := next((x for x in self.regulators if x.is_due(self.campaign)), None):
            return regulator
        models: list[Proposer] = [x for x in self.proposers if isinstance(x, OnModel)]
        # Only a model can tell beforehand whether a policy keeps to a limit.
        allowed = models if models and self.campaign.must_be_safe else self.proposers
        able = [x for x in allowed if self.fewest_steps(x) <= self.budget.left]
        return min(able or allowed, key=self.cost_of_a_gain)

    def cost_of_a_gain(self, proposer: Proposer) -> float:
        """The steps that its next gain is expected to take (Wang et al., 2021).

        They are those since its last gain and those of its next turn. On the task, each miss in a
        row doubles them. On a model, the price of its computing is added.
        """
        entry = self.record.entry(proposer.name)
        steps = entry.since_gain + self.turn_size(proposer)
        if isinstance(proposer, OnModel):
            return steps + self.price_of_computing(proposer)
        return steps * 2.0**entry.n_misses

    def price_of_computing(self, proposer: OnModel) -> float:
        """In real steps. It is 0 until a miss, and then about doubles with each miss in a row.

        Training takes seconds however short the turn is. A large budget says that steps are cheap,
        and so that those seconds would buy many of them. An accurate model is forgiven more misses.
        """
        n_misses = self.record.entry(proposer.name).n_misses
        if not (n_misses and self.record.model):
            return 0.0
        error = float(np.clip(learned_of(self.record.model).dynamics.error, *_ERRORS))
        on_task = [x.name for x in self.proposers if isinstance(x, OnTask)]
        if self.record.leader.origin in on_task:
            error = 1.0  # however well it predicts a step, the task has taught more
        return error * self.cheap_steps() * (2.0**n_misses - 1)

    def cheap_steps(self) -> float:
        """Those that are worth the seconds of a turn on a model that predicts nothing."""
        return _PRICE * max(self.task.total_steps - _DEAR_STEPS, 0)

    def turn_size(self, proposer: Proposer) -> float:
        growth = _SAFE_GROWTH if self.campaign.must_be_safe else _GROWTH
        return max(self.fewest_steps(proposer), growth * self.record.entry(proposer.name).n_steps)

    def take_turn(self, proposer: Proposer) -> None:
        campaign, task, budget = self.campaign, self.task, self.budget
        entry, leader = self.record.entry(proposer.name), self.record.leader
        before, n_steps, before_turn = budget.spent, self.turn_size(proposer), estimate(leader)
        # What would be left is too little to try another policy on.
        is_last = budget.left < 1.25 * n_steps + min(task.trials.length(), task.longest_episode)
        n_steps = trial_steps = budget.left if is_last else n_steps
        trial = try_out
        if isinstance(proposer, OnModel) and proposer.searches_compiled(campaign):
            challenger, trial_steps, is_last = design_and_excite(
                campaign, task, proposer, self.turn_size(proposer)
            )
            trial = try_out if is_last or campaign.judge.target is not None else try_alone
        elif isinstance(proposer, OnModel):
            practise(campaign, task, proposer, n_steps)
            trial_steps = max(n_steps - (budget.spent - before), 1)
            challenger = proposer.propose(campaign, effort=1 + is_last, is_last=is_last)
        elif isinstance(proposer, Regulator):
            challenger = proposer.propose(campaign, task)
        else:
            # Replacing the start takes more evidence than replacing a learned policy.
            fewest = steps_to_compare(task) * (2 if leader.start else 1)
            trial_steps = min(max(_TRIAL_SHARE * n_steps, fewest), n_steps / 2)
            planned = max(budget.left - trial_steps, 1)
            challenger = proposer.propose(campaign, task, n_steps - trial_steps, planned)
            is_last |= budget.left < trial_steps + task.trials.length()  # if an update has overrun
        expected = challenger.forecast.mean if challenger.forecast else math.nan
        trial(campaign, task, challenger, budget.left if is_last else trial_steps)
        has_gained = self.record.leader is challenger and self.judge.is_better(challenger, leader)
        if isinstance(proposer, OnTask):
            earlier = before_turn if proposer.refines else entry.best_return
            has_gained = self.is_catching_up(earlier, challenger.mean)
            has_gained |= self.is_catching_up(*proposer.training_returns)
        entry.n_steps += budget.spent - before
        entry.since_gain = 0 if has_gained else entry.since_gain + budget.spent - before
        entry.n_misses = 0 if has_gained else min(entry.n_misses + 1, _MOST_MISSES)
        entry.best_return = float(np.fmax(entry.best_return, challenger.mean))
        campaign.note_turn(challenger, expected)

    def is_catching_up(self, earlier: float, now: float) -> bool:
        """Whether a return has risen clearly, and two more such rises would reach the leader's."""
        best, rise = estimate(self.record.leader), now - earlier
        goal = best if self.judge.target is None else max(best, self.judge.target)
        lead = max(goal - estimate(self.record.start or self.record.leader), 0)
        return bool(rise > max(_LEAST_RISE * lead, (best - now) / 2))

    def fewest_steps(self, proposer: Proposer) -> float:
        """That its turn is worth. Where no model can stand in, a small budget is shared."""
        if isinstance(proposer, OnModel):
            # Where steps are cheap, a race decides, and not a model that has missed.
            return max(min(2 * steps_to_compare(self.task), self.price_of_computing(proposer)), 1)
        if isinstance(proposer, Regulator):  # whose episodes should outlast those so far
            return min(FEWEST_PAIRS * self.task.envs.horizon, self.task.longest_episode)
        steps: float = _FEWEST_STEPS
        if not any(isinstance(x, OnModel) for x in self.proposers):
            steps = min(steps, self.task.total_steps / len(self.proposers) / 4)
        return max(steps, _FEWEST_EPISODES * self.task.trials.length())

    def meets_target(self) -> bool:
        leader, trials = self.record.leader, self.task.trials
        try:
            is_met = trials.confirm(leader, spare_steps=max(_ERRORS) * self.cheap_steps())
            is_met = is_met or trials.run_until_it_fails(leader)
        finally:
            self.campaign.choose()  # its new episodes may have cost it the lead
        return is_met and leader is self.record.leader
