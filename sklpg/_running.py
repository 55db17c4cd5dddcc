"""Running any policy: an estimator, a Pipeline, a search, or the user's own controller."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from sklearn.pipeline import Pipeline

from ._parameters import COUNT
from ._policies import Actor, Policy
from ._policies.actors import Act
from ._policies.transforms import chain
from ._sampling import Outcome, Sampler, resolve
from ._seeding import draw_seeds, make_rng
from ._spaces import Actions, Observations
from ._threads import one_thread
from ._typing import Array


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


def actor_for(policy: Any, sampler: Sampler, deterministic: bool) -> Actor:
    """The actor that runs ``policy`` on the sampler's own observations."""
    final, viewed = unwrap(policy, sampler.runners[0].task)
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
    if not hasattr(final, "_fitted_policy"):
        return _ForeignActor(policy, deterministic, sampler.observations, sampler.actions)
    own, views = final._fitted_policy(), viewed.views[len(sampler.runners[0].task.views) :]
    actor = own.actor(noisy=not deterministic)
    if not views:
        own.check_fits(sampler.observations, sampler.actions)
        return actor
    views[0].check_fits(sampler.observations)
    own.check_fits(views[-1].output, sampler.actions)
    steps = [view.transform for view in views] + ([actor.features] if actor.features else [])
    return replace(actor, features=chain(steps))


def run(
    policy: Any,
    env: Any,
    n_episodes: int,
    deterministic: bool,
    random_state: Any,
    max_episode_steps: int | None,
    record: bool = False,
) -> tuple[list[Outcome], Sampler]:
    """Whole episodes on each environment itself, and the last sampler, which knows the spaces."""
    COUNT.check("n_episodes", n_episodes)
    COUNT.or_none().check("max_episode_steps", max_episode_steps)
    limit = max_episode_steps or getattr(unwrap(policy)[0], "max_episode_steps", None)
    outcomes = []
    for task in resolve(env):
        rng = make_rng(random_state, *([] if task.seed is None else [task.seed]))
        with Sampler([task], use_simulator=False, max_episode_steps=limit) as sampler, one_thread():
            actor = actor_for(policy, sampler, deterministic)
            outcomes.append(sampler.episodes(actor, draw_seeds(rng, n_episodes), record=record))
    return outcomes, sampler


def chain_of(policy: Any) -> tuple[Observations, list[Any], Policy]:
    """What a fitted estimator, Pipeline or search takes, its transformers, and its last policy."""
    transformers = []
    while hasattr(policy, "best_estimator_") or isinstance(policy, Pipeline):
        if isinstance(policy, Pipeline):
            transformers += _leaves(policy[:-1])
            policy = policy[-1]
        else:
            policy = policy.best_estimator_
    if isinstance(policy, type) or not hasattr(policy, "_fitted_policy"):
        raise TypeError(
            "Expected a fitted sklpg estimator, or a Pipeline or a refitted search that ends in "
            f"one; got {policy if isinstance(policy, type) else type(policy).__name__}."
        )
    own = policy._fitted_policy()
    observations = own.observations
    if transformers:
        observations = getattr(transformers[0], "_observations", None) or Observations(
            Box(-np.inf, np.inf, (transformers[0].n_features_in_,), np.float64)
        )
    return observations, transformers + _leaves(own.features), own


def _leaves(transformer: Any) -> list[Any]:
    if isinstance(transformer, Pipeline):
        return [leaf for _, step in transformer.steps for leaf in _leaves(step)]
    return [] if transformer is None or isinstance(transformer, str) else [transformer]
