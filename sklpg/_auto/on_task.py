"""The proposer that learns on the real task."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import clone

from .._experience import Results
from .._judge import Candidate
from .._utils import seeded_clone
from .campaign import Campaign
from .real_task import RealTask
from .recipes import candidate_of, from_the_start, name_of, starting_from, with_own_settings


class OnTask:
    """An estimator takes real steps, and goes on in its next turn where it stopped.

    One that ``refines`` takes up the leader instead, whenever that is another proposer's.
    """

    def __init__(self, recipe: Any, refines: bool = False) -> None:
        self.recipes, self.refines = [recipe], refines
        self.name = name_of(recipe) + " from the leader" * refines
        self.training_returns = math.nan, math.nan  # in the two halves of its latest turn

    def propose(
        self, campaign: Campaign, task: RealTask, n_steps: float, planned: float
    ) -> Candidate:
        """Learn for ``n_steps``, out of the ``planned`` that it may yet be given."""
        record, (recipe,) = campaign.record, self.recipes
        entry, leader = record.entry(self.name), record.leader
        if self.refines and not leader.start and leader.origin != self.name:
            form = {x: getattr(leader.policy, x) for x in ("features", "memory", "fit_intercept")}
            learner = seeded_clone(clone(recipe).set_params(**form), record.rng)
            entry.learner = starting_from(learner, leader.policy)
        elif entry.learner is None:
            entry.learner = from_the_start(recipe, campaign)
        n_before = len(record.results)
        task.train(entry.learner.set_params(warm_start=True), n_steps, planned)
        self.training_returns = _halves(record.results[n_before:])
        entry.learner.set_params(initial_policy=None)
        return candidate_of(with_own_settings(deepcopy(entry.learner), recipe), self.name)


def _halves(results: Results) -> tuple[float, float]:
    """The mean returns of the earlier and of the later whole episodes."""
    if len(returns := results.returns[results.whole]) < 2:
        return math.nan, math.nan
    earlier, later = np.array_split(returns, 2)
    return float(earlier.mean()), float(later.mean())
