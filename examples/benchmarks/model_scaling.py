"""What ten times the logged steps, or the components, cost each learned model."""

import tracemalloc
from time import process_time
from unittest.mock import patch

import numpy as np
from common import report
from gymnasium.spaces import Box

from sklpg import Simulator, rollout
from sklpg._models import selection
from sklpg._models.linear import Linear
from sklpg._models.networks import Networks
from sklpg._models.regression import Regression
from sklpg._models.simulator import learned_of
from sklpg.simulators import LearnedSimulator


def logs_of(n_steps, size):
    plant = Simulator(
        Box(-np.inf, np.inf, (size,), np.float64),
        Box(-1, 1, (1,), np.float64),
        initial=lambda noise: noise,
        step=lambda x, u, z: (0.8 * x + 0.3 * np.sin(2 * x) + u + 0.05 * z, -(x[:, 0] ** 2), False),
        n_step_noise=size,
        max_episode_steps=100,
    )
    rng = np.random.default_rng(0)
    return rollout(lambda obs: rng.uniform(-1, 1, 1), plant, n_episodes=n_steps // 100)


def cost(winner, n_steps, size):
    """Of the whole contest, whose result is fixed, and of the winner's fit."""
    logs, measure = logs_of(n_steps, size), selection._free_run_error

    def biased(moves, *rest):
        penalty = 1000 if isinstance(moves, Linear) else 100  # a poor linear model lets networks in
        return measure(moves, *rest) + penalty * (not isinstance(moves, winner))

    with patch.object(selection, "_free_run_error", biased):
        tracemalloc.start()
        began = process_time()
        model = LearnedSimulator(memory="auto", random_state=0).fit(logs)
        seconds, peak = process_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert isinstance(learned_of(model).dynamics.moves, winner)
    return np.array([seconds, peak])


if __name__ == "__main__":
    rows = []
    for winner in Linear, Regression, Networks:
        small = cost(winner, 2000, 3)
        changes = {"2,000 to 20,000 steps": (20_000, 3), "3 to 30 components": (2000, 30)}
        for change, sizes in changes.items():
            ratios = cost(winner, *sizes) / small
            rows.append([winner.__name__, change, *(f"x {x:.1f}" for x in ratios)])
    report("model_scaling", ["Model", "Change", "Time", "Peak memory"], rows)
