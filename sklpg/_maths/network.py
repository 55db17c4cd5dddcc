"""Small neural networks, side by side in single precision. They are never policies."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._storage import stored
from .._utils import Array
from .moments import mean_and_std, reciprocal

_WIDTH, _MOST_GROWTH = 64, 100
_SINGLE = np.float32
Tape = list[Array]  # what a backward pass needs: each layer's input, and its activation's slope


def had_hardly_varied(old_std: Array, new_std: Array) -> Array:
    return _MOST_GROWTH * old_std < new_std


@stored("network")
@dataclass(eq=False)
class Network:
    """Members with two hidden layers of smooth units, in standard units of inputs and outputs.

    Inputs have the shape (members, rows, components), or (rows, components) if all share them.
    """

    weights: Array  # a row for each member
    x_mean: Array
    x_std: Array
    y_mean: Array
    y_std: Array

    @classmethod
    def drawn(cls, n_members: int, x: Array, y: Array, rng: np.random.Generator) -> "Network":
        """One that predicts about the mean of ``y``."""
        size = (x.shape[1] + _WIDTH + 2) * _WIDTH + (_WIDTH + 1) * y.shape[1]
        new = cls(np.zeros((n_members, size), _SINGLE), *mean_and_std(x), *mean_and_std(y))
        for (matrix, _), gain in zip(new.layers, (0.5, 0.5, 0.1)):
            matrix[:] = gain * rng.standard_normal(matrix.shape) / matrix.shape[1] ** 0.5
        return new

    @cached_property
    def layers(self) -> list[tuple[Array, Array]]:
        """The matrix and the bias of each, as views of the weights."""
        sizes, layers, first = [len(self.x_mean), _WIDTH, _WIDTH, len(self.y_mean)], [], 0
        for n_in, n_out in zip(sizes, sizes[1:]):
            block = self.weights[:, first : (first := first + (n_in + 1) * n_out)]
            block = block.reshape(len(block), n_in + 1, n_out)
            layers.append((block[:, :-1], block[:, -1:]))
        return layers

    @cached_property
    def _x_factor(self) -> Array:
        return reciprocal(self.x_std)

    def in_units_of(self, x: Array, y: Array) -> "Network":
        """A copy that computes the same function, in the standard units of other data.

        Of an input that had hardly varied, it has learned nothing that would hold at the new size.
        """
        new = Network(self.weights.copy(), *mean_and_std(x), *mean_and_std(y))
        (first, first_bias), _, (last, last_bias) = new.layers
        factor = self._x_factor * ~had_hardly_varied(self.x_std, new.x_std)
        first_bias += ((new.x_mean - self.x_mean) * factor @ first)[:, None]
        first *= np.where(factor > 0, new.x_std * factor, 0.1)[:, None]
        factor = reciprocal(new.y_std) * ~had_hardly_varied(new.y_std, self.y_std)
        last *= self.y_std * factor
        last_bias[:] = (last_bias * self.y_std + self.y_mean - new.y_mean) * factor
        return new

    def shrink_inputs(self, amount: float) -> None:
        """Shorten each input's weights, so that unneeded inputs drop out (Yuan and Lin, 2006)."""
        first = self.layers[0][0]
        lengths = np.sqrt((first * first).sum(axis=2, keepdims=True))
        first *= 1 - amount / np.maximum(lengths, amount)

    def __call__(self, x: Array) -> tuple[Array, Tape]:
        outputs, tape = self.forward(self.standard(x))
        return outputs * self.y_std + self.y_mean, tape

    def pull_back(self, by_outputs: Array, tape: Tape) -> Array:
        """From derivatives by the outputs to those by the inputs."""
        by_first = self._backward((by_outputs * self.y_std).astype(_SINGLE), tape)[0]
        return by_first @ self.layers[0][0].swapaxes(1, 2) * self._x_factor

    def standard(self, x: Array) -> Array:
        return ((x - self.x_mean) * self._x_factor).astype(_SINGLE)

    def forward(self, x: Array) -> tuple[Array, Tape]:
        """In standard units. A unit gives ``h * (1 + h / sqrt(1 + h**2))``.

        That is shaped like a SiLU, and takes half the time.
        """
        tape = [x]
        for matrix, bias in self.layers[:2]:
            x = x @ matrix
            x += bias
            gate = x * x
            gate += 1
            np.divide(x, np.sqrt(gate, out=gate), out=gate)
            x += x * gate
            slope = gate * gate  # in place from here on, it becomes 1 + gate * (2 - gate**2)
            np.subtract(2, slope, out=slope)
            slope *= gate
            slope += 1
            tape += [slope, x]
        return x @ self.layers[2][0] + self.layers[2][1], tape

    def _backward(self, by_outputs: Array, tape: Tape) -> list[Array]:
        """The derivatives by what each layer's matrix gives."""
        by_second = by_outputs @ self.layers[2][0].swapaxes(1, 2)
        by_second *= tape[3]
        by_first = by_second @ self.layers[1][0].swapaxes(1, 2)
        by_first *= tape[1]
        return [by_first, by_second, by_outputs]


class Trainer:
    """Changes a network in place, by Adam on the Huber loss."""

    def __init__(self, network: Network) -> None:
        self.network, self.count = network, 0
        self.gradient = replace(network, weights=np.zeros_like(network.weights))
        self.mean, self.square = np.zeros((2, *network.weights.shape), _SINGLE)

    def standard(self, x: Array, y: Array) -> tuple[Array, Array]:
        network = self.network
        targets = (y - network.y_mean) * reciprocal(network.y_std)
        return network.standard(x), targets.astype(_SINGLE)

    def step(self, x: Array, y: Array, learning_rate: float) -> None:
        """On a batch for each member, in standard units."""
        outputs, tape = self.network.forward(x)
        errors = np.minimum(np.maximum(outputs - y, -1), 1)
        ones, slopes = np.ones((1, x.shape[1]), _SINGLE), self.network._backward(errors, tape)
        for (matrix, bias), inputs, by_sums in zip(self.gradient.layers, tape[::2], slopes):
            np.matmul(inputs.swapaxes(1, 2), by_sums, out=matrix)
            np.matmul(ones, by_sums, out=bias)
        gradient = self.gradient.weights
        self.count += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient * gradient + 1e-16 - self.square)
        # Adam's correction of the mean is left out, so the first steps are short.
        size = float(learning_rate * (1 - 0.99**self.count) ** 0.5)
        self.network.weights -= size * self.mean / np.sqrt(self.square)
