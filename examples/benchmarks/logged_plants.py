"""From ten logged episodes of a timid PID: does AutoPolicy gain, and does it do no harm?"""

import warnings

import numpy as np
import pandas as pd
from common import report
from joblib import Parallel, delayed
from pid_loops import FIRST_SEED, Generated, seeds_of

from sklpg import AutoPolicy, Episodes
from sklpg._predictor import policy_of

N_PLANTS, N_LOGGED = 100, 10
# The noise in the actions, over half their range; and the rounding, over each column's range.
LOGS = {"With a test signal": (0.1, 0), "Without": (0, 0), "Without, rounded to 1%": (0, 0.01)}
LOGS["With, rounded to 1%"] = 0.1, 0.01


def logs_of(rig, noise, rounding):
    """Run the start, and save the table as a historian would."""
    rng, loops, env, rows = np.random.default_rng(rig.seed), rig.policy.loops, rig.env, []
    low, high, gains = env.action_space.low, env.action_space.high, rig.start
    for episode in range(N_LOGGED):
        obs, state, is_over = (
            env.reset(seed=int(rng.integers(2**31)))[0],
            np.zeros(loops.n_states),
            False,
        )
        while not is_over:
            action, state = loops.step(gains, state, obs)
            action = np.clip(
                action + noise * (high - low) / 2 * rng.normal(size=len(low)), low, high
            )
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append([*obs, *action, episode, reward, terminated])
            obs, is_over = following, terminated or truncated
    seen, taken = [f"y{i}" for i in range(len(obs))], [f"u{i}" for i in range(len(low))]
    table = pd.DataFrame(rows, columns=[*seen, *taken, "episode", "reward", "terminated"])
    for column in (seen + taken) * bool(rounding):
        step = rounding * np.ptp(table[column]) or 1.0
        table[column] = (table[column] / step).round() * step
    table[taken] = table[taken].clip(low, high)
    return Episodes.from_dataframe(
        table, observation=seen, action=taken, action_space=env.action_space
    )


def measured(seed, noise, rounding):
    """The logged controller counts as it is without the noise."""
    warnings.simplefilter("ignore")
    rig = Generated(seed)
    auto = AutoPolicy(policy=rig.law(rig.start), random_state=seed)
    gains = policy_of(auto.fit(logs_of(rig, noise, rounding)).best_estimator_).gains
    logged, truth, best, of_all = rig.run(
        np.array([rig.start, gains, rig.best_of_its_terms, rig.best])
    )[0].mean(axis=1)
    (low, high), is_kept = auto.report_.interval, np.array_equal(gains, rig.start)
    return {
        "harmed": truth < logged - 0.05 * abs(logged),
        "unstable": not (is_kept or rig.is_stable(gains)),
        "kept": is_kept,
        "closed": (truth - logged) / max(best - logged, 1e-9),
        "of all": (truth - logged) / max(of_all - logged, 1e-9),
        "holds": np.isfinite(high - low) and low <= truth <= high,
    }


def table(seeds, save=True):
    rows = []
    for name, settings in LOGS.items():
        fits = pd.DataFrame(Parallel(-1)(delayed(measured)(seed, *settings) for seed in seeds))
        shares = [f"{np.round(fits[x].median(), 2) + 0.0:.0%}" for x in ("closed", "of all")]
        rows.append(
            [name, *fits[["harmed", "unstable", "kept"]].sum(), *shares, fits["holds"].sum()]
        )
    header = ["Logs", "Over 5% worse", "Unstable", "Kept", "Median share of the gap closed"]
    header += ["Against a PID with a derivative", "Finite interval that holds the truth"]
    report("logged_plants", header, rows, save)


if __name__ == "__main__":
    table(seeds_of(Generated, N_PLANTS, FIRST_SEED + 1000, most_loops=3))
