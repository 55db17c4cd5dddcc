"""Running any policy: an estimator, a Pipeline, a search, or the user's own controller."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ._experience import Environments, Outcome, resolve
from ._parameters import COUNT
from ._policies import Act, Actor, Policy, chain
from ._predictor import Predictor, policy_of
from ._spaces import Actions, Observations
from ._utils import Array, draw_seeds, make_rng, one_thread
from .features._step import input_of


@dataclass
class _ForeignActor(Actor):
    """Asks any object for one action at a time."""

    policy: Any
    deterministic: bool
    observations: Observations
    actions: Actions

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        def choose(obs: Any) -> Any:
            if self.deterministic:
                return self.policy.predict(obs)
            return self.policy.sample(obs, random_state=rng)

        def act(flat: Array, episodes: Array) -> Array:
            batch = self.observations.unflatten(flat)
            chosen = [choose(self.observations.member(batch, row)) for row in range(len(flat))]
            try:
                return self.actions.flatten_list(chosen)
            except (TypeError, ValueError, LookupError) as error:
                raise ValueError(
                    f"The policy gave actions that do not fit {self.actions.space}: {chosen[:3]}. "
                    f"{error}"
                ) from error

        return act


def unwrap(policy: Any, data: Any = None) -> tuple[Any, Any]:
    """The estimator inside searches and Pipelines, and ``data`` as it sees them."""
    while True:
        if hasattr(policy, "best_estimator_"):
            policy = policy.best_estimator_
        elif isinstance(policy, Pipeline):
            if data is not None and len(policy) > 1:
                data = policy[:-1].transform(data)
            policy = policy[-1]
        else:
            return policy, data


def actor_for(policy: Any, envs: Environments, deterministic: bool) -> Actor:
    """The actor that runs ``policy`` on the environments' own observations."""
    final, task = unwrap(policy, envs.tasks[0].recipe)
    method = "predict" if deterministic else "sample"
    if isinstance(final, type):
        raise TypeError(f"The policy must be an instance, such as {final.__name__}().")
    if callable(final) and deterministic and not hasattr(final, method):
        policy = final = SimpleNamespace(predict=final)
    if not hasattr(final, method):
        raise TypeError(
            f"The policy needs a {method} method for deterministic={deterministic}, and "
            f"{type(final).__name__} has none."
        )
    if not isinstance(final, Predictor):
        return _ForeignActor(policy, deterministic, envs.observations, envs.actions)
    own, steps = policy_of(final), task.steps[len(envs.tasks[0].recipe.steps) :]
    actor = own.actor(noisy=not deterministic)
    if not steps:
        own.check_fits(envs.observations, envs.actions)
        return actor
    steps[0].check_fits(envs.observations)
    own.check_fits(steps[-1].output, envs.actions)
    functions = [step.transform for step in steps] + ([actor.features] if actor.features else [])
    return replace(actor, features=chain(functions))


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
    return SimpleNamespace(observations=observations, actions=own.actions)


def chain_of(policy: Any) -> tuple[Observations, list[Any], Policy]:
    """What a fitted estimator, Pipeline or search takes, its transformers, and its last policy."""
    transformers = []
    while hasattr(policy, "best_estimator_") or isinstance(policy, Pipeline):
        if isinstance(policy, Pipeline):
            transformers += leaves(policy[:-1])
            policy = policy[-1]
        else:
            policy = policy.best_estimator_
    if not isinstance(policy, Predictor):
        raise TypeError(
            "Expected a fitted sklpg estimator, or a Pipeline or a refitted search that ends in "
            f"one; got {policy if isinstance(policy, type) else type(policy).__name__}."
        )
    own = policy_of(policy)
    observations = input_of(transformers[0]) if transformers else own.observations
    return observations, transformers + leaves(own.features), own


def leaves(transformer: Any) -> list[Any]:
    if isinstance(transformer, Pipeline):
        return [leaf for _, step in transformer.steps for leaf in leaves(step)]
    return [] if transformer is None or isinstance(transformer, str) else [transformer]
