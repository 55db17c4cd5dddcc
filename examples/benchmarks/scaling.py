"""How the time and the memory of a fit grow with its steps, and with the size of the plant.

The plant is a chain of tanks, each with a valve and a set point. Run this on a quiet machine.
"""

import argparse
import tracemalloc
import warnings
from time import process_time

import numpy as np
from common import report
from gymnasium.spaces import Box

from sklpg import AutoPolicy, Simulator, evaluate

SIZES = (1, 10_000), (1, 100_000), (10, 10_000)  # tanks, and steps


def tanks(n):
    """Each tank has a leak that nobody measures, and is fed by the one before it."""

    def step(states, valves, noise):
        levels, wanted, leaks = np.hsplit(states, 3)
        inflows = 0.3 * np.pad(levels[:, :-1], ((0, 0), (1, 0)))
        levels = 0.9 * levels + 0.1 * (valves + inflows - leaks) + 0.01 * noise
        return np.hstack([levels, wanted, leaks]), -np.abs(wanted - levels).mean(axis=1), False

    return Simulator(
        Box(-np.inf, np.inf, (2 * n,), float),
        Box(-3, 3, (n,), float),
        initial=lambda noise: 0.3 * noise,
        step=step,
        observe=lambda states: states[:, : 2 * n],
        n_initial_noise=3 * n,
        n_step_noise=n,
        max_episode_steps=100,
    )


def measured(n_tanks, total_steps):
    """Return the seconds, the megabytes and the return. Tracing is slow, so it gets its own fit."""
    auto = AutoPolicy(total_steps=total_steps, memory="auto", random_state=0)
    began = process_time()
    auto.fit(tanks(n_tanks).as_env())
    seconds = process_time() - began
    tracemalloc.start()
    auto.fit(tanks(n_tanks).as_env())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6, evaluate(auto, tanks(n_tanks), n_episodes=200).mean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="replace the table in the manual")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = np.array([measured(*size) for size in SIZES])
    rows = [
        [2 * n, n, f"{steps:,}", *(f"{x[i]:.1f} ({x[i] / results[0, i]:.1f})" for i in (0, 1))]
        + [f"{x[2]:.2f}"]
        for (n, steps), x in zip(SIZES, results)
    ]
    header = ["Observations", "Actions", "Steps", "Seconds (ratio)", "Peak MB (ratio)", "Return"]
    report("scaling", header, rows, options.save)
