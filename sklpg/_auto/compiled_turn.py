"""A turn of a fit on the compiled model: design a controller, and learn more by running it."""

from typing import NamedTuple

import numpy as np

from .._judge import Candidate
from .._models.runaways import without_runaways
from .._utils import Array
from .campaign import Campaign
from .experiments import Stepped, excite
from .forecast import actor_of, side_by_side, spread_starts
from .on_model import OnModel
from .real_task import RealTask
from .start import long_experiment

_GROWTH = 0.6  # of another turn on a model, since a design takes little time
# Shares of the budget that are kept for the last policy: at least, for two episodes, and for one.
_RESERVE, _FOR_TWO, _FOR_ONE = 0.15, 0.4, 0.45
_NOISY = 0.7  # of a turn, in which levels are added to the policy's actions
_CHANCE = 0.15  # that a category is chosen at random meanwhile
_FLOOR = 0.25  # of the spread of the recent actions, below which the levels do not fall at once
_FADING = 0.9  # of the levels, by the end of the budget
_PROMISE = 0.7  # of the cost of doing nothing, below which the model has seen a way to do better
_N_STEPS = 200  # of a run on the model that shows how large a policy's actions are


class Turn(NamedTuple):
    challenger: Candidate
    trial_steps: float  # in which it is still to be tried out
    is_last: bool


def design_and_excite(
    campaign: Campaign, task: RealTask, proposer: OnModel, n_steps: float
) -> Turn:
    """Take the first part of a turn. Another kind of model would get ``n_steps`` for it."""
    budget, total, reserve = campaign.budget, task.total_steps, _reserve(task)
    if campaign.judge.target is None:  # the fit will take all its steps, so tiny turns save none
        n_steps = max(_GROWTH * n_steps, long_experiment(task))
    is_last = budget.left < reserve + min(n_steps, total / 10) / 2
    challenger = proposer.propose(campaign, effort=1 + is_last, is_last=is_last)
    if is_last:
        return Turn(challenger, budget.left, True)
    n_steps = budget.left - reserve if budget.left - reserve < 1.5 * n_steps else n_steps
    until, n_noisy = budget.spent + n_steps, _NOISY * n_steps
    levels = np.outer([-1, 1], _size_of_levels(campaign, challenger, budget.spent / total))
    stepped = Stepped(actor_of(challenger), task.envs.actions, levels, _CHANCE)
    longest = max(n_noisy / 2, min(task.trials.length(), n_noisy, _N_STEPS))
    excite(task, stepped, n_noisy, longest, 1.0)
    return Turn(challenger, max(until - budget.spent, 1), False)


def _reserve(task: RealTask) -> float:
    """Return the steps to keep for the last policy: two episodes, or one if they are long."""
    total, length = task.total_steps, task.trials.length()
    if task.is_length_unknown:
        length = max(length, _FOR_TWO * total)
    return min(max(_RESERVE * total, min(2 * length, _FOR_TWO * total), length), _FOR_ONE * total)


def _size_of_levels(campaign: Campaign, challenger: Candidate, progress: float) -> Array:
    """Return about the spread of the policy's own actions, and less as the budget is spent.

    While the model sees little to gain, that may be because small actions show too little.
    """
    record, model, actions = campaign.record, campaign.model(), campaign.record.log.actions
    batch, start = without_runaways(record.log).batch, record.start or challenger
    runs = [(x, spread_starts(model)) for x in (challenger, start)]
    run, of_start = side_by_side(model, runs, min(campaign.horizon, _N_STEPS), *campaign.limits())
    recent = batch.actions[len(batch) // 2 :]
    own, logged = (np.clip(x, actions.low, actions.high).std(axis=0) for x in (run.actions, recent))
    most = np.where(actions.unbounded, np.inf, actions.scale / 2)
    size = np.minimum(np.maximum(own, _FLOOR * logged), most)
    cost, cost_of_start = (batch.rewards.max() - x.rewards.mean() for x in (run, of_start))
    is_blind = cost >= _PROMISE * cost_of_start and not of_start.terminated.any()
    if is_blind and start.start == "nothing":
        size, progress = np.maximum(size, actions.scale), progress / 2
    for group in actions.groups:
        size[group] = 1.0  # only the order of a choice's levels counts
    return size * (1 - _FADING * progress)
