"""Measuring a policy on an environment, and recording its episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._experience import Log, costs_if_any, join
from ._logs.episodes import Episodes, as_log, episodes_of
from ._maths import confidence_radius
from ._predictor import Predictor, policy_on_logs
from ._running import run, unwrap
from ._storage import PublicName
from ._utils import Array


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(PublicName):
    """The result of `evaluate`.

    Attributes
    ----------
    returns : ndarray of shape (n_episodes,)
        The undiscounted return of each episode.
    lengths : ndarray of shape (n_episodes,)
        The number of steps of each episode.
    costs : ndarray of shape (n_episodes,) or None
        The sum of ``info["cost"]`` over each episode, if the environment reports costs.
    """

    returns: Array
    lengths: Array
    costs: Array | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The 95% Student's t confidence interval of the mean. It is infinite for one episode."""
        half = confidence_radius(self.returns) if len(self.returns) > 1 else np.inf
        return self.mean - float(half), self.mean + float(half)

    def __repr__(self) -> str:
        low, high = self.confidence_interval
        return (
            f"Evaluation(mean={self.mean:.5g}, confidence_interval=({low:.5g}, {high:.5g}), "
            f"n_episodes={len(self.returns)})"
        )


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
        A fitted estimator, Pipeline, hyperparameter search or `Controller`, or your own function
        from one observation to one action. ``Box`` actions are clipped to the action space. Several
        episodes run at the same time, so a controller of your own that keeps state must have a
        ``reset()`` method. Each episode then gets its own copy of it.
    env : environment
        Anything that ``fit`` takes.
    n_episodes : int, default=20
        The number of episodes. If ``env`` is a list, this many run in each environment.
    deterministic : bool, default=True
        If True, act with the policy's ``predict``, and otherwise with its ``sample``.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes, together with the seeds of `make_envs` items.
    max_episode_steps : int, default=None
        Truncate episodes after this many steps. By default, the policy's own ``max_episode_steps``
        applies.

    Returns
    -------
    evaluation : Evaluation
        The result, with ``returns``, ``lengths``, ``mean`` and ``confidence_interval``. With the
        same ``random_state``, all policies run on the same seeds, so you can compare two of them
        episode by episode by subtracting their ``returns``.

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
        costs_if_any(np.concatenate([outcome.costs for outcome in outcomes])),
    )


def rollout(
    policy: Any,
    env: Any,
    *,
    n_episodes: int = 20,
    deterministic: bool | None = None,
    random_state: Any = 0,
    max_episode_steps: int | None = None,
) -> Episodes:
    """Record a policy's episodes.

    Parameters
    ----------
    policy : object with ``predict``
        As for `evaluate`. The episodes hold the environment's own observations.
    env : environment
        Anything that ``fit`` takes.
    n_episodes : int, default=20
        The number of episodes. If ``env`` is a list, this many run in each environment.
    deterministic : bool, default=None
        If True, act with the policy's ``predict``, and if False, with its ``sample``. By default,
        ``sample`` is used if the policy has it. When a stochastic estimator samples, the
        probabilities of its actions are recorded too.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes and the policy's noise.
    max_episode_steps : int, default=None
        Cut episodes at this length.

    Returns
    -------
    episodes : Episodes
        The log, with costs and masks if the environment gives them.

    Examples
    --------
    >>> from sklpg import NPG, rollout
    >>> len(rollout(NPG(total_steps=5000).fit("CartPole-v1"), "CartPole-v1", n_episodes=3))
    3
    """
    if deterministic is None:
        deterministic = not hasattr(unwrap(policy)[0], "sample")
    outcomes, envs = run(
        policy, env, n_episodes, deterministic, random_state, max_episode_steps, True
    )
    log = Log(join([outcome.batch for outcome in outcomes]), envs.observations, envs.actions)
    log.batch.costs = costs_if_any(log.batch.costs)
    final, seen = unwrap(policy, episodes_of(log))
    if not deterministic and isinstance(final, Predictor) and (seen := as_log(seen)):
        own = policy_on_logs(final, seen)
        log.batch.log_prob = own.log_prob(seen.seen_by(own))
    return episodes_of(log)
