"""Exact derivatives through the linear model and its reward."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._experience import Budget
from .._pathwise import Scenarios
from .._utils import Array
from .linear import N_MEMBERS, N_SCENARIOS


class LinearScenarios(Scenarios):
    """Its episodes never end early: the cost of going on is what gives a failure a slope.

    An episode's observations and actions lie in one row, in the order of time. So a step is one
    product of the weights with a window of that row, and so is its backward pass.
    """

    def __init__(
        self, learned: Any, n_episodes: int, horizon: int, rng: np.random.Generator, budget: Budget
    ) -> None:
        self.dynamics, self.horizon, self.budget = learned.dynamics, horizon, budget
        linear, d, m = self.dynamics.moves, learned.terms.source.size, learned.terms.actions.size
        n_obs, n_actions = linear.memory.n_observations, linear.memory.n_actions
        self.n_observed, self.n_lags = d, max(n_obs, n_actions)
        weights = np.zeros((N_MEMBERS, self.n_lags + 1, d + m, d))  # from the latest step back
        now, earlier, acted, constant = np.split(
            linear.members, np.cumsum([d + m, n_obs * d, n_actions * m]), axis=1
        )
        weights[:, 0] = now + np.eye(d + m, d)
        weights[:, 1 : n_obs + 1, :d] = earlier.reshape(N_MEMBERS, n_obs, d, d)
        weights[:, 1 : n_actions + 1, d:] = acted.reshape(N_MEMBERS, n_actions, m, d)
        self.weights = weights[:, ::-1].reshape(N_MEMBERS, -1, d)

        each = min(-(-n_episodes // N_MEMBERS), N_SCENARIOS // N_MEMBERS)
        scenarios = rng.permuted(np.arange(N_SCENARIOS).reshape(N_MEMBERS, -1), axis=1)[:, :each]
        self.pushes = linear.disturbances(scenarios, np.arange(horizon)[:, None, None]) + constant
        self.path = np.zeros((N_MEMBERS, each, self.n_lags + horizon + 1, d + m))
        self.path[:, :, : self.n_lags + 1, :d] = learned.starts[scenarios, None, :d]
        self.windows, self.n_episodes = self._windows(self.path), scenarios.size

    def _windows(self, path: Array) -> list[Array]:
        rows, width = path.reshape(*path.shape[:2], -1), path.shape[3]
        return [rows[..., t * width : (t + self.n_lags + 1) * width] for t in range(self.horizon)]

    def begin(self) -> Array:
        self.budget.spend(self.horizon * self.n_episodes)
        return self.path[:, :, 0, : self.n_observed].reshape(self.n_episodes, -1)

    def step(self, t: int, actions: Array) -> Array:
        d, (low, high) = self.n_observed, self.dynamics.obs_range
        self.path[:, :, self.n_lags + t, d:] = actions.reshape(*self.path.shape[:2], -1)
        obs = np.minimum(np.maximum(self.windows[t] @ self.weights + self.pushes[t], low), high)
        self.path[:, :, self.n_lags + t + 1, :d] = obs
        return obs.reshape(-1, d)

    def rewards(self) -> tuple[Array, Array]:
        path = self.path[:, :, self.n_lags :]
        x = np.concatenate([path[:, :, 1:, : self.n_observed], path[:, :, :-1]], axis=3)
        if (pays := self.dynamics.pays).columns.max() >= x.shape[3]:  # it prices an action's change
            last_actions = self.path[:, :, self.n_lags - 1 : -2, self.n_observed :]
            x = np.concatenate([x, last_actions], axis=3)
            pays = replace(pays, columns=np.arange(x.shape[3]))
        rewards, slopes = pays.with_slopes(x.reshape(-1, x.shape[3]))
        self.slopes, rewards = slopes.reshape(x.shape), rewards.reshape(self.n_episodes, -1).T
        return rewards, np.ones(rewards.shape, bool)

    def differentiate(self) -> None:
        d, first, (low, high) = self.n_observed, self.n_lags, self.dynamics.obs_range
        self.by_path = np.zeros(self.path.shape)
        width = self.path.shape[3]
        self.by_path[:, :, first:-1] = self.slopes[..., d : d + width]
        if self.slopes.shape[3] > d + width:
            self.by_path[:, :, first - 1 : -2, d:] += self.slopes[..., d + width :]
        self.by_path[:, :, first + 1 :, :d] += self.slopes[..., :d]
        self.by_windows, obs = self._windows(self.by_path), self.path[:, :, first + 1 :, :d]
        self.is_free, self.back = (obs > low) & (obs < high), self.weights.transpose(0, 2, 1).copy()

    def pull_back(self, t: int, by_obs: Array) -> Array:
        d, now = self.n_observed, self.n_lags + t
        by_obs = self.by_path[:, :, now + 1, :d] + by_obs.reshape(N_MEMBERS, -1, d)
        self.by_windows[t] += (by_obs * self.is_free[:, :, t]) @ self.back
        return self.by_path[:, :, now, d:].reshape(self.n_episodes, -1)
