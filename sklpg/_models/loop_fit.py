"""A `Narx` for tuning a few numbers: small models, whose scenarios are the logged episodes."""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._experience import Budget
from .._maths import reciprocal
from .._policies.loops import Loops
from .._spaces import Actions
from .._utils import Array
from .armax import draws, posteriors
from .excitation import resolution_of
from .inputs import Inputs
from .narx import N_MEMBERS, N_SCENARIOS, Narx
from .narx_fit import rest_of
from .standing import standing_actions
from .steps import Steps, inputs_of
from .structure import Structure, Tracked

_ORDERS = 0, 1, 2, 4  # earlier changes of a signal, beside its present value
_WIDTHS = 1, 2, 3  # steps over which an input acts, after its dead time
# The expected sizes of weights, on signals of unit spread: of a level, and of a change.
_OF_A_LEVEL, _OF_A_CHANGE, _OF_THE_CONSTANT = 0.2, 0.7, 10.0
_N_BEST = 8  # models of a signal, among which the members are drawn
LONGEST_REPLAY = 1000  # steps of a scenario
MOST_SIGNALS = 16  # in an observation and an action, beyond which so many models would take long


class Law(NamedTuple):
    """What is known of the user's law. Only a PID has ``loops``, and ``gains`` for each episode."""

    errors: list[Tracked]
    loops: Loops | None = None
    gains: Any = None


def fit_loop(
    steps: Steps,
    actions: Actions,
    structure: Structure,
    law: Law,
    horizon: int,
    rng: np.random.Generator,
    budget: Budget,
) -> Narx:
    """Fit it on steps whose states are the terms of the longest memory."""
    d = steps.obs.shape[1]
    longest, obs = Inputs.longest(d, actions.size), steps.states[:, :d]
    standing: Any = standing_actions(steps, law.loops, law.gains) if law.loops else None
    if law.loops:
        biases = np.clip([x[-1].bias for x in law.loops.cascades], actions.low, actions.high)
        before = np.where(np.isnan(standing), biases, standing)
        rest = before[steps.t == steps.t.min()].mean(axis=0)
    else:
        before = np.tile(rest := rest_of(steps, actions, structure), (len(obs), 1))
    t = _steps_since_a_break(steps)
    x = _inputs(steps, longest, before[np.arange(len(t)) - t])
    regressors = _Regressors(x, structure, longest, law.loops)
    members = np.zeros((N_MEMBERS, len(regressors.inputs.T), d))
    changes = steps.obs - obs
    for signal in np.flatnonzero(~structure.given & changes.any(axis=0)).tolist():
        budget.check_time()
        members[..., signal] = regressors.members(signal, changes[:, signal], t, rng)
    # The fit cannot tell the constant from the episodes' loads, so their mean becomes the constant.
    members[:, -1] += ~structure.given * (
        changes.mean(axis=0) - regressors.inputs.mean(axis=0) @ members
    )

    error = np.abs(_centred(changes - regressors.inputs @ members.mean(axis=0), t)).sum(axis=0)
    error *= ~structure.given * reciprocal(np.abs(changes).sum(axis=0))
    inputs, structure, members = _shortest(longest, structure, members)
    narx = Narx(inputs.memory, members, rest, np.empty(0), error, 0, structure)
    return _replaying(narx, steps, t, standing, horizon)


def _steps_since_a_break(steps: Steps) -> Array:
    """Count them since an episode began, or since rows were left out."""
    rows, is_first = np.arange(len(steps.t)), np.diff(steps.t, prepend=-2) != 1
    is_first |= np.diff(steps.episodes, prepend=-1) != 0
    return rows - np.maximum.accumulate(rows * is_first)


def _centred(x: Array, t: Array) -> Array:
    lengths = np.diff(firsts := np.flatnonzero(t == 0), append=len(t))
    return x - (np.add.reduceat(x, firsts) / lengths[:, None]).repeat(lengths, axis=0)


def _inputs(steps: Steps, longest: Inputs, before: Array) -> Array:
    """Return the model's inputs, with each row's action from ``before`` its episode."""
    x, n = inputs_of(steps.states, steps.actions, longest.n_observed), longest.n_actions
    first = x.shape[1] - n * longest.n_outputs
    is_before = np.arange(1, n + 1).repeat(longest.n_outputs) > steps.t[:, None]
    x[:, first:] = np.where(is_before, np.tile(before, n), x[:, first:])
    return x


class _Regressors:
    """The inputs, any products and a constant, and the few of them that a model may read."""

    def __init__(
        self, x: Array, structure: Structure, longest: Inputs, loops: Loops | None
    ) -> None:
        self.structure, self.loops, self.d = structure, loops, (d := longest.n_observed)
        self.signals, self.lags = longest.signals[d:], longest.lags[d:]
        products = replace(structure.products, columns=structure.products.columns - d)
        self.inputs = np.hstack([x, products(x), np.ones((len(x), 1))])
        self.acted = d + np.arange(longest.n_outputs)

    def _at(self, signals: Any, lags: Array | range) -> Array:
        return np.flatnonzero(np.isin(self.signals, signals) & np.isin(self.lags, lags))

    def members(self, signal: int, changes: Array, t: Array, rng: np.random.Generator) -> Array:
        """Return each member's weights for the changes of one signal."""
        inputs, own = self.inputs, self._at(signal, self.lags)
        # One matrix leads from the inputs to the regressors, and so the weights back.
        spread, unit = inputs.std(axis=0), inputs[:, signal].std() or np.abs(changes).max()
        spread[: len(self.lags)] = spread[self.signals]
        matrix = np.diag(_OF_A_LEVEL * reciprocal(spread))
        matrix[own[1:], own[1:]], matrix[own[:-1], own[1:]] = (
            np.array([-1, 1]) * _OF_A_CHANGE / unit
        )
        matrix[-1, :-1], matrix[-1, -1] = (
            -inputs.mean(axis=0)[:-1] @ matrix[:-1, :-1],
            _OF_THE_CONSTANT,
        )
        forms, gain = self._forms(signal, own), self._gain(signal) * matrix.diagonal()
        used = np.unique(np.concatenate(forms))
        forms = [used.searchsorted(x) for x in forms]
        x, resolution = inputs @ matrix[:, used], resolution_of(inputs[:, [signal]], True)[0] / unit
        models = posteriors(x, changes / unit, t, forms, gain[used], resolution, _N_BEST)
        members = draws(models, N_MEMBERS // 2, rng)
        return unit * np.array([matrix[:, used[columns]] @ weights for columns, weights in members])

    def _forms(self, signal: int, own: Array) -> list[Array]:
        """List the columns of each model: its own past, a source after a dead time, and others."""
        structure, constant = self.structure, len(self.inputs.T) - 1
        is_read = (structure.relevant | ~structure.relevant[signal]) & ~structure.unread
        others = np.setdiff1d(np.flatnonzero(is_read), signal)
        moved, given = others[~structure.given[others]], others[structure.given[others]]
        sources = []
        for source in [self.acted, *np.array(self._inner(signal), int)[:, None]]:
            n_lags = self.lags[np.isin(self.signals, source)].max() + 1
            windows = [range(i, i + n) for n in _WIDTHS for i in range(n_lags - n + 1)]
            sources += [self._at(source, x) for x in windows + [range(n_lags)]]
        products = np.arange(len(self.lags), constant)
        further = {(), tuple(self._at(given, range(3)))}
        further |= {(*x, *self._at(moved, range(n))) for x in further for n in (1, 2)}
        further |= {(*x, *products) for x in further}
        parts = product(_ORDERS, sources, sorted(further))
        forms = {frozenset([*own[: 1 + n], *a, *b, constant]) for n, a, b in parts}
        return [np.array(x) for x in sorted(map(sorted, forms))]

    def _inner(self, signal: int) -> list[int]:
        """Return the measurement that an outer loop on this signal steers, if there is one."""
        pairs = (zip(x, x[1:]) for x in self.loops.cascades) if self.loops else ()
        return [inner.column for each in pairs for outer, inner in each if outer.column == signal]

    def _gain(self, signal: int) -> Array:
        """Return the sum of weights that is positive, since the PID's gains have the right sign."""
        gain = np.zeros(len(self.inputs.T))
        if self.loops and len(self.loops.cascades) == 1:
            *_, innermost = self.loops.cascades[0]
            if innermost.column == signal:
                gain[self._at(self.acted, self.lags)] = innermost.direction * innermost.sign
        return gain


def _shortest(
    longest: Inputs, structure: Structure, members: Array
) -> tuple[Inputs, Structure, Array]:
    """Drop the lags and the products that no member reads."""
    d, is_used = longest.n_observed, np.abs(members).sum(axis=(0, 2)) > 0
    lags, is_action = longest.lags[d:] * is_used[: len(longest.lags) - d], longest.is_action[d:]
    seen, acted = np.maximum([lags[~is_action].max(), lags[is_action].max()], structure.fewest_lags)
    inputs = replace(longest, n_observations=int(seen), n_actions=int(acted))
    kept, products = (
        inputs.moved_to(longest, np.arange(d, len(inputs.lags))) - d,
        np.arange(len(lags), len(is_used) - 1),
    )
    if not is_used[products].any():
        none = structure.products.without(np.ones(len(longest.lags), bool))
        structure, products = replace(structure, products=none), products[:0]
    return inputs, structure, members[:, np.r_[kept, products, -1]]


def _replaying(narx: Narx, steps: Steps, t: Array, standing: Array | None, horizon: int) -> Narx:
    """Give it scenarios in which each member, under the logged actions, repeats the log exactly.

    That is the correction of Abbeel, Quigley and Ng (2006). A member's scenarios are spread evenly
    over the runs that are long enough, and over the pieces of longer ones.
    """
    lengths = np.diff(firsts := np.flatnonzero(t == 0), append=len(t))
    lengths = np.minimum(lengths, horizon)  # later steps are no part of an episode's return
    n_steps = int(min(LONGEST_REPLAY, lengths.max()))
    is_long = lengths >= 0.9 * n_steps
    n_pieces = np.maximum(np.round(lengths / n_steps), 1).astype(int) * is_long
    spare = np.maximum(lengths - n_steps, 0)
    begins = np.concatenate([x + np.linspace(0, y, n) for x, y, n in zip(firsts, spare, n_pieces)])
    sizes, each = np.minimum(lengths, n_steps).repeat(n_pieces), N_SCENARIOS // N_MEMBERS
    chosen = np.linspace(0, len(begins), each, endpoint=False).astype(int)
    begins, sizes = begins[chosen].astype(int), sizes[chosen]
    d, now = steps.obs.shape[1], np.arange(n_steps)
    rows = begins[:, None] + np.minimum(now, sizes[:, None] - 1)
    obs, inputs = steps.states[rows, :d], narx.inputs
    signals, lags = inputs.signals[d:], inputs.lags[d:]
    x = np.concatenate([obs, steps.actions[rows]], axis=2)[
        :, (now[:, None] - lags).clip(0), signals
    ]
    x = narx.filled(x.reshape(rows.size, -1), np.column_stack([rows.ravel(), np.tile(now, each)]))
    predicted = narx.of_each_member(x).reshape(N_MEMBERS, *obs.shape)
    tracks = steps.obs[rows] - obs - predicted
    tracks[..., narx.structure.given] *= (now < sizes[:, None])[..., None]
    # A last step back to the beginning lets the track repeat.
    back = np.where(narx.structure.given, -tracks.sum(axis=2), tracks[:, :, -1])
    return replace(
        narx,
        tracks=np.concatenate([tracks, back[:, :, None]], axis=2).reshape(N_SCENARIOS, -1, d),
        firsts=np.tile(obs[:, 0], (N_MEMBERS, 1)),
        standing=None if standing is None else np.tile(standing[begins], (N_MEMBERS, 1)),
        is_a_replay=True,
    )
