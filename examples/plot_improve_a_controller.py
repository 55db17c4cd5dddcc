"""
Improving a hand-tuned controller
=================================

A motor with a weak drive must move a load to position 0 against friction. We write the plant as a
`~sklpg.Simulator`, and pass hand-tuned PD gains, which overshoot, as ``initial_policy``. Augmented
random search (`~sklpg.ARS`) then improves those gains.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from gymnasium.spaces import Box

from sklpg import ARS, Simulator


def step(states, volts, noise):
    millimetres, speed = states.T
    speed = speed + 0.02 * (40 * volts[:, 0] - 0.5 * speed - 10 * np.tanh(speed))
    millimetres = millimetres + 0.02 * speed
    reward = -np.abs(millimetres) - 0.02 * volts[:, 0] ** 2
    return np.column_stack([millimetres, speed]), reward, False


motor = Simulator(
    Box(-np.inf, np.inf, (2,), np.float64),
    Box(-12, 12, (1,)),
    initial=lambda noise: noise * [50, 0],
    step=step,
    max_episode_steps=150,
)
by_hand = np.array([[-0.5, -0.03]])
learned = ARS(initial_policy=by_hand, total_steps=300_000, random_state=0).fit(motor)
print("Learned gains:", learned.coef_.round(2))

# %%
# We compare the responses of the two controllers from a position of 80 mm.
_, ax = plt.subplots(layout="constrained")
controllers = {"by hand": lambda x: np.clip(x @ by_hand.T, -12, 12), "learned": learned.predict}
for name, control in controllers.items():
    path = [np.array([[80.0, 0.0]])]
    for _ in range(150):
        path.append(step(path[-1], control(path[-1]), None)[0])
    ax.plot(0.02 * np.arange(151), np.vstack(path)[:, 0], label=name)
ax.set(xlabel="Time (s)", ylabel="Position (mm)")
_ = ax.legend()

# %%
# **Conclusion.** The search adds damping, which removes the oscillation. The result is still a PD
# controller in the plant's own units, so it can directly replace the old one.
