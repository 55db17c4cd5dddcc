"""
Linear against RBF on Pendulum
==============================

To swing up, a weak motor must push along with the motion near the bottom, and against it near the
top. Can a linear policy do both?
"""

# %%
import warnings

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning

from sklpg import TRPO
from sklpg.plotting import LearningCurveDisplay

warnings.simplefilter("ignore", ConvergenceWarning)  # it would tell us to try features="rbf"

_, ax = plt.subplots(layout="constrained")
for features in "linear", "rbf":
    trpo = TRPO(features=features, total_steps=70_000)
    LearningCurveDisplay.from_estimator(trpo, "Pendulum-v1", name=features, ax=ax)

# %%
# **Finding.** It cannot: the gain on the velocity would have to change its sign with the angle.
# With RBF features the same estimator swings up. When a linear policy levels off early, change the
# features before you tune anything else.
