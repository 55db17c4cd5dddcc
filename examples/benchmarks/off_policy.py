"""What reusing samples saves, what logs can teach, and how far their estimates can be trusted."""

import warnings

import numpy as np
from common import report
from joblib import Parallel, delayed

from sklpg import (
    DPG,
    NPG,
    REINFORCE,
    ImportanceSampledPG,
    OffPAC,
    evaluate,
    evaluate_off_policy,
    rollout,
)
from sklpg.simulators import LQR

SEEDS = range(100, 110)
PLANT = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=20)
POOR = np.array([[-0.1, -0.3]])


def noisy(gain):
    """A linear controller with noise of deviation 1. The target stops the fit before any update."""
    npg = NPG(initial_policy=gain, initial_std=0.1, target_return=-1e9, random_state=0)
    return npg.fit(PLANT)


def steps_to_balance(cls):
    fits = Parallel(-1)(
        delayed(cls(target_return=475, random_state=seed).fit)("CartPole-v1") for seed in SEEDS
    )
    return np.median([fitted.n_steps_ for fitted in fits])


def gap_closed(cls, seed):
    logs = rollout(noisy(POOR), PLANT, n_episodes=500, random_state=seed)
    fitted = cls(random_state=seed).fit(logs)
    poor, best = PLANT.expected_return(POOR), PLANT.expected_return(PLANT.optimal_gain())
    return (PLANT.expected_return(fitted.coef_, fitted.intercept_) - poor) / (best - poor)


def coverage(n_repeats=200):
    behaviour, target = noisy(POOR), noisy(POOR + 0.1 * (PLANT.optimal_gain() - POOR))
    truth = evaluate(target, PLANT, n_episodes=200_000, deterministic=False).mean
    covered = 0
    for seed in range(1, n_repeats + 1):
        logs = rollout(behaviour, PLANT, n_episodes=500, random_state=seed)
        low, high = evaluate_off_policy(target, logs).confidence_interval
        covered += low <= truth <= high
    return f"{covered / n_repeats:.1%} of {n_repeats}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [
        [f"Median steps to 475 on CartPole-v1, {cls.__name__}", f"{steps_to_balance(cls):,.0f}"]
        for cls in (REINFORCE, ImportanceSampledPG)
    ]
    for cls in DPG, ImportanceSampledPG, OffPAC:
        shares = Parallel(-1)(delayed(gap_closed)(cls, seed) for seed in SEEDS[:4])
        result = f"{np.median(shares):.0%} (worst {min(shares):.0%})"
        rows.append([f"Median share of the gap closed from logs, {cls.__name__}", result])
    rows.append(["95% intervals that cover the true return", coverage()])
    report("off_policy", ["Measure", "Result"], rows)
