"""Recording a policy's episodes."""

from typing import Any

from .._running import run, unwrap
from .._sampling.batch import join
from .episodes import Episodes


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
        Episodes for each environment in a list.
    deterministic : bool, default=None
        By default, use ``sample`` if the policy has it. A stochastic estimator's probabilities
        are recorded too.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the episodes and the policy's noise.
    max_episode_steps : int, default=None
        Cut episodes at this length.

    Returns
    -------
    episodes : Episodes
        The log.

    Examples
    --------
    >>> from sklpg import NPG, rollout
    >>> len(rollout(NPG(total_steps=5000).fit("CartPole-v1"), "CartPole-v1", n_episodes=3))
    3
    """
    if deterministic is None:
        deterministic = not hasattr(unwrap(policy)[0], "sample")
    outcomes, sampler = run(
        policy, env, n_episodes, deterministic, random_state, max_episode_steps, True
    )
    logs = Episodes._of(
        join([x.batch for x in outcomes]), None, sampler.observations, sampler.actions
    )
    final, seen = unwrap(policy, logs)
    if not deterministic and hasattr(final, "_fitted_policy"):
        logs._log_prob = final._fitted_policy().log_prob(seen._batch.obs, seen._batch.actions)
    return logs
