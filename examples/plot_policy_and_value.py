"""
What a policy does, and what a state is worth
=============================================

The mountain car is too weak to drive straight up. Its observation has two components, so one
picture shows a whole policy.
"""

# %%
import matplotlib.pyplot as plt

from sklpg import ARS
from sklpg.plotting import PolicyDisplay, ValueDisplay

task, names = "MountainCar-v0", ["position", "velocity"]
policy = ARS(features="rbf", random_state=0).fit(task)
print(f"Mean return: {policy.score(task):.0f}")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
PolicyDisplay.from_estimator(policy, task, feature_names=names, ax=left)
_ = ValueDisplay.from_estimator(policy, task, feature_names=names, ax=right)

# %%
# **Finding.** The policy mostly pushes the way the car already moves (0 is left, and 2 is right),
# which pumps energy into the swing. The worst state is at rest on the valley floor. Trust both maps
# only near the dots, which mark the states that the policy visits.
