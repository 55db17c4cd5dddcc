"""The proposer for the numbers of the user's own law."""

from .._judge import Candidate
from .by_returns import RADIUS, model_is_poor, surrogate_of
from .campaign import Campaign
from .on_model import OnAnyModel
from .recipes import candidate_of, holding_numbers


class OnLaw(OnAnyModel):
    """It trains on the model. Where that is poor, a Gaussian process on the returns takes over."""

    def best_guess(
        self, campaign: Campaign, effort: float, caution: float, is_last: bool
    ) -> Candidate:
        record = campaign.record
        campaign.forecast(record.contenders)
        if not model_is_poor(record):
            return super().best_guess(campaign, effort, caution, is_last)
        surrogate, law = surrogate_of(record, campaign.recipe)
        candidates = law.within_bounds(surrogate.candidates(RADIUS, record.rng))
        numbers = law.numbers(surrogate.most_promising(candidates))
        campaign.forecast([trial := candidate_of(holding_numbers(numbers, campaign), self.name)])
        return trial
