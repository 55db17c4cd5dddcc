"""
Learned gains against the optimal regulator
===========================================

For a linear plant with quadratic costs, the optimal controller is known: it is the linear-quadratic
regulator, whose gains come from the Riccati equation. This example checks a learned policy against
it. Two carts are joined by a spring, and only the first has a motor. `~sklpg.NPG` sees observations
and rewards, but never the plant's matrices.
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
# **Conclusion.** ``coef_`` is the feedback gain matrix, in the plant's own units. The cost of the
# learned controller is within one percent of the optimum.
