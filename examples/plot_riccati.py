"""
Learned gains against Riccati's
===============================

On a linear plant with quadratic costs the best controller is known. Here two carts are joined by
a spring, and only the first has a motor. NPG sees rewards, and never the matrices.
"""

# %%
import numpy as np
from scipy.signal import cont2discrete

from sklpg import NPG
from sklpg.plotting import WeightsDisplay
from sklpg.simulators import LQR

A = np.array([[0, 1, 0, 0], [-2, -0.2, 2, 0], [0, 0, 0, 1], [2, 0, -2, -0.2]])
B = np.array([[0], [1], [0], [0]])
A, B, *_ = cont2discrete((A, B, np.eye(4), 0), dt=0.2)
plant = LQR(A, B, max_action=10, max_episode_steps=60)

policy = NPG(random_state=0).fit(plant)
names = ["position 1", "velocity 1", "position 2", "velocity 2"]
ax = WeightsDisplay.from_estimator(policy, feature_names=names).ax_
ax.plot(plant.optimal_gain()[0], range(4), "k|", markersize=30, mew=2, label="Riccati")
ax.legend(markerscale=0.4)

ratio = plant.expected_return(policy.coef_, policy.intercept_) / plant.expected_return(
    plant.optimal_gain()
)
print(f"Cost over the optimum: {ratio - 1:.2%}")

# %%
# **Finding.** ``coef_`` is the feedback matrix, in the plant's own units, and its cost is within a
# percent of the optimum.
