"""The `Narx` regression and its `Reward`, written as instructions of the compiled loop."""

import numpy as np

from .._kernels import Operation, Writer, earlier, in_blocks
from .._utils import Array
from .compiled_policy import Units, affine, clipped, times_waves
from .endings import Odds
from .learned import Learned
from .reward import KNEES, N_SHAPES, SIZE, SQUARE, costs_of_errors


class CompiledPlant:
    """Writes the model's part of a step. It simulates only the signals that are ``needed``.

    The ``starts`` have a row for each scenario. So do the ``gains``, which multiply the actions,
    and any ``loads``, which are added to them.
    """

    def __init__(
        self,
        learned: Learned,
        needed: Array,
        starts: Array,
        gains: Array,
        n_steps: int,
        loads: Array | None = None,
    ) -> None:
        self.learned, self.narx = learned, learned.dynamics.moves
        narx, given, (centre, scale) = self.narx, self.narx.structure.given, learned.units
        self.moved, replayed = np.flatnonzero(needed & ~given), np.flatnonzero(needed & given)
        order, n, t = np.r_[self.moved, replayed], len(self.moved), np.arange(n_steps)
        firsts = (starts[:, : len(given)] - centre) / scale
        tracks = narx.tracks_in_blocks[:, t[:, None] % narx.tracks.shape[1], order]
        tracks *= ((t < narx.n_disturbed)[:, None] / scale[order])[..., None].astype(np.float32)
        levels = in_blocks(firsts[:, None, replayed]) + tracks[:, :, n:].cumsum(axis=1)
        constants = gains if loads is None else np.hstack([gains, loads])
        constants = in_blocks(constants[:, None]).repeat(n_steps, axis=1)
        self.writer = writer = Writer(tracks[:, :, :n], levels, constants)
        cuts = n, len(order), len(order) + gains.shape[1]
        self.pushes, shown, self.gains, self.loads = np.split(writer.tracks, cuts)
        columns = writer.zero.repeat(len(given))
        columns[order] = np.r_[writer.promise(n), shown]
        writer.begin_at(columns[order], firsts[:, order])
        self.following = Units(columns, centre, scale)
        self.obs = self.following.ago(1)

    def step(self, applied: Units, bounds: Array) -> Units:
        """Write the dynamics. Return the next observation before it is clipped to the bounds."""
        writer, narx, moved = self.writer, self.narx, self.moved
        _, centre, scale = self.following.take(moved)
        arrived = writer.apply(Operation.PRODUCT, applied.columns, self.gains)
        if len(self.loads):
            arrived = writer.linear(np.eye(len(arrived)), self.loads, arrived)
        x = self._inputs(applied._replace(columns=arrived)).take(slice(narx.members.shape[2], None))
        angles, weights = moved.searchsorted(narx.structure.angles), narx.members[..., moved]
        straight = np.setdiff1d(np.arange(len(moved)), angles)  # whose output is not a turn
        weights[:, moved[straight], straight] += 1
        weights[:, -1, straight] -= centre[straight]
        self.regressors = x.joined_by(self._products(x))
        free = affine(writer, weights / scale, self.regressors, self.pushes)
        free[angles] = self._turned(self.obs.columns[narx.structure.angles], free[angles[0]])
        kept = clipped(writer, free, *(bounds[:, moved] - centre) / scale)
        writer.keep(self.following.columns[moved], kept)
        columns = self.following.columns.copy()
        columns[moved] = free
        return self.following._replace(columns=columns)

    def _inputs(self, actions: Units) -> Units:
        """Return the model's `Inputs`, with the action at rest before the first step."""
        inputs = self.narx.inputs
        self.writer.begin_at(actions.columns, (self.narx.rest - actions.centre) / actions.scale)
        x = self.obs.joined_by(actions).take(inputs.signals)
        return x._replace(columns=earlier(x.columns, inputs.lags))

    def _products(self, x: Units) -> Units:
        writer, products = self.writer, self.narx.products
        factors = _whitened(writer, x.take(products.columns), products.centre, products.scale)
        turned = factors[:0]
        if frame := products.frame:
            actions = factors[1 : 1 + len(frame.axes) // 2]
            both = times_waves(writer, self.obs, frame.angle, frame.period, actions)
            turned = writer.linear(frame.axes.T, both)
        factors = np.r_[clipped(writer, factors, *products.bounds), turned, writer.one]
        terms, *others = factors[products.indices.T]
        for other in others:
            terms = writer.apply(Operation.PRODUCT, terms, other)
        return Units(terms, np.zeros(len(terms)), np.ones(len(terms)))

    def _turned(self, pairs: Array, turns: Array) -> Array:
        writer, n = self.writer, len(turns)
        lagging = writer.linear(np.full((n, 1), -np.pi / 2), writer.one, turns)
        cos, sin = writer.apply(Operation.COSINE, np.r_[turns, lagging]).reshape(2, n)
        waves = np.r_[cos, sin, sin, cos]
        parts = writer.apply(Operation.PRODUCT, np.tile(pairs.ravel(), 2), waves)
        return writer.linear(np.kron([[1, -1, 0, 0], [0, 0, 1, 1]], np.eye(n)), parts).reshape(2, n)

    def cost(self, applied: Units, is_smoothed: bool) -> Array:
        """Write the reward's shortfall from its top, in the reward's unit.

        It prices the action that was sent, whatever the gain on its way to the plant.
        """
        writer, reward = self.writer, self.learned.dynamics.pays
        sent = writer.linear(np.empty((len(applied.columns), 0)), writer.one[:0], applied.columns)
        x = self._inputs(applied._replace(columns=sent)).take(reward.columns)
        errors, prices = affine(writer, reward.weights, x), reward.prices
        if is_smoothed:  # a square takes over the cost of the bent shapes at a typical error
            bent = prices * (np.arange(N_SHAPES) > SQUARE)
            prices = prices - bent
            prices[:, SQUARE] += costs_of_errors(np.eye(len(prices)), bent)
        total = writer.linear(np.ones((1, len(errors))), self._priced(errors, prices))
        if is_smoothed or not reward.levels_off:
            return total
        decayed = writer.apply(Operation.DECAY, clipped(writer, total, [-1], [np.inf]))
        return writer.linear(-np.ones((1, 1)), decayed, writer.one)

    def _priced(self, errors: Array, prices: Array) -> Array:
        numbers = np.hstack([prices, np.tile(KNEES, (len(prices), 1))])
        return self.writer.apply(Operation.PRICE, errors, numbers=numbers)

    def doubt(self) -> Array:
        """Write how far the member's step is from the mean one, in typical steps, up to 1."""
        offsets = self.narx.offsets * self.learned.dynamics.move_factor
        gaps = affine(self.writer, offsets[..., self.moved], self.regressors)
        mean = self.writer.linear(np.full((1, len(gaps)), 1 / offsets.shape[2]), self._sizes(gaps))
        return clipped(self.writer, mean, [0], [1])

    def _sizes(self, x: Array) -> Array:
        return self._priced(x, np.tile(np.arange(N_SHAPES) == SIZE, (len(x), 1)))

    def beyond(self, bounds: Array, widths: Array) -> Array:
        """Write a penalty that rises from 0 at the bounds, by 1 for each of ``widths`` beyond."""
        (low, high), widths = bounds[:, self.moved], np.tile(widths[self.moved], 2)
        sides = np.vstack([np.kron([-1, 1], np.eye(len(low))), np.r_[low, -high]])
        is_used = np.isfinite(sides[-1]) & (widths > 0)
        weights = sides[:, is_used] / widths[is_used]
        return self._positive_part(affine(self.writer, weights, self.following.take(self.moved)))

    def near_an_ending(self, odds: Odds, margin: float) -> Array:
        """Write a penalty that is 1 at even odds, and 0 by a ``margin`` of the usual log odds."""
        writer, basis, weights = self.writer, odds.basis, odds.weights
        read = slice(None) if odds.columns is None else odds.columns
        x = self.following.take(read)
        whitened = _whitened(writer, x, basis.mean, basis.factor)
        crossed = writer.apply(Operation.PRODUCT, *whitened[basis.pairs])
        sizes = self._sizes(affine(writer, np.pad(basis.kinks, ((0, 1), (0, 0))), x))
        seen = self.learned.visited[:1000, : len(self.following.columns)][:, read]
        usual = abs(np.median(basis(seen, len(weights)) @ weights))
        row = basis.on_plain_terms(weights) / (margin * usual)
        columns = np.r_[writer.one, whitened, crossed, sizes]
        return self._positive_part(writer.linear(row[None], columns, writer.one))

    def _positive_part(self, excess: Array) -> Array:
        excess = clipped(self.writer, excess, np.zeros(len(excess)), np.full(len(excess), np.inf))
        return self.writer.linear(np.ones((1, len(excess))), excess)


def _whitened(writer: Writer, x: Units, centre: Array, factor: Array) -> Array:
    return affine(writer, np.vstack([np.diag(factor), -centre * factor]), x)
