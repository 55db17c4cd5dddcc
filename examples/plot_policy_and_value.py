"""
Plotting a policy and its value function
========================================

The mountain car is too weak to drive straight up the hill, so it must swing back and forth. Its
observation has only two components, so one picture can show the action in every state. A second
picture shows the value of each state, which is the return that the policy collects from there.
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
# **Conclusion.** The policy mostly pushes in the direction in which the car is already moving
# (action 0 is left, and 2 is right), which adds energy to the swing. The worst state is at rest on
# the valley floor. The dots mark the states that the policy visits. Trust the two maps only near
# them.
