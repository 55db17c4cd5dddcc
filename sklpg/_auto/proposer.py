"""What the strategy asks of a method that comes up with policies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._judge import Candidate
from .._judge.judge import estimate
from .campaign import Campaign
from .experiments import first_steps

_LEAST_GAIN = 0.05  # of the way to the target, or without one of the cost
_MOST_MISSES = 30  # that are counted, so that doubling cannot overflow
_PATIENCE = 3  # of every so many turns in which nothing beats the start, other searches get one
_SPARE = 1.25  # turns that must be left, beside an episode, for another turn to follow

_GROWTH = 0.5  # of the steps so far, which a turn on a model adds to them
_SAFE_GROWTH = 0.2  # where each trial is a small step, so that it takes more of them
_LEAST_SHARE = 0.01  # of the budget, up to which a turn races its policy rather than trust a model
# The share of the budget that each miss of a model is expected to cost, times the model's error.
_COST_OF_A_MISS, _LEAST_ERROR = 0.3, 0.01


class Turn(NamedTuple):
    """The real steps that go on one proposal."""

    first_step: int = 0  # the budget's count when it begins
    n_steps: float = 0
    n_trial_steps: float = 0  # of those, the last ones, in which the policy is tried out
    is_last: bool = True  # whether no other policy may follow, so that this one deserves more care
    cuts_episodes: bool = False  # whether its trial stops on time, even within an episode


FINAL = Turn()  # for a policy that is handed to the user, who may well install it


class Proposer(ABC):
    """A method that comes up with policies. The manual calls it a candidate.

    It is made anew for each call, so what must last goes into its `Entry` of the record. In ``ask``
    and on logs the campaign has no task, and only proposers that use the model take part.
    """

    id: str  # which no other proposer has
    # The unfitted estimators that it trains. A warm start keeps only policies of these forms.
    recipes: Sequence[Any] = ()
    uses_the_model = False
    keeps_to_the_evidence = False  # whether its proposals are small and safe steps already

    @abstractmethod
    def cost(self, campaign: Campaign) -> float:
        """Return the steps that its next gain is expected to take (Wang et al., 2021).

        They are infinite if it has nothing to offer now.
        """

    @abstractmethod
    def plan(self, campaign: Campaign) -> Turn:
        """Return the steps of its next turn."""

    @abstractmethod
    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        """Return a new policy. It may take those steps of the turn that the trial does not need."""

    def experiment(self, campaign: Campaign, challenger: Candidate, turn: Turn) -> None:  # noqa: B027
        """Take any steps that are to run with noise around the new policy, before its trial."""

    def check(self, envs: Any) -> None:  # noqa: B027
        """Refuse a task that it cannot serve, before any step is taken."""

    def review(self, campaign: Campaign, challenger: Candidate, turn: Turn, to_beat: float) -> None:
        """Note how the turn went. ``to_beat`` is the return of the policy that led before it."""
        entry, n_steps = campaign.record.entry(self.id), campaign.budget.spent - turn.first_step
        has_gained = self.has_gained(campaign, challenger, to_beat)
        entry.n_steps += n_steps
        entry.since_gain = 0 if has_gained else entry.since_gain + n_steps
        entry.n_misses = 0 if has_gained else min(entry.n_misses + 1, _MOST_MISSES)
        entry.best_return = float(np.fmax(entry.best_return, challenger.mean))

    def has_gained(self, campaign: Campaign, challenger: Candidate, to_beat: float) -> bool:
        is_ahead = campaign.record.leader is challenger
        return is_ahead and not estimate(challenger) <= to_beat + least_gain(campaign, to_beat)


def least_gain(campaign: Campaign, level: float) -> float:
    """Return the rise from a return of ``level`` that counts as progress."""
    target, record = campaign.judge.target, campaign.record
    if target is not None and level < target:
        return _LEAST_GAIN * (target - level)
    # A rare large reward inflates the cost, and a runaway of the start inflates the lead.
    lead = abs(level - estimate(record.start or record.leader))
    return _LEAST_GAIN * np.fmin(campaign.judge.cost_of(level), lead)


def is_stuck_at_start(campaign: Campaign) -> bool:
    """Tell whether nothing has beaten the start, and other searches are due for a turn."""
    is_due = len(campaign.record.history["steps"]) % _PATIENCE == _PATIENCE - 1
    return bool(campaign.task and campaign.record.leader.start and is_due)


def turn_of(campaign: Campaign, n_steps: float) -> Turn:
    """Return a turn that is all trial. It takes the rest of the budget, if little would be left."""
    task, budget = campaign.task, campaign.budget
    is_last = budget.left < _SPARE * n_steps + max(task.steps_of_an_episode, task.steps_owed())
    n_steps = budget.left if is_last else n_steps
    return Turn(budget.spent, n_steps, n_steps, is_last)


class ModelProposer(Proposer):
    """It searches on the model. Its steps are never lost, since they improve that model.

    So it keeps the budget for as long as the model foretells what its policies do.
    """

    uses_the_model = True

    def suits(self, campaign: Campaign) -> bool:
        """Tell whether it can work on the latest model, or may be able to on the first."""
        return True

    def cost(self, campaign: Campaign) -> float:
        if not self.suits(campaign):
            return math.inf
        entry, leader = campaign.record.entry(self.id), campaign.record.leader
        doubt = entry.error * entry.n_misses if entry.n_steps else self.first_doubt(campaign)
        if campaign.record.entry(leader.origin).learns_on_the_task:
            doubt = 1.0 + entry.n_misses  # it has done better than the model could
        return _COST_OF_A_MISS * doubt * self.steps_at_stake(campaign)

    def steps_at_stake(self, campaign: Campaign) -> float:
        """Return the whole budget. The larger that is, the less a step is worth beside a search."""
        return campaign.budget.limit

    def first_doubt(self, campaign: Campaign) -> float:
        """Return the model's error from 0 to 1, before a policy of its own has tested it."""
        if campaign.has_seen_no_reward():
            return 1.0
        return campaign.latest_model.error if campaign.latest_model else 0.0

    def plan(self, campaign: Campaign) -> Turn:
        task, growth = campaign.task, _SAFE_GROWTH if campaign.must_be_safe else _GROWTH
        own = campaign.record.entry(self.id).n_steps + first_steps(task)
        for_a_race = min(2 * task.steps_to_compare, _LEAST_SHARE * task.total_steps)
        return turn_of(campaign, max(growth * own, for_a_race))

    def review(self, campaign: Campaign, challenger: Candidate, turn: Turn, to_beat: float) -> None:
        entry = campaign.record.entry(self.id)
        entry.error = _error_of_turn(campaign, challenger)
        super().review(campaign, challenger, turn, to_beat)
        if campaign.has_seen_no_reward():  # it is still exploring, and has promised nothing
            entry.n_misses = 1

    def has_gained(self, campaign: Campaign, challenger: Candidate, to_beat: float) -> bool:
        """A gain that the model did not foretell was luck."""
        is_foretold = campaign.record.entry(self.id).error < 1
        return is_foretold and super().has_gained(campaign, challenger, to_beat)


def _error_of_turn(campaign: Campaign, challenger: Candidate) -> float:
    """Return by how much the policy fell short of the leader, or differed from its forecast.

    That is a share, up to 1, of what has been gained or of what is left to gain.
    """
    record, best = campaign.record, estimate(campaign.record.leader)
    gained = best - estimate(record.start or record.leader)
    top = record.log.batch.rewards.max()
    left = max(record.horizon * top, top) - best  # where every step costs, an episode may end early
    missed = abs(challenger.forecast.error) if challenger.forecast else math.inf
    missed = max(missed, best - estimate(challenger))
    return max(missed / scale, _LEAST_ERROR) if missed < (scale := min(gained, left)) else 1.0
