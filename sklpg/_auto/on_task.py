"""The proposer that learns on the real task, and needs no model."""

import math
import sys
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from .._judge import Candidate
from .._judge.judge import FEWEST_PAIRS, estimate
from .._maths import confidence_radius
from .._models.endings import ends_by_failing
from .._utils import Array, seeded_clone
from .campaign import Campaign
from .proposer import Proposer, Turn, least_gain, turn_of
from .recipes import candidate_of, from_the_start, name_of, starting_from, with_own_settings
from .record import Entry
from .training import searches_by_returns

# A first turn has this many steps, within these numbers of episodes. Fewer would show no progress.
_FIRST_STEPS, _FIRST_EPISODES = 10_000, (20, 100)
_MODELS_SHARE = 0.2  # of the budget, in which a model has had time to show what it is worth
_GROWTH = 0.05  # of its steps so far, which its next turn adds to them
_TRIAL_SHARE = 0.1  # of a turn, in which its policy is tried
_RESERVE = 0.05  # of the budget, for the last trial, so that a rare failure of the result shows
_CATCHING_UP = 2  # times its steps so far, to make up the whole way from the start to the goal
_SHORT_SHARE, _SHORTEST = 1 / 3, 150  # of an episode, on which a search begins; and in steps
_LEAST_STALL = 20_000  # steps without a gain, before which a newcomer replaces no learner
# Where episodes end by failing, a search by returns tends to learn only how to last.
_HANDICAP_OF_SEARCH = 4
_FADING = 0.25  # of the steps without a better leader, by which a newcomer's handicap falls
_RELATIVE_GAIN = 0.5  # of a return, which is progress however far off the target is
_LAST_RESORT = sys.float_info.max


@dataclass
class OnTask(Proposer):
    """An estimator takes real steps, and goes on in its next turn where it stopped.

    It keeps the budget while it gains. Once it has stalled for as long as it took to get there,
    another learner could have done as well, and gets a turn.
    """

    recipe: Any
    refines: bool = False  # whether it takes up the leader, whenever that is another proposer's
    begins_short: bool = False  # whether it sees only the first part of each episode while it gains
    first_share: float = math.inf  # of the budget, which it is sure to get if that is finite
    _returns: Array = field(default_factory=lambda: np.empty(0))  # of its latest turn's training

    def __post_init__(self) -> None:
        self.recipes, self.id = (
            [self.recipe],
            name_of(self.recipe) + " from the leader" * self.refines,
        )

    def check(self, envs: Any) -> None:
        get_tags(self.recipe).task_tags.check(self.recipe, envs)

    def cost(self, campaign: Campaign) -> float:
        record, entry = campaign.record, campaign.record.entry(self.id)
        if self.refines and not (entry.learner or self._takes_over(campaign)):
            return math.inf
        is_too_late = not entry.n_steps and self._first_steps(campaign) > campaign.budget.left
        if is_too_late or campaign.must_be_safe:  # only a model can vouch for a trial beforehand
            return _LAST_RESORT
        if not entry.n_steps and self.first_share < math.inf:
            return 0.0
        if self.id == record.leader.origin:
            return entry.since_gain + 1.0  # so that a candidate that is owed a turn gets it
        behind = _share_behind(campaign, entry)
        if entry.n_steps:
            stalled = entry.since_gain * 2.0 ** (entry.n_misses - 1)
            return stalled + _CATCHING_UP * behind * entry.n_steps
        return self._cost_of_a_first_turn(campaign, behind)

    def _cost_of_a_first_turn(self, campaign: Campaign, behind: float) -> float:
        record, budget, steps = campaign.record, campaign.budget, self._first_steps(campaign)
        if turn_of(campaign, max(steps, _FIRST_STEPS)).is_last:
            steps = max(steps, 2 * budget.left)  # it would hardly get anywhere before the end
        elif budget.spent >= _MODELS_SHARE * budget.limit:
            steps = min(steps, _MODELS_SHARE * budget.limit)  # or a poor model would keep it all
        learners = [x for x in record.entries.values() if x.learns_on_the_task]
        if of_gains := max((x.n_steps - x.since_gain for x in learners), default=0):
            to_catch_up = behind * of_gains - _FADING * record.steps_since_a_better_leader()
            steps = max(steps, _LEAST_STALL) + max(to_catch_up, 0)
        if self.begins_short and campaign.has_seen_no_reward():
            return steps / 2  # a change of the weights lasts an episode, so it explores further
        if self.begins_short and ends_by_failing(record.log.batch):
            return _HANDICAP_OF_SEARCH * steps
        # A model that has misled may have led into a poor local optimum.
        return steps * (1 + self.refines * record.entry(record.leader.origin).error)

    def _takes_over(self, campaign: Campaign) -> bool:
        leader = campaign.record.leader
        if not self.refines or leader.start or leader.origin in (self.id, name_of(self.recipe)):
            return False
        return "linear" in (self.recipe.features, leader.policy.features)

    def _first_steps(self, campaign: Campaign) -> float:
        fewest, most = campaign.task.trials.length() * np.array(_FIRST_EPISODES)
        return max(min(_FIRST_STEPS, most, self.first_share * campaign.budget.limit), fewest)

    def plan(self, campaign: Campaign) -> Turn:
        own = max(_GROWTH * campaign.record.entry(self.id).n_steps, self._first_steps(campaign))
        last = turn_of(campaign, own + (reserve := _RESERVE * campaign.budget.limit))
        turn = last if last.is_last else turn_of(campaign, own)
        # Replacing the start takes more evidence than replacing a learned policy.
        leader, task = campaign.record.leader, campaign.task
        fewest = task.steps_to_compare * (
            2 if leader.start else task.trials.length(leader) / task.trials.length()
        )
        n_trial_steps = min(max(_TRIAL_SHARE * turn.n_steps, fewest), turn.n_steps / 2)
        n_trial_steps = max(n_trial_steps, min(reserve, turn.n_steps) * turn.is_last)
        return turn._replace(n_trial_steps=n_trial_steps)

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        record, recipe, entry = campaign.record, self.recipe, campaign.record.entry(self.id)
        if self._takes_over(campaign):
            leader = record.leader.policy
            form = {x: getattr(leader, x) for x in ("features", "memory", "fit_intercept")}
            form["features"] = leader.features if recipe.features == "linear" else recipe.features
            entry.level = None  # its returns in training start afresh
            learner = seeded_clone(clone(recipe).set_params(**form), record.rng)
            entry.learner, entry.best_return = (
                starting_from(learner, leader),
                estimate(record.leader),
            )
        elif entry.learner is None:
            entry.learner = from_the_start(recipe, campaign)
        n_before, length = len(record.results), self._episode_length(campaign)
        planned = max(campaign.budget.left - turn.n_trial_steps, 1)
        entry.learner.set_params(
            warm_start=True, max_episode_steps=length or recipe.max_episode_steps
        )
        campaign.task.train(entry.learner, turn.n_steps - turn.n_trial_steps, planned)
        results = record.results[n_before:]
        self._returns = results.returns[results.whole | (results.lengths == length)]
        self._returns = self._returns * (record.horizon / length if length else 1)
        entry.learner.set_params(initial_policy=None)
        return candidate_of(with_own_settings(deepcopy(entry.learner), recipe), self.id)

    def _episode_length(self, campaign: Campaign) -> int | None:
        """Return the steps of a short episode, or None for whole ones.

        A search by returns learns one number from an episode, and a part of it ranks early policies
        about as well.
        """
        entry, horizon = campaign.record.entry(self.id), campaign.record.horizon
        length = max(int(_SHORT_SHARE * horizon), _SHORTEST) * 2**entry.n_stalls
        return length if self.begins_short and length < horizon else None

    def review(self, campaign: Campaign, challenger: Candidate, turn: Turn, to_beat: float) -> None:
        super().review(campaign, challenger, turn, to_beat)
        entry = campaign.record.entry(self.id)
        if self._episode_length(campaign) and entry.n_misses == 2:
            entry.n_stalls += 1

    def has_gained(self, campaign: Campaign, challenger: Candidate, to_beat: float) -> bool:
        """Its returns in training must be clearly above those of its last gain.

        They are many more than those of its trial, and a slow rise adds up over several turns.
        """
        entry, returns = campaign.record.entry(self.id), self._returns
        has_taken_the_lead = super().has_gained(campaign, challenger, to_beat)
        if len(returns) < FEWEST_PAIRS:
            return has_taken_the_lead
        if entry.level is None:
            earlier, returns = np.array_split(returns, 2)
            entry.level = float(earlier.mean())
            entry.first_level = min(entry.first_level, entry.level)
        least = min(least_gain(campaign, entry.level), _RELATIVE_GAIN * abs(entry.level))
        least = (least + confidence_radius(returns)) / 2
        if has_gained := returns.mean() > entry.level + least:
            entry.level = float(returns.mean())
        if searches_by_returns(self.recipe):
            # Its population does better as it draws together, even where its centre is stuck. A
            # first turn has too few generations to tell, and no best return.
            least = least_gain(campaign, entry.best_return)
            return not challenger.mean <= entry.best_return + least
        return bool(has_gained) or (has_taken_the_lead and not entry.n_steps)


def _share_behind(campaign: Campaign, entry: Entry) -> float:
    """Return how far a learner is behind the leader, as a share of its whole way to the goal."""
    record, target = campaign.record, campaign.judge.target
    start, best = estimate(record.start or record.leader), estimate(record.leader)
    way = (best if target is None else max(best, target)) - min(start, entry.first_level)
    own = np.nan_to_num(entry.best_return, nan=start)
    return float(np.clip((best - own) / way, 0, 1)) if way > 0 else 1.0
