"""Does a policy go on working when it is left on for far longer than an episode?"""

import numpy as np

from sklpg import Simulator, rollout
from sklpg._experience import NotFinite

LONG, N_RUNS = 50, 3  # episode lengths of a run; and the number of runs
_MOST_GROWTH = 2  # of the cost, from the second tenth of the runs to their last


def lasts(policy, env, horizon, top=0.0):
    """Tell whether no run fails, and the cost stays level. A step's cost is its gap to ``top``."""
    n_steps = LONG * horizon
    if isinstance(env, Simulator):
        env.max_episode_steps = n_steps
    try:
        runs = rollout(
            policy,
            env,
            n_episodes=N_RUNS,
            deterministic=True,
            random_state=2**29,
            max_episode_steps=n_steps,
        )
    except NotFinite:
        return {"lasts": False, "growth": np.inf}
    if runs.lengths.min() < n_steps:
        return {"lasts": False, "failed_after": runs.lengths.min() / horizon}
    rewards = runs.to_dataframe()["reward"].to_numpy().reshape(N_RUNS, 10, -1)
    second, last = top - rewards.mean(axis=(0, 2))[[1, -1]]
    growth = last / max(second, 1e-12)
    return {"lasts": bool(growth <= _MOST_GROWTH), "growth": growth}
