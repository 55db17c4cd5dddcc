"""
Keep a reactor under its limit
==============================

In Seborg's stirred tank, heat raises the conversion. Each step above 345 K costs 1, and we allow
half a step per episode.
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
print("The costliest batch of training:", np.nanmax(policy.history_["mean_cost"]))

# %%
# **Finding.** Without a limit the reactor ignites. With it, the policy rides just under 345 K, but
# exploration went far over on the way there: train on a model, and not on the plant.
