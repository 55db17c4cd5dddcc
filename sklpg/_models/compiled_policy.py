"""A linear policy with its memory, written as instructions of the compiled loop."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels import Operation, Writer, earlier
from .._policies import LinearPolicy, Terms
from .._policies.windup import HELD_SHARE, AntiWindup
from .._utils import Array


class Units(NamedTuple):
    """Columns of the tape that stand for ``centre + scale * column``.

    The tape has single precision, so it holds every signal at a size of about 1.
    """

    columns: Array
    centre: Array
    scale: Array

    def take(self, chosen: Any) -> "Units":
        return Units(*(x[chosen] for x in self))

    def joined_by(self, *others: "Units") -> "Units":
        return Units(*map(np.concatenate, zip(self, *others)))

    def ago(self, lag: int) -> "Units":
        return self._replace(columns=earlier(self.columns, lag))

    def on_the_tape(self, bounds: Array) -> Array:
        return ((bounds - self.centre) / self.scale).clip(-1e30, 1e30)

    def raw(self, values: Array) -> Array:
        return self.centre + self.scale * values


def affine(writer: Writer, weights: Array, x: Units, plus: Any = None) -> Array:
    """Write ``[x, 1] @ weights + plus``, where ``x`` is in its own units."""
    slopes, constant = weights[..., :-1, :], weights[..., -1:, :]
    matrix = np.concatenate(
        [slopes * x.scale[:, None], constant + x.centre[None] @ slopes], axis=-2
    )
    return writer.linear(matrix.swapaxes(-1, -2), np.r_[x.columns, writer.one], plus)


def clipped(writer: Writer, columns: Array, low: Any, high: Any) -> Array:
    return writer.apply(Operation.CLIP, columns, numbers=np.clip([low, high], -1e30, 1e30))


def times_waves(writer: Writer, obs: Units, angle: int, period: float, columns: Array) -> Array:
    """Write the columns times the cosine of an observed angle, and then times its sine."""
    radians = affine(
        writer, np.array([[2 * np.pi / period] * 2, [0, -np.pi / 2]]), obs.take([angle])
    )
    waves = writer.apply(Operation.COSINE, radians).repeat(len(columns))
    return writer.apply(Operation.PRODUCT, waves, np.tile(columns, 2))


def _changes(writer: Writer, obs: Units, weights: Array, smoothing: float) -> Array:
    """Write the filtered change of ``obs @ weights`` since the previous step."""
    changes, slopes = writer.promise(weights.shape[1]), (1 - smoothing) * weights.T * obs.scale
    matrix = np.hstack([slopes, -slopes, smoothing * np.eye(len(changes))])
    past = np.r_[obs.columns, earlier(obs.columns), earlier(changes)]
    return writer.keep(changes, writer.linear(matrix, past))


def components_of(terms: Terms, reads: Array) -> Array:
    """Tell which components of the observation some terms are computed from."""
    n_seen = terms.size - terms.memory.n_actions * terms.actions.size
    uses = np.hstack([np.eye(terms.source.size), terms.signals.matrix])
    return np.count_nonzero(uses[:, terms.column[:n_seen][reads[:n_seen]]], axis=1) > 0


class CompiledPolicy:
    """Writes the policy's part of a step, and converts between a `LinearPolicy` and its *gains*.

    These are a matrix from its ``inputs`` to the outputs, all in the units of the tape. The inputs
    are the terms that it ``reads``, times the waves if it is ``turning``, and then a constant. With
    ``is_smoothed``, a category is split among its choices, which gives on/off actions a gradient.
    """

    def __init__(
        self,
        writer: Writer,
        terms: Terms,
        reads: Array,
        obs: Units,
        rest: Array,
        is_smoothed: bool,
        turning: tuple[int, float] | None,
    ) -> None:
        actions, memory, m = terms.actions, terms.memory, terms.actions.size
        self.of_memory, self.reads, self.turning = terms, reads, turning
        centre = np.zeros(m)
        centre[actions.numeric] = rest[actions.numeric]
        self.outputs = Units(writer.promise(m), centre, actions.scale)
        self.applied = Units(writer.promise(m), centre, actions.scale)
        writer.begin_at(self.applied.columns, (terms.initial_action - centre) / actions.scale)

        # The weights lead from the observation and a constant to each signal of the memory.
        signals, d = terms.signals, len(obs.columns)
        scales, changed = obs.scale[signals.measured], signals.chosen["differences"]
        weights = np.block([[np.eye(d), signals.matrix], [np.zeros(d), signals.offset]]) / scales
        steps = affine(writer, weights[:, terms.summed], obs)
        sums = Units(self._sums(writer, steps), 0.0 * terms.summed, scales[terms.summed])
        changes = _changes(writer, obs, weights[:-1, changed], memory.smoothing)
        past = [obs.ago(1 + lag) for lag in range(memory.n_observations)]
        past += [self.applied.ago(1 + lag) for lag in range(memory.n_actions)]
        every = obs.joined_by(sums, Units(changes, 0.0 * changed, scales[changed]), *past)
        self.terms = every.take(reads)
        self.inputs = np.r_[self.terms.columns, writer.one]
        self.sums = sums.take(reads[terms.sums]).columns
        # For each wave, the columns of the gains that are on the sums, and that of its constant.
        firsts = len(self.inputs) * np.arange(1 + bool(turning))
        self.sum_columns = (
            firsts[:, None] + reads[: terms.sums.start].sum() + np.arange(len(self.sums))
        )
        self.offset_columns = firsts + len(self.inputs) - 1
        if turning:
            self.inputs = np.r_[times_waves(writer, obs, *turning, self.inputs), writer.one]
        outputs = writer.keep(self.outputs.columns, writer.weighted(m, self.inputs))
        writer.keep(self.applied.columns, self._applied(writer, outputs, is_smoothed))

    def _applied(self, writer: Writer, outputs: Array, is_smoothed: bool) -> Array:
        """Write the action that the outputs stand for."""
        actions, applied = self.of_memory.actions, outputs.copy()
        bounds = self.outputs.on_the_tape(np.array([actions.low, actions.high]))
        numeric = actions.numeric
        applied[numeric] = clipped(writer, outputs[numeric], *bounds[:, numeric])
        for group in actions.groups:
            if is_smoothed:
                n = group.stop - group.start
                matrix = np.column_stack([np.eye(n) - 1 / n, np.full(n, 1 / n)])
                shares = writer.linear(matrix, np.r_[outputs[group], writer.one])
                applied[group] = clipped(writer, shares, np.zeros(n), np.ones(n))
            else:
                applied[group] = writer.apply(Operation.LARGEST, outputs[group])
        return applied

    def _sums(self, writer: Writer, steps: Array) -> Array:
        """Write `AntiWindup.summed`. Its two matrices come first in a policy's weights."""
        outputs, sums = self.outputs, writer.promise(len(steps))
        self.windup = self.of_memory.anti_windup(None)
        if not self.windup:
            return writer.keep(sums, writer.linear(np.eye(len(steps)), steps, earlier(sums)))
        bounds = outputs.on_the_tape(np.array([self.windup.low, self.windup.high]))
        pushes = writer.weighted(len(outputs.columns), steps)
        blocked = writer.apply(Operation.BLOCKED, earlier(outputs.columns), pushes, numbers=bounds)
        held = writer.weighted(len(steps), np.r_[blocked, writer.one])
        return writer.keep(sums, writer.apply(Operation.SUM, earlier(sums), steps, held))

    def gains_of(self, policy: LinearPolicy) -> Array:
        slopes, (_, centre, scale) = policy.slopes[..., self.reads], self.outputs
        offsets, constant = policy.offsets + slopes @ self.terms.centre, policy.intercept - centre
        gains = np.concatenate([slopes * self.terms.scale, offsets[..., None]], axis=2)
        gains = gains.reshape(len(gains), -1)
        if self.turning:
            gains = np.pad(gains, ((0, 0), (0, 1)))
        gains[:, -1] += constant
        return gains / scale[:, None]

    def policy_of(self, gains: Array) -> LinearPolicy:
        raw, intercept = gains * self.outputs.scale[:, None], self.outputs.centre
        if self.turning:
            raw, intercept = raw[:, :-1], intercept + raw[:, -1]
        raw = raw.reshape(len(raw), 1 + bool(self.turning), -1)
        slopes = np.zeros((*raw.shape[:2], len(self.reads)))
        slopes[..., self.reads] = raw[..., :-1] / self.terms.scale
        offsets = raw[..., -1] - slopes[..., self.reads] @ self.terms.centre
        return LinearPolicy(self.of_memory, slopes, offsets, intercept, self.turning)

    def weights(self, gains: Array) -> Array:
        """Return a row of the program's weights for each matrix of gains."""
        parts = [gains]
        if self.windup:
            is_read = self.reads[self.of_memory.sums]
            of_sums = np.zeros((*gains.shape[:2], len(is_read)))
            if not self.turning:  # as in `AntiWindup`, which knows no gains behind features
                of_sums[..., is_read] = gains[..., self.sum_columns[0]]
            shares = AntiWindup.shares_of(of_sums).swapaxes(1, 2)
            bar = np.full((*shares.shape[:2], 1), -HELD_SHARE)
            parts = [of_sums, np.concatenate([shares, bar], axis=2), gains]
        return np.hstack([x.reshape(len(gains), -1) for x in parts])
