"""Are the margins of `robustness` those of the eigenvalues, on linear loops drawn from a seed?

Tune on seeds below 3,000, and report on the hundred from there on.
"""

import sys
import warnings
from time import process_time

import control
import numpy as np
from common import report
from gymnasium.spaces import Box
from joblib import Parallel, delayed
from scipy.linalg import block_diag

from sklpg import Simulator, robustness

WIDEST, LONGEST = 16, 30  # the gain and the delay that `robustness` searches up to


class Loop:
    """A plant with offsets and perhaps a dead time, under an LQG that may have integral action."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng([seed, 33])
        n, m, dead_time = rng.integers(1, 5), 1 + (rng.random() < 0.3), rng.choice([0, 0, 1, 3, 8])
        n = max(n, m)
        A = rng.normal(size=(n, n))
        A -= (np.linalg.eigvals(A).real.max() - rng.choice([-0.5, -0.1, 0, 0.3])) * np.eye(n)
        plant = control.ss(A, rng.normal(size=(n, m)), rng.normal(size=(m, n)), 0)
        self.plant = plant.sample(10 ** rng.uniform(-1.3, -0.5)) * late(m, dead_time)
        self.law = self._lqg(rng.random() < 0.5)
        self.rest, self.level = rng.choice([0, 50, 1000]), rng.choice([0, 20, 300])
        self.noise, self.horizon = rng.choice([0, 0.003]), int(rng.integers(50, 151))
        self.dtype = np.float32 if rng.random() < 0.25 else np.float64

    def _lqg(self, integrates):
        A, B, C = self.plant.A, self.plant.B, self.plant.C
        (n, m), k = B.shape, len(C) * integrates
        Q, R = C.T @ C + 1e-3 * np.eye(n), 10 ** self.rng.uniform(-1, 1) * np.eye(m)
        F, G = np.block([[A, np.zeros((n, k))], [C[:k], np.eye(k)]]), np.vstack([B, 0 * B[:k]])
        gain = control.dlqr(F, G, block_diag(Q, 0.01 * np.eye(k)), R)[0]
        update = control.dlqr(A.T, C.T, np.eye(n), np.eye(m))[0].T
        law = block_diag(A - update @ C, np.eye(k)) - G @ gain
        return control.ss(law, np.vstack([update, np.eye(m)[:k]]), -gain, 0, True)

    def simulator(self):
        A, B, C = self.plant.A, self.plant.B, self.plant.C

        def step(x, actions, noise):
            u = actions - self.rest
            x = x @ A.T + (u + self.noise * noise) @ B.T
            return x, -np.sum((x @ C.T) ** 2 + 0.01 * u**2, axis=1), False

        return Simulator(
            Box(-np.inf, np.inf, (len(C),), self.dtype),
            Box(self.rest - 50, self.rest + 50, (len(C),), self.dtype),
            initial=lambda noise: 0.1 * noise,
            step=step,
            observe=lambda x: self.level + x @ C.T,
            n_initial_noise=len(A),
            n_step_noise=len(C),
            max_episode_steps=self.horizon,
        )

    def is_stable(self, gain=1.0, delay=0):
        plant = gain * self.plant * late(self.plant.ninputs, delay)
        return np.abs(np.linalg.eigvals(control.feedback(plant, self.law, +1).A)).max() < 1

    def limits(self):
        """Return the first gains that are unstable on each side, and the longest stable delay."""
        factors = WIDEST ** np.linspace(0, 1, 300)
        gains = [next((x for x in factors**s if not self.is_stable(x)), WIDEST**s) for s in (-1, 1)]
        delays = range(1, LONGEST + 1)
        return *gains, next((x - 1 for x in delays if not self.is_stable(1, x)), LONGEST)

    def peak_sensitivity(self):
        eye = control.ss([], [], [], np.eye(self.plant.ninputs), True)
        sensitivity = control.feedback(eye, self.law * self.plant, +1)
        values = sensitivity(np.exp(1j * np.geomspace(1e-3, np.pi, 3000)), squeeze=False)
        return np.abs(values.diagonal()).max()


class Law:
    """The loop's controller, as a user would write it."""

    def __init__(self, loop):
        self.A, self.B, self.C = loop.law.A, loop.law.B, loop.law.C
        self.rest, self.level = loop.rest, loop.level

    def reset(self):
        self.x = np.zeros(len(self.A))

    def __call__(self, obs):
        action, self.x = self.rest + self.C @ self.x, self.A @ self.x + self.B @ (obs - self.level)
        return action


def late(n_inputs, delay):
    n = n_inputs * delay
    matrices = np.eye(n, k=-n_inputs), np.eye(n, n_inputs), np.eye(n_inputs, n, n - n_inputs)
    return control.ss(*matrices, np.eye(n_inputs) * (not delay), True)


def usable_loop(seed):
    """Draw again where the design is so fragile that nobody would run it."""
    loops = (Loop(seed + 10**6 * i) for i in range(100))
    return next(x for x in loops if x.is_stable() and x.peak_sensitivity() < 8)


def measured(seed):
    """Odd seeds are passed as environments, and even ones as simulators."""
    warnings.simplefilter("ignore")
    loop = usable_loop(seed)
    plant, (low, high, delay) = loop.simulator(), loop.limits()
    began = process_time()
    found = robustness(Law(loop), plant.as_env() if seed % 2 else plant)
    seconds, (lowest, highest) = process_time() - began, found.gain_range
    is_safe = lowest >= low and highest <= high and found.max_delay <= delay
    is_safe &= loop.is_stable(lowest) and loop.is_stable(highest)
    is_near = 0.8 * lowest <= low and highest >= 0.8 * high and found.max_delay >= 0.8 * delay
    ratio = getattr(found, "peak_sensitivity", np.nan) / loop.peak_sensitivity()
    if not (is_safe and is_near and abs(ratio - 1) < 0.1):
        truth = np.round([low, high, delay], 3)
        print(seed, truth, np.round([lowest, highest, found.max_delay, ratio], 3), flush=True)
    return is_safe, is_near, abs(ratio - 1) < 0.1, seconds


if __name__ == "__main__":
    first, n = map(int, sys.argv[1:] or (3000, 100))
    rows = np.array(Parallel(-1)(delayed(measured)(x) for x in range(first, first + n)))
    lines = [
        [name, *(f"{x:.0f} of {len(part)}" for x in part[:, :3].sum(axis=0))]
        + [f"{np.median(part[:, 3]):.2f}"]
        for name, part in [
            ("`Simulator`", rows[first % 2 :: 2]),
            ("`gym.Env`", rows[1 - first % 2 :: 2]),
        ]
    ]
    header = ["Plant", "Allows nothing unstable", "Reaches 80% of each limit"]
    report("margins", [*header, "Peak within 10%", "Median seconds"], lines, save=False)
