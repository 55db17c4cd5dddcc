"""
A grid search over step sizes
=============================

How much does ``step_size`` matter? Each candidate gets a short budget on Pendulum, and is scored on
episodes that it never trained on.
"""

# %%
import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from sklpg import NPG, make_envs
from sklpg.plotting import StepSizeDisplay

warnings.simplefilter("ignore", ConvergenceWarning)  # the smallest steps are meant to fall short

npg = NPG(features="rbf", total_steps=50_000, random_state=0)
grid = {"step_size": [0.001, 0.01, 0.1, 1.0]}
search = GridSearchCV(npg, grid, cv=3, refit=False).fit(make_envs("Pendulum-v1", 3))
StepSizeDisplay.from_estimator(search)
print(search.best_params_, f"{search.best_score_:.0f}")

# %%
# **Finding.** On a short budget, small steps do not arrive, and the largest ones are erratic.
# A grid with a factor of ten between its points is enough to find the range between.
