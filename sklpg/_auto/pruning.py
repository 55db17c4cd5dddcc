"""Leaving out the sums that a controller does not need.

Each sum forces its component to 0 in the long run. One too many, such as that of a sensor with an
offset, pulls against the others and leaves a steady error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from .._experience import Environments, Extras, resolve
from .._judge import Candidate
from .._judge.judge import estimate
from .._maths import mean_and_std, reciprocal, ridge, whiten
from .._policies import Act, Actor
from .._predictor import masking_of, policy_of
from .._utils import Array, seeded_clone
from .campaign import Campaign
from .forecast import actor_of
from .recipes import candidate_of, held

_N_EPISODES = 16  # on the model, whose steps the other terms are fitted on
_WORTH_TRAINING = 0.3  # the share of the judge's stake that more training may make up
_OFFSET = 0.2  # on a sensor, in deviations of its component


def with_fewest_sums(
    campaign: Campaign, full: Candidate, retrain: Callable[[Candidate], Candidate] | None = None
) -> Candidate:
    """By backward elimination, and the judge then picks by the returns on the model.

    The other terms take over what they can of a sum's part, by least squares. The sums of the
    regulated components go last, and one sum always stays. If the policy without one more spare sum
    falls a little short, ``retrain`` gives it another chance.
    """
    policy, record = policy_of(full.policy), campaign.record
    terms = policy.terms
    if not terms or len(terms.summed) < 2 or policy.features or policy.source.fixed_std.any():
        return full
    if terms.summed.max() >= terms.source.size:  # the sum of a pair is there by the user's choice
        return full
    extras = Extras(terms.memory, None, masking_of(full.policy))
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

    is_regulated = _is_regulated(campaign, full, terms.summed, std[terms.summed])
    while is_kept[sums].sum() > 1:
        spare = is_kept[sums] & ~is_regulated
        fits = {i: refit(i) for i in sums[spare if spare.any() else is_kept[sums]]}
        is_kept[dropped := min(fits, key=lambda i: fits[i][0])] = False
        coef = fits[dropped][1]
        intercept = (middle - coef @ mean[is_kept]) * policy.actions.centred
        memory = clone(terms.memory).set_params(sums=terms.summed[is_kept[sums]].tolist())
        estimator = seeded_clone(full.policy, record.rng)
        estimator.set_params(memory=memory, initial_policy=(coef, intercept))
        smaller.append(candidate_of(held(estimator, campaign), full.origin))
    campaign.forecast([full, *smaller])
    judge = campaign.judge
    best = judge.choose([full, *smaller])
    if retrain and best.n_sums > is_regulated.sum():
        lean = smaller[full.n_sums - best.n_sums]
        if estimate(best) - estimate(lean) <= _WORTH_TRAINING * judge.stake(lean, best):
            return judge.choose([best, retrain(lean)])
    return best


def _is_regulated(campaign: Campaign, full: Candidate, summed: Array, std: Array) -> Array:
    """For each summed component: is it one of those, one for each action, that the loop holds?

    An offset on the sensor of such a component moves the true one as far the other way. An offset
    on that of a speed or a set point does not, and so would make its sum grow without end.
    """
    policy, n = policy_of(full.policy), len(summed)
    offsets = np.zeros((n + 1, policy.terms.source.size))
    offsets[np.arange(n), summed] = _OFFSET * std
    extras = Extras(None, None, masking_of(full.policy))
    with Environments(resolve(campaign.model()), extras=extras, n_envs=n + 1) as envs:
        actor = _Misled(actor_of(full), offsets)
        runs = envs.episodes(actor, np.zeros(n + 1, int), record=True).batch
    parts = (runs.obs[rows][:, summed] for rows in runs.segments)
    late = np.array([each[len(each) // 2 :].mean(axis=0) for each in parts])
    followed = (late[-1] - late.diagonal()) * reciprocal(_OFFSET * std)
    n_actuators = policy.actions.n_numeric + len(policy.actions.groups)
    return np.isin(np.arange(n), np.argsort(-followed)[:n_actuators])


@dataclass
class _Misled(Actor):
    """In each episode, it sees the observations plus a row of ``offsets``."""

    actor: Actor
    offsets: Array

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act = self.actor.start(n_lanes, rng)
        return lambda obs, episodes: act(obs + self.offsets[episodes], episodes)
