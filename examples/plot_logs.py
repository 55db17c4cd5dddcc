"""
Learning from logs with AutoPolicy
==================================

A sluggish controller has been positioning a mass, and some random noise was added to its actions.
This example finds a better controller from the log alone, without running the plant again.
"""

# %%
# First we make the log, as a table with one row for each time step. In practice you would read
# such a table from a file. The noise matters: without it, the log could not show what any other
# action would have done.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklpg import AutoPolicy, Episodes
from sklpg.simulators import LQR

plant = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_episode_steps=20)
sluggish = np.array([-0.1, -0.3])

env, rng, rows = plant.as_env(), np.random.default_rng(0), []
for run in range(50):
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
# `~sklpg.Episodes` turns the table into logged episodes. `~sklpg.AutoPolicy` fits a model of the
# plant to them, and trains a controller on that model. Its report estimates the new controller's
# return, which is the sum of the rewards in an episode.
logs = Episodes.from_dataframe(frame, observation=["position", "velocity"], action="force")
policy = AutoPolicy(random_state=0).fit(logs)
print(policy.report_)

# %%
# We know the equations of this plant, so we can compute each controller's exact cost (minus its
# return), and compare it with that of the optimal controller.
costs = {
    "logging controller": -plant.expected_return(sluggish),
    "learned from its log": -plant.expected_return(policy.coef_, policy.intercept_),
    "optimum": -plant.expected_return(plant.optimal_gain()),
}
_, ax = plt.subplots(figsize=(6.4, 2.4), layout="constrained")
ax.bar_label(ax.barh(list(costs), list(costs.values())), fmt="%.1f", padding=3)
_ = ax.set(xlabel="Cost per episode", xlim=(0, 1.15 * max(costs.values())))

# %%
# **Conclusion.** A thousand logged steps are enough to get close to the optimal controller, with no
# new experiment on the plant. The report's interval is wide, because it has to allow for the error
# of a model that was fitted to so little data.
