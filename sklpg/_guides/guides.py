"""Time-varying linear controllers around locally optimal trajectories."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._maths.ilqg import backward, expand
from .._storage import stored
from .._utils import Array
from .model import Model, Paths

Bonus = Callable[[Array, Array], Array]  # an extra reward for rows of states and actions
_STEP_LENGTHS = np.array([0, 1, 0.5, 0.25, 0.1])


@stored("guides")
@dataclass(eq=False)
class Guides:
    """``a = actions[t] + gains[t] @ (s - states[t]) + roots[t] @ noise``, for each guide."""

    states: Array
    actions: Array
    gains: Array
    roots: Array

    def mean(self, t: int, states: Array, guide: Array) -> Array:
        offset = states - self.states[t, guide]
        return self.actions[t, guide] + np.einsum("nij,nj->ni", self.gains[t, guide], offset)

    def sample(self, model: Model, n_each: int, rng: np.random.Generator) -> Paths:
        guide = np.repeat(np.arange(self.states.shape[1]), n_each)

        def control(t: int, states: Array) -> Array:
            noise = rng.standard_normal((len(guide), self.actions.shape[2]))
            return self.mean(t, states, guide) + np.einsum(
                "nij,nj->ni", self.roots[t, guide], noise
            )

        return model.run(self.states[0, guide], control, rng)

    def log_prob(self, paths: Paths) -> Array:
        """Of each action under each guide, with shape (guides, time, paths)."""
        offsets = paths.states[:, None] - self.states[:, :, None]
        errors = (
            paths.actions[:, None] - self.actions[:, :, None] - offsets @ self.gains.swapaxes(2, 3)
        )
        z = errors @ np.linalg.inv(self.roots).swapaxes(2, 3)
        log_width = np.linalg.slogdet(self.roots * np.sqrt(2 * np.pi))[1]
        return (-(z * z).sum(axis=3) / 2 - log_width[:, :, None]).swapaxes(0, 1) * paths.alive


def pass_cost(model: Model, n_states: int) -> int:
    """Model steps for one pass over one trajectory."""
    size = n_states + model.actions.size
    return model.horizon * (1 + size * (size + 3) // 2 + len(_STEP_LENGTHS))  # see `stencil`


def optimize(
    model: Model, paths: Paths, gamma: float, n_passes: int, std: float, bonus: Bonus | None = None
) -> Guides:
    """Improve trajectories by iLQG, and give them noise of a typical size ``std``."""
    n, d = paths.states.shape[1:]
    discounts = gamma ** np.arange(model.horizon)

    def dynamics(z: Array) -> tuple[Array, Array]:
        states, rewards, _ = model.step(z[:, :d], z[:, d:])
        return states, rewards + bonus(z[:, :d], z[:, d:]) if bonus else rewards

    def returns(paths: Paths) -> Array:
        if bonus is None:
            return discounts @ paths.rewards
        rows = (x.reshape(paths.rewards.size, -1) for x in (paths.states, paths.actions))
        return discounts @ (paths.rewards + paths.alive * bonus(*rows).reshape(paths.rewards.shape))

    for _ in range(n_passes):
        spread = np.median(paths.states.std(axis=0), axis=0)
        moves = spread > 1e-9 * np.abs(paths.states).mean(axis=(0, 1))  # by more than rounding
        h = 1e-3 * np.append(np.where(moves, spread, 1.0), np.ones(model.actions.size))
        actions = np.clip(paths.actions, model.low, model.high)
        inside = np.clip(actions, model.low + 2e-3, model.high - 2e-3)  # clipping has no slope
        expansion = expand(dynamics, np.concatenate([paths.states, inside], axis=2), h)
        jacobian, gradient, hessian = ((x.T * paths.alive.T).T for x in expansion)
        room = model.low - actions, model.high - actions
        k, gains, curvature, _ = backward(jacobian, gradient, hessian, gamma, *room)

        # Every step length is tried at once, and each trajectory keeps its best.
        guides = Guides(paths.states, actions, gains, curvature)
        guide, lengths = np.tile(np.arange(n), len(_STEP_LENGTHS)), np.repeat(_STEP_LENGTHS, n)

        def control(t: int, states: Array) -> Array:
            proposed = guides.mean(t, states, guide) + lengths[:, None] * k[t, guide]  # noqa: B023
            return np.minimum(np.maximum(proposed, model.low), model.high)

        trials = model.run(paths.states[0, guide], control)
        best = returns(trials).reshape(-1, n).argmax(axis=0)
        paths = trials.take(best * n + np.arange(n))
        if not best.any():
            break

    # The covariance is -tau / Q_aa. Setting tau by the noise it gives frees it of reward units.
    values, vectors = np.linalg.eigh(-curvature)
    stds = np.maximum(values, 1e-200) ** -0.5
    stds = std * np.clip(stds / np.median(stds[paths.alive]), 0.2, 3)
    return replace(
        guides, states=paths.states, actions=paths.actions, roots=vectors * stds[:, :, None]
    )
