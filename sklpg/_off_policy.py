"""Judging a policy by episodes that another one recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._logs.episodes import as_log, episodes_of
from ._maths import importance
from ._parameters import COUNT, FRACTION, one_of
from ._predictor import Predictor, policy_of
from ._running import unwrap
from ._storage import PublicName
from ._utils import Array, check_matrix, make_rng, warn

_FEWEST_SAMPLES = 30


@dataclass(frozen=True)
class OffPolicyEvaluation(PublicName):
    """The result of `evaluate_off_policy`.

    Attributes
    ----------
    mean : float
        The estimate by the chosen method.
    confidence_interval : tuple of float
        Its 95% bootstrap interval.
    effective_sample_size : float
        The number of on-policy episodes that the logs are worth.
    estimates : dict
        The estimates by all four methods.
    """

    mean: float
    confidence_interval: tuple[float, float]
    effective_sample_size: float
    estimates: dict[str, float]


def evaluate_off_policy(
    policy: Any,
    episodes: Any,
    *,
    method: str = "weighted_per_decision",
    gamma: float = 1.0,
    deterministic: bool | None = None,
    n_resamples: int = 1000,
    random_state: Any = 0,
) -> OffPolicyEvaluation:
    """Estimate a policy's return from logs, by importance sampling (Precup et al., 2000).

    It warns when the logs cannot support an estimate: when they are worth under 30 episodes, or
    when the policy takes actions that the logging controller never does.

    Parameters
    ----------
    policy : estimator
        A fitted estimator, Pipeline or search.
    episodes : Episodes
        With the logging controller's probabilities.
    method : {"weighted_per_decision", "weighted", "per_decision", "ordinary"}
        The last two have no bias, and far more variance.
    gamma : float, default=1.0
        The discount in the return.
    deterministic : bool, default=None
        Judge ``predict``, which needs discrete actions. By default, ``sample`` where there is one.
    n_resamples : int, default=1000
        Bootstrap resamples of the episodes.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the bootstrap.

    Returns
    -------
    evaluation : OffPolicyEvaluation
        With ``mean``, ``confidence_interval``, ``effective_sample_size`` and ``estimates``.

    Examples
    --------
    >>> from sklpg import NPG, evaluate_off_policy, rollout
    >>> policy = NPG(total_steps=3000, random_state=0).fit("CartPole-v1")
    >>> logs = rollout(policy, "CartPole-v1", n_episodes=50)
    >>> round(evaluate_off_policy(policy, logs).effective_sample_size)
    50
    """
    one_of(*importance.METHODS).check("method", method)
    FRACTION.check("gamma", gamma)
    COUNT.check("n_resamples", n_resamples)
    if (log := as_log(episodes)) is None:
        raise TypeError(f"Expected sklpg.Episodes; got {type(episodes).__name__}.")
    final, seen = unwrap(policy, episodes_of(log))
    log = as_log(seen) or log
    if not isinstance(final, Predictor):
        raise TypeError(
            f"The probabilities of a {type(final).__name__} are unknown. Pass a sklpg estimator; "
            "initial_policy= turns a linear controller into one."
        )
    own = policy_of(final)
    batch = log.seen_by(own)
    deterministic = bool(deterministic) or own.log_std is None
    if deterministic and own.actions.n_numeric:
        raise ValueError(
            "A deterministic policy with Box actions never takes a logged action, so logs cannot "
            "judge it. Judge a stochastic one, such as DPG's, or use evaluate on an environment."
        )
    log_behaviour = log.log_prob("Off-policy evaluation")
    log_ratios = own.log_prob(batch, deterministic) - log_behaviour
    n = len(batch.starts)
    check_matrix("the episodes by the longest", n, batch.lengths.max(), "Evaluate fewer at a time.")
    log_weights = batch.padded(log_ratios).cumsum(axis=1)
    rewards = batch.padded(gamma**batch.t * batch.rewards)
    estimates = {
        name: float(importance.estimate(name, log_weights, rewards, np.ones((1, n)))[0])
        for name in importance.METHODS
    }
    rng, resampled = make_rng(random_state), []
    for size in np.diff(np.r_[0 : n_resamples : max(1, 2_000_000 // n), n_resamples]):
        counts = np.array([np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(size)])
        resampled.append(importance.estimate(method, log_weights, rewards, counts.astype(float)))
    low, high = np.percentile(np.concatenate(resampled), [2.5, 97.5]).tolist()
    size = importance.effective_sample_size(log_weights[:, -1])
    _warn_if_unsupported(size, n, np.exp(np.minimum(log_ratios, 300)))
    return OffPolicyEvaluation(estimates[method], (low, high), size, estimates)


def _warn_if_unsupported(effective_size: float, n: int, ratios: Array) -> None:
    # Ratios average 1 wherever the logging controller covers the policy's actions.
    covered = ratios.mean() + 4 * ratios.std() / len(ratios) ** 0.5
    if covered < 0.95:
        cause = f"they hold only {ratios.mean():.0%} of the actions that the policy would take"
    elif effective_size < _FEWEST_SAMPLES:
        cause = f"their {n} episodes have an effective sample size of {effective_size:.1f}"
    else:
        return
    warn(
        f"The logs cannot support an estimate for this policy: {cause}. Do not trust the result. "
        "Log more episodes, or with a controller closer to the policy."
    )
