"""
Plain against natural gradient
==============================

`~sklpg.ActorCritic` and `~sklpg.NPG` estimate the same gradient with the same critic. NPG then
multiplies it by the inverse of the Fisher matrix. That matters when features overlap, as RBFs do.
"""

# %%
import warnings

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning

from sklpg import NPG, ActorCritic
from sklpg.plotting import LearningCurveDisplay

warnings.simplefilter("ignore", ConvergenceWarning)  # the budget is short on purpose

_, ax = plt.subplots(layout="constrained")
for name, cls in {"plain (with Adam)": ActorCritic, "natural": NPG}.items():
    estimator = cls(features="rbf", batch_size=2048, total_steps=80_000)
    LearningCurveDisplay.from_estimator(estimator, "Pendulum-v1", name=name, ax=ax)

# %%
# **Finding.** From the same samples, the natural gradient swings the pendulum up on every seed,
# while the plain one is slower and depends far more on its seed.
