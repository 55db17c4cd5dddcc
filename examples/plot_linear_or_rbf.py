"""
Linear against RBF features on a pendulum
=========================================

To swing a pendulum up, a weak motor must push with the motion near the bottom, and against it near
the top. This example tests whether a linear policy can do both. It compares that policy with one
that uses radial basis function (RBF) features, which are nonlinear.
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
# **Conclusion.** The linear policy fails, because its gain on the velocity would have to change
# sign with the angle. With RBF features, the same estimator learns the swing-up. If the return of a
# linear policy levels off early, try other features before you tune anything else.
