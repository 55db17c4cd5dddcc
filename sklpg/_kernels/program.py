"""A closed loop, written as a list of array operations that both kernels can run.

The loop keeps a tape with a row for each step. The first columns of a row are its *tracks*, which
are copied from recordings. Each instruction then fills some more, from columns of this row or of
earlier ones. The last column is the step's cost. Every entry has one number for each of ``LANES``
scenarios, and the scenarios of such a *block* share their constants.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from .._utils import Array

LANES, N_KNEES = 32, 6  # as in loop.c
_ROW = 2**20  # what a step back adds to a column's number, until the tape's width is known


class Operation(IntEnum):
    """In the order of loop.c. The twin's functions define them."""

    LINEAR = 0
    POLICY = 1
    PRODUCT = 2
    CLIP = 3
    COSINE = 4
    DECAY = 5
    LARGEST = 6
    BLOCKED = 7
    SUM = 8
    PRICE = 9


@dataclass(frozen=True)
class Program:
    """The instructions, and the scenarios that they run on."""

    code: Array  # rows of: operation, first column, outputs, inputs, first operand, first number
    operands: Array  # places on the tape, counted from the start of the present row
    constants: Array  # of shape (blocks, constants)
    history: Array  # the rows before the first step, of shape (blocks, lags, columns, LANES)
    tracks: Array  # of shape (blocks, steps, tracks, LANES)
    watched: Array  # the places whose values a trace holds

    def of_block(self, i: int) -> "Program":
        """Return the same program with only one block of scenarios."""
        parts = {x: getattr(self, x)[i : i + 1] for x in ("constants", "history", "tracks")}
        return replace(self, **parts)


def earlier(columns: Array, lag: Any = 1) -> Array:
    """Refer to these columns as they were ``lag`` steps before."""
    return columns + lag * _ROW


class Writer:
    """Writes a `Program`. Its methods take and return arrays of columns.

    The ``tracks`` have the shape of a program's; see `in_blocks`.
    """

    def __init__(self, *tracks: Array) -> None:
        self.n_blocks, self.n_weights = len(tracks[0]), 0
        zero_and_one = np.array([[0], [1]], np.float32)
        constants = np.broadcast_to(zero_and_one, (*tracks[0].shape[:2], 2, LANES))
        self._tracks = np.ascontiguousarray(np.concatenate([*tracks, constants], 2), np.float32)
        self._width = self._tracks.shape[2]
        self.tracks, self.zero, self.one = np.split(np.arange(self._width), [-2, -1])
        self._code, self._operands = list[list[int]](), list[int]()
        self._constants = [np.empty((self.n_blocks, 0))]
        self._promises, self._first_values = dict[int, int](), list[tuple[Array, Any]]()

    def promise(self, n: int) -> Array:
        """Name columns that are written later in a row, so that their past can be used now."""
        names = _ROW - 1 - len(self._promises) - np.arange(n)
        self._promises |= dict.fromkeys(names.tolist(), -1)
        return names

    def keep(self, promised: Array, columns: Array) -> Array:
        """Say which columns a promise stands for."""
        self._promises |= dict(zip(promised.tolist(), columns.tolist()))
        return columns

    def begin_at(self, columns: Array, values: Any) -> None:
        """Give columns other values than 0 before the first step, for all or for each scenario."""
        self._first_values.append((columns, values))

    def linear(self, matrix: Array, inputs: Array, plus: Any = None) -> Array:
        """Compute ``matrix @ inputs + plus``. A leading axis gives each block its own matrix."""
        matrix = np.broadcast_to(matrix, (self.n_blocks, *np.shape(matrix)[-2:]))
        is_used, n = matrix.any(axis=(0, 1)), matrix.shape[1]
        plus = self.zero.repeat(n) if plus is None else plus
        numbers = matrix[..., is_used].reshape(self.n_blocks, -1)
        return self._write(Operation.LINEAR, n, [inputs[is_used], plus], numbers, is_used.sum())

    def weighted(self, n_outputs: int, inputs: Array, plus: Any = None) -> Array:
        """Compute `linear` with a matrix that is next in each policy's weights, row by row."""
        plus = self.zero.repeat(n_outputs) if plus is None else plus
        columns = self._write(Operation.POLICY, n_outputs, [inputs, plus], (), len(inputs))
        self._code[-1][-1] = self.n_weights
        self.n_weights += n_outputs * len(inputs)
        return columns

    def apply(self, operation: Operation, *operands: Array, numbers: Any = ()) -> Array:
        """Apply an operation that has one output for each column of its first operand."""
        return self._write(operation, len(operands[0]), operands, np.ravel(numbers), 0)

    def _write(self, operation: int, n: int, operands: Any, numbers: Any, n_inputs: int) -> Array:
        first_number = sum(x.shape[1] for x in self._constants)
        self._code.append([operation, self._width, n, n_inputs, len(self._operands), first_number])
        self._operands += np.concatenate(operands).tolist()
        self._constants.append(np.broadcast_to(numbers, (self.n_blocks, np.shape(numbers)[-1])))
        self._width += n
        return np.arange(self._width - n, self._width)

    def program(self, watched: Array) -> Program:
        """Finish the program. The column that was written last is the cost of a step."""
        lags, columns = np.divmod(np.append(self._operands, watched).astype(int), _ROW)
        history = np.zeros((self.n_blocks * LANES, lags.max(), self._width), np.float32)
        for chosen, values in self._first_values:
            history[..., self._kept(chosen)] = np.atleast_2d(values)[:, None]
        code = np.array([x for x in self._code if x[2]], np.int32).reshape(-1, 6)
        places = (self._kept(columns) - lags * self._width).astype(np.int32)
        operands, watched = np.split(places, [len(self._operands)])
        constants = np.hstack(self._constants).astype(np.float32, order="C")
        return Program(code, operands, constants, in_blocks(history), self._tracks, watched)

    def _kept(self, columns: Array) -> Array:
        kept = np.array([self._promises.get(x, x) for x in columns.tolist()], int)
        if (kept < 0).any():  # which would be read as the cost of an earlier step
            raise ValueError("The program uses a promise that was not kept.")
        return kept


def in_blocks(rows: Array) -> Array:
    """Go from (scenarios, steps, columns) to (blocks, steps, columns, LANES)."""
    blocks = rows.reshape(len(rows) // LANES, LANES, *rows.shape[1:])
    return blocks.transpose(0, 2, 3, 1).astype(np.float32, order="C")
