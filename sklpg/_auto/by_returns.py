"""Judging the numbers of the user's law by their real returns alone, where the model is poor."""

from typing import Any

import numpy as np

from .._judge import Candidate
from .._maths.surrogate import Surrogate
from .._policies import TunedFunction
from .record import Record

RADIUS = 0.5  # of the trust region, in the law's weights: its scale
_FEWEST_TRIED = 3  # sets of numbers, before which the returns alone say too little
_MOST_TRIED = 100
_POOR = 0.25  # of the differences between the real returns, if the model misses them by more


def law_of(recipe: Any, spaces: Any) -> TunedFunction:
    """The user's own law, on the spaces of a log or a policy."""
    return TunedFunction.of(recipe.policy, spaces.observations, spaces.actions)


def model_is_poor(record: Record) -> bool:
    """Whether its latest forecasts have missed the returns of the policies that have run."""
    errors = [x.forecast.error for x in record.contenders if x.forecast and len(x.episodes)]
    if len(record.tried) < _FEWEST_TRIED or not errors:
        return False
    returns = np.array(record.tried)[:, -2]
    differences = max(returns.max() - returns[0], np.ptp(np.quantile(returns, [0.25, 0.75])))
    return bool(np.median(np.abs(errors)) > _POOR * differences)


def surrogate_of(record: Record, recipe: Any) -> tuple[Surrogate, TunedFunction]:
    """And the law in whose weights it works."""
    law = law_of(recipe, record.log)
    numbers, returns, costs = np.hsplit(np.array(record.tried[-_MOST_TRIED:]), [-2, -1])
    points = law.weights_for(numbers)
    return Surrogate(points, returns[:, 0], costs[:, 0], recipe.cost_limit, RADIUS), law


def surest(record: Record, recipe: Any, candidates: list[Candidate]) -> Candidate | None:
    """The best by the Gaussian process, if that puts it clearly above the start."""
    surrogate, law = surrogate_of(record, recipe)
    numbers = np.array([x.policy.theta_ for x in (record.start, *candidates)])
    (of_start, *means), (doubt, *doubts) = surrogate.expected(law.weights_for(numbers))
    leads = np.array(means) - of_start - 2 * np.hypot(doubt, doubts)
    return candidates[leads.argmax()] if leads.max(initial=0) > 0 else None
