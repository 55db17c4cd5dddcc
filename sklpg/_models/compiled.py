"""The `Narx` regression and its `Reward` with linear policies around them, on the compiled loop."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._experience import Batch
from .._kernels import (
    LANES,
    Operation,
    Writer,
    costs_and_gradient,
    costs_of,
    earlier,
    in_blocks,
    trace_of,
)
from .._policies import LinearPolicy, Terms
from .._tune import T
from .._utils import Array
from .compiled_policy import CompiledPolicy, Units, affine, clipped, times_waves
from .endings import Limits, Odds
from .learned import Learned
from .narx import N_MEMBERS, N_SCENARIOS, Narx
from .reward import KNEES, N_SHAPES, SIZE, SQUARE, Reward, costs_of_errors

_N_VISITED = 3000
_ROOM = 30  # times the logged range, within which a run that diverges still has a slope
_MARGIN = 0.05  # of a signal's range, before a limit, over which its penalty rises


class Objective(NamedTuple):
    """What a search asks of a policy beside its return. Prices are rewards lost in a step."""

    at_a_limit: float = 0.0  # which would end the episode
    beyond_the_data: float = 0.0  # by a whole logged range
    gain_spread: float = 0.0  # the gain of each action varies by up to this share
    is_smoothed: bool = False  # squares stand in for sharp costs, and shares for choices


def can_compile(learned: Learned) -> bool:
    dynamics = learned.dynamics
    return isinstance(dynamics.moves, Narx) and isinstance(dynamics.pays, Reward)


def can_play(learned: Learned) -> bool:
    """Tell whether `play` has all that the model's episodes need."""
    return can_compile(learned) and learned.masks is None and learned.dynamics.costs is None


class _Plant:
    """Writes the model's part of a step. It simulates only the signals that ``matter``."""

    def __init__(
        self, learned: Learned, matter: Array, starts: Array, n_steps: int, gains: Array
    ) -> None:
        self.learned, self.narx = learned, learned.dynamics.moves
        narx, d, given = self.narx, len(matter), self.narx.structure.given
        centre, scale = learned.units[0].copy(), np.where(learned.units[1] > 0, learned.units[1], 1)
        centre[narx.structure.angles], scale[narx.structure.angles] = 0, 1
        self.moved, replayed = np.flatnonzero(matter & ~given), np.flatnonzero(matter & given)
        order, n, firsts = (
            np.r_[self.moved, replayed],
            len(self.moved),
            (starts[:, :d] - centre) / scale,
        )
        t = np.arange(n_steps) % narx.tracks.shape[1]
        tracks = narx.tracks_in_blocks[:, t[:, None], order] / np.float32(scale[order, None])
        tracks[:, np.arange(n_steps) >= narx.n_disturbed] = 0
        levels = in_blocks(firsts[:, None, replayed]) + tracks[:, :, n:].cumsum(axis=1)
        gains = in_blocks(gains[:, None]).repeat(n_steps, axis=1)
        self.writer = writer = Writer(tracks[:, :, :n], levels, gains)
        self.pushes, shown, self.gains = np.split(writer.tracks, [n, len(order)])
        self.following = writer.zero.repeat(d)
        self.following[order] = np.r_[writer.promise(n), shown]
        writer.begin_at(self.following[order], firsts[:, order])
        self.obs = Units(earlier(self.following), centre, scale)

    def step(self, applied: Units, obs_range: Array) -> tuple[Array, Array]:
        """Write the dynamics and the reward. Return the errors, and the unclipped observation."""
        writer, narx, (obs, centre, scale), moved = self.writer, self.narx, self.obs, self.moved
        inputs, d = narx.inputs, len(obs)
        arrived = writer.apply(Operation.PRODUCT, applied.columns, self.gains)
        writer.begin_at(arrived, (narx.rest - applied.centre) / applied.scale)
        every = Units(
            np.r_[obs, arrived], np.r_[centre, applied.centre], np.r_[scale, applied.scale]
        )
        x = every.take(inputs.signals)
        x = x._replace(columns=earlier(x.columns, inputs.lags))

        products, read = narx.products, x.take(slice(d, None))
        whitening = np.vstack([np.diag(products.scale), -products.centre * products.scale])
        factors = affine(writer, whitening, read.take(products.columns))
        turned = factors[:0]
        if frame := products.frame:
            sent = factors[1 : 1 + len(arrived)]
            turned = writer.linear(
                frame.axes.T, times_waves(writer, self.obs, frame.angle, frame.period, sent)
            )
        factors = np.r_[clipped(writer, factors, *products.bounds), turned, writer.one]
        first, second, third = factors[products.indices.T]
        terms = writer.apply(
            Operation.PRODUCT, writer.apply(Operation.PRODUCT, first, second), third
        )
        read = read.joined_by(Units(terms, np.zeros(len(terms)), np.ones(len(terms))))

        angles = np.searchsorted(moved, narx.structure.angles)
        weights = narx.members[..., moved].copy()
        straight = np.setdiff1d(np.arange(len(moved)), angles)
        weights[:, moved[straight], straight] += 1
        weights[:, -1, straight] -= centre[moved[straight]]
        free = affine(writer, weights / scale[moved], read, self.pushes)
        free[angles] = self._turned(obs[narx.structure.angles], free[angles[0]])
        bounds = (obs_range[:, moved] - centre[moved]) / scale[moved]
        writer.keep(self.following[moved], clipped(writer, free, *bounds))

        # The reward prices the action that was sent, whatever the gain on its way to the plant.
        reward = self.learned.dynamics.pays
        sent = writer.linear(np.eye(len(arrived))[:, :0], arrived[:0], applied.columns)
        writer.begin_at(sent, (narx.rest - applied.centre) / applied.scale)
        columns = earlier(np.r_[obs, sent][inputs.signals], inputs.lags)
        return affine(
            writer, reward.weights, x._replace(columns=columns).take(reward.columns)
        ), free

    def _turned(self, pairs: Array, turns: Array) -> Array:
        writer, n = self.writer, len(turns)
        lagging = writer.linear(np.full((n, 1), -np.pi / 2), writer.one, turns)
        cos, sin = writer.apply(Operation.COSINE, np.r_[turns, lagging]).reshape(2, n)
        parts = writer.apply(
            Operation.PRODUCT, np.tile(pairs.ravel(), 2), np.r_[cos, sin, sin, cos]
        )
        return writer.linear(np.kron([[1, -1, 0, 0], [0, 0, 1, 1]], np.eye(n)), parts).reshape(2, n)

    def priced(self, errors: Array, prices: Array) -> Array:
        numbers = np.hstack([prices, np.tile(KNEES, (len(prices), 1))])
        return self.writer.apply(Operation.PRICE, errors, numbers=numbers)

    def cost(self, errors: Array, is_smoothed: bool) -> Array:
        """Write the reward's shortfall from its top, in the reward's unit."""
        writer, reward = self.writer, self.learned.dynamics.pays
        prices = reward.prices
        if is_smoothed:  # the same cost at an error of the typical size
            prices, sharp = np.zeros(prices.shape), prices * (np.arange(N_SHAPES) > SQUARE)
            prices[:, : SQUARE + 1] = reward.prices[:, : SQUARE + 1]
            prices[:, SQUARE] += costs_of_errors(np.eye(len(prices)), sharp)
        total = writer.linear(np.ones((1, len(errors))), self.priced(errors, prices))
        if is_smoothed or not reward.levels_off:
            return total
        decayed = writer.apply(Operation.DECAY, clipped(writer, total, [-1], [np.inf]))
        return writer.linear([[-1]], decayed, writer.one)

    def beyond(self, low: Array, high: Array, widths: Array, price: float) -> Array:
        """Write penalties that rise from 0 at the bounds, to ``price`` at ``widths`` beyond them."""
        following = self.obs._replace(columns=self.following).take(self.moved)
        sides = np.vstack(
            [np.kron([-1, 1], np.eye(len(self.moved))), np.r_[low[self.moved], -high[self.moved]]]
        )
        widths = np.tile(widths[self.moved], 2)
        is_used = np.isfinite(sides[-1]) & (widths > 0) & (price > 0)
        excess = affine(self.writer, sides[:, is_used] / widths[is_used], following)
        return self._if_positive(excess, price)

    def near_an_ending(self, odds: Odds, price: float) -> Array:
        """Write a penalty that rises to ``price`` as the odds of an ending become even."""
        writer, basis, weights = self.writer, odds.basis, odds.weights
        columns = np.arange(len(self.following)) if odds.columns is None else odds.columns
        x = self.obs._replace(columns=self.following).take(columns)
        whitened = affine(writer, np.vstack([np.diag(basis.factor), -basis.mean * basis.factor]), x)
        crossed = writer.apply(Operation.PRODUCT, *whitened[basis.pairs])
        kinks = affine(writer, np.pad(basis.kinks, ((0, 1), (0, 0))), x)
        sizes = self.priced(kinks, np.tile(np.arange(N_SHAPES) == SIZE, (len(kinks), 1)))
        constant, linear, second, absolute = np.split(
            weights, np.cumsum([1, len(whitened), len(crossed)])
        )
        constant = constant - absolute @ np.abs(basis.mean @ basis.kinks)
        usual = np.median(basis(self.learned.visited[:1000, columns], len(weights)) @ weights)
        row = np.r_[constant, linear, 0.1 * second, absolute] / (T("oddsm", 0.2) * abs(usual))
        row[0] += 1
        return self._if_positive(
            writer.linear(row[None], np.r_[writer.one, whitened, crossed, sizes]), price
        )

    def _if_positive(self, excess: Array, price: float) -> Array:
        excess = clipped(self.writer, excess, np.zeros(len(excess)), np.full(len(excess), np.inf))
        return self.writer.linear(np.full((1, len(excess)), price), excess)


class CompiledModel:
    """The model's scenarios, for the policies that have these terms and read only some of them.

    A policy is given as its gains on the whitened terms that it ``reads``; see `CompiledPolicy`.
    """

    def __init__(
        self,
        learned: Learned,
        terms: Terms,
        reads: Array,
        n_steps: int,
        objective: Objective,
    ) -> None:
        dynamics, m = learned.dynamics, terms.actions.size
        structure, starts = dynamics.moves.structure, learned.starts
        levels = (
            np.arange(N_SCENARIOS)[:, None] * (0.5 + 5**0.5 / 2) * np.sqrt(1 + np.arange(m))
        ) % 1
        gains = np.ones((N_SCENARIOS, m))
        gains[:, terms.actions.numeric] += (
            objective.gain_spread * (2 * levels - 1)[:, terms.actions.numeric]
        )
        turning = (frame.angle, frame.period) if (frame := structure.products.frame) else None
        plant = _Plant(learned, _needed_for(learned, terms, reads), starts, n_steps, gains)
        writer, widths = plant.writer, np.ptp(dynamics.obs_range, axis=0)
        self.policy = CompiledPolicy(
            writer, terms, reads, plant.obs, dynamics.moves.rest, objective.is_smoothed, turning
        )
        room = _ROOM * np.outer([-1, 1], widths)
        errors = plant.step(self.policy.applied, dynamics.obs_range + room)[0]
        costs = [plant.cost(errors, objective.is_smoothed)]
        self.unit = unit = dynamics.pays.unit
        costs.append(plant.beyond(*dynamics.obs_range, widths, objective.beyond_the_data / unit))
        if dynamics.ends is not None:
            margins = T("margin", _MARGIN) * widths
            costs.append(
                plant.beyond(*_limits(learned, margins), margins, objective.at_a_limit / unit)
            )
        if isinstance(dynamics.ends, Odds) and T("odds", 1):
            costs.append(plant.near_an_ending(dynamics.ends, objective.at_a_limit / unit))
        every = np.concatenate(costs)
        writer.linear(np.ones((1, len(every))), every)
        self.program, self.n_steps = writer.program(self.policy.inputs), n_steps

    def costs(self, gains: Array, n_steps: int, block: int | None = None) -> Array:
        """Return the mean cost of a step for each of some policies, in one block or in all."""
        costs = costs_of(self._part(block), self.policy.weights(gains), n_steps).mean(axis=1)
        return np.nan_to_num(costs * self.unit / n_steps, nan=np.inf)

    def cost_and_gradient(
        self, gains: Array, n_steps: int, block: int | None = None
    ) -> tuple[float, Array]:
        costs, gradient = costs_and_gradient(
            self._part(block), self.policy.weights(gains[None])[0], n_steps
        )
        factor = self.unit / n_steps
        return costs.mean() * factor, gradient[-gains.size :].reshape(gains.shape) * factor

    def visited(self, gains: Array, n_steps: int) -> Array:
        """Return the terms that a policy reads in one block's steps."""
        lanes = np.arange(min(_N_VISITED // n_steps + 1, LANES))
        trace = trace_of(self._part(0), self.policy.weights(gains[None])[0], n_steps, lanes)
        return trace.reshape(len(lanes) * n_steps, trace.shape[2])

    def _part(self, block: int | None) -> Any:
        return self.program if block is None else self.program.of_block(block % N_MEMBERS)


def _needed_for(learned: Learned, terms: Terms, reads: Array) -> Array:
    """Tell which signals must be simulated. One that is not relevant is predicted from all."""
    structure = learned.dynamics.moves.structure
    is_read = np.isin(np.arange(terms.source.size), CompiledPolicy.components(terms, reads))
    return structure.relevant | is_read | np.any(is_read & ~structure.relevant & ~structure.given)


def _limits(learned: Learned, margins: Array) -> Array:
    """Return where the penalty for nearing an ending begins.

    Where endings have no simple limits, that is at the edge of what is known to be safe.
    """
    if isinstance(ends := learned.dynamics.ends, Limits):
        return np.array([ends.low + margins, ends.high - margins])
    seen = learned.visited[:, : learned.terms.source.size]
    return learned.dynamics.moves.structure.with_set_points(np.array([seen.min(0), seen.max(0)]))


def play(learned: Learned, policy: LinearPolicy, starts: Array, n_steps: int) -> Batch:
    """Run an episode from each of the model's states, as the `LearnedSimulator` would.

    No two of the states may be of the same scenario.
    """
    dynamics, terms, scenarios = learned.dynamics, policy.terms, np.rint(starts[:, -2]).astype(int)
    d, m, every = terms.source.size, terms.actions.size, learned.starts.copy()
    every[scenarios] = starts
    reads = policy.slopes.any(axis=(0, 1))
    plant = _Plant(
        learned, _needed_for(learned, terms, reads), every, n_steps, np.ones((N_SCENARIOS, m))
    )
    compiled = CompiledPolicy(
        plant.writer, terms, reads, plant.obs, dynamics.moves.rest, False, policy.turning
    )
    errors, free = plant.step(compiled.applied, dynamics.obs_range)
    unclipped = plant.following.copy()
    unclipped[plant.moved] = free
    watched = np.r_[unclipped, compiled.outputs.columns, plant.cost(errors, False)]
    weights = compiled.weights(compiled.gains_of(policy)[None])[0]
    trace = trace_of(plant.writer.program(watched), weights, n_steps, scenarios)
    free, outputs = plant.obs.raw(trace[..., :d]), compiled.outputs.raw(trace[..., d:-1])
    following = free.clip(*dynamics.obs_range)
    rewards = (dynamics.pays.top - dynamics.pays.unit * trace[..., -1]).clip(
        *dynamics.paid_range[:, 0]
    )
    ended = np.zeros(rewards.shape, bool)
    if dynamics.ends is not None:
        ended = dynamics.ends(following.reshape(-1, d), None).reshape(ended.shape)
    if dynamics.fence:
        ended |= dynamics.fence(free.reshape(-1, d), None).reshape(ended.shape)
    t = np.broadcast_to(np.arange(n_steps), ended.shape)
    last = np.where(ended.any(axis=1), ended.argmax(axis=1), n_steps - 1)
    obs, kept = np.concatenate([starts[:, None, :d], following[:, :-1]], axis=1), t <= last[:, None]
    columns = obs, outputs, rewards + ended * dynamics.last_paid[0], t, ended, t == last[:, None]
    return Batch(*(x[kept] for x in columns), following[np.arange(len(last)), last])
