"""Scenarios on any simulator, with derivatives by finite differences."""

import numpy as np

from .._guides.model import Model
from .._maths import mean_and_std
from .._utils import Array, check_matrix
from .scenarios import Scenarios


def steps_for(mean: Array, std: Array) -> Array:
    """For forward differences: small, and yet well above the rounding of single precision."""
    sizes = np.maximum(std, 1e-2 * np.abs(mean))
    return 1e-4 * np.where(sizes > 0, sizes, 1.0)


class ByDifferences(Scenarios):
    """All steps of all episodes are differentiated at once, in a batch for each component."""

    def __init__(self, model: Model, n_episodes: int, rng: np.random.Generator) -> None:
        self.model, self.horizon, self.starts = model, model.horizon, model.initial(n_episodes, rng)
        size, n_steps = self.starts.shape[1], self.horizon * n_episodes
        n_slopes = (size + model.actions.size) * (size + self.begin().shape[1] + 1)
        advice = "Lower n_episodes, or use NPG, which needs no derivatives."
        check_matrix("the derivatives", n_steps, n_slopes, advice)
        self.noise = rng.standard_normal((self.horizon, n_episodes, model.simulator.n_step_noise))

    def shorten(self, horizon: int) -> None:
        self.horizon, self.noise = horizon, self.noise[:horizon]

    def begin(self) -> Array:
        self.states, self.alive = self.starts, np.ones(len(self.starts), bool)
        self.steps: list[tuple[Array, ...]] = []
        return self.model.observe(self.states)

    def step(self, t: int, actions: Array) -> Array:
        following, rewards, ended = self.model.transition(self.states, actions, self.noise[t])
        self.steps.append((np.hstack([self.states, actions]), rewards * self.alive, self.alive))
        self.alive = self.alive & ~ended
        self.states = np.where(self.alive[:, None], following, self.states)
        return self.model.observe(self.states)

    def rewards(self) -> tuple[Array, Array]:
        self.points, rewards, self.running = map(np.array, zip(*self.steps))
        return rewards, self.running

    def differentiate(self) -> None:
        model, size, points = self.model, self.starts.shape[1], self.points[self.running]

        def results(x: Array) -> tuple[Array, Array]:
            states, rewards, ended = model.transition(
                x[:, :size], x[:, size:], self.noise[self.running]
            )
            return np.column_stack([states, model.observe(states), rewards]), ended

        here, ends_here = results(points)
        steps = np.tile(steps_for(*mean_and_std(points)), (len(points), 1))
        steps[:, size:] = 1e-4 * model.actions.scale
        steps[:, size:] *= np.where(points[:, size:] > model.actions.centre, -1, 1)  # stay inside
        self.slopes = np.zeros((*self.points.shape, here.shape[1]))
        for i, axis in enumerate(np.eye(points.shape[1])):
            there, ends_there = results(points + axis * steps)
            is_smooth = ends_there == ends_here  # a fine for ending is a jump
            self.slopes[self.running, i] = (there - here) * (is_smooth / steps[:, i])[:, None]
        self.by_states = np.zeros(self.starts.shape)

    def pull_back(self, t: int, by_obs: Array) -> Array:
        by_results = np.column_stack([self.by_states, by_obs, np.ones(len(by_obs))])
        by_points = np.einsum("nij,nj->ni", self.slopes[t], by_results)
        self.by_states, by_actions = np.hsplit(by_points, [self.starts.shape[1]])
        return by_actions
