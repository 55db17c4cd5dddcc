"""What loop.c does, in NumPy. It defines the operations, and runs where nothing was compiled.

Each operation takes its operands, of shape (arguments, outputs, policies, blocks, LANES), and its
numbers. It returns its outputs, and a function that gives their slopes by each argument.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._utils import Array
from .program import LANES, N_KNEES, Operation, Program

_Result = tuple[Array, Callable[[], Any]]


def _product(x: Array, numbers: Array) -> _Result:
    return x[0] * x[1], lambda: (x[1], x[0])


def _clip(x: Array, numbers: Array) -> _Result:
    low, high = numbers.reshape(2, -1, *numbers.shape[1:])
    clipped = np.fmin(np.fmax(x[0], low), high)
    return clipped, lambda: [clipped == x[0]]


def _cosine(x: Array, numbers: Array) -> _Result:
    return np.cos(x[0]), lambda: [-np.sin(x[0])]


def _decay(x: Array, numbers: Array) -> _Result:
    """Give ``exp(-x)``. The C agrees only where ``x`` is about -2 or more."""
    decayed = np.exp(-x[0])
    return decayed, lambda: [-decayed]


def _largest(x: Array, numbers: Array) -> _Result:
    """Give 1 for the first of the largest inputs, and 0 for the others. With a NaN, all get 0."""
    is_first = np.equal.outer(np.arange(x.shape[1]), x[0].argmax(axis=0))
    return is_first & ~np.isnan(x[0]), tuple


def _blocked(x: Array, numbers: Array) -> _Result:
    """Give 1 where an output is at a bound, unless the push on it leads back inside."""
    (output, push), (low, high) = x, numbers.reshape(2, -1, *numbers.shape[1:])
    return (output >= high) & (push >= 0) | (output <= low) & (push <= 0), tuple


def _sum(x: Array, numbers: Array) -> _Result:
    """Add a step to a total, unless the total would grow while ``held`` is 0 or more."""
    total, step, held = x
    is_free = ~((held >= 0) & (total * step > 0))
    return total + step * is_free, lambda: (1, is_free)


def _price(x: Array, numbers: Array) -> _Result:
    """Give ``a e + b |e| + c e ** 2``, plus a multiple of ``s / (s + knee)`` for each knee.

    Here ``s`` is ``|e|`` for the first half of the knees, and ``e ** 2`` for the second.
    """
    each = numbers.reshape(x.shape[1], -1, *numbers.shape[1:]).swapaxes(0, 1)
    (a, b, c), prices, knees, error = each[:3], *each[3:].reshape(2, -1, *each.shape[1:]), x[0]
    size, used = np.abs(error), np.flatnonzero(prices.any(axis=(1, 2, 3, 4)))
    terms = [(prices[k], knees[k], 1 + int(k >= N_KNEES)) for k in used]
    cost = error * (a + c * error) + size * b
    for price, knee, power in terms:
        cost += price * size**power / (size**power + knee)

    def slopes() -> Any:
        steepness = b + sum(p * k * n * size ** (n - 1) / (size**n + k) ** 2 for p, k, n in terms)
        return [np.copysign(1, error) * steepness + a + 2 * c * error]

    return cost, slopes


# The function, and the operands and the numbers that it takes for each output.
_OPERATIONS = {
    Operation.PRODUCT: (_product, 2, 0),
    Operation.CLIP: (_clip, 1, 2),
    Operation.COSINE: (_cosine, 1, 0),
    Operation.DECAY: (_decay, 1, 0),
    Operation.LARGEST: (_largest, 1, 0),
    Operation.BLOCKED: (_blocked, 2, 2),
    Operation.SUM: (_sum, 3, 0),
    Operation.PRICE: (_price, 1, 3 + 4 * N_KNEES),
}


class _Instruction(NamedTuple):
    function: Any  # None for a product with a matrix
    columns: slice
    operands: Array
    numbers: Array  # a matrix has the shape (policies, blocks, outputs, inputs)
    weights: slice | None  # where the matrix is in a policy's weights


def _decoded(program: Program, weights: Array) -> list[_Instruction]:
    instructions = []
    for operation, column, n, n_inputs, first, number in program.code.tolist():
        function, n_operands, n_numbers = _OPERATIONS.get(operation, (None, 1, n_inputs))
        operands = program.operands[first : first + n_inputs + n * n_operands]
        where, is_policy = slice(number, number + n * n_numbers), operation == Operation.POLICY
        numbers = weights[:, None, where] if is_policy else program.constants[None, :, where]
        if function:
            operands, numbers = operands.reshape(-1, n), numbers.transpose(2, 0, 1)[..., None]
        else:
            numbers = numbers.reshape(*numbers.shape[:2], n, n_inputs)
        parts = slice(column, column + n), operands, numbers, where if is_policy else None
        instructions.append(_Instruction(function, *parts))
    return instructions


def simulate(
    program: Program, weights: Array, n_steps: int, traced: Array, wants_gradient: bool
) -> tuple[Array, Array]:
    """Return the results, of shape (policies, blocks, values, LANES), and any gradients.

    The values are those at the places ``traced``, for one step after another. If there are
    no such places, there is one value: the total cost. The tape has the precision of the weights.
    """
    n_blocks, n_lags, width, _ = program.history.shape
    instructions, past = _decoded(program, weights), n_lags * width
    n_rows = n_steps if wants_gradient else n_lags + 1  # without a gradient, the rows are reused
    tape = np.zeros((past + n_rows * width, len(weights), n_blocks, LANES), weights.dtype)
    tape[:past] = program.history.reshape(n_blocks, past, 1, LANES).transpose(1, 2, 0, 3)
    results = np.zeros((n_steps * len(traced) or 1, *tape.shape[1:]))
    with np.errstate(all="ignore"):  # a loop that runs away overflows, as it does in C
        for t in range(n_steps):
            if t and not t % n_rows:
                tape[:past] = tape[len(tape) - past :]
            at = past + t % n_rows * width
            row = tape[at : at + width]
            row[: program.tracks.shape[2]] = program.tracks[:, t, :, None].transpose(1, 2, 0, 3)
            for function, columns, operands, numbers, _ in instructions:
                x = tape[at + operands]
                if function:
                    row[columns] = function(x, numbers)[0]
                else:
                    row[columns] = _times(numbers, x[: numbers.shape[3]]) + x[numbers.shape[3] :]
            if len(traced):
                results[t * len(traced) : (t + 1) * len(traced)] = tape[at + traced]
            else:
                results[0] += row[-1]
        results = results.transpose(1, 2, 0, 3)
        if not wants_gradient:
            return results, weights[:, :0]
        return results, _gradients(instructions, tape, past, width, weights)


def _times(matrices: Array, x: Array) -> Array:
    return (matrices @ x.transpose(1, 2, 0, 3)).transpose(2, 0, 1, 3)


def _gradients(
    instructions: list[_Instruction], tape: Array, past: int, width: int, weights: Array
) -> Array:
    """Differentiate the total cost of all scenarios, by going back along the tape."""
    by_tape, by_weights = np.zeros_like(tape), np.zeros(weights.shape)
    by_tape[past + width - 1 :: width] = 1
    for at in range(len(tape) - width, past - 1, -width):
        for function, columns, operands, numbers, where in reversed(instructions):
            seeds, x = by_tape[at : at + width][columns], tape[at + operands]
            if function:
                parts = [seeds * slope for slope in function(x, numbers)[1]()]
            else:
                parts = [_times(numbers.swapaxes(2, 3), seeds), seeds]
            if where:
                products = np.einsum("jpbl,ipbl->pji", seeds, x[: numbers.shape[3]])
                by_weights[:, where] += products.reshape(len(weights), -1)
            for place, part in zip(operands.ravel().tolist(), (y for each in parts for y in each)):
                by_tape[at + place] += part
    return by_weights
