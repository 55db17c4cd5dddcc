"""What a control engineer who knows a generated plant's equations would achieve on it."""

from itertools import product
from typing import NamedTuple

import numpy as np
from common import cached
from generated import Plant
from scipy.linalg import block_diag, solve_discrete_are
from scipy.optimize import differential_evolution

N_EPISODES = 1000  # on which every controller is measured
_N_TUNING = 24  # other episodes, on which the references are tuned


class Reference(NamedTuple):
    """Mean returns of the two designs, the return that solves the plant, and doing nothing's."""

    pid: float
    lqr: float
    threshold: float
    nothing: np.ndarray  # of each episode


def returns_of(plant, law, scenarios, n_copies=1):
    """Run ``law(obs) -> inputs``, in the plant's inner units, on copies of the scenarios."""
    first, later = np.tile(scenarios[0], (n_copies, 1)), np.tile(scenarios[1], (1, n_copies, 1))
    states, returns, alive = plant.start(first), np.zeros(len(first)), np.ones(len(first), bool)
    for noise in later:
        u = limited(plant, law(states[:, : plant.n_obs]))
        states, rewards, failed = plant.move_inputs(states, u, noise)
        returns, alive = returns + alive * rewards, alive & ~failed
    return returns.reshape(n_copies, -1)


def limited(plant, u):
    return np.where(u > 0, 1.0, -1.0) if plant.on_off else u.clip(-1, 1)


def errors_in(plant, obs):
    m = len(plant.C)
    if plant.set_point == "error":
        return obs[:, :m]
    goal, rest = (obs[:, :m], obs[:, m:]) if plant.set_point == "apart" else (0, obs)
    return goal - (rest @ plant.C.T if plant.sees_state else rest)


def pid(plant, gains):
    """A PID for each loop, whose sum stands still at the limits. ``gains`` has a row per lane."""
    kp, ki, kd = np.split(gains / np.tile(plant.gains, 3), 3, axis=1)
    total, last = 0.0, None

    def law(obs):
        nonlocal total, last
        error = errors_in(plant, obs)
        change, last = 0 if last is None else error - last, error
        u = kp * error + ki * (total + error) + kd * change
        total = total + error * (np.abs(u) < 1)
        return u

    return law


def best_pid(plant, scenarios):
    m = len(plant.C)

    def costs(logarithms):
        gains = np.repeat(10**logarithms.T, _N_TUNING, axis=0)
        return -returns_of(plant, pid(plant, gains), scenarios, logarithms.shape[1]).mean(axis=1)

    bounds = [(-2, 1.7)] * m + [(-4, 0.5)] * m + [(-2, 2)] * m
    options = {"popsize": 12 // m + 2, "maxiter": 30 * m, "tol": 1e-3, "polish": False}
    found = differential_evolution(
        costs, bounds, seed=0, vectorized=True, updating="deferred", **options
    )
    return 10 ** found.x[None]


@cached
def best_pid_of(seed):
    plant = Plant(seed)
    return best_pid(plant, plant.scenarios(_N_TUNING, 1))


def lqr(plant, input_weight, load_drift):
    """LQR on a Kalman filter's estimate. Estimating a load gives it integral action.

    That is offset-free control (Muske and Badgwell, 2002). The filter's state is ``x``, the inputs
    on their way, the load and the set points.
    """
    (n, m), k = plant.B.shape, plant.dead_time * len(plant.C)
    AB = np.zeros((n + k, n + k + m))
    AB[:n, : n + m], AB[n:, n + m :] = np.hstack([plant.A, plant.B]), np.eye(k)
    A, B, C = AB[:, : n + k], AB[:, n + k :], np.hstack([plant.C, np.zeros((m, k))])
    loads = np.vstack([plant.B, np.zeros((k, m))])
    R = input_weight * np.eye(m)
    P = solve_discrete_are(A, B, C.T @ C + 1e-9 * np.eye(n + k), R)
    K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    steady = np.linalg.solve(
        np.block([[np.eye(n + k) - A, -B], [C, np.zeros((m, m))]]), block_diag(loads, np.eye(m))
    )
    gain = np.hstack([-K, np.hstack([K, np.eye(m)]) @ steady])

    F, G = block_diag(A, np.eye(2 * m)), np.vstack([B, np.zeros((2 * m, m))])
    F[: n + k, n + k : n + k + m] = loads
    H = np.hstack([plant.sensors, np.zeros((plant.n_obs, k + m)), plant.dials])
    pushes, has_goal = loads / plant.gains, plant.set_point != "none"
    drift = np.diag((load_drift / plant.gains) ** 2)
    W = block_diag(plant.process_noise**2 * pushes @ pushes.T, drift, np.zeros((m, m)))
    spread = np.concatenate([np.zeros(n + k), plant.load / plant.gains, np.full(m, has_goal)])
    spread[plant.last_states] = 0.06 if has_goal else 0.75
    covariance, estimate = np.diag(spread**2), np.zeros((1, len(F)))

    def law(obs):
        nonlocal covariance, estimate
        S = H @ covariance @ H.T + np.diag(plant.noise**2 + 1e-9)
        L = np.linalg.solve(S, H @ covariance).T
        estimate = estimate + (obs - estimate @ H.T) @ L.T
        u = estimate @ gain.T
        estimate = estimate @ F.T + limited(plant, u) @ G.T
        covariance = F @ (covariance - L @ S @ L.T) @ F.T + W
        return u

    return law


def best_designs(plant):
    """The gains of the best PID, and the settings of the best LQR."""
    tuning = plant.scenarios(_N_TUNING, 1)
    grid = product(10.0 ** np.arange(-2, 2.1, 0.5), [1e-4, 3e-3, 2e-2, 1e-1])
    design = max(grid, key=lambda x: returns_of(plant, lqr(plant, *x), tuning).mean())
    return best_pid_of(plant.seed), design


def doing_nothing(plant, scenarios):
    zero = plant.inputs(np.zeros((len(scenarios[0]), len(plant.C))))
    return returns_of(plant, lambda obs: zero, scenarios)[0]


def threshold_for(best, nothing, is_bounded):
    """A cost within 10% of the best design's solves the plant.

    Where rewards are bounded, nine tenths of its lead over doing nothing do.
    """
    margin = best - nothing if is_bounded else -best
    return float(best - margin / 10)


def threshold_of(plant, best, nothing):
    return threshold_for(best, nothing.mean(), plant.reward == "bounded")


def reference_for(plant):
    (gains, design), measuring = best_designs(plant), plant.scenarios(N_EPISODES, 0)
    laws = pid(plant, gains), lqr(plant, *design)
    means = [float(returns_of(plant, law, measuring).mean()) for law in laws]
    nothing = doing_nothing(plant, measuring)
    return Reference(*means, threshold_of(plant, max(means), nothing), nothing)


@cached
def reference_of(seed):
    return reference_for(Plant(seed))


@cached
def best_gain_matrix(seed):
    """The return of the best ``u = gains @ obs + bias``, and the return that solves the plant.

    The whole state must be in view. CMA-ES starts from the best LQR design, on fixed episodes.
    """
    import cma

    plant, n_episodes = Plant(seed), 64
    (n, m), tuning = plant.B.shape, plant.scenarios(n_episodes, 1)

    def means(thetas, scenarios=tuning):
        weights = np.repeat(np.reshape(thetas, (len(thetas), m, -1)), len(scenarios[0]), axis=0)

        def law(obs):
            return np.einsum("imk,ik->im", weights[..., :-1], obs) + weights[..., -1]

        return returns_of(plant, law, scenarios, len(thetas)).mean(axis=1)

    def design(input_weight):
        A, B, C, R = plant.A, plant.B, plant.C, input_weight * np.eye(m)
        P = solve_discrete_are(A, B, C.T @ C + 1e-9 * np.eye(n), R)
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        steady = np.linalg.solve(
            np.block([[np.eye(n) - A, -B], [C, np.zeros((m, m))]]), np.eye(n + m)[:, n:]
        )
        on_state_and_goals = np.hstack([-K, np.hstack([K, np.eye(m)]) @ steady])
        gains = on_state_and_goals @ np.linalg.pinv(np.hstack([plant.sensors, plant.dials]))
        return np.column_stack([gains, np.zeros(m)]).ravel()

    designs = [design(weight) for weight in 10.0 ** np.arange(-2.5, 2.1, 0.25)]
    start = designs[np.argmax(means(designs))]
    options = {"seed": 1, "verbose": -9, "popsize": 16, "maxiter": 30 + 5 * len(start)}
    search = cma.CMAEvolutionStrategy(start, 0.05 * np.abs(start).max(), options)
    while not search.stop():
        thetas = search.ask()
        search.tell(thetas, list(-means(thetas)))
    measuring = plant.scenarios(N_EPISODES, 0)
    best = float(means([start, search.mean], measuring).max())
    return best, threshold_of(plant, best, doing_nothing(plant, measuring))
