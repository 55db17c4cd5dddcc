"""The policy that a fit starts from: its features, its units and its weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._experience import Batch, Experience, Log, OutOfBudget
from .._logs.episodes import as_log
from .._maths import mean_and_std
from .._policies import (
    Actor,
    LinearActor,
    Policy,
    RandomActor,
    TunedLaw,
    as_function,
    fit_likelihood,
)
from .._spaces import Actions
from .._utils import Array, check_batch, draw_seeds, warn
from ..features._step import N_SAMPLES, fit_on_arrays

_MOST_CLONED = 50_000


def first_policy(
    experience: Experience, features: Any, initial: Any, survey_steps: int, rng: np.random.Generator
) -> tuple[Policy, float]:
    """The policy, and the spread of its actions if it was given.

    ``features`` is None or a transformer. ``initial`` is None, logs, linear weights, a Policy
    with those very features, or an Actor to imitate.
    """
    log, total = as_log(initial), int(experience.budget.limit)
    n_steps = min(survey_steps, total // 20) if features is None else min(N_SAMPLES, total // 5)
    n_steps = max(n_steps, bool(survey_steps or features))
    if isinstance(initial, Actor):
        return _imitate(experience, features, initial, max(n_steps, min(2048, total // 20)), rng)
    if log or (experience.log and not isinstance(initial, Policy)):
        weighted = log is None and initial is not None
        log = _as_seen(log, experience) if log else experience.log
        policy = _clone(experience, features, log.batch, rng, weighted)
        if weighted:
            _adopt(policy, linear_controller(experience, initial))
        if experience.log is None:  # a deterministic expert would leave no noise to explore with
            policy.log_std = None
        return policy, spread_of(policy, None if experience.log else log.batch.obs)
    if initial is None:
        actions = experience.measured_actions(total / 10, rng)
        obs = _survey(experience, RandomActor(actions), n_steps, rng) if n_steps else None
        return _blank(experience, actions, features, obs, rng), 0.0
    controller = (
        initial.actor() if isinstance(initial, Policy) else linear_controller(experience, initial)
    )
    obs = _survey(experience, controller, max(n_steps, min(1024, total // 20), 1), rng)
    if isinstance(initial, Policy):
        policy = replace(initial, log_std=None, masked=experience.masked, correlation=None)
        return policy, spread_of(initial, obs)
    actions = _sized_like(experience.actions, controller.outputs(obs))
    policy = _blank(experience, actions, features, obs, rng, linear=True)
    _adopt(policy, controller)
    return policy, spread_of(policy, obs)


def _imitate(
    experience: Any, features: Any, teacher: Actor, n_steps: int, rng: np.random.Generator
) -> tuple[Policy, float]:
    """Clone a controller from its own episodes, and say if the clone does much worse on them."""
    if experience.log:
        batch = experience.log.batch
        outputs = teacher.start(len(batch), rng)(batch.obs, np.arange(len(batch)))
        taught = replace(batch, actions=experience.actions.taken(outputs), masks=None)
        policy = _clone(experience, features, taught, rng, False)
        policy.add_noise()
        return policy, 0.0
    seeds = draw_seeds(rng, max(n_steps // experience.horizon, 2) * experience.n_tasks)
    try:
        shown = experience.episodes(teacher, seeds, record=True, training=False)
        policy = _clone(experience, features, shown.batch, rng, False, unclipped=True)
        policy.log_std = None
        copied = experience.episodes(policy.actor(), seeds, training=False).returns.mean()
    except OutOfBudget:
        if experience.supervised:
            raise
        raise ValueError(
            "The budget is too small to imitate initial_policy and evaluate the imitation. Raise "
            "total_steps or max_time, or give initial_policy as linear weights, which need no "
            "imitation."
        ) from None
    if (own := shown.returns.mean()) - copied > abs(own) / 5 and not experience.supervised:
        warn(
            f"initial_policy scores {own:.4g}, but it can only be imitated with this estimator's "
            f"features, and the imitation scores {copied:.4g}. Use richer features, or keep the "
            "controller's form and tune its parameters with CMAES(policy=FunctionPolicy(...))."
        )
    return policy, spread_of(policy, shown.batch.obs)


def spread_of(policy: Policy, obs: Array | None) -> float:
    """Of its actions, in half ranges."""
    if obs is None or policy.actions.groups or isinstance(policy, TunedLaw):
        return 0.0
    outputs = policy.actor().outputs(obs[:_MOST_CLONED])
    return float(np.mean(mean_and_std(outputs)[1] / policy.actions.scale))


def _survey(experience: Any, actor: Any, n_steps: int, rng: np.random.Generator) -> Array:
    try:
        return experience.survey(actor, n_steps, rng)
    except OutOfBudget:
        if experience.supervised:
            raise
        if experience.budget.is_late:
            raise ValueError(
                "max_time is too short to sample any observations. Increase max_time."
            ) from None
        raise ValueError(
            f"total_steps={experience.budget.limit} is too small to sample observations: the "
            f"minimum here is {sum(task.lanes.width or 1 for task in experience.tasks)}."
        ) from None


def _blank(
    experience: Experience,
    actions: Actions,
    features: Any,
    obs: Any,
    rng: np.random.Generator,
    linear: bool = False,
) -> Policy:
    """With ``linear``, it can hold any linear controller, whatever its features."""
    size = experience.observations.size
    if features is not None:
        features = fit_on_arrays(features, obs, rng, experience.observations.flat_names())
        size = as_function(features)(obs[:1]).shape[1] + linear * size
    policy = Policy.blank(
        experience.observations, actions, features, size, linear and features is not None
    )
    policy.masked = experience.masked
    if obs is not None and policy.adapts:
        check_batch(len(obs), size)
        policy.set_whitening(*mean_and_std(policy.raw_features(obs)))
    return policy


def _sized_like(actions: Actions, outputs: Array) -> Actions:
    """Unbounded actions take their units from those that the user's controller gives."""
    std = mean_and_std(outputs)[1]
    return replace(actions, unit=np.where(std > 0, 2 * std, 1.0))


def _as_seen(log: Log, experience: Experience) -> Log:
    source, actions = experience.source, experience.actions
    log = log.like(source, actions)
    if not (log.observations.is_like(source) and log.actions.is_like(actions)):
        raise ValueError(
            f"initial_policy has the spaces {log.observations.space} and {log.actions.space}, but "
            f"the task has {source.space} and {actions.space}. Pass observation_space and "
            "action_space when you make the Episodes."
        )
    return log.remembered(experience.terms)


def _clone(
    experience: Experience,
    features: Any,
    batch: Batch,
    rng: np.random.Generator,
    linear: bool,
    unclipped: bool = False,
) -> Policy:
    """Behaviour cloning (Pomerleau, 1989). The policy keeps the noise that fits the actions.

    With ``unclipped``, steps on a bound are left out if they are few: they would flatten the gains.
    """
    rows, actions = rng.permutation(len(batch))[:_MOST_CLONED], experience.actions
    obs, taken = batch.obs[rows], batch.actions[rows]
    policy = _blank(experience, _sized_like(actions, taken), features, obs, rng, linear)
    check_batch(len(obs), len(policy.mean))
    policy.add_noise()
    free = ~((taken == actions.low) | (taken == actions.high)).any(axis=1)
    weights = 1.0 * free if unclipped and free.mean() > 0.5 else np.ones(len(obs))
    pi = policy.distribution(obs, masks=None if batch.masks is None else batch.masks[rows])
    policy.theta = fit_likelihood(pi, taken, weights / weights.sum(), 1e-4)
    return policy


def coef_and_intercept(weights: Any) -> tuple[Array, Array]:
    is_pair = isinstance(weights, tuple) and len(weights) == 2 and np.ndim(weights[0]) > 0
    coef, intercept = weights if is_pair else (weights, 0.0)
    return np.array(coef, float, ndmin=2), np.array(intercept, float).ravel()


def linear_controller(experience: Experience, weights: Any) -> LinearActor:
    shape = experience.actions.size, experience.observations.size
    coef, intercept = coef_and_intercept(weights)
    if coef.shape != shape or intercept.size not in (1, shape[0]):
        raise ValueError(
            f"initial_policy needs coef of shape {shape} and intercept of shape {shape[:1]}; got "
            f"{coef.shape} and {intercept.shape}."
        )
    if not np.isfinite(coef.sum() + intercept.sum()):
        raise ValueError("initial_policy holds NaN or inf.")
    if intercept.any() and not experience.actions.centred:
        raise ValueError(
            "initial_policy has an intercept, but fit_intercept=False. Remove the intercept, or "
            "set fit_intercept=True."
        )
    return LinearActor(experience.actions, None, coef.T, np.resize(intercept, shape[0]))


def _adopt(policy: Policy, controller: LinearActor) -> None:
    """Take a linear controller's weights exactly, also where the survey saw no variation."""
    n, actions = len(controller.coef), policy.actions
    policy.std = np.append(np.where(policy.std[:n] > 0, policy.std[:n], 1.0), policy.std[n:])
    weights = np.zeros_like(policy.weights)
    weights[:, :n] = controller.coef.T * policy.std[:n]
    weights[:, -1] = controller.outputs(policy.mean[None, :n])[0] - actions.centre
    policy.weights = weights / actions.scale[:, None]
