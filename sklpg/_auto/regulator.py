"""The proposer that keeps a task from failing, by a linear quadratic regulator (Kalman, 1960)."""

from typing import Any

import numpy as np

from .._judge import Candidate
from .._models.endings import ends_by_failing
from .._models.linearisation import regulator_for
from .._models.simulator import tracked_by
from .campaign import Campaign
from .forecast import actor_of
from .real_task import RealTask
from .recipes import candidate_of
from .start import Jolted, as_estimator, first_steps, run_briefly

_MOST_REDESIGNS = 2


class Regulator:
    """It takes only the first turn, in which it needs no training and no model of the rewards.

    Where episodes soon fail, random steps are mostly far from the start, and mislead other models.
    """

    name = "LQR"

    def __init__(self) -> None:
        self.recipes: list[Any] = []

    def is_due(self, campaign: Campaign) -> bool:
        record, recipe = campaign.record, campaign.recipe
        is_first = not record.history["steps"] and record.leader.start == "nothing"
        is_free = recipe.memory is None and recipe.cost_limit is None
        batch = record.log_for_models().batch
        if not (is_first and is_free and batch.masks is None and ends_by_failing(batch)):
            return False
        if np.ptp(batch.rewards[~batch.terminated]) and tracked_by(campaign.model()):
            return False  # the task is to follow set points, and not to stay where it began
        return regulator_for(record.log) is not None

    def propose(self, campaign: Campaign, task: RealTask) -> Candidate:
        """Each design runs with noise, which gives the next one steps that are nearer the start."""
        record = campaign.record
        candidate = self._holding(regulator_for(record.log), campaign)
        for _ in range(_MOST_REDESIGNS):
            before = len(record.results)
            run_briefly(task, Jolted.around(actor_of(candidate), record.log), first_steps(task))
            if (weights := regulator_for(record.log)) is None:
                break
            candidate = self._holding(weights, campaign)
            if not record.results[before:].terminated.any():
                break
        return candidate

    def _holding(self, weights: Any, campaign: Campaign) -> Candidate:
        return candidate_of(as_estimator(campaign, weights), self.name)
