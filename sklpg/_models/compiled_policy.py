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


class CompiledPolicy:
    """Writes the policy's part of a step, and converts between a `LinearPolicy` and its *gains*.

    These are a matrix, from the terms that it ``reads`` and a constant to the outputs, all in the
    units of the tape. With ``is_smoothed``, a category is split among its choices, which gives
    on/off actions a gradient.
    """

    def __init__(
        self,
        writer: Writer,
        terms: Terms,
        reads: Array,
        obs: Units,
        rest: Array,
        is_smoothed: bool,
        turning: Any,
    ) -> None:
        actions, memory, m = terms.actions, terms.memory, terms.actions.size
        self.of_memory, self.reads, self.turning = terms, reads, turning
        centre = np.zeros(m)
        centre[actions.numeric] = rest[actions.numeric]
        self.outputs = Units(writer.promise(m), centre, actions.scale)
        self.applied = Units(writer.promise(m), centre, actions.scale)
        writer.begin_at(self.applied.columns, -centre / actions.scale)

        # The weights lead from the observation and a constant to each signal of the memory.
        signals, d = terms.signals, len(obs.columns)
        weights = np.block([[np.eye(d), signals.matrix], [np.zeros(d), signals.offset]])
        scales, changed = obs.scale[signals.measured], signals.chosen["differences"]
        weights /= scales
        parts = [
            obs,
            self._sums(writer, affine(writer, weights[:, terms.summed], obs), scales[terms.summed]),
        ]
        changes = Units(writer.promise(len(changed)), 0.0 * changed, scales[changed])
        slopes = (1 - memory.smoothing) * weights[:-1, changed].T * obs.scale
        matrix = np.hstack([slopes, -slopes, memory.smoothing * np.eye(len(changed))])
        past = np.r_[obs.columns, earlier(obs.columns), earlier(changes.columns)]
        parts.append(
            changes._replace(columns=writer.keep(changes.columns, writer.linear(matrix, past)))
        )
        parts += [obs.ago(1 + lag) for lag in range(memory.n_observations)]
        parts += [self.applied.ago(1 + lag) for lag in range(memory.n_actions)]
        self.terms = Units.joined_by(*parts).take(reads)

        self.inputs = self.terms.columns
        if turning:
            self.inputs = times_waves(writer, obs, *turning, np.r_[self.inputs, writer.one])
        outputs = writer.keep(
            self.outputs.columns, writer.weighted(m, np.r_[self.inputs, writer.one])
        )
        applied, bounds = (
            outputs.copy(),
            (np.array([actions.low, actions.high]) - centre) / actions.scale,
        )
        applied[actions.numeric] = clipped(
            writer, outputs[actions.numeric], *bounds[:, actions.numeric]
        )
        for group in actions.groups:
            if is_smoothed:
                n = group.stop - group.start
                shares = writer.linear(
                    np.c_[np.eye(n) - 1 / n, np.full(n, 1 / n)], np.r_[outputs[group], writer.one]
                )
                applied[group] = clipped(writer, shares, np.zeros(n), np.ones(n))
            else:
                applied[group] = writer.apply(Operation.LARGEST, outputs[group])
        self.applied = self.applied._replace(columns=writer.keep(self.applied.columns, applied))

    def _sums(self, writer: Writer, steps: Array, scales: Array) -> Units:
        """Write `AntiWindup.summed`. Its two matrices come first in a policy's weights."""
        terms, outputs, sums = self.of_memory, self.outputs, writer.promise(len(steps))
        self.windup, self.sum_scales = terms.anti_windup(None), scales
        if self.windup:
            bounds = (
                np.array([self.windup.low, self.windup.high]) - outputs.centre
            ) / outputs.scale
            pushes = writer.weighted(len(outputs.columns), steps)
            blocked = writer.apply(
                Operation.BLOCKED,
                earlier(outputs.columns),
                pushes,
                numbers=bounds.clip(-1e30, 1e30),
            )
            held = writer.weighted(len(steps), np.r_[blocked, writer.one])
            new = writer.apply(Operation.SUM, earlier(sums), steps, held)
        else:
            new = writer.linear(np.eye(len(steps)), steps, earlier(sums))
        return Units(writer.keep(sums, new), 0 * scales, scales)

    @staticmethod
    def components(terms: Terms, reads: Array) -> Array:
        """Return the components of the observation that these terms are computed from."""
        n_seen = terms.size - terms.memory.n_actions * terms.actions.size
        uses = np.hstack([np.eye(terms.source.size), terms.signals.matrix])
        return np.flatnonzero(uses[:, terms.column[:n_seen][reads[:n_seen]]].any(axis=1))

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
            first = self.reads[: self.of_memory.sums.start].sum()
            of_sums = np.zeros((*gains.shape[:2], len(is_read)))
            if not self.turning:  # as in `AntiWindup`, which knows no gains behind features
                of_sums[..., is_read] = gains[..., first : first + is_read.sum()]
            shares = AntiWindup.shares_of(of_sums).swapaxes(1, 2)
            bar = np.full((*shares.shape[:2], 1), -HELD_SHARE)
            parts = [of_sums, np.concatenate([shares, bar], axis=2), gains]
        return np.hstack([x.reshape(len(gains), -1) for x in parts])
