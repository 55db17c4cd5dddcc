"""
Follow a set point that moves
=============================

A valve fills a tank that has an unknown leak, and the wanted level jumps now and then. The
observation shows the level and its set point, but nothing tells ``AutoPolicy`` which is which. It
finds that out from the rewards of 2,000 steps.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from gymnasium.spaces import Box

from sklpg import AutoPolicy, Simulator, rollout


def step(states, valve, noise):
    level, wanted, leak = states.T
    level = 0.9 * level + 0.1 * (valve[:, 0] - leak) + 0.1 * noise[:, 0]
    reward = -np.abs(wanted - level)
    wanted = np.where(noise[:, 1] > 2, 45 + 20 * np.tanh(noise[:, 2]), wanted)
    return np.column_stack([level, wanted, leak]), reward, False


tank = Simulator(
    Box(0, 100, (2,), float),
    Box(0, 100, (1,), float),
    initial=lambda noise: [40, 50, 10] + 5 * noise,
    step=step,
    observe=lambda states: states[:, :2],
    n_initial_noise=3,
    n_step_noise=3,
    max_episode_steps=150,
).as_env()

policy = AutoPolicy(total_steps=2_000, memory="auto", random_state=0).fit(tank)
print("Tracked (set point, measurement):", policy.tracked_)
print(policy.best_estimator_.memory)

# %%
# We run the controller for one new episode. The record holds its output before the valve's limits.
run = rollout(policy, tank, n_episodes=1, deterministic=True, random_state=1).to_dataframe()
_, (above, below) = plt.subplots(2, sharex=True, layout="constrained")
above.plot(run["x1"], "k:", drawstyle="steps-post", label="set point")
above.plot(run["x0"], label="level")
above.legend()
below.plot(run["action"].clip(0, 100), drawstyle="steps-post")
_ = below.set(xlabel="step", ylabel="valve")

# %%
# **Conclusion.** The fit finds that component 1 is the set point of component 0, and gives the
# policy the sum of their difference. That integral action makes up for the leak, which no sensor
# measures, so the level settles at each new set point.
