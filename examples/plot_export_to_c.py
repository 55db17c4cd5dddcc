"""
Export to C
===========

A fitted policy can be exported as a single C function. This example trains a policy that balances a
pole on a cart, exports it, and lets the compiled function control the cart. It needs ``gcc``.
"""

# %%
import ctypes
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from sklpg import NPG
from sklpg.export import to_c

source = to_c(NPG(random_state=0).fit("CartPole-v1"), name="balance", dtype="float")
print(source)

# %%
# We compile the source into a shared library, and call it from Python at each step of an episode.
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "balance.c").write_text(source)
    command = ["gcc", "-std=c99", "-shared", "-fPIC", "balance.c", "-o", "balance.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    balance = ctypes.CDLL(f"{folder}/balance.so").balance

env, action, angles = gym.make("CartPole-v1"), ctypes.c_int(), []
obs, _ = env.reset(seed=0)
done = False
while not done:
    balance((ctypes.c_float * 4)(*obs), ctypes.byref(action))
    obs, _, terminated, truncated, _ = env.step(action.value)
    angles.append(np.degrees(obs[2]))
    done = terminated or truncated

_, ax = plt.subplots(layout="constrained")
ax.plot(angles)
_ = ax.set(xlabel="Step", ylabel="Pole angle (degrees; it fails at ±12)", ylim=(-12, 12))

# %%
# **Conclusion.** The exported controller needs only eight multiplications and a comparison per
# step, and it keeps the pole up for all 500 steps of the episode.
