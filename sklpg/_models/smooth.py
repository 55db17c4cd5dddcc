"""Exact derivatives through the networks, one step at a time."""

from typing import Any

import numpy as np

from .._experience import Budget
from .._pathwise import PullBack, SmoothModel
from .._utils import Array
from .angles import changed
from .networks import N_MEMBERS
from .objective import PLAIN, Objective

_N_WINDOWS = 32 * N_MEMBERS
_FROM_THE_BETTER = 0.3  # the share of starts that come from the better episodes alone
_MOST_LOGGED = 1000  # of the states from all episodes, and as many from the better ones


class SmoothNetworks(SmoothModel):
    """Each member runs an equal share of the windows."""

    def __init__(
        self,
        learned: Any,
        n_episodes: int,
        horizon: int,
        rng: np.random.Generator,
        budget: Budget,
        objective: Objective = PLAIN,
    ) -> None:
        self.learned, self.dynamics, self.budget = learned, learned.dynamics, budget
        self.last_paid = self.dynamics.last_paid[0] - objective.failure
        pools = learned.visited, learned.good
        self.logged = np.vstack([x[rng.integers(len(x), size=_MOST_LOGGED)] for x in pools])
        self.action_std = self.dynamics.moves.members.x_std[learned.terms.size :]
        pays = self.dynamics.pays
        middle, width = pays.network.y_mean[0], pays.network.y_std[0]
        low, high = pays.top + pays.unit * np.sinh([middle - width, middle + width])
        self.mean_reward = (low + high) / 2
        of_endings = abs(self.mean_reward) * (self.dynamics.ends is not None)
        self.reward_std = (high - low) / 2 + of_endings or 1.0

    def starts(self, rng: np.random.Generator) -> Array:
        pools, n = (self.learned.visited, self.learned.good), _N_WINDOWS
        either = [x[rng.integers(len(x), size=n)] for x in pools]
        return np.where(rng.random((n, 1)) < _FROM_THE_BETTER, either[1], either[0])

    def step(self, obs: Array, actions: Array) -> tuple[Array, PullBack]:
        self.budget.spend(len(obs))
        members, angles, (n, d) = self.dynamics.moves.members, self.dynamics.angles, obs.shape
        x = np.concatenate([obs, actions], axis=1)
        change, tape = members(x.reshape(N_MEMBERS, -1, x.shape[1]))
        free, (low, high) = changed(obs, change.reshape(n, d), angles), self.dynamics.obs_range
        following = np.minimum(np.maximum(free, low), high)
        is_free = following == free
        if clocks := self.dynamics.clocks:
            clocks.advance(obs, following)
            is_free[:, clocks.columns] = False

        def pull_back(by_following: Array) -> tuple[Array, Array]:
            by_obs = by_following * is_free
            by_change = by_obs.copy()
            for i, j in angles.T.tolist():
                by_turn = by_change[:, i] = by_obs[:, j] * free[:, i] - by_obs[:, i] * free[:, j]
                by_obs[:, i], by_obs[:, j] = -by_turn * obs[:, j], by_turn * obs[:, i]
                by_change[:, j] = 0
            by_x = members.pull_back(by_change.reshape(change.shape), tape).reshape(n, -1)
            return by_obs + by_x[:, :d], by_x[:, d:]

        return following, pull_back

    def payoffs(self, following: Array, actions: Array) -> tuple[Array, Array, PullBack]:
        outputs, tape = self.dynamics.pays.with_tape(following, actions)
        chances = outputs[:, -1].clip(0, 1)
        rewards = outputs[:, 0].clip(*self.dynamics.paid_range[:, 0]) + chances * self.last_paid

        def pull_back(by_rewards: Array, by_chances: Array) -> tuple[Array, Array]:
            by_outputs = np.zeros(outputs.shape)
            by_outputs[:, 0] = by_rewards
            by_chances = by_chances + by_rewards * self.last_paid
            by_outputs[:, -1] = by_chances * (chances == outputs[:, -1])
            by_x = self.dynamics.pays.pull_back(by_outputs, outputs, tape)
            return by_x[:, : following.shape[1]], by_x[:, following.shape[1] :]

        return rewards, chances, pull_back
