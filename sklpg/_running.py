"""Running any policy: an estimator, a Pipeline, a search, or the user's own controller."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from inspect import signature
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ._experience import Environments, Experience, Extras, Outcome, Task, resolve
from ._experience.sources import Source
from ._parameters import COUNT
from ._policies import Act, Actor, ChainedActor, Policy, TunedPID, chain, is_pid, outputs_of
from ._policies.tuned_pid import as_it_runs
from ._predictor import Predictor, masking_of, policy_of
from ._spaces import Actions, Observations
from ._utils import draw_seeds, make_rng, one_thread
from .features._step import input_of


class StandIn(ABC):
    """Base of what acts for another policy, which `unwrap` then finds."""

    @abstractmethod
    def stands_for(self) -> Any: ...


@dataclass
class _ForeignActor(Actor):
    """Asks any object for one action at a time."""

    policy: Any
    deterministic: bool
    observations: Observations
    actions: Actions

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        def asker(policy: Any) -> Act:
            choose = getattr(policy, "predict", policy)
            choose = choose if self.deterministic else partial(policy.sample, random_state=rng)
            return lambda obs, episodes: outputs_of(choose, self.observations, self.actions, obs)

        if not has_state(self.policy):
            return asker(self.policy)
        copies = [self.policy] if n_lanes == 1 else [deepcopy(self.policy) for _ in range(n_lanes)]
        for each in copies:
            each.reset()
        askers = list(map(asker, copies))
        return lambda obs, episodes: np.vstack(
            [askers[episode](row[None], episodes) for row, episode in zip(obs, episodes)]
        )


def has_state(policy: Any) -> bool:
    """Whether it remembers an episode: it is a PID, or it has a ``reset()``."""
    if is_pid(unwrap(policy)[0]):
        return True
    try:
        signature(policy.reset).bind()
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _inner(policy: Any) -> Any:
    """What a search, a FrozenEstimator or a `StandIn` holds; otherwise None."""
    if isinstance(policy, StandIn):
        return policy.stands_for()
    if isinstance(policy, FrozenEstimator):
        return policy.estimator
    return getattr(policy, "best_estimator_", None)


def unwrap(policy: Any, data: Any = None) -> tuple[Any, Any]:
    """The estimator inside searches and Pipelines, and ``data`` as it sees them."""
    while True:
        if (inner := _inner(policy)) is not None:
            policy = inner
        elif isinstance(policy, Pipeline):
            if data is not None and len(policy) > 1:
                data = policy[:-1].transform(data)
            policy = policy[-1]
        else:
            return policy, data


def own_policy(policy: Any) -> Policy | None:
    """None for a controller that is not one of our estimators."""
    final = unwrap(policy)[0]
    return policy_of(final) if isinstance(final, Predictor) else None


def actor_for(policy: Any, experience: Experience, deterministic: bool) -> Actor:
    """The actor that runs ``policy`` on the experience's ``source`` observations."""
    final, method = unwrap(policy)[0], "predict" if deterministic else "sample"
    if isinstance(final, type):
        raise TypeError(f"The policy must be an instance, such as {final.__name__}().")
    if is_pid(final) and deterministic:
        return TunedPID.of(as_it_runs(final), experience.source, experience.actions).actor()
    if not (hasattr(final, method) or (callable(final) and deterministic)):
        raise TypeError(
            f"The policy needs a {method} method for deterministic={deterministic}, and "
            f"{type(final).__name__} has none."
        )
    if (own := own_policy(final)) is None:
        return _ForeignActor(policy, deterministic, experience.source, experience.actions)
    actor, seen, transform = own.actor(noisy=not deterministic), experience.source, None
    if steps := unwrap(policy, Task(Source("any")))[1].steps:
        steps[0].check_fits(seen)
        seen, transform = steps[-1].output, chain([step.transform for step in steps])
    own.check_fits(seen, experience.actions)
    return ChainedActor(actor, transform, own.terms) if steps or own.terms else actor


def extras_for(policy: Any, record: bool = False) -> Extras:
    final = unwrap(policy)[0]
    masks = masking_of(final) if isinstance(final, Predictor) else None
    return Extras(None, "if there", masks or ("if there" if record else None))


def run(
    policy: Any,
    env: Any,
    n_episodes: int,
    deterministic: bool,
    random_state: Any,
    max_episode_steps: int | None,
    record: bool = False,
) -> tuple[list[Outcome], Environments]:
    """Whole episodes on each environment itself, and the last of them, which knows the spaces."""
    COUNT.check("n_episodes", n_episodes)
    COUNT.or_none().check("max_episode_steps", max_episode_steps)
    final = unwrap(policy)[0]
    limit = max_episode_steps or getattr(final, "max_episode_steps", None)
    outcomes = []
    for task in resolve(env):
        n_envs = 1 if task.source.make and getattr(final, "n_envs", None) == 1 else None
        rng = make_rng(random_state, *([] if task.seed is None else [task.seed]))
        with (
            Environments(
                [task],
                spaces_of(policy),
                n_envs=n_envs,
                use_simulator=False,
                max_episode_steps=limit,
                extras=extras_for(policy, record),
            ) as envs,
            one_thread(),
        ):
            actor = actor_for(policy, envs, deterministic)
            outcomes.append(envs.episodes(actor, draw_seeds(rng, n_episodes), record=record))
    return outcomes, envs


def spaces_of(policy: Any) -> Any:
    """The observations that one of our policies takes, and the actions that it gives."""
    if not isinstance(unwrap(policy)[0], Predictor):
        return None
    observations, _, own = chain_of(policy)
    return SimpleNamespace(source=observations, actions=own.actions)


def chain_of(policy: Any, obs: Any = None) -> tuple[Observations, list[Any], Policy]:
    """What an estimator, Pipeline or search takes, the steps before its policy, and the policy.

    A PID by itself takes what ``obs`` is an example of, or else just what it reads.
    """
    transformers = []
    while _inner(policy) is not None or isinstance(policy, Pipeline):
        if isinstance(policy, Pipeline):
            transformers += leaves(policy[:-1])
            policy = policy[-1]
        else:
            policy = _inner(policy)
    if is_pid(policy) and not transformers:
        alone = TunedPID.alone(policy, obs)
        return alone.source, [], alone
    if not isinstance(policy, Predictor):
        raise TypeError(
            "Expected a PID, a fitted sklpg estimator, or a Pipeline or a refitted search that "
            f"ends in one; got {policy if isinstance(policy, type) else type(policy).__name__}."
        )
    own = policy_of(policy)
    observations = input_of(transformers[0]) if transformers else own.source
    return observations, transformers, own


def leaves(transformer: Any) -> list[Any]:
    if isinstance(transformer, Pipeline):
        return [leaf for _, step in transformer.steps for leaf in leaves(step)]
    return [] if transformer is None or isinstance(transformer, str) else [transformer]
