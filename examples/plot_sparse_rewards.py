"""
Noise in actions against noise in parameters
============================================

This car is paid only at the goal, and pays for fuel on the way. A method must stumble on the goal
before it can learn anything but to stand still.
"""

# %%
import warnings

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning

from sklpg import ARS, NPG
from sklpg.plotting import LearningCurveDisplay

warnings.simplefilter("ignore", ConvergenceWarning)

_, ax = plt.subplots(layout="constrained")
for cls in NPG, ARS:
    LearningCurveDisplay.from_estimator(cls(total_steps=100_000), "MountainCarContinuous-v0", ax=ax)

# %%
# **Finding.** Fresh noise at each step averages out, so NPG seldom meets the goal, and learns to
# save fuel. ARS holds each perturbation for a whole episode, and gets there at once. For sparse
# rewards, search in parameter space.
