"""How often a failed fit is silent, and a solved one warns.

The budgets are so short that about half of the fits fail.
"""

import warnings

import numpy as np
from common import THRESHOLDS, Regulator, report
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

import sklpg
from sklpg import simulators

REGULATORS = {
    "regulator": Regulator(),
    "regulator, 1000 x + 1000": Regulator(1000, 1000),
}
BLACK_BOX = "PGPE SPSA KieferWolfowitz FiniteDifferences PEGASUS ARS REPS RWR PoWER"
RBF = {"features": "rbf"}
# Estimators, task, threshold (for a regulator, on the cost over Riccati's), settings.
CASES = [
    (f"REINFORCE ENAC NPG TRPO PPO {BLACK_BOX}", "CartPole-v1", None, {}),
    ("ActorCritic NAC ImportanceSampledPG", "CartPole-v1", None, {}),
    ("NPG TRPO PPO PGPE ARS", "Acrobot-v1", None, {}),
    ("NPG TRPO PPO", "Pendulum-v1", None, RBF),
    ("GuidedPolicySearch", "Pendulum-v1", -250, RBF),
    ("PGPE ARS", "MountainCarContinuous-v0", None, {}),
    ("PGPE ARS", "MountainCar-v0", None, RBF),
    ("SARSA", "MountainCar-v0", -120, RBF),
    ("SARSA OffPAC", "FrozenLake-v1", 0.6, {}),
    *[("NPG TRPO PPO", task, 1.05, {}) for task in REGULATORS],
    (BLACK_BOX, "regulator, 1000 x + 1000", 1.1, {}),
    ("ActorCritic NAC DPG ImportanceSampledPG GuidedPolicySearch", "regulator", 1.1, {}),
]
SHARES = np.geomspace(0.004, 0.2, 8)  # of the default budget


def fit(name, task, threshold, settings, share, seed, with_target):
    """Whether the fit solved its task, and its warning."""
    estimator = getattr(sklpg, name)(random_state=seed, **settings)
    env, target, regulator = task, threshold or THRESHOLDS[task], REGULATORS.get(task)
    if regulator:
        env, lqr = regulator.simulator, regulator.lqr
        target = threshold * lqr.expected_return(lqr.optimal_gain())
    estimator.set_params(
        total_steps=int(share * estimator.total_steps),
        target_return=target if with_target else None,
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator.fit(env)
    said = "".join(str(x.message) for x in caught if x.category is ConvergenceWarning)
    if regulator:
        return regulator.cost_ratio(estimator) <= threshold, said
    model = getattr(simulators, task.partition("-")[0], lambda: task)()  # the same, but quicker
    return sklpg.evaluate(estimator, model, n_episodes=200).mean >= target, said


def fits(with_target, first_seed=1000):
    """Each has its own seed. With shared ones, a few lucky episodes would decide many fits."""
    cases = [(name, *case, x) for names, *case in CASES for name in names.split() for x in SHARES]
    jobs = [(*case, first_seed + i, with_target) for i, case in enumerate(cases)]
    return jobs, Parallel(-1)(delayed(fit)(*job) for job in jobs)


def row(with_target):
    solved, warned = np.array([(x, bool(said)) for x, said in fits(with_target)[1]]).T
    cells = [(~solved & ~warned, ~solved), (solved & warned, solved)]
    shares = [f"{a.sum()} of {b.sum()} ({a.sum() / b.sum():.0%})" for a, b in cells]
    return ["Given" if with_target else "None", *shares]


if __name__ == "__main__":
    header = ["`target_return`", "Failed fits that were silent", "Solved fits that warned"]
    report("diagnosis", header, [row(True), row(False)])
