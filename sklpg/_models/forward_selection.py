"""Choosing the signals and the products that a regression needs.

The method is the orthogonal least squares of Chen, Billings and Luo (1989).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._experience import Budget
from .._maths import reciprocal
from .._utils import Array
from .frames import Frame
from .inputs import NEXT, Inputs
from .products import DEGREE, Products

_MOST_ROWS, _MOST_PRODUCTS, _MOST_FACTORS, _N_LAGS = 2000, 12, 20, 2
_SIGNAL_GAIN, _PRODUCT_GAIN = 0.02, 0.05  # the least shares of some output's squared residuals
_EVIDENCE = 30  # rows' worth of those, which a new regressor must explain besides
_EXACT = 1e-5  # of an output's squared changes. Smaller residuals need no explanation.
_DISCOUNT = 0.5  # on the gain of a product that brings a further signal to predict
_LATE = 0.3  # of the residuals, which an earlier action must explain to mark a dead time


class Roles(NamedTuple):
    """Each says something of every component of the observation."""

    given: Array
    needed: Array  # whether it must be chosen
    barred: Array  # whether it may be no regressor


class _Basis:
    """The chosen regressors as an orthonormal basis, and what they leave of the outputs."""

    def __init__(self, y: Array, shares: Array, budget: Budget) -> None:
        self.budget = budget
        self.shares, self.left, self.axes = shares[:, None], y * shares[:, None], y[:, :0]
        self.floor, self.total = _EXACT * np.sum(self.left**2, axis=0) + 1e-300, shares @ shares
        self.n_rows = self.total**2 / np.sum(shares**4)

    def novel(self, x: Array) -> Array:
        x = x * self.shares
        return x - self.axes @ (self.axes.T @ x)

    def axes_of(self, x: Array) -> Array:
        """Return an orthonormal basis of what is new in these regressors."""
        self.budget.check_time()
        values, vectors = np.linalg.eigh((novel := self.novel(x)).T @ novel)
        is_new = values > 1e-9 * self.total
        return novel @ (vectors[:, is_new] / values[is_new] ** 0.5)

    def add(self, *regressors: Array) -> Array:
        axes = self.axes_of(np.hstack(regressors))
        self.axes, self.left = np.hstack([self.axes, axes]), self.left - axes @ (axes.T @ self.left)
        return axes

    def gains(self, novel: Array, outputs: Array) -> Array:
        """Return the share of each output's residuals that each column alone would explain."""
        left, squares = self.left[:, outputs], np.sum(novel**2, axis=0) + 1e-6 * self.total
        totals = np.sum(left**2, axis=0) + self.floor[outputs]
        return (novel.T @ left) ** 2 / np.outer(squares, totals)

    def chance(self, n_regressors: int) -> float:
        """Return the gain that so many regressors must bring, to be more than luck."""
        return (_EVIDENCE + 2 * n_regressors) / max(self.n_rows - self.axes.shape[1], 1)


class ForwardSelection:
    """Explains the changes ``y`` of the needed components, and of those that it chooses."""

    def __init__(
        self, x: Array, y: Array, shares: Array, inputs: Inputs, roles: Roles, budget: Budget
    ) -> None:
        rows = slice(None, None, 1 + len(x) // _MOST_ROWS)
        self.x, self.inputs, self.roles = x[rows], inputs, roles
        self.range = np.array([x.min(axis=0), x.max(axis=0)])
        self.centre = np.average(self.x, axis=0, weights=shares[rows] ** 2)
        spread = np.average((self.x - self.centre) ** 2, axis=0, weights=shares[rows] ** 2) ** 0.5
        self.scale = reciprocal(spread * (spread > 1e-12 * np.abs(self.centre)))
        self.z = (self.x - self.centre) * self.scale
        self.basis = _Basis(y[rows], shares[rows], budget)
        self.chosen = roles.needed & ~roles.barred
        self.acted = inputs.n_observed + np.arange(inputs.n_outputs)

    def run(self, frame: Frame | None) -> tuple[Array, Products]:
        """Return which components matter, and the products that help to predict them."""
        inputs, basis = self.inputs, self.basis
        actions = self._lagged(self.acted, 0)
        if frame:
            angles = self.x[:, inputs.columns(frame.angle, 0)]
            actions = frame(angles, self.x[:, inputs.columns(self.acted, 0)])
        basis.add(self.z[:, :1] ** 0, self._lagged(np.flatnonzero(self.chosen), 0), actions)
        # Earlier steps could stand in for a sensor of speed, but a policy without memory needs it.
        while (i := self._best_signal(~self.roles.given, 0)[1]) >= 0:
            self._choose([i], 0)
        basis.add(self._lagged(np.flatnonzero(self.chosen), _N_LAGS))
        products = self._with_products(self._factors(frame))
        return self.chosen | self.roles.needed, products

    @property
    def _outputs(self) -> Array:
        return self.chosen & ~self.roles.given

    def _lagged(self, signals: Array | list[int], n_lags: int) -> Array:
        lags = self.inputs.lags
        return self.z[:, np.isin(self.inputs.signals, signals) & (lags != NEXT) & (lags <= n_lags)]

    def _choose(self, signals: list[int], n_lags: int, *others: Array) -> Array:
        self.chosen[signals] = True
        return self.basis.add(self._lagged(signals, n_lags), *others)

    def _best_signal(self, is_allowed: Array, n_lags: int) -> tuple[float, int]:
        """Return the gain and the number of the best further signal, or 0 and -1 if none helps."""
        best = 0.0, -1
        for i in np.flatnonzero(is_allowed & ~self.chosen & ~self.roles.barred).tolist():
            axes = self.basis.axes_of(self._lagged([i], n_lags)) * self.basis.total**0.5
            gain = self.basis.gains(axes, self._outputs).sum(axis=0).max(initial=0)
            if gain > _SIGNAL_GAIN + self.basis.chance(axes.shape[1]):
                best = max(best, (gain, i))
        return best

    def _factors(self, frame: Frame | None) -> Products:
        """Return all possible factors: the actions, the observation, and then any turned actions.

        The turned actions are terms by themselves. Other actions are taken at their dead time.
        """
        inputs, d, m = self.inputs, self.inputs.n_observed, self.inputs.n_outputs
        if frame:
            leading = inputs.columns(np.r_[frame.angle, self.acted], 0)
        else:
            past = self._lagged(self.acted, inputs.n_actions)
            gains = self.basis.gains(self.basis.novel(past), self._outputs).max(axis=1, initial=0)
            gains = gains.reshape(-1, m)
            leading = inputs.columns(self.acted, gains.argmax(axis=0) * (gains.max(axis=0) > _LATE))
            self.basis.add(past)
        columns = np.r_[leading, inputs.columns(np.arange(d), 0)]
        centre, scale, indices = (
            self.centre[columns],
            self.scale[columns],
            np.empty((0, DEGREE), int),
        )
        if frame:
            centre[:-d], scale[:-d], indices = 0, 1, np.full((frame.axes.shape[1], DEGREE), -1)
            indices[:, -1] = len(columns) + np.arange(len(indices))
        bounds = (self.range[:, columns] - centre) * scale
        return Products(columns, centre, scale, bounds, indices, frame)

    def _with_products(self, every: Products) -> Products:
        """Add the best product or the best signal, for as long as either helps."""
        basis, factors, d = self.basis, every.factors(self.x), self.inputs.n_observed
        first, taken = len(every.columns) - d, [tuple(x) for x in every.indices.tolist()]
        actions = every.indices[:, -1] if every.frame else np.arange(first)
        options, novel = list[tuple[int, ...]](), factors[:, :0]
        while True:
            others = ~(self.chosen | self.roles.given | self.roles.barred)
            usable = np.r_[
                actions, first + np.r_[np.flatnonzero(self.chosen), np.flatnonzero(others)]
            ]
            if new := sorted(_extensions(taken, usable[:_MOST_FACTORS].tolist()) - set(options)):
                options += new
                novel = np.hstack([novel, basis.novel(factors[:, new].prod(axis=2))])
            is_known = np.ones(factors.shape[1], bool)
            is_known[first : first + d] = self.chosen
            gains = basis.gains(novel, self._outputs).max(axis=1, initial=0)
            gains *= np.where(is_known[options].all(axis=1), 1, _DISCOUNT)
            gain, i = self._best_signal(~self.chosen, _N_LAGS)
            least = max(_PRODUCT_GAIN + basis.chance(1), gain)
            if len(taken) < _MOST_PRODUCTS and gains.max() > least:
                taken.append(best := options[gains.argmax()])
                joining = [j - first for j in best if not is_known[j]]
                axes = self._choose(joining, _N_LAGS, factors[:, [best]].prod(axis=2))
            elif i >= 0:
                axes = self._choose([i], _N_LAGS)
            else:
                indices = np.array(taken, int).reshape(-1, DEGREE)
                return replace(every, indices=indices).keeping(np.arange(len(taken)))
            novel -= axes @ (axes.T @ novel)


def _extensions(taken: list[tuple[int, ...]], usable: list[int]) -> set[tuple[int, ...]]:
    """Return the products of two usable factors, and those of a chosen pair with a third."""
    bases = [(-1, i) for i in usable] + [x[1:] for x in taken if x[0] < 0 <= x[1]]
    return {tuple(sorted((*base, i))) for base in bases for i in usable}
