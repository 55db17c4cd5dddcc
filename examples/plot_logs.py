"""
Learning from logs
==================

A sluggish controller has run a plant with some noise in its actions. Can we do better from its
log alone?
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklpg import DPG, Episodes
from sklpg.simulators import LQR

plant = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_episode_steps=20)
sluggish = np.array([-0.1, -0.3])

env, rng, rows = plant.as_env(), np.random.default_rng(0), []
for run in range(500):
    x, _ = env.reset(seed=run)
    for t in range(20):
        force = sluggish @ x + rng.normal()
        after, reward, _, truncated, _ = env.step([force])
        rows.append((run, t, *x, force, reward, truncated))
        x = after
columns = ["episode", "step", "position", "velocity", "force", "reward", "truncated"]
frame = pd.DataFrame(rows, columns=columns)
frame.head()

# %%
# `~sklpg.DPG` needs no probabilities. We know this plant, so we can check the result exactly.
logs = Episodes.from_dataframe(frame, observation=["position", "velocity"], action="force")
policy = DPG(random_state=0).fit(logs)

costs = {
    "logging controller": -plant.expected_return(sluggish),
    "learned from its log": -plant.expected_return(policy.coef_, policy.intercept_),
    "optimum": -plant.expected_return(plant.optimal_gain()),
}
_, ax = plt.subplots(figsize=(6.4, 2.4), layout="constrained")
ax.bar_label(ax.barh(list(costs), list(costs.values())), fmt="%.1f", padding=3)
_ = ax.set(xlabel="Cost per episode", xlim=(0, 1.15 * max(costs.values())))

# %%
# **Finding.** Ten thousand logged steps close the gap to the optimum, with no new trial.
