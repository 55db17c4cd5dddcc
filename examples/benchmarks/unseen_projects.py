"""AutoPolicy on five environments that shaped none of its rules, against tuned PIDs and LQRs.

Never tune on these. It needs torch, and:
pip install pcgym && pip install --no-deps controlgym
"""

import warnings
from functools import partial
from time import process_time

import numpy as np
from common import report
from joblib import Parallel, delayed
from other_projects import mean_return
from scipy.linalg import solve_discrete_are
from scipy.optimize import differential_evolution

from sklpg import AutoPolicy, Controller

STEPS, SEEDS = 10_000, range(100, 103)


def process(model, duration, start, set_points, largest, inputs):
    """Sixty steps, over which each set point takes its values in turn."""
    from pcgym import make_env

    warnings.simplefilter("ignore")  # the import turns warnings into errors
    x0 = np.array([*start, *(values[0] for values in set_points.values())])
    settings = {"model": model, "N": 60, "tsim": duration, "x0": x0}
    settings["SP"] = {name: list(np.repeat(x, 60 // len(x))) for name, x in set_points.items()}
    settings["o_space"] = {"low": np.full(len(x0), -largest), "high": np.full(len(x0), largest)}
    settings["a_space"] = dict(zip(("low", "high"), np.array(inputs, float)))
    return make_env(settings | {"r_scale": dict.fromkeys(set_points, 100)})


def linear_system(name):
    import controlgym

    warnings.simplefilter("ignore")
    return controlgym.make(name, n_steps=100, action_limit=5.0)


class PIDs:
    """One for each input, on the difference of two components, with a bias and anti-windup."""

    def __init__(self, pairs, numbers):
        self.pairs, self.numbers = np.transpose(pairs), np.reshape(numbers, (4, -1))

    def reset(self):
        self.total, self.last = 0.0, None

    def __call__(self, obs):
        error = obs[self.pairs[0]] - obs[self.pairs[1]]
        change, self.last = 0.0 if self.last is None else error - self.last, error
        bias, kp, ki, kd = self.numbers[0], *np.sinh(self.numbers[1:])
        output = bias + kp * error + ki * (self.total + error) + kd * change
        self.total = self.total + error * (np.abs(output) < 1)
        return output.clip(-1, 1)


def tuned_pids(pairs, env):
    """These tasks have no chance in them, so one episode judges a set of gains."""
    bounds = np.repeat([[-1, 1], [-5, 5], [-3, 3], [-5, 5]], len(pairs), axis=0)
    found = differential_evolution(
        lambda x: -mean_return(env, PIDs(pairs, x), [0]),
        bounds,
        maxiter=25,
        popsize=5,
        seed=0,
        polish=False,
    )
    return PIDs(pairs, found.x)


class LQG:
    """An LQR on a Kalman filter, from the true equations. Short of the limits, none is better.

    A step of these tasks gives the measurement of the state before it.
    """

    def __init__(self, env):
        self.env, (A, B) = env, (env.A, env.B2)
        P = solve_discrete_are(A, B, env.Q + 1e-9 * np.eye(len(A)), env.R, s=env.S)
        self.gain = np.linalg.solve(env.R + B.T @ P @ B, B.T @ P @ A + env.S.T)

    def reset(self):
        env, self.action = self.env, None
        self.mean = np.array(env.init_state, float)
        self.covariance = env.random_init_state_cov * np.eye(env.n_state)

    def __call__(self, obs):
        env, C = self.env, self.env.C
        noise = env.noise_cov * env.D21 @ env.D21.T + 1e-9 * np.eye(len(C))
        weights = np.linalg.solve(C @ self.covariance @ C.T + noise, C @ self.covariance).T
        self.mean = self.mean + weights @ (obs - C @ self.mean)
        self.covariance = self.covariance - weights @ C @ self.covariance
        if self.action is not None:
            self.mean = env.A @ self.mean + env.B2 @ self.action
            self.covariance = env.A @ self.covariance @ env.A.T + env.noise_cov * env.B1 @ env.B1.T
        self.action = (-self.gain @ self.mean).clip(env.action_space.low, env.action_space.high)
        return self.action


STAGES = [0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.25, 0.1]
LEVELS = {"h3": [0.5, 0.1], "h4": [0.2, 0.3]}
TASKS = {
    "pcgym, four tanks": (
        partial(
            process, "four_tank", 1000, [0.14, 0.11, 0.07, 0.42], LEVELS, 1, [[0.1] * 2, [10] * 2]
        ),
        partial(tuned_pids, [(5, 3), (4, 2)]),
    ),
    "pcgym, extraction column": (
        partial(
            process,
            "multistage_extraction",
            60,
            STAGES,
            {"X5": [0.3, 0.4, 0.3]},
            1,
            [[5, 10], [500, 1000]],
        ),
        partial(tuned_pids, [(10, 8), (10, 8)]),
    ),
    "pcgym, nonsmooth control": (
        partial(process, "nonsmooth_control", 12, [0, 0], {"X1": [0.3, -0.2]}, 1, [[-1], [1]]),
        partial(tuned_pids, [(2, 0)]),
    ),
    "controlgym, helicopter he1": (partial(linear_system, "he1"), LQG),
    "controlgym, aircraft ac3": (partial(linear_system, "ac3"), LQG),
}


def result(task, seed):
    """Without a seed, the reference's."""
    warnings.simplefilter("ignore")
    make, design = TASKS[task]
    env, began = make(), process_time()
    if seed is None:
        return mean_return(make(), design(env)), 0.0
    auto = AutoPolicy(total_steps=STEPS, memory="auto", random_state=seed).fit(env)
    seconds = process_time() - began
    return mean_return(make(), Controller(auto)), seconds


if __name__ == "__main__":
    jobs = [delayed(result)(task, seed) for task in TASKS for seed in (None, *SEEDS)]
    returns, seconds = np.reshape(Parallel(-1, batch_size=1)(jobs), (len(TASKS), -1, 2)).T
    rows = []
    for task, (reference, *ours), spent in zip(TASKS, returns.T, seconds[1:].T):
        each, ratio = ", ".join(f"{x:.4g}" for x in ours), np.median(ours) / reference
        shown = f"{ratio:,.{2 * (ratio < 10)}f}"
        rows.append([task, f"{reference:.4g}", each, shown, f"{np.median(spent):.0f}"])
    header = ["Task", "Reference", "AutoPolicy's seeds", "Ratio of the costs", "Seconds"]
    report("unseen_projects", header, rows)
