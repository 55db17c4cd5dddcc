"""Keeping experiments within the region that the data support, and within the cost limit."""

import numpy as np

from .._experience import Batch
from .._judge import Candidate
from .._maths import reciprocal
from .._models.loop_fit import LONGEST_REPLAY
from .._models.model import totals
from .._policies import TunedPID
from .._policies.loops import Loop
from .._predictor import policy_of
from .._utils import Array
from .campaign import REACH, Campaign
from .paths import on_the_way, set_point_and_jumps, with_weights
from .region import distance

_SHARES = 1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.04
_OF_OTHER_SIGNALS = 0.25  # of their range, in the place of `REACH`
_MORE_OVERSHOOT = 0.05  # of a step, than the leader has
_MOSTLY = 0.9  # of the model's episodes, in which a trial must stay near what has been seen


def within_the_evidence(campaign: Campaign, proposal: Candidate) -> Candidate:
    """The longest step from the leader towards the proposal that the model can vouch for."""
    record, known = campaign.record, policy_of(campaign.record.leader.policy)
    # The actions change in proportion to the share, and a law's numbers nearly so.
    whole = distance(record.log, known, policy_of(proposal.policy))
    longest = min(np.expm1(record.radius) / (np.expm1(min(whole, 50)) + 1e-12), 1.0)
    shares = [*(x for x in _SHARES if x > longest), *(longest * np.array(_SHARES))]
    steps = on_the_way(record.leader, proposal, shares, record.log)
    steps = [
        x for x in steps if distance(record.log, known, policy_of(x.policy)) <= 1.01 * record.radius
    ]
    if steps and campaign.must_be_safe:
        steps = [x for x, is_safe in zip(steps, SafetyCheck(campaign).of(steps)) if is_safe]
    trial = steps[0] if steps else leader_again(campaign, proposal.origin)
    campaign.forecast([trial])
    return trial


def leader_again(campaign: Campaign, origin: str) -> Candidate:
    """Where no other trial seems safe, one more episode at least teaches the model."""
    leader = campaign.record.leader
    return with_weights(leader, policy_of(leader.policy).weights, origin)


class SafetyCheck:
    """Policies beside the leader on the model, whose episodes differ by its uncertainty.

    What the leader does there is allowed, since the plant has shown it to be no worse. A cost that
    has not been met yet may begin anywhere beyond what has been seen.
    """

    def __init__(self, campaign: Campaign) -> None:
        record, limit = campaign.record, campaign.recipe.cost_limit
        self.model, self.range = campaign.model(), campaign.safe_range()
        self.n_steps, known = min(record.horizon, LONGEST_REPLAY), policy_of(record.leader.policy)
        self.limit = limit * self.n_steps / record.horizon
        self.loops = [x[0] for x in known.loops.cascades] if isinstance(known, TunedPID) else []
        (run,) = self.model.episodes([known], self.n_steps)
        self.most_excess = self.excess(run)
        # Limits are mostly on what is held at a set point, and an inner signal must swing further.
        held = [x.measurement for x in campaign.own_pairs(sums_too=True)]
        reach = np.full(self.range.shape[1], _OF_OTHER_SIGNALS if held else REACH)
        reach[held], has_passed = REACH, record.results.costs.max() > limit
        overshoots = np.full(len(self.loops), 0 if has_passed else _MORE_OVERSHOOT)
        self.furthest = self._excursions(run) + np.append(reach, overshoots)

    def of(self, candidates: list[Candidate]) -> list[bool]:
        runs = self.model.episodes([policy_of(x.policy) for x in candidates], self.n_steps)
        return list(map(self.passes, runs))

    def excess(self, run: Batch) -> float:
        return max(totals(run).mean(axis=0)[1] - self.limit, 0)

    def passes(self, run: Batch) -> bool:
        is_within_reach = np.all(self._excursions(run) <= self.furthest)
        return bool(is_within_reach and self.excess(run) <= self.most_excess)

    def _excursions(self, runs: Batch) -> Array:
        """Return how far most runs get beyond each safe range, and then past each set point.

        A component counts only where it leaves that range or moves further out, since a model's
        starts may lie outside it.
        """
        low, high = self.range
        beyond = (np.maximum(low - runs.obs, runs.obs - high) * reciprocal(high - low)).clip(0)
        furthest = np.maximum.reduceat(beyond, runs.starts) - beyond[runs.starts]
        each = [*furthest.T, *(_overshoots(runs, x) for x in self.loops)]
        return np.quantile(each, _MOSTLY, axis=1)


def _overshoots(runs: Batch, loop: Loop) -> Array:
    """Return how far each run gets past a set point that has moved, over the largest error."""
    y = loop.sign * runs.obs[:, loop.column]
    wanted, jumps = set_point_and_jumps(runs, y, loop.set_point, loop.constant)
    moves = np.sign(jumps)
    latest = np.maximum.accumulate(np.arange(len(y)) * ((moves != 0) | (runs.t == 0)))
    past = np.maximum.reduceat(moves[latest] * (y - wanted), runs.starts)
    return past.clip(0) / (np.maximum.reduceat(np.abs(y - wanted), runs.starts).mean() or 1.0)
