"""
Cross-validation over variants of a task
========================================

A simulator never matches the real plant exactly. Cross-validation can show how a policy copes with
a wrong parameter. Here we train a pendulum controller on three values of gravity and score it on a
fourth. For comparison, we also train one on a single value.
"""

# %%
import matplotlib.pyplot as plt
from sklearn.model_selection import LeaveOneOut, cross_val_score

from sklpg import NPG, make_envs

gravities = [4.0, 6.5, 9.0, 11.5]
envs = [make_envs("Pendulum-v1", 1, g=g)[0] for g in gravities]
npg = NPG(features="rbf", total_steps=100_000, random_state=0)

held_out = cross_val_score(npg, envs, cv=LeaveOneOut())
narrow = npg.fit(envs[0])

_, ax = plt.subplots(layout="constrained")
ax.plot(gravities, held_out, "o-", label="trained on the other three")
ax.plot(gravities, [narrow.score(env) for env in envs], "s-", label="trained on 4 alone")
ax.set(xlabel="Gravity (m/s²)", ylabel="Mean return")
_ = ax.legend()

# %%
# **Conclusion.** A policy that was trained on one value of gravity fails far from that value. A
# policy that was trained on several also works between them. So train on variants that span the
# range that you are unsure of.
