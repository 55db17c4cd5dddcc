"""
Plain against natural gradient
==============================

`~sklpg.ActorCritic` and `~sklpg.NPG` estimate the same policy gradient, with the same critic. NPG
then multiplies it by the inverse of the Fisher matrix, which gives the natural gradient. That makes
a difference when the features are correlated, as overlapping radial basis functions are. This
example compares the learning curves of the two on a pendulum.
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
# **Conclusion.** With the same number of samples, the natural gradient learns to swing the pendulum
# up on every seed. The plain gradient is slower, and its result depends far more on the seed.
