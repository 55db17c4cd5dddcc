"""The policy that a fit starts from: its features, its units and its weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._limits import check_batch
from .._logs.episodes import Episodes, as_episodes
from .._maths.linalg import ridge
from .._maths.moments import mean_and_std
from .._policies import LinearActor, Policy, RandomActor
from .._policies.likelihood import fit_likelihood
from .._policies.transforms import as_function
from .._sampling import OutOfBudget
from .._sampling.survey import measure_actions
from .._spaces import Actions
from .._typing import Array
from ..features._step import N_SAMPLES, fit_on_arrays

_MOST_CLONED = 50_000


def first_policy(
    sampler: Any, features: Any, initial: Any, survey_steps: int, rng: np.random.Generator
) -> Policy:
    """``features`` is None or a transformer, and ``initial`` None, logs or linear weights."""
    logs, total = as_episodes(initial), int(sampler.budget.limit)
    n_steps = min(survey_steps if features is None else N_SAMPLES, max(1, total // 5))
    if logs is not None:
        policy = _clone(sampler, features, logs, rng)
        policy.log_std = None  # a deterministic expert would leave no noise to learn with
        return policy
    if initial is None:
        actions = measure_actions(sampler, total / 10, rng)
        obs = _survey(sampler, RandomActor(actions), n_steps, rng) if n_steps else None
        return _blank(sampler, actions, features, obs, rng)
    controller = _controller(sampler, initial)
    obs = _survey(sampler, controller, max(n_steps, min(1024, total // 5), 1), rng)
    actions = _sized_like(sampler.actions, controller.outputs(obs))
    policy = _blank(sampler, actions, features, obs, rng)
    _imitate(policy, controller.outputs, obs)
    return policy


def from_logs(replay: Any, features: Any, initial: Any, rng: np.random.Generator) -> Policy:
    """The first policy of a fit on logs: their clone, unless the user has another."""
    policy = _clone(replay, features, as_episodes(initial) or replay.logs, rng)
    if initial is not None and as_episodes(initial) is None:
        obs = rng.permutation(replay.logs._batch.obs)[:N_SAMPLES]
        _imitate(policy, _controller(replay, initial).outputs, obs)
    return policy


def _survey(sampler: Any, actor: Any, n_steps: int, rng: np.random.Generator) -> Array:
    try:
        return sampler.survey(actor, n_steps, rng).all_obs
    except OutOfBudget:
        raise ValueError(
            f"total_steps={sampler.budget.limit} is too small to sample observations: the minimum "
            f"here is {sum(runner.lanes.width or 1 for runner in sampler.runners)}."
        ) from None


def _blank(
    sampler: Any, actions: Actions, features: Any, obs: Any, rng: np.random.Generator
) -> Policy:
    size = sampler.observations.size
    if features is not None:
        features = fit_on_arrays(features, obs, rng)
        size = as_function(features)(obs[:1]).shape[1]
    policy = Policy.blank(sampler.observations, actions, features, size)
    if obs is not None and policy.adapts:
        check_batch(len(obs), size)
        policy.set_whitening(*mean_and_std(policy.raw_features(obs)))
    return policy


def _sized_like(actions: Actions, outputs: Array) -> Actions:
    """Unbounded actions take their units from those that the user's controller gives."""
    std = mean_and_std(outputs)[1]
    return replace(actions, unit=np.where(std > 0, 2 * std, 1.0))


def _clone(sampler: Any, features: Any, logs: Episodes, rng: np.random.Generator) -> Policy:
    """Behaviour cloning (Pomerleau, 1989). The policy keeps the noise that fits the logs."""
    rows = rng.permutation(len(logs._batch))[:_MOST_CLONED]
    obs, taken = logs._batch.obs[rows], logs._batch.actions[rows]
    if not (
        logs._observations.is_like(sampler.observations) and logs._actions.is_like(sampler.actions)
    ):
        raise ValueError(
            f"initial_policy has the spaces {logs.observation_space} and {logs.action_space}, but "
            f"the task has {sampler.observations.space} and {sampler.actions.space}. Pass "
            "observation_space and action_space when you make the Episodes."
        )
    policy = _blank(sampler, _sized_like(sampler.actions, taken), features, obs, rng)
    check_batch(len(obs), len(policy.mean))
    policy.add_noise()
    policy.theta = fit_likelihood(
        policy.distribution(obs), taken, np.full(len(obs), 1 / len(obs)), 1e-4
    )
    return policy


def _controller(sampler: Any, weights: Any) -> LinearActor:
    shape = sampler.actions.size, sampler.observations.size
    pair = isinstance(weights, tuple) and len(weights) == 2 and np.ndim(weights[0]) > 0
    coef, intercept = weights if pair else (weights, 0.0)
    coef, intercept = np.array(coef, float, ndmin=2), np.array(intercept, float).ravel()
    if coef.shape != shape or intercept.size not in (1, shape[0]):
        raise ValueError(
            f"initial_policy needs coef of shape {shape} and intercept of shape {shape[:1]}; got "
            f"{coef.shape} and {intercept.shape}."
        )
    if not np.isfinite(coef.sum() + intercept.sum()):
        raise ValueError("initial_policy holds NaN or inf.")
    return LinearActor(sampler.actions, None, coef.T, np.resize(intercept, shape[0]))


def _imitate(policy: Policy, outputs: Callable[[Array], Array], obs: Array) -> None:
    def targets(obs: Array) -> Array:
        return (outputs(obs) - policy.actions.centre) / policy.actions.scale

    if policy.features is not None:
        policy.weights = ridge(policy.phi(obs), targets(obs), 1e-6).T
        return
    # Exactly, also in components that the survey did not see vary.
    policy.std = np.where(policy.std > 0, policy.std, 1.0)
    bias = targets(policy.mean[None])
    policy.weights = np.vstack([targets(policy.mean + np.diag(policy.std)) - bias, bias]).T
