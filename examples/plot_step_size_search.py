"""
A grid search over step sizes
=============================

How much does ``step_size`` matter? Each candidate gets a short budget on Acrobot, and is scored on
episodes that it never trained on.
"""

# %%
import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from sklpg import NPG, make_envs
from sklpg.plotting import StepSizeDisplay

warnings.simplefilter("ignore", ConvergenceWarning)  # the smallest steps are meant to fall short

npg = NPG(total_steps=30_000, max_episode_steps=200, random_state=0)
grid = {"step_size": [0.0001, 0.001, 0.01, 0.1, 1.0]}
search = GridSearchCV(npg, grid, cv=3).fit(make_envs("Acrobot-v1", 3))
StepSizeDisplay.from_estimator(search)
print(search.best_params_, f"{search.best_score_:.0f}")

# %%
# **Finding.** The good step sizes span a wide range, so a grid with a factor of ten between its
# points is fine enough.
