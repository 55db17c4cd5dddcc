"""
Tune a PID, and export it
=========================

A controller must bring a mass to position 0 under an unknown load, and the position is measured two
steps late. We start from rough PID gains, tune them with `~sklpg.CMAES` in 20,000 steps, and export
the result as C.
"""

# %%
import numpy as np
from gymnasium.spaces import Box

from sklpg import CMAES, Simulator, evaluate
from sklpg.export import to_c
from sklpg.plotting import TrajectoryDisplay


def start(noise):
    position, load = (np.tanh(noise) * [1, 3]).T
    return np.column_stack([position, position, position, 0 * load, load])


def step(state, force, noise):
    _, late, position, speed, load = state.T
    speed = 0.985 * speed + 0.05 * (force[:, 0] + load)
    moved = position + 0.05 * speed
    state = np.column_stack([late, position, moved, speed, load])
    return state, -np.abs(moved) - 0.001 * force[:, 0] ** 2, False


servo = Simulator(
    Box(-np.inf, np.inf, (1,), float),
    Box(-10, 10, (1,), float),
    initial=start,
    step=step,
    observe=lambda state: state[:, :1],
    n_initial_noise=2,
    max_episode_steps=200,
)

# %%
# With ``memory="pid"``, the three gains act on the position, its running sum and its latest change.
# To get the rough controller as a fitted estimator for comparison, we give it a target that it
# already meets, so that its fit changes nothing.
pid = {"memory": "pid", "fit_intercept": False, "initial_policy": [[-6, -0.15, -40]]}
rough = CMAES(**pid, target_return=-1000, random_state=0).fit(servo)
tuned = CMAES(**pid, total_steps=20_000, random_state=0).fit(servo)
print(evaluate(rough, servo), evaluate(tuned, servo), tuned.coef_, sep="\n")

display = TrajectoryDisplay.from_estimator(rough, servo, name="rough", feature_names=["position"])
_ = TrajectoryDisplay.from_estimator(
    tuned, servo, name="tuned", feature_names=["position"], ax=display.ax_
)

# %%
# Finally, we export the tuned controller.
print(to_c(tuned, name="servo", dtype="float", feature_names=["position"]))

# %%
# **Conclusion.** The tuned controller settles sooner. The exported C code keeps track of the sum
# and the previous position, so you pass it only the current measurement at each step.
