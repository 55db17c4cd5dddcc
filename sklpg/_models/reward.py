"""A reward that falls with the sizes of some errors, as those of control tasks mostly do."""

from dataclasses import dataclass

import numpy as np

from .._kernels import N_KNEES
from .._storage import stored
from .._utils import Array

# An error is measured in its typical size. The knees reach from twice that down to a small share.
KNEES = np.append(2 * 0.25 ** np.arange(N_KNEES), (2 * 0.4 ** np.arange(N_KNEES)) ** 2)
SLOPE, SIZE, SQUARE, N_SHAPES = 0, 1, 2, 3 + 2 * N_KNEES
_BASES = np.repeat([SLOPE, SIZE, SQUARE, SIZE, SQUARE], [1, 1, 1, N_KNEES, N_KNEES])
_ROUNDING = 1e-2  # of the kink at an error of 0, where an optimiser needs a slope


def shapes(errors: Array, is_wanted: Array) -> Array:
    """Return a row for each shape that is wanted of each row of errors.

    The shapes are ``e``, ``|e|``, ``e ** 2``, then ``|e| / (|e| + knee)`` for some knees, and then
    the same of the square. Their sums fit quadratic, absolute, logarithmic and bell-shaped costs.
    """
    which, kinds = np.nonzero(is_wanted)
    values = np.array([errors, np.abs(errors), errors**2])[_BASES[kinds], which]
    is_bent = kinds > SQUARE
    bent = values[is_bent]
    values[is_bent] = bent / (bent + KNEES[kinds[is_bent] - SQUARE - 1, None])
    return values


def costs_of_errors(errors: Array, prices: Array) -> Array:
    """Return the total cost of each step, whose errors are in a row."""
    return prices[prices != 0] @ shapes(errors.T, prices != 0)


def slopes_of_costs(errors: Array, prices: Array) -> Array:
    """Return the derivatives of `costs_of_errors`."""
    sizes, steepness = np.abs(errors), np.tile(prices[:, SIZE], (len(errors), 1))
    for i, k in zip(*np.nonzero(prices[:, SQUARE + 1 :])):
        size, knee = sizes[:, i], KNEES[k]
        slope = 1 / (size + knee) ** 2 if k < N_KNEES else 2 * size / (size**2 + knee) ** 2
        steepness[:, i] += prices[i, SQUARE + 1 + k] * knee * slope
    signs = errors / np.hypot(errors, _ROUNDING)
    return signs * steepness + prices[:, SLOPE] + 2 * prices[:, SQUARE] * errors


@stored("reward")
@dataclass(eq=False)
class Reward:
    """``top - unit * level(cost)``, where the cost adds up `shapes` of errors, each at its price.

    The errors are linear in the inputs. ``level(cost)`` is the cost itself or, if the reward
    ``levels_off``, ``1 - exp(-cost)``, which makes it a product of scores.
    """

    columns: Array  # of the inputs, which are the next observation and then those of the dynamics
    weights: Array  # from those and a constant to the errors
    prices: Array  # of shape (errors, N_SHAPES)
    levels_off: bool
    top: float
    unit: float
    is_exact: bool = False  # whether it gives the logged rewards with no error to speak of

    @property
    def is_sharp(self) -> bool:
        """Tell whether a cost flattens out, so that it says little far from the goal."""
        return self.levels_off or bool(self.prices[:, SQUARE + 1 :].any())

    def errors(self, x: Array) -> Array:
        return x[:, self.columns].dot(self.weights[:-1]) + self.weights[-1]

    def __call__(self, x: Array) -> Array:
        costs = costs_of_errors(self.errors(x), self.prices)[:, None]
        return self.top - self.unit * (-np.expm1(-costs.clip(-1)) if self.levels_off else costs)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """Return the rewards, and their derivatives by the inputs."""
        rewards, slopes = self(x), np.zeros(x.shape)
        by_cost = self.top - self.unit - rewards if self.levels_off else -self.unit
        by_errors = by_cost * slopes_of_costs(self.errors(x), self.prices)
        slopes[:, self.columns] = by_errors.dot(self.weights[:-1].T)
        return rewards[:, 0], slopes
