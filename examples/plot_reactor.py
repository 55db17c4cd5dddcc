"""
Keep a reactor under its temperature limit
==========================================

In Seborg's stirred-tank reactor, a higher temperature converts more of the reactant, but can ignite
the reaction. We reward conversion, and define a separate cost of 1 for each step above 345 K.
``cost_limit=0.5`` then asks for a policy that averages at most half such a step per episode.
"""

# %%
import numpy as np
from gymnasium.spaces import Box

from sklpg import NPG, Simulator, evaluate
from sklpg.plotting import TrajectoryDisplay


def step(state, coolant, noise):
    (left, kelvin), inflow = state.T, 350 + 2 * noise[:, 0] + 2.092 * coolant[:, 0]
    for _ in range(5):
        rate = 7.2e10 * np.exp(-8750 / kelvin)
        left = (left + 0.01) / (1.01 + 0.01 * rate)
        kelvin = kelvin + 0.01 * (inflow - 3.092 * kelvin + 209.2 * rate * left)
    return np.column_stack([left, kelvin]), 1 - left, False, 1.0 * (kelvin > 345)


reactor = Simulator(
    Box(0, 600, (2,), float),
    Box(280, 320, (1,), float),
    initial=lambda noise: [0.85, 323] + np.tanh(noise) * [0.05, 5],
    step=step,
    n_step_noise=1,
    max_episode_steps=100,
)

# %%
# We fit one policy without the limit and one with it. In the plot, ``left`` is the concentration of
# reactant that remains.
axes = None
for limit in None, 0.5:
    policy = NPG(cost_limit=limit, random_state=0).fit(reactor)
    result = evaluate(policy, reactor, n_episodes=1000)
    print(f"cost_limit={limit}: return {result.mean:.1f}, cost {result.costs.mean():.2f}")
    axes = TrajectoryDisplay.from_estimator(
        policy, reactor, name=f"cost_limit={limit}", feature_names=["left", "kelvin"], ax=axes
    ).ax_
_ = axes[1].axhline(345, color="black", linestyle=":")

# %%
# The limit applies to the final policy, and not to the episodes of training.
print("The costliest batch of training:", np.nanmax(policy.history_["mean_cost"]))

# %%
# **Conclusion.** Without a limit, the reactor ignites. With the limit, the final policy stays just
# under 345 K. However, exploration went far over the limit during training, so train such a policy
# on a simulator and not on the real plant.
