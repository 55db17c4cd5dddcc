"""
Cross-validation over variants of a task
========================================

A model is never the plant. To see how a policy copes with a wrong parameter, train it on some
values of gravity and score it on another.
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
# **Finding.** A policy that met one gravity fails far from it. One that met several carries over
# to the values between them, so list variants that span what you are unsure of.
