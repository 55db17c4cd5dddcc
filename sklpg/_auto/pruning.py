"""Leaving out the sums that a controller does not need.

Each sum forces its component to 0 in the long run. One too many, such as that of a sensor with an
offset, pulls against the others and leaves a steady error.
"""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._experience import Environments, Extras, resolve
from .._judge import Candidate
from .._maths import mean_and_std, reciprocal, ridge, whiten
from .._predictor import policy_of
from .._utils import Array, seeded_clone
from .campaign import Campaign
from .recipes import candidate_of, held

_N_EPISODES = 16  # on the model, whose steps the other terms are fitted on
_TOLERANCE = 0.01  # of the return, or of the lead over the start if that is less


def with_fewest_sums(campaign: Campaign, full: Candidate) -> Candidate:
    """By backward elimination, as long as the model's return stays about the same.

    The other terms take over what they can of a sum's part, by least squares. One sum always stays.
    """
    policy, record = policy_of(full.policy), campaign.record
    terms = policy.terms
    if not terms or len(terms.summed) < 2 or policy.features or policy.source.fixed_std.any():
        return full
    extras = Extras(terms.memory, None, "required" if policy.masked else None)
    with Environments(resolve(campaign.model()), extras=extras, n_envs=_N_EPISODES) as envs:
        seen = envs.episodes(policy.actor(), np.arange(_N_EPISODES), record=True).batch.obs
    (mean, std), outputs = mean_and_std(seen), policy.actor().outputs(seen)
    x = whiten(seen, mean, std) if policy.actions.centred else seen * reciprocal(std)
    middle = outputs.mean(axis=0) * policy.actions.centred
    is_kept, sums, smaller = np.ones(terms.size, bool), np.arange(terms.size)[terms.sums], []

    def refit(without: int) -> tuple[float, Array]:
        columns = is_kept & (np.arange(terms.size) != without)
        weights = ridge(x[:, columns], outputs - middle, 1e-9)
        missed = (outputs - middle - x[:, columns] @ weights) / policy.actions.scale
        return float(np.mean(missed**2)), (weights * reciprocal(std[columns])[:, None]).T

    while is_kept[sums].sum() > 1:
        fits = {i: refit(i) for i in sums[is_kept[sums]]}
        is_kept[dropped := min(fits, key=lambda i: fits[i][0])] = False
        coef = fits[dropped][1]
        intercept = (middle - coef @ mean[is_kept]) * policy.actions.centred
        memory = clone(terms.memory).set_params(sums=terms.summed[is_kept[sums]].tolist())
        estimator = seeded_clone(full.policy, record.rng)
        estimator.set_params(memory=memory, initial_policy=(coef, intercept))
        smaller.append(candidate_of(held(estimator, campaign), full.origin))
    campaign.forecast([full, *smaller])
    expected: list[Any] = [x.forecast for x in (full, *smaller)]
    stake = np.fmin(abs(expected[0].mean), abs(expected[0].mean - campaign.judge.return_of_start))
    is_as_good = [
        x.mean >= expected[0].mean - _TOLERANCE * stake and not campaign.judge.excess(each)
        for x, each in zip(expected[1:], smaller)
    ]
    return next((x for x, flag in zip(smaller[::-1], is_as_good[::-1]) if flag), full)
