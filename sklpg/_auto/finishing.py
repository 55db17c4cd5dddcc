"""Making a policy from the model fit to install: no larger than it need be, and bounded."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._experience import OutOfBudget
from .._judge import Candidate
from .._judge.judge import LONG_RUN, estimate
from .._models.simulator import dead_time_of
from .campaign import Campaign
from .pruning import with_fewest_sums
from .recipes import from_the_start, starting_from
from .stability import is_from_a_model, mark_divergence
from .training import follows_gradients, train, train_to_settle, trains_in_windows

# In episode lengths. A run that has already diverged has no slope, so a shorter one comes first.
_SETTLING = 3, LONG_RUN


@dataclass
class Finisher:
    """For the winner of a turn, which ``recipe`` has trained with this ``caution``."""

    campaign: Campaign
    recipe: Any
    caution: float
    as_candidate: Callable[[Any, Any], Candidate]  # from a fitted estimator and its recipe

    def finish(self, winner: Candidate, rivals: list[Candidate]) -> Candidate:
        """If the time runs out, it gives what it has by then."""
        campaign = self.campaign
        with suppress(OutOfBudget):
            if campaign.chooses_memory and self.can_retrain:
                winner = self.without_earlier_steps(winner)
                winner = with_fewest_sums(campaign, winner, self.retrained)
            elif campaign.chooses_memory:
                winner = with_fewest_sums(campaign, winner)
            winner = bounded(campaign, winner, rivals, self.settled if self.can_retrain else None)
        return winner

    @property
    def can_retrain(self) -> bool:
        """It is too slow without gradients, and on networks."""
        is_student = trains_in_windows(self.recipe, self.campaign.model())
        return follows_gradients(self.recipe) and not is_student

    def without_earlier_steps(self, winner: Candidate) -> Candidate:
        """A PID that starts by imitating the winner, if it then does about as well.

        Earlier actions let a policy estimate a load from any sensor, and so multiply its offset.
        """
        if not getattr(winner.policy.memory, "n_actions", 0) or dead_time_of(self.campaign.model()):
            return winner
        return self.campaign.judge.choose([winner, self.retrained(winner, "pid")])

    def retrained(self, start: Candidate, memory: Any = None) -> Candidate:
        estimator = self._going_on(start, memory)
        train(estimator, self.campaign, 1.0, self.caution)
        return self.as_candidate(estimator, self.recipe)

    def settled(self, start: Candidate, n_lengths: int) -> Candidate:
        train_to_settle(estimator := self._going_on(start), self.campaign, self.caution, n_lengths)
        return self.as_candidate(estimator, self.recipe)

    def _going_on(self, start: Candidate, memory: Any = None) -> Any:
        estimator = from_the_start(self.recipe, self.campaign)
        estimator.set_params(memory=memory or start.policy.memory)
        return starting_from(estimator, start.policy)


def may_be_the_result(campaign: Campaign, winner: Candidate, is_last: bool) -> bool:
    """Finishing takes time, so it waits for such a policy, and is left out if time is short."""
    target = campaign.judge.target
    may_end = is_last or (target is not None and estimate(winner) >= target)
    return may_end and not campaign.is_half_time


def bounded(
    campaign: Campaign,
    winner: Candidate,
    rivals: list[Candidate],
    settled: Callable[[Candidate, int], Candidate] | None,
) -> Candidate:
    """If the winner diverges, it is ``settled`` on long runs, and its rivals get another chance."""
    target, others = (
        campaign.judge.target,
        list(filter(is_from_a_model, campaign.record.contenders)),
    )
    if target is not None and estimate(winner) >= target:  # it cannot lose to one below that
        others = [x for x in others if estimate(x) >= target]
    mark_divergence(campaign, [winner, *others])
    if not winner.diverges:
        return winner
    rivals = [x for x in rivals if x is not winner]
    mark_divergence(campaign, rivals)
    latest = winner
    for n_lengths in _SETTLING:
        if not (settled and latest.diverges):
            break
        rivals.append(latest := settled(latest, n_lengths))
        mark_divergence(campaign, [latest])
    return campaign.judge.choose([winner, *rivals])
