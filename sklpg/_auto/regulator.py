"""The proposer that keeps a task from failing, by a linear quadratic regulator (Kalman, 1960)."""

import math

import numpy as np

from .._judge import Candidate
from .._judge.judge import FEWEST_PAIRS
from .._models.endings import ends_by_failing
from .._models.linearisation import regulator_for
from .._models.model import actor_of
from .._predictor import policy_of
from .campaign import Campaign
from .experiments import Stepped, first_steps, run_briefly
from .proposer import Proposer, Turn, turn_of
from .recipes import candidate_of
from .start import as_estimator

_MOST_REDESIGNS = 2


class Regulator(Proposer):
    """It takes only the first turn, in which it needs no training and no model of the rewards.

    Where episodes soon fail, random steps are mostly far from the start, and mislead other models.
    """

    id = "LQR"

    def cost(self, campaign: Campaign) -> float:
        record = campaign.record
        if record.history["steps"] or record.leader.start != "nothing":
            return math.inf
        batch = record.log_for_models().batch
        if batch.masks is not None or not ends_by_failing(batch) or not regulator_for(record.log):
            return math.inf
        # The task may be to follow set points, and not to stay where it began.
        is_tracking = np.ptp(batch.rewards[~batch.terminated]) and campaign.model().tracked
        return math.inf if is_tracking else 0.0

    def plan(self, campaign: Campaign) -> Turn:
        task = campaign.task  # whose episodes so far say nothing of how long a good one lasts
        return turn_of(campaign, min(FEWEST_PAIRS * task.envs.horizon, task.longest_episode))

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        """Each design runs with noise, which gives the next one steps that are nearer the start."""
        record, task = campaign.record, campaign.task
        estimator = as_estimator(campaign, regulator_for(record.log))
        for _ in range(_MOST_REDESIGNS):
            before, actor = len(record.results), actor_of(policy_of(estimator))
            noisy = Stepped.around(actor, task.envs.actions, record.log.batch.actions)
            run_briefly(task, noisy, first_steps(task))
            if (weights := regulator_for(record.log)) is None:
                break
            estimator = as_estimator(campaign, weights)
            if not record.results[before:].terminated.any():
                break
        return candidate_of(estimator, self.id)
