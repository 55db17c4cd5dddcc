"""
A swing-up from a thousand steps
================================

When steps on the real plant are expensive, `~sklpg.Dyna` learns a model of the plant and trains the
policy on that model. Here it learns to swing up a pendulum from 1,000 real steps, which is as many
as five episodes have.
"""

# %%
import gymnasium as gym

from sklpg import NPG, Dyna, rollout
from sklpg.plotting import TrajectoryDisplay

plant = gym.make("Pendulum-v1")
dyna = Dyna(NPG(features="rbf"), total_steps=1000, random_state=0, verbose=1).fit(plant)
print(f"Real return {dyna.score(plant):.0f}; the model expects {dyna.expected_return_.mean:.0f}")

# %%
# To check the model, we give it the initial state and the actions of a new episode, and compare its
# predictions with what really happened.
episode = rollout(dyna, plant, n_episodes=1, deterministic=True, max_episode_steps=80)
_ = TrajectoryDisplay.from_simulator(dyna.simulator_, episode, feature_names=["cos", "sin", "spin"])

# %%
# **Conclusion.** A thousand steps are enough to learn a swing-up, although with some random seeds
# the policy still fails from some initial states. No model can predict an unstable balance for
# long. The policy works all the same because it uses feedback, so the model needs to be right only
# a few steps ahead.
