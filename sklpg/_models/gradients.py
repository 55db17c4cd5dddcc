"""Exact derivatives through the `Narx` regression and its `Reward`."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._experience import Budget
from .._pathwise import Scenarios
from .._utils import Array
from .narx import N_MEMBERS, N_SCENARIOS
from .objective import PLAIN, Objective


class NarxScenarios(Scenarios):
    """Its episodes never end early: the cost of going on is what gives a failure a slope.

    An episode's observations and actions lie in one row, in the order of time. So a step is one
    product of the weights with a window of that row, and so is its backward pass.
    """

    def __init__(
        self,
        learned: Any,
        n_episodes: int,
        horizon: int,
        rng: np.random.Generator,
        budget: Budget,
        objective: Objective = PLAIN,
    ) -> None:
        self.dynamics, self.horizon, self.budget = learned.dynamics, horizon, budget
        narx, reward = self.dynamics.moves, self.dynamics.pays
        inputs, d, m = narx.inputs, narx.inputs.n_observed, narx.inputs.n_outputs
        self.n_observed, self.n_lags = d, int(inputs.lags.max())
        # Where each input is in a window. The next observation comes just after the window.
        places = (self.n_lags - inputs.lags) * (d + m) + inputs.signals
        self.weights = np.zeros((N_MEMBERS, (self.n_lags + 1) * (d + m), d))
        linear, self.of_products, constant = np.split(narx.members, [len(places) - d, -1], axis=1)
        self.weights[:, places[d:]] = linear + np.eye(len(places) - d, d)
        self.products = replace(narx.products, columns=places[d + narx.products.columns])
        self.reward = replace(reward, columns=np.arange(len(reward.columns)))
        self.priced = places[reward.columns] + (d + m) * np.arange(horizon)[:, None]
        self.price_of_doubt, self.places = objective.price_of_doubt(learned), places[d:]

        each = min(-(-n_episodes // N_MEMBERS), N_SCENARIOS // N_MEMBERS)
        scenarios = rng.permuted(np.arange(N_SCENARIOS).reshape(N_MEMBERS, -1), axis=1)[:, :each]
        self.pushes = narx.disturbances(scenarios, np.arange(horizon)[:, None, None]) + constant
        self.path = np.zeros((N_MEMBERS, each, self.n_lags + horizon + 1, d + m))
        self.path[:, :, : self.n_lags + 1, :d] = learned.starts[scenarios, None, :d]
        self.path[:, :, : self.n_lags, d:] = narx.rest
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
        obs = self.windows[t] @ self.weights + self.pushes[t]
        if len(self.products):
            obs += self.products(self.windows[t]) @ self.of_products
        obs = np.minimum(np.maximum(obs, low), high)
        self.path[:, :, self.n_lags + t + 1, :d] = obs
        return obs.reshape(-1, d)

    def rewards(self) -> tuple[Array, Array]:
        x = self.path.reshape(self.n_episodes, -1)[:, self.priced]
        rewards, slopes = self.reward.with_slopes(x.reshape(-1, x.shape[2]))
        self.slopes, rewards = slopes.reshape(x.shape), rewards.reshape(self.n_episodes, -1).T
        if self.price_of_doubt:
            rewards = rewards - self.price_of_doubt * self._doubts()
        return rewards, np.ones(rewards.shape, bool)

    def _doubts(self) -> Array:
        """Return how far each step's member is from the mean, and keep the slopes of that."""
        windows, n = np.stack(self.windows, axis=1), len(self.places)
        offsets = (self.dynamics.moves.offsets * self.dynamics.move_factor)[
            :, None
        ] / self.n_observed
        x = [windows[..., self.places], self.products(windows), np.ones((*windows.shape[:-1], 1))]
        gaps = np.concatenate(x, axis=-1) @ offsets
        doubts = np.abs(gaps).sum(axis=-1, keepdims=True)
        slopes = (np.sign(gaps) * (doubts < 1)) @ offsets.swapaxes(2, 3)
        self.doubt_slopes = np.zeros(windows.shape)
        self.doubt_slopes[..., self.places] = slopes[..., :n]
        if len(products := self.products):
            self.doubt_slopes[..., products.columns] += products.pull_back(
                windows, slopes[..., n:-1]
            )
        return doubts.clip(max=1).swapaxes(0, 1).reshape(self.horizon, -1)

    def differentiate(self) -> None:
        d, first, (low, high) = self.n_observed, self.n_lags, self.dynamics.obs_range
        self.by_path = np.zeros(self.path.shape)
        for i, places in enumerate(self.priced.T):
            self.by_path.reshape(self.n_episodes, -1)[:, places] += self.slopes[..., i]
        self.by_windows, obs = self._windows(self.by_path), self.path[:, :, first + 1 :, :d]
        for t, window in enumerate(self.by_windows if self.price_of_doubt else ()):
            window -= self.price_of_doubt * self.doubt_slopes[:, t]
        self.is_free, self.back = (obs > low) & (obs < high), self.weights.transpose(0, 2, 1).copy()

    def pull_back(self, t: int, by_obs: Array) -> Array:
        d, now = self.n_observed, self.n_lags + t
        by_obs = self.by_path[:, :, now + 1, :d] + by_obs.reshape(N_MEMBERS, -1, d)
        by_obs *= self.is_free[:, :, t]
        self.by_windows[t] += by_obs @ self.back
        if len(products := self.products):
            by_products = by_obs @ self.of_products.swapaxes(1, 2)
            self.by_windows[t][..., products.columns] += products.pull_back(
                self.windows[t], by_products
            )
        return self.by_path[:, :, now, d:].reshape(self.n_episodes, -1)
