"""What happens to a model's episodes from outside: logged residuals, and the given signals."""

import numpy as np

from .._tune import T
from .._utils import Array
from .narx import N_SCENARIOS
from .starts import more_starts
from .steps import Steps
from .structure import Structure

_LONGEST_TRACK = 1000
_OPENING = 4  # steps, whose residuals tell of an episode's hidden first state


def draw_scenarios(
    steps: Steps,
    residuals: Array,
    chances: Array,
    structure: Structure,
    horizon: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the track and the first observation of each scenario.

    A scenario replays one logged episode (Abbeel, Quigley and Ng, 2006), or a part of a long one.
    It gets the set points of another where it can, or a policy would learn them by heart.
    """
    firsts, lengths = np.unique(steps.episodes, return_index=True, return_counts=True)[1:]
    obs, given, horizon = (
        steps.states[:, : residuals.shape[2]],
        structure.given,
        min(horizon, _LONGEST_TRACK),
    )
    chances = np.add.reduceat(chances, firsts)

    def pieces(episodes: Array) -> tuple[Array, Array]:
        """Return the first rows and the lengths of parts that are no longer than the horizon."""
        spare = np.maximum(lengths[episodes] - horizon, 0)
        offsets = rng.integers(spare + 1) * (rng.random(spare.shape) > horizon / lengths[episodes])
        return firsts[episodes] + offsets, lengths[episodes] - spare

    def replayed(begins: Array, sizes: Array, columns: Array) -> Array:
        """A short piece is played forth and back, since a signal must stay within its range."""
        t = np.arange(horizon + 1) % (2 * sizes[:, None])
        t = np.minimum(t, 2 * sizes[:, None] - t)
        before, after = obs[:, columns], steps.obs[:, columns]
        return np.concatenate([before, after])[begins[:, None] + t + (t > 0) * (len(obs) - 1)]

    own = _spread_over(chances, rng)
    begins, sizes = pieces(own)
    n_more = int(2 * horizon * chances.sum() / (chances @ lengths)) + 2
    more = pieces(rng.choice(len(firsts), (N_SCENARIOS, n_more), p=chances / chances.sum()))
    # On a linear plant that nothing else drives, a disturbance is as likely as its opposite.
    is_driven = (
        given & structure.relevant & ~structure.set_points & (obs != steps.obs).any(axis=0)
    ).any()
    may_flip = not (len(structure.products) or is_driven) and T("flip", 1)
    tracks = np.empty((N_SCENARIOS, horizon, residuals.shape[2]))
    for i, (starts, counts) in enumerate(zip(*map(np.column_stack, zip((begins, sizes), more)))):
        rows = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
        signs = rng.choice([1, -1 if may_flip else 1], len(counts)).repeat(counts)
        signs[:_OPENING] = 1
        is_kept = (steps.t[rows] >= _OPENING) | (np.arange(len(rows)) < counts[0])
        rows, signs = (np.resize(x[is_kept], horizon) for x in (rows, signs))
        tracks[i] = residuals[i * len(residuals) // N_SCENARIOS, rows] * signs[:, None]

    starts, signals = obs[begins], replayed(begins, sizes, given)
    if not structure.starts_at_set_points(obs[firsts]):
        others = pieces(_spread_over(lengths**2.0, rng))
        signals[..., structure.set_points[given]] = replayed(*others, structure.set_points)
        varied = more_starts(obs[firsts], obs, rng)
        n_variants = (len(varied) - 1 - own) // len(firsts) + 1
        variants = varied[own + len(firsts) * rng.integers(n_variants)]
        starts = np.where((begins == firsts[own])[:, None], variants, starts)
    if frame := structure.products.frame:  # any angle is as likely as any other
        angles, lowest = (
            replayed(*pieces(_spread_over(lengths**2.0, rng)), [frame.angle]),
            obs[:, frame.angle].min(),
        )
        angles += rng.uniform(0, frame.period, (N_SCENARIOS, 1, 1))
        signals[..., [given[: frame.angle].sum()]] = lowest + angles % frame.period
    starts[:, given], tracks[..., given] = signals[:, 0], np.diff(signals, axis=1)
    if tracks[..., given].any():  # a last step back to the beginning lets the track repeat
        tracks = np.pad(tracks, ((0, 0), (0, 1), (0, 0)))
        tracks[:, -1, given] = signals[:, 0] - signals[:, -1]
    return tracks, starts


def _spread_over(chances: Array, rng: np.random.Generator) -> Array:
    """Draw an episode for each scenario, with each one as often as its chance says."""
    points = (rng.permutation(N_SCENARIOS) + rng.random()) / N_SCENARIOS
    return np.minimum(chances.cumsum().searchsorted(points * chances.sum()), len(chances) - 1)
