"""
A swing-up from a thousand steps
================================

Dyna learns a model of the pendulum from five episodes, and trains on that.
"""

# %%
import gymnasium as gym

from sklpg import NPG, Dyna, rollout
from sklpg.plotting import TrajectoryDisplay

plant = gym.make("Pendulum-v1")
dyna = Dyna(NPG(features="rbf"), total_steps=1000, random_state=0, verbose=1).fit(plant)
print(f"Real return {dyna.score(plant):.0f}; the model expects {dyna.expected_return_.mean:.0f}")

# %%
# The model gets the start and the actions of a new episode, and predicts the rest.
episode = rollout(dyna, plant, n_episodes=1, deterministic=True, max_episode_steps=80)
_ = TrajectoryDisplay.from_simulator(dyna.simulator_, episode, feature_names=["cos", "sin", "spin"])

# %%
# **Finding.** Five episodes' worth of steps give a swing-up, which on a few seeds still fails from
# some starts. No model can predict an unstable balance for long, but a policy has feedback, and
# needs the model to be right only some steps ahead.
