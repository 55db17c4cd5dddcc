"""Judging a policy by episodes that another one recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._experience import Budget, Log
from ._logs.episodes import as_log, episodes_of
from ._maths import importance
from ._models.excitation import lacks_excitation
from ._models.learned import Hints
from ._models.long_runs import rejoined
from ._models.resampling import LONGEST_RUN, half_models, is_too_short, radius_of_return
from ._models.simulator import LearnedSimulator, learn
from ._parameters import COUNT, FRACTION, one_of
from ._predictor import Predictor, policy_on_logs
from ._running import run, unwrap
from ._storage import PublicName
from ._utils import Array, check_matrix, make_rng, seeded_clone, warn

_FEWEST_SAMPLES = 30
_N_EPISODES = 64  # on each model


@dataclass(frozen=True)
class OffPolicyEvaluation(PublicName):
    """The result of `evaluate_off_policy`.

    Attributes
    ----------
    mean : float
        The estimate by the chosen method.
    confidence_interval : tuple of float
        A 95% confidence interval for the estimate. For importance sampling it comes from the
        bootstrap. For a model it comes from refitting the model on random halves of the logs.
    effective_sample_size : float
        Roughly how many episodes of the evaluated policy itself would give an equally precise
        estimate. It is NaN with ``method="model"``.
    estimates : dict
        The estimate of each of the four importance-sampling methods, by name. With
        ``method="model"``, it holds only the model's estimate.
    """

    mean: float
    confidence_interval: tuple[float, float]
    effective_sample_size: float
    estimates: dict[str, float]


def evaluate_off_policy(
    policy: Any,
    episodes: Any,
    *,
    method: str = "auto",
    gamma: float = 1.0,
    deterministic: bool | None = None,
    n_resamples: int = 1000,
    random_state: Any = 0,
) -> OffPolicyEvaluation:
    """Estimate a policy's return from logs, by importance sampling or on a model of them.

    A warning is given when the logs cannot support an estimate. For importance sampling (Precup et
    al., 2000), that is when the effective sample size is below 30 episodes, or when the policy
    takes actions that the logging controller never takes. For a model, it is when the logs are very
    short or their actions contain no noise.

    Parameters
    ----------
    policy : estimator
        A fitted estimator, Pipeline or hyperparameter search. With ``method="model"``, it may be
        anything that `evaluate` accepts.
    episodes : Episodes
        The logs.
    method : {"auto", "model", "weighted_per_decision", "weighted", "per_decision", "ordinary"}
        ``"model"`` fits a `~sklpg.simulators.LearnedSimulator` to the logs, and runs the policy on
        it. The others are variants of importance sampling, which needs the logging controller's
        action probabilities. ``"per_decision"`` and ``"ordinary"`` are unbiased, but have far more
        variance than the weighted variants. ``"auto"`` is ``"weighted_per_decision"`` if importance
        sampling is possible for this policy and these logs, and otherwise ``"model"``.
    gamma : float, default=1.0
        The discount factor of the return.
    deterministic : bool, default=None
        If True, evaluate the deterministic policy (``predict``), and if False, the stochastic one
        (``sample``). By default, a model evaluates ``predict``, and importance sampling evaluates
        ``sample`` if the policy is stochastic. Importance sampling can evaluate ``predict`` only
        for discrete actions.
    n_resamples : int, default=1000
        Bootstrap resamples of the episodes.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the bootstrap, or the model.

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
    one_of("auto", "model", *importance.METHODS).check("method", method)
    FRACTION.check("gamma", gamma)
    COUNT.check("n_resamples", n_resamples)
    if (log := as_log(episodes)) is None:
        raise TypeError(f"Expected sklpg.Episodes; got {type(episodes).__name__}.")
    final, seen = unwrap(policy, episodes_of(log))
    own: Any = policy_on_logs(final, log) if isinstance(final, Predictor) else None
    is_greedy = bool(deterministic) or own is None or own.log_std is None
    if method == "auto":
        can_weigh = own and log.batch.log_prob is not None
        can_weigh = can_weigh and not (is_greedy and own.actions.n_numeric)
        method = "weighted_per_decision" if can_weigh else "model"
    if method == "model":
        mean, radius = _on_a_model(policy, log, gamma, deterministic is not False, random_state)
        return OffPolicyEvaluation(mean, (mean - radius, mean + radius), np.nan, {"model": mean})
    if own is None:
        raise TypeError(
            "Importance sampling needs the policy's action probabilities, which are unknown for a "
            f"{type(final).__name__}. Pass a sklpg estimator, or use method='model'."
        )
    log = as_log(seen) or log
    batch = log.seen_by(own)
    if is_greedy and own.actions.n_numeric:
        raise ValueError(
            "A deterministic policy with Box actions never takes exactly a logged action, so "
            "importance sampling cannot evaluate it. Use method='model', or evaluate a stochastic "
            "policy."
        )
    log_behaviour = log.log_prob("Importance sampling")
    log_ratios = own.log_prob(batch, is_greedy) - log_behaviour
    n = len(batch.starts)
    check_matrix(
        "the table of episodes by time steps", n, batch.lengths.max(), "Evaluate fewer at a time."
    )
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


def model_of_logs(log: Log, rng: np.random.Generator, budget: Budget) -> LearnedSimulator:
    recipe = LearnedSimulator(memory="auto", max_episode_steps=int(log.batch.lengths.max()))
    hints = Hints(wants_networks=False, is_a_log=True)
    return learn(seeded_clone(recipe, rng), rejoined(log), budget, hints)


def _on_a_model(
    policy: Any, log: Log, gamma: float, deterministic: bool, random_state: Any
) -> tuple[float, float]:
    """The mean return, and the radius of its interval."""
    rng, horizon = make_rng(random_state), int(log.batch.lengths.max())
    model, log = model_of_logs(log, rng, Budget()), rejoined(log)
    n_steps = min(horizon, LONGEST_RUN)
    factor = float(np.sum(gamma ** np.arange(horizon)) / np.sum(gamma ** np.arange(n_steps)))

    def returns_on(model: LearnedSimulator) -> Array:
        batch = run(policy, model, _N_EPISODES, deterministic, 0, n_steps, True)[0][0].batch
        return batch.totals(gamma**batch.t * batch.rewards)

    returns = returns_on(model)
    if is_too_short(log) or lacks_excitation(log):
        warn(
            "The logs cannot support an estimate for this policy: they are very short, or their "
            "actions are fully determined by the observations. Do not trust the result. Record "
            "longer logs, with some noise in the actions."
        )
        return factor * float(returns.mean()), np.inf
    halves = np.array([returns_on(x).mean() for x in half_models(model, log, rng, Budget())])
    radius = radius_of_return(model, returns, halves, log, n_steps, gamma)
    return factor * float(returns.mean()), factor * radius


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
