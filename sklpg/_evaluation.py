"""Measuring a policy on an environment."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.pipeline import Pipeline

from ._parameters import COUNT, draw_seeds, make_rng
from ._policies import Actor
from ._policies.actors import Act
from ._policies.transforms import chain
from ._sampling import Outcome, Sampler, resolve
from ._spaces import Actions, Observations
from ._threads import one_thread
from ._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    returns : ndarray of shape (n_episodes,)
        The undiscounted return of each episode.
    lengths : ndarray of shape (n_episodes,)
        Its number of steps.
    """

    returns: Array
    lengths: Array

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """Student's 95% interval for the mean return. It is infinite for one episode."""
        n = len(self.returns)
        half = stdtrit(n - 1, 0.975) * self.returns.std(ddof=1) / n**0.5 if n > 1 else np.inf
        return self.mean - float(half), self.mean + float(half)

    def __repr__(self) -> str:
        low, high = self.confidence_interval
        return (
            f"Evaluation(mean={self.mean:.5g}, confidence_interval=({low:.5g}, {high:.5g}), "
            f"n_episodes={len(self.returns)})"
        )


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


def evaluate(
    policy: Any,
    env: Any,
    *,
    n_episodes: int = 20,
    deterministic: bool = True,
    random_state: Any = 0,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Run a policy for whole episodes on the environment itself.

    Parameters
    ----------
    policy : object with ``predict``, or callable
        A fitted estimator, Pipeline or search, or a controller of your own that maps one
        observation to one action. ``Box`` actions are clipped to the space.
    env : environment
        Anything that ``fit`` takes.
    n_episodes : int, default=20
        Episodes for each environment in a list.
    deterministic : bool, default=True
        Use ``predict``; otherwise ``sample``.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes, together with the seeds of `make_envs` items.
    max_episode_steps : int, default=None
        Cut episodes at this length. By default, the policy's own ``max_episode_steps``.

    Returns
    -------
    evaluation : Evaluation
        With ``returns``, ``lengths``, ``mean`` and ``confidence_interval``. Policies meet
        the same episodes, so subtract their ``returns`` to compare them.

    Examples
    --------
    >>> from sklpg import evaluate
    >>> class Lean:
    ...     def predict(self, obs):
    ...         return int(obs[2] + obs[3] > 0)
    >>> evaluate(Lean(), "CartPole-v1", n_episodes=5).returns.shape
    (5,)
    """
    outcomes, _ = run(policy, env, n_episodes, deterministic, random_state, max_episode_steps)
    return Evaluation(
        np.concatenate([outcome.returns for outcome in outcomes]),
        np.concatenate([outcome.lengths for outcome in outcomes]),
    )
