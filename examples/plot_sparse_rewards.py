"""
Noise in actions against noise in parameters
============================================

This car gets a reward only when it reaches the goal, and a penalty for the fuel that it uses on the
way. Until a method reaches the goal by chance, all that it can learn is to stand still. We compare
`~sklpg.NPG`, which explores by adding noise to its actions, with `~sklpg.ARS`, which explores by
perturbing the weights of its policy.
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
# **Conclusion.** ARS keeps each perturbation for a whole episode, so it soon reaches the goal.
# Noise in the actions tends to average out. NPG counters this by holding its noise for several
# steps until it finds a reward, but it is still less reliable here. With sparse rewards, try a
# search in parameter space first.
