"""
A grid search over step sizes
=============================

scikit-learn's ``GridSearchCV`` works on sklpg's estimators, with a list of environments in place of
the samples. This example uses it to see how much ``step_size`` matters. Each setting trains briefly
on a pendulum, and is scored on episodes that it did not train on.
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
# **Conclusion.** On a short budget, small steps make too little progress, and the largest ones give
# erratic results. A grid with a factor of ten between its points is fine enough to find the good
# range between them.
