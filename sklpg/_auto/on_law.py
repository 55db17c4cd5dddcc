"""The proposer for the numbers of the user's own law."""

import numpy as np

from .._judge import Candidate
from .._maths.surrogate import Surrogate
from .campaign import Campaign
from .on_model import OnAnyModel
from .recipes import candidate_of, holding_numbers, law_of

_FEWEST_TRIED = 3  # sets of numbers, before which the returns alone say too little
_POOR = 0.25  # of the differences between the real returns, if the model misses them by more
_RADIUS = 0.5  # in the law's weights: its scale
_MOST_POINTS = 100


class OnLaw(OnAnyModel):
    """It trains on the model. Where that is poor, a Gaussian process on the returns takes over."""

    def best_guess(
        self, campaign: Campaign, effort: float, caution: float, is_last: bool
    ) -> Candidate:
        if not _model_is_poor(campaign):
            return super().best_guess(campaign, effort, caution, is_last)
        record = campaign.record
        law, tried = law_of(campaign.recipe, record.log), np.array(record.tried[-_MOST_POINTS:])
        points, limit = law.weights_for(tried[:, :-2]), campaign.recipe.cost_limit
        surrogate = Surrogate(points, tried[:, -2], tried[:, -1], limit, _RADIUS)
        weights = surrogate.most_promising(law.within_bounds(surrogate.candidates(record.rng)))
        return candidate_of(holding_numbers(law.numbers(weights), campaign), self.name)


def _model_is_poor(campaign: Campaign) -> bool:
    """Whether it cannot reproduce the returns of the policies that have run."""
    record = campaign.record
    ran = [x for x in record.contenders if len(x.episodes)]
    if len(record.tried) < _FEWEST_TRIED or not ran:
        return False
    campaign.forecast(ran)
    returns = np.array(record.tried)[:, -2]
    differences = max(returns.max() - returns[0], np.ptp(np.quantile(returns, [0.25, 0.75])))
    return bool(np.median([abs(x.forecast.error) for x in ran]) > _POOR * differences)
