"""The speed of the compiled loop, against its NumPy twin and against the peak of the core.

A step is one step of one policy in one scenario. Run this on a quiet machine.
"""

import argparse
import warnings
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
from common import report
from loops import ProcessEnv
from threadpoolctl import threadpool_limits

from sklpg import Memory, rollout
from sklpg._kernels import LANES, N_KNEES, Operation, running, twin
from sklpg._models.compiled import CompiledModel, LinearForm, Variation, can_compile
from sklpg._models.objective import Objective
from sklpg._models.simulator import learned_of
from sklpg._policies import Terms
from sklpg.simulators import LearnedSimulator

PLANTS = 12, 9, 13  # of `loops.Process`, with one, two and three loops
N_STEPS, POPULATION, N_LOGGED = 200, 16, 3000
NOTHING = np.empty(0, np.int32)
# The additions, multiplications and divisions of loop.c for one output, forwards and backwards.
# Comparisons, absolute values and copies count for nothing.
ARITHMETIC = {
    Operation.PRODUCT: (1, 4),
    Operation.CLIP: (0, 2),
    Operation.COSINE: (23, 26),
    Operation.DECAY: (21, 2),
    Operation.LARGEST: (0, 0),
    Operation.BLOCKED: (0, 0),
    Operation.SUM: (3, 5),
    Operation.PRICE: (5, 6),
}


def operations_in_a_step(program, wants_gradient):
    """Count the floating-point operations. A fused multiplication and addition is two."""
    total = 0
    for operation, _, n, n_inputs, _, first in program.code.tolist():
        if operation == Operation.LINEAR:
            each = 2 * n_inputs, 2 * n_inputs + 1
        elif operation == Operation.POLICY:
            each = 2 * n_inputs, 4 * n_inputs + 1
        else:
            each = ARITHMETIC[operation]
        total += n * (each[0] + wants_gradient * each[1])
        if operation == Operation.PRICE:  # a knee without a price is skipped
            prices = program.constants[0, first : first + n * (3 + 4 * N_KNEES)].reshape(n, -1)
            total += np.count_nonzero(prices[:, 3 : 3 + 2 * N_KNEES]) * 4 * (1 + wants_gradient)
    return total


def least_time(function, seconds):
    """Return the time of the quickest call, among those that fit into so many seconds."""
    times = []
    while len(times) < 2 or sum(times) < seconds:
        began = perf_counter()
        function()
        times.append(perf_counter() - began)
    return min(times)


def peak(seconds, n=1536):
    """Return the operations a second of a large product of matrices, in single precision."""
    a, b, out = np.random.default_rng(0).random((3, n, n), np.float32)
    return 2 * n**3 / least_time(partial(np.matmul, a, b, out=out), seconds)


def program_of(seed):
    """Return a program for a model of this plant, and the weights of a population."""
    env, rng = ProcessEnv(seed), np.random.default_rng(seed)
    low, high = env.action_space.low, env.action_space.high

    def act(obs):
        return low + (high - low) * rng.uniform(0.2, 0.8, len(low))

    logs = rollout(act, env, n_episodes=N_LOGGED // N_STEPS, max_episode_steps=N_STEPS)
    learned = learned_of(LearnedSimulator(memory="auto", random_state=0).fit(logs))
    if not can_compile(learned):
        raise SystemExit(f"The model of plant {seed} cannot be compiled. Choose another plant.")
    terms = Terms(Memory(sums=True, differences=True), learned.terms.source, learned.terms.actions)
    reads = np.ones(terms.size, bool)
    form = LinearForm(terms, reads)
    model = CompiledModel(learned, form, N_STEPS, Objective(at_limit=1), Variation(0.1))
    gains = rng.normal(0, 0.01, (POPULATION, terms.actions.size, terms.size + 1))
    return model.program, model.policy.weights(gains).astype(np.float32)


def rows_of(seed, most_operations, seconds):
    whole, population = program_of(seed)
    # A search runs on one block of scenarios at a time, and judges its result on all of them.
    for wants_gradient, program in product([False, True], [whole.of_block(0), whole]):
        weights = population[:1] if wants_gradient else population
        job = "a gradient" if wants_gradient else f"{POPULATION} policies"
        n_scenarios = len(program.constants) * LANES
        arguments = program, weights, N_STEPS, NOTHING, wants_gradient
        n_steps = len(weights) * n_scenarios * N_STEPS
        ours, twins = (
            n_steps / least_time(partial(simulate, *arguments), seconds)
            for simulate in (running.compiled, twin.simulate)
        )
        each = operations_in_a_step(program, wants_gradient)
        speeds = f"{ours / 1e6:.1f}", f"{twins / 1e6:.2f}", f"{ours / twins:.0f}"
        rates = f"{ours * each / 1e9:.0f}", f"{ours * each / most_operations:.0%}"
        yield [seed, job, n_scenarios, each, *speeds, *rates]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, nargs="+", default=PLANTS, help="their seeds")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each measurement")
    parser.add_argument("--save", action="store_true", help="replace the table in the manual")
    options = parser.parse_args()
    if running.loop is None:
        raise SystemExit("This sklpg has no compiled loop. Install it with a C compiler.")
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        most = peak(options.seconds)
        rows = [row for seed in options.plants for row in rows_of(seed, most, options.seconds)]
    header = ["Plant", "Job", "Scenarios", "Operations a step", "C, million steps a second"]
    header += ["Twin, million steps a second", "Ratio"]
    header += [f"C, GFLOP/s with {running.loop.WIDEST_VECTORS}-bit vectors"]
    header += [f"Share of the peak of {most / 1e9:.0f} GFLOP/s"]
    report("kernel", header, rows, options.save)
