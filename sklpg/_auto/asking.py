"""The next experiment on a rig, and what is expected of it."""

import math

import numpy as np
from scipy.special import stdtrit

from .._judge import Candidate, Report
from .._predictor import training_of
from .campaign import Campaign
from .proposer import Proposer
from .strategy import ask, cheapest

# The usual error of a forecast, as the logarithm of a factor on the cost, counts for one trial.
_USUAL_ERROR = 0.35


def next_trial(campaign: Campaign, proposers: list[Proposer]) -> Candidate:
    trial = ask(campaign, cheapest(campaign, proposers))
    training_of(trial.policy).report = _expected_of(campaign, trial)
    return trial


def _expected_of(campaign: Campaign, trial: Candidate) -> Report:
    """Return the model's forecast, with a 95% interval for the return of one experiment.

    Its width comes from the spread of the model's episodes, and from the errors of the forecasts
    so far. Costs are skewed, so it is symmetric in their logarithm.
    """
    record, forecast = campaign.record, trial.forecast
    if not forecast:
        return Report()
    expected, real = (np.array(record.history[x]) for x in ("expected_return", "mean_return"))
    known = np.isfinite(expected + real)
    returns = np.r_[forecast.mean, expected[known], real[known], record.seen()[0]]
    # A timid start may not have shown the best reward, so the ceiling is above every return.
    top = (
        max(record.bounds()[1], returns.max() + 0.1 * np.ptp(returns))
        + 1e-9 * np.abs(returns).max()
    )
    errors = np.log((top - real[known] + 1e-300) / (top - expected[known] + 1e-300))
    variance = (_USUAL_ERROR**2 + errors @ errors) / (1 + len(errors))
    variance = np.fmax(variance, math.log1p(forecast.spread**2))
    factor, cost = np.exp(stdtrit(3 + len(errors), 0.975) * variance**0.5), top - forecast.mean
    return Report(forecast.mean, (float(top - cost * factor), float(top - cost / factor)))
