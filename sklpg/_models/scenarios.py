"""What happens to a model's episodes from outside: logged residuals, and the given signals."""

from typing import NamedTuple

import numpy as np

from .._spaces import Actions
from .._utils import Array
from .narx import N_SCENARIOS
from .starts import more_starts
from .steps import Steps
from .structure import Structure

_LONGEST_TRACK = 1000
_OPENING = 4  # steps, whose residuals tell of an episode's hidden first state
_UNEXPLAINED = 0.3  # of a signal's squared residuals, at most, if it follows given signals at once
_MOST_ROWS = 10_000  # from which that is judged
_STRETCH = 25  # steps, whose mean action shows the load
_MARGIN = 0.1  # of an action's range, which must be left at each end


class _Pieces(NamedTuple):
    """Parts of logged episodes, none longer than the horizon."""

    episodes: Array
    begins: Array  # their first rows
    sizes: Array


class _Replay:
    """Draws pieces of the logged steps, and plays them for as long as the horizon."""

    def __init__(self, steps: Steps, horizon: int, rng: np.random.Generator) -> None:
        self.steps, self.horizon, self.rng = steps, horizon, rng
        self.obs = steps.states[:, : steps.obs.shape[1]]
        _, self.firsts, self.lengths = np.unique(
            steps.episodes, return_index=True, return_counts=True
        )

    def pieces(self, chances: Array, n: int = N_SCENARIOS) -> _Pieces:
        """Each episode comes as often as its chance says. Of a long one, any part may come."""
        points = (self.rng.permutation(n) + self.rng.random()) / n * chances.sum()
        episodes = np.minimum(chances.cumsum().searchsorted(points), len(chances) - 1)
        spare = np.maximum(self.lengths[episodes] - self.horizon, 0)
        is_later = self.rng.random(n) > self.horizon / self.lengths[episodes]
        begins = self.firsts[episodes] + is_later * self.rng.integers(spare + 1)
        return _Pieces(episodes, begins, self.lengths[episodes] - spare)

    def signals(self, pieces: _Pieces, columns: Array) -> Array:
        """A short piece is played forth and back, since a signal must stay within its range."""
        period = 2 * pieces.sizes[:, None]
        t = np.minimum(t := np.arange(self.horizon + 1) % period, period - t)
        both = np.concatenate([self.obs[:, columns], self.steps.obs[:, columns]])
        return both[pieces.begins[:, None] + t + (t > 0) * (len(self.obs) - 1)]

    def residuals(self, own: _Pieces, residuals: Array, chances: Array, may_flip: bool) -> Array:
        """Follow each scenario's own piece by others, which are drawn without their openings."""
        n_more = int(2 * self.horizon * chances.sum() / (chances @ self.lengths)) + 2
        more = self.pieces(chances, N_SCENARIOS * n_more)
        begins = np.column_stack([own.begins, more.begins.reshape(N_SCENARIOS, -1)])
        sizes = np.column_stack([own.sizes, more.sizes.reshape(N_SCENARIOS, -1)])
        tracks = np.empty((N_SCENARIOS, self.horizon, residuals.shape[2]))
        for i, (first, size) in enumerate(zip(begins, sizes)):
            rows = np.arange(size.sum()) + (first - size.cumsum() + size).repeat(size)
            signs = self.rng.choice([1, -1 if may_flip else 1], len(size)).repeat(size)
            signs[:_OPENING] = 1
            is_kept = (self.steps.t[rows] >= _OPENING) | (np.arange(len(rows)) < size[0])
            rows, signs = (np.resize(x[is_kept], self.horizon) for x in (rows, signs))
            tracks[i] = residuals[i * len(residuals) // N_SCENARIOS, rows] * signs[:, None]
        return tracks

    def openings(self, pieces: _Pieces, residuals: Array) -> Array:
        """Return the residuals of each piece's first steps."""
        t = np.minimum(np.arange(min(_OPENING, self.horizon)), pieces.sizes[:, None] - 1)
        members = np.arange(N_SCENARIOS) * len(residuals) // N_SCENARIOS
        return residuals[members[:, None], pieces.begins[:, None] + t]

    def varied_starts(self, own: _Pieces) -> Array:
        """Return each piece's first observation, or one like it if the piece opens an episode."""
        n, varied = len(self.firsts), more_starts(self.obs[self.firsts], self.obs, self.rng)
        variants = own.episodes + n * self.rng.integers((len(varied) - 1 - own.episodes) // n + 1)
        is_opening = own.begins == self.firsts[own.episodes]
        return np.where(is_opening[:, None], varied[variants], self.obs[own.begins])


def draw_scenarios(
    steps: Steps,
    residuals: Array,
    shares: Array,
    structure: Structure,
    actions: Actions,
    horizon: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the track and the first observation of each scenario, from each member's residuals.

    A scenario replays one logged episode (Abbeel, Quigley and Ng, 2006), or a part of a long one.
    It gets the set points of another where it can, or a policy would learn them by heart.
    """
    replay, given = _Replay(steps, min(horizon, _LONGEST_TRACK), rng), structure.given
    obs, chances = replay.obs, np.add.reduceat(shares, replay.firsts)
    own, by_length = replay.pieces(chances), replay.lengths**2.0
    # On a linear plant that nothing else drives, a disturbance is as likely as its opposite.
    drives = given & structure.relevant & ~structure.set_points & (obs != steps.obs).any(axis=0)
    is_symmetric = not (len(structure.products) or drives.any())
    tracks = replay.residuals(own, residuals, chances, is_symmetric and _has_room(steps, actions))
    starts, signals, opening = obs[own.begins], replay.signals(own, given), own
    # Without set points, much of a return depends on the start, and the chances favour easy ones.
    if not structure.set_points.any():
        opening = replay.pieces(np.maximum(replay.lengths / replay.horizon, 1))
        tracks[:, :_OPENING] = replay.openings(opening, residuals)
    if not structure.starts_at_set_points(obs[replay.firsts]):
        starts, swapped = replay.varied_starts(opening), structure.set_points
        signals[..., swapped[given]] = replay.signals(replay.pieces(by_length), swapped)
    if frame := structure.products.frame:  # any angle is as likely as any other
        is_angle = np.arange(len(given)) == frame.angle
        angles = replay.signals(replay.pieces(by_length), is_angle)
        angles += rng.uniform(0, frame.period, (N_SCENARIOS, 1, 1))
        signals[..., is_angle[given]] = obs[:, frame.angle].min() + angles % frame.period
    starts[:, given], changes = signals[:, 0], np.diff(signals, axis=1)
    if changes.any():  # a last step back to the beginning lets the track repeat
        tracks = np.pad(tracks, ((0, 0), (0, 1), (0, 0)))
        changes = np.hstack([changes, signals[:, :1] - signals[:, -1:]])
    return _with_given_changes(tracks, given, changes), starts


def _has_room(steps: Steps, actions: Actions) -> bool:
    """Tell whether the actuators could also hold the opposite of each logged load.

    A car's throttle holds its speed up a hill, but not down one. So the actions of each stretch,
    mirrored about the usual ones, must be well within their bounds.
    """
    is_bounded = np.isfinite(actions.low) & np.isfinite(actions.high) & ~actions.unbounded
    late = steps.actions[len(steps.t) // 2 :, is_bounded]  # these were taken in closed loop
    held = np.array([x.mean(axis=0) for x in np.array_split(late, 1 + len(late) // _STRETCH)])
    low, high = actions.low[is_bounded], actions.high[is_bounded]
    mirrored, margin = 2 * np.median(held, axis=0) - held, _MARGIN * (high - low)
    return bool(np.all((low + margin <= mirrored) & (mirrored <= high - margin)))


def _with_given_changes(tracks: Array, given: Array, changes: Array) -> Array:
    """Replace the changes of the given signals in these tracks.

    A signal such as an error jumps in the same step as its set point, so its residuals follow suit.
    """
    tracks, rows = tracks.copy(), tracks.reshape(-1, len(given))[:_MOST_ROWS]
    if rows[:, given].any():
        effects = np.linalg.lstsq(rows[:, given], rows, rcond=1e-6)[0]
        left, total = (np.sum(x**2, axis=0) for x in (rows - rows[:, given] @ effects, rows))
        follows = ~given & (left < _UNEXPLAINED * total)
        tracks[..., follows] += (changes - tracks[..., given]) @ effects[:, follows]
    tracks[..., given] = changes
    return tracks
