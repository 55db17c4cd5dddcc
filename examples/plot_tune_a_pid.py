"""
Tune a PID, and export it
=========================

A mass under an unknown load, whose position is measured two steps late. We start from rough gains,
tune them in 20,000 steps, and write the result as C.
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
# The gains are on the position, its sum and its change. A target that the start already meets
# gives us the rough controller as it is.
pid = {"memory": "pid", "fit_intercept": False, "initial_policy": [[-6, -0.15, -40]]}
rough = CMAES(**pid, target_return=-1000, random_state=0).fit(servo)
tuned = CMAES(**pid, total_steps=20_000, random_state=0).fit(servo)
print(evaluate(rough, servo), evaluate(tuned, servo), tuned.coef_, sep="\n")

display = TrajectoryDisplay.from_estimator(rough, servo, name="rough", feature_names=["position"])
_ = TrajectoryDisplay.from_estimator(
    tuned, servo, name="tuned", feature_names=["position"], ax=display.ax_
)

# %%
print(to_c(tuned, name="servo", dtype="float", feature_names=["position"]))

# %%
# **Finding.** The tuned gains settle sooner, and the C holds the sum and the last position itself.
