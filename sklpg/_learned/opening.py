"""Opening the real task, and the first steps on it."""

from types import SimpleNamespace
from typing import Any

from .._base.estimator import extras_of
from .._base.start import is_controller, spaces_of_start
from .._experience import Extras, resolve
from .._logs.episodes import as_log, open_experience
from .._policies import ChainedActor, Terms, TunedFunction
from .._running import actor_for
from .._training.first_policy import linear_controller
from .real import Campaign, Jolted, Trial, noise_for

_MOST_FIRST_STEPS = 300
_N_STARTS = 6  # at least, among the random steps


def open_real(env: Any, estimator: Any, total_steps: float, seen: Any = None) -> Any:
    """One lane of the task itself. Policies bring their own memory, so that theirs may differ."""
    like = seen and SimpleNamespace(source=seen.observations, actions=seen.actions)
    extras = extras_of(estimator)
    can_make = not as_log(env) and all(task.source.make for task in resolve(env))
    return open_experience(
        env,
        like or spaces_of_start(estimator.initial_policy),
        total_steps,
        extras=Extras(None, extras.costs or "if there", extras.masks or "if there"),
        use_simulator=False,
        max_episode_steps=estimator.max_episode_steps,
        n_envs=1 if can_make else None,
    )


def is_vectorised(real: Any) -> bool:
    return not real.log and any((task.lanes.width or 1) > 1 for task in real.tasks)


def take_first_steps(campaign: Campaign, real: Any, estimator: Any) -> None:
    """Random actions, or else the estimator's start: first as it is, and then with noise."""
    tenth = max(real.budget.limit / 10, 1)
    if log := as_log(estimator.initial_policy):
        campaign.add(log.like(real.source, real.actions), [True] * len(log.batch.starts))
    elif (start := start_of(estimator, real)) is None:
        take_short_episodes(campaign, real, Trial(None), None)
    else:
        campaign.run(real, plain := Trial(None), start, 1, 2 * tenth)
        if plain.episodes:
            noisy = Trial(None, noise=noise_for(real.actions, campaign.log.batch.actions, 0.5))
            actor = Jolted(start, real.actions, *noisy.noise)
            campaign.run(real, noisy, actor, min(tenth, _MOST_FIRST_STEPS), tenth)


def take_short_episodes(campaign: Campaign, real: Any, trial: Trial, actor: Any) -> None:
    """A few steps from each of several starts."""
    n_steps = min(max(real.budget.limit / 10, 1), _MOST_FIRST_STEPS)
    campaign.run(real, trial, actor, n_steps, max(n_steps / _N_STARTS, 1))


def start_of(estimator: Any, real: Any) -> Any:
    """The actor for the controller that an estimator starts from, if it has one."""
    initial, memory = estimator.initial_policy, extras_of(estimator).memory
    terms = memory and Terms(memory, real.source, real.actions)
    seen: Any = SimpleNamespace(
        observations=terms.output if terms else real.source, actions=real.actions
    )
    if estimator.policy is not None:
        actor = TunedFunction.of(estimator.policy, seen.observations, seen.actions).actor()
    elif initial is None or as_log(initial):
        return None
    elif is_controller(initial):
        return actor_for(initial, real, True)
    else:
        actor = linear_controller(seen, initial)
    return ChainedActor(actor, None, terms)
