"""Choosing the signals and the products that a regression needs, by forward selection.

The method is the orthogonal least squares of Chen, Billings and Luo (1989).
"""

from dataclasses import dataclass, replace

import numpy as np

from .._experience import Budget
from .._maths import reciprocal
from .._storage import stored
from .._tune import T
from .._utils import Array
from .frames import Frame
from .inputs import NEXT, Inputs

_MOST_ROWS, _MOST_PRODUCTS, _MOST_FACTORS, _N_LAGS = 2000, 12, 20, 2
_NEAR = 0.5  # of the spread of the first set points, which that of the first errors is below
DEGREE = 3  # the most factors in a product
_SIGNAL_GAIN, _PRODUCT_GAIN = 0.02, 0.05  # of some output's squared residuals
_EVIDENCE = 30  # rows' worth of those, which each new regressor must explain besides
_EXACT = 1e-5  # of an output's squared changes. Smaller residuals need no explanation.


@stored("products")
@dataclass(eq=False)
class Products:
    """Products of whitened inputs. These stay in their logged range, so the model cannot explode."""

    columns: Array  # of the inputs, one for each factor
    centre: Array
    scale: Array
    bounds: Array  # of the whitened factors
    indices: Array  # a row of DEGREE factors for each product, where -1 stands for the number 1
    frame: Frame | None = None  # it adds factors, from the first ones: the angle and the actions

    def __len__(self) -> int:
        return len(self.indices)

    def factors(self, x: Array) -> Array:
        whitened = (x[..., self.columns] - self.centre) * self.scale
        factors = [np.minimum(np.maximum(whitened, self.bounds[0]), self.bounds[1])]
        if self.frame:
            actions = whitened[..., 1 : 1 + len(self.frame.axes) // 2]
            factors.append(self.frame(whitened[..., 0], actions))
        return np.concatenate([*factors, np.ones((*x.shape[:-1], 1))], axis=-1)

    def __call__(self, x: Array) -> Array:
        return self.factors(x)[..., self.indices].prod(axis=-1)

    def pull_back(self, x: Array, by_products: Array) -> Array:
        """Turn derivatives by the products into derivatives by the inputs of ``columns``."""
        factors = self.factors(x)
        each, eye = factors[..., self.indices], np.eye(factors.shape[-1])
        others = np.roll(each, 1, axis=-1) * np.roll(each, 2, axis=-1) * by_products[..., None]
        slopes = others.reshape(*others.shape[:-2], -1) @ eye[self.indices.ravel()]
        is_inside = (self.bounds[0] < factors[..., :-1]) & (factors[..., :-1] < self.bounds[1])
        return slopes[..., :-1] * is_inside * self.scale

    def without(self, is_barred: Array) -> "Products":
        """Return the products that read none of these inputs."""
        if self.frame:
            return self
        return self.keeping(~np.append(is_barred[self.columns], False)[self.indices].any(axis=1))

    def keeping(self, rows: Array) -> "Products":
        """Return some of the products, with only the factors that they use."""
        indices = self.indices[rows]
        if self.frame:
            return replace(self, indices=indices)
        used = np.unique(indices[indices >= 0])
        parts = self.columns[used], self.centre[used], self.scale[used], self.bounds[:, used]
        return Products(*parts, np.where(indices < 0, -1, used.searchsorted(indices)))


@stored("structure")
@dataclass(eq=False)
class Structure:
    """The role of each component of the observation, and the terms of its regression."""

    given: Array  # whether the actions do not move it
    relevant: Array  # whether the rewards or the endings depend on it, directly or through others
    tracked: list[tuple]  # the fields of each `Tracked` error
    angles: Array
    products: Products  # of the longest `Inputs`
    fewest_lags: tuple[int, int]  # of observations and of actions, which the reward reads

    @property
    def set_points(self) -> Array:
        """Tell which components are set points. They are no part of the plant, so move nothing."""
        return np.isin(np.arange(len(self.given)), [x[0] for x in self.tracked]) & self.given

    @property
    def unread(self) -> Array:
        """Tell which components are no regressors: the set points, and the angle of a frame."""
        frame = self.products.frame
        return self.set_points | (np.arange(len(self.given)) == (frame.angle if frame else -1))

    def at_set_points(self, obs: Array) -> Array:
        """Return the observations as they would be with every measurement at its set point."""
        obs = obs.copy()
        for i, j, offset, ratio in self.tracked:
            if i is not None and self.given[i]:
                obs[:, j] = offset + ratio * obs[:, i]
        return obs

    def with_set_points(self, bounds: Array) -> Array:
        """Widen each measurement's bounds to those of its set point, which it is meant to reach."""
        both = np.vstack([bounds, self.at_set_points(bounds)])
        return np.array([both.min(axis=0), both.max(axis=0)])

    def starts_at_set_points(self, starts: Array) -> bool:
        """Tell whether first measurements go with first set points, which then cannot be swapped."""
        pairs = [
            (starts[:, i] * ratio, starts[:, j]) for i, j, _, ratio in self.tracked if i is not None
        ]
        return any(np.std(wanted - measured) < _NEAR * np.std(wanted) for wanted, measured in pairs)


class _Selection:
    """The chosen regressors as an orthonormal basis, and what they leave of the outputs."""

    def __init__(self, y: Array, shares: Array) -> None:
        self.shares, self.left = shares[:, None], y * shares[:, None]
        self.basis, self.floor = (
            np.empty((len(y), 0)),
            _EXACT * np.sum(self.left**2, axis=0) + 1e-300,
        )
        self.n_rows = np.sum(shares**2) ** 2 / np.sum(shares**4)

    def novel(self, x: Array) -> Array:
        x = x * self.shares
        return x - self.basis @ (self.basis.T @ x)

    def axes(self, x: Array) -> Array:
        """Return an orthonormal basis of what is new in these regressors."""
        values, vectors = np.linalg.eigh((novel := self.novel(x)).T @ novel)
        is_new = values > 1e-9 * np.sum(self.shares**2)
        return novel @ (vectors[:, is_new] / values[is_new] ** 0.5)

    def add(self, x: Array) -> Array:
        axes = self.axes(x)
        self.basis, self.left = (
            np.hstack([self.basis, axes]),
            self.left - axes @ (axes.T @ self.left),
        )
        return axes

    def gains(self, axes: Array, outputs: Array) -> Array:
        """Return the share of each output's residuals that each axis would explain."""
        left = self.left[:, outputs]
        return (axes.T @ left) ** 2 / (np.sum(left**2, axis=0) + self.floor[outputs])

    def chance(self, n_regressors: int) -> float:
        """Return the gain that so many regressors must bring, to be more than luck."""
        return (_EVIDENCE + 2 * n_regressors) / max(self.n_rows - self.basis.shape[1], 1)


def find_structure(
    x: Array,
    y: Array,
    shares: Array,
    inputs: Inputs,
    roles: tuple[Array, Array, Array],
    frame: Frame | None,
    budget: Budget,
) -> tuple[Array, Products]:
    """Return which components matter, and the products that help to predict their changes ``y``.

    ``roles`` says which components are given, which must be included, and which may not be.
    """
    (given, needed, barred), d = roles, inputs.n_observed
    rows = np.arange(0, len(x), 1 + len(x) // _MOST_ROWS)
    weights = shares[rows] ** 2 / np.sum(shares[rows] ** 2)
    centre = weights @ x[rows]
    spread = np.sqrt(weights @ (x[rows] - centre) ** 2)
    scale = reciprocal(spread * (spread > 1e-12 * np.abs(centre)))
    z, chosen = (x[rows] - centre) * scale, needed & ~barred
    selection, is_past = _Selection(y[rows], shares[rows]), inputs.lags != NEXT

    def of_signals(signals: Array, n_lags: int) -> Array:
        return z[:, np.isin(inputs.signals, signals) & is_past & (inputs.lags <= n_lags)]

    def best_signal(is_allowed: Array, n_lags: int) -> tuple[float, int]:
        best = 0.0, -1
        for i in np.flatnonzero(is_allowed & ~chosen & ~barred):
            axes = selection.axes(of_signals(i, n_lags))
            gain = selection.gains(axes, chosen & ~given).sum(axis=0).max(initial=0)
            if gain > _SIGNAL_GAIN + selection.chance(axes.shape[1]):
                best = max(best, (gain, i))
        return best

    # Earlier steps could stand in for a sensor of speed, but a policy without memory needs that.
    acted = d + np.arange(inputs.n_outputs)
    now = x[rows][:, inputs.columns(acted, 0)]
    now = frame(x[rows, d + frame.angle], now) if frame else of_signals(acted, 0)
    selection.add(np.hstack([z[:, :1] ** 0, of_signals(np.flatnonzero(chosen), 0), now]))
    while (i := best_signal(~given, 0)[1]) >= 0:
        chosen[i] = True
        selection.add(of_signals(i, 0))
    selection.add(of_signals(np.flatnonzero(chosen), _N_LAGS))
    columns, taken = inputs.columns(np.arange(d), 0), list[tuple[int, ...]]()
    if frame:
        columns = np.r_[columns[frame.angle], inputs.columns(acted, 0), columns]
        centre[columns[:-d]], scale[columns[:-d]] = 0, 1
        of_actions = len(columns) + np.arange(frame.axes.shape[1])
        taken = [(-1, -1, i) for i in of_actions.tolist()]
    else:
        past, left = of_signals(acted, inputs.n_actions), selection.left[:, chosen & ~given]
        late = _latest_effects(selection.novel(past), left, len(acted))
        selection.add(past)
        columns, of_actions = np.r_[inputs.columns(acted, late), columns], np.arange(len(acted))
    first = len(columns) - d
    bounds = (
        np.array([x[:, columns].min(axis=0), x[:, columns].max(axis=0)]) - centre[columns]
    ) * scale[columns]
    products = Products(
        columns, centre[columns], scale[columns], bounds, np.empty((0, DEGREE), int), frame
    )
    factors, options, novel = (
        products.factors(x[rows]),
        list[tuple[int, ...]](),
        np.empty((len(z), 0)),
    )
    while True:
        budget.check_time()
        usable = np.r_[
            of_actions,
            first + np.flatnonzero(chosen),
            first + np.flatnonzero(~chosen & ~given & ~barred),
        ][:_MOST_FACTORS].tolist()
        bases = [(-1, -1, i) for i in usable] + [each for each in taken if each[0] < 0 <= each[1]]
        new = sorted(
            {tuple(sorted((*base[1:], i))) for base in bases for i in usable} - set(options)
        )
        if new:
            options, novel = (
                options + new,
                np.hstack([novel, selection.novel(factors[:, new].prod(axis=2))]),
            )
        lengths = np.sqrt(np.sum(novel**2, axis=0) + 1e-6 * np.sum(selection.shares**2))
        gains = selection.gains(novel, chosen & ~given).max(axis=1, initial=0) / lengths**2
        is_known = np.ones(factors.shape[1], bool)
        is_known[first : first + d] = chosen
        gains *= np.where(
            is_known[options].all(axis=1), 1, T("stranger", 0.5)
        )  # it brings a signal to predict
        gain, i = best_signal(~chosen, _N_LAGS)
        least = max(_PRODUCT_GAIN + selection.chance(1), gain)
        if len(taken) < _MOST_PRODUCTS and gains.max(initial=0) > least:
            taken.append(options[gains.argmax()])
            joining = [j - first for j in taken[-1] if 0 <= j - first < d and not chosen[j - first]]
            chosen[joining], product = True, factors[:, taken[-1:]].prod(axis=2)
            axes = selection.add(np.hstack([product, of_signals(joining, _N_LAGS)]))
        elif i >= 0:
            chosen[i], axes = True, selection.add(of_signals(i, _N_LAGS))
        else:
            break
        novel -= axes @ (axes.T @ novel)
    indices = np.array(taken, int).reshape(-1, DEGREE)
    return chosen, replace(products, indices=indices).keeping(np.arange(len(taken)))


def _latest_effects(acted: Array, left: Array, m: int) -> Array:
    """Return each action's dead time: the lag at which it explains most, unless that is little."""
    gains = (acted.T @ left) ** 2 * reciprocal(
        np.outer(np.sum(acted**2, 0) + 1e-9, np.sum(left**2, 0))
    )
    gains = gains.max(axis=1, initial=0).reshape(-1, m)
    return np.where(gains.max(axis=0) > 0.3, gains.argmax(axis=0), 0)
