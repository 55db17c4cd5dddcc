"""Running a program, on the compiled loop if there is one."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._utils import Array, warn
from . import twin
from .program import LANES, Program

try:
    from . import loop  # type: ignore[attr-defined]
except ImportError:
    loop = None

_NOTHING = np.empty(0, np.int32)
_INTEGER, _REAL = np.dtype(np.int32), np.dtype(np.float32)
_KINDS = [(_INTEGER, 2), (_INTEGER, 1), (_INTEGER, 1), *[(_REAL, n) for n in (2, 2, 4, 4)]]


def costs_of(program: Program, weights: Array, n_steps: int) -> Array:
    """Return the total cost for each row of weights, in each scenario."""
    return (
        _simulate(program, weights, n_steps, _NOTHING, False)[0]
        .reshape(len(weights), -1)
        .astype(float)
    )


def trace_of(program: Program, weights: Array, n_steps: int, scenarios: Array) -> Array:
    """Return the watched values under one policy, for each of these scenarios and each step."""
    if not len(program.watched):
        return np.empty((len(scenarios), n_steps, 0))
    values = _simulate(program, weights[None], n_steps, program.watched, False)[0][0]
    chosen = values[scenarios // LANES, :, scenarios % LANES].astype(float)
    return chosen.reshape(len(scenarios), n_steps, len(program.watched))


def costs_and_gradient(program: Program, weights: Array, n_steps: int) -> tuple[Array, Array]:
    """Return the cost of one policy in each scenario, and the gradient of their mean."""
    costs, gradients = _simulate(program, weights[None], n_steps, _NOTHING, True)
    return costs.ravel().astype(float), gradients[0].astype(float) / costs.size


def _simulate(program: Program, weights: Array, *options: Any) -> tuple[Array, Array]:
    weights = np.ascontiguousarray(weights, np.float32)
    if loop is None:
        _say_that_it_is_slower()
        return twin.simulate(program, weights, *options)
    return compiled(program, weights, *options)


def compiled(
    program: Program,
    weights: Array,
    n_steps: int,
    traced: Array,
    wants_gradient: bool,
    most_bits: int = 512,
) -> tuple[Array, Array]:
    """Do what `twin.simulate` does, with vectors of at most so many bits."""
    p = program
    arrays = p.code, p.operands, traced, p.constants, weights, p.history, p.tracks
    # The C sees only bytes. It checks how many there are, and where the instructions point.
    if [(x.dtype, x.ndim) for x in arrays] != _KINDS:
        raise ValueError("An array of the program has the wrong type or number of axes.")
    _, n_lags, width, n_lanes = p.history.shape
    if (p.code.shape[1], n_lanes, p.tracks.shape[3]) != (6, LANES, LANES):
        raise ValueError("An array of the program has a last axis of the wrong length.")
    shapes = *weights.shape, *p.constants.shape, n_lags, width, *p.tracks.shape[1:3]
    answer = loop.simulate(*arrays, *shapes, n_steps, wants_gradient, most_bits)
    numbers = np.frombuffer(answer, np.float32)
    results, gradients = np.split(numbers, [len(numbers) - wants_gradient * weights.size])
    results = results.reshape(len(weights), len(p.constants), -1, LANES)
    return results, gradients.reshape(len(weights), -1)


@cache
def _say_that_it_is_slower() -> None:
    """Warn once in a process. If warnings are errors, nothing is cached, and every fit raises."""
    remedy = "install a C compiler, and then install sklpg again with pip's --no-cache-dir."
    if Path(__file__).with_name("loop.c").exists():  # which an installed copy does not have
        remedy = (
            f"build it in {Path(__file__).parents[2]}, from where Python has imported sklpg: run "
            '"pip install -e ." there, with a C compiler. If you have installed sklpg already, '
            "start Python in another directory."
        )
    warn(
        "sklpg has no compiled loop, so fits that learn a model will be several times slower. "
        f"To get the loop, {remedy}"
    )
