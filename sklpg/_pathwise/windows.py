"""Short runs from logged states, whose remainder a critic values (Hafner et al., 2020).

Gradients through whole episodes of a nonlinear model explode, or follow the model's errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from .._maths.network import Network, Trainer
from .._utils import Array
from .smooth_policy import SmoothPolicy

LENGTH, GAMMA, LAMBDA = 10, 0.98, 0.9
_NOISE = 0.25  # in the actions, as a share of their spread. It smooths the return.
_LONGEST_GRADIENT = 3  # of one window, in means over all windows
_SATURATION_COST = 0.003  # of an output's squared excess over its bound, in the reward's deviations
_CRITIC_UPDATES, _CRITIC_BATCH, _CRITIC_RATE = 3, 256, 1e-2
_GOING_ON = 0.8  # the share of windows that begin where the last ones ended, as the policy would

# From derivatives by a function's results to those by the observations and the actions.
PullBack = Callable[..., tuple[Array, Array]]


class SmoothModel(ABC):
    """What a model must do for windows to run on it."""

    logged: Array  # observations, to draw starts from
    action_std: Array  # in the better logged episodes
    mean_reward: float
    reward_std: float

    @abstractmethod
    def starts(self, rng: np.random.Generator) -> Array:
        """An observation for each window."""

    @abstractmethod
    def step(self, obs: Array, actions: Array) -> tuple[Array, PullBack]:
        """The next observations."""

    @abstractmethod
    def payoffs(self, following: Array, actions: Array) -> tuple[Array, Array, PullBack]:
        """The rewards of steps, and their chances of ending the episode."""


class Windows:
    """Making one runs them. Its arrays have time first, and then the windows."""

    obs: Array
    discounts: Array

    def __init__(
        self,
        policy: SmoothPolicy,
        model: SmoothModel,
        critic: Network,
        rng: np.random.Generator,
        earlier: "Windows | None" = None,
    ) -> None:
        self.policy, self.model, self.units = policy, model, critic.x_std
        seen, actions, self.steps = [model.starts(rng)], [], []
        if earlier is not None:
            goes_on = rng.random(len(seen[0])) < _GOING_ON * (earlier.discounts / GAMMA).prod(
                axis=0
            )
            seen[0][goes_on] = earlier.obs[-1, goes_on]
        shape = LENGTH, len(seen[0])
        std = _NOISE * model.action_std / policy.actions.scale
        for noise in std * rng.standard_normal((*shape, policy.actions.size)):
            action, acted = policy.act(seen[-1], noise)
            following, pull_back = model.step(seen[-1], action)
            seen.append(following)
            actions.append(action)
            self.steps.append((acted, pull_back))
        self.obs = np.array(seen)
        following = np.concatenate(seen[1:])
        rewards, chances, self.pull_back_payoffs = model.payoffs(following, np.concatenate(actions))
        self.rewards, self.discounts = rewards.reshape(shape), GAMMA * (1 - chances.reshape(shape))
        values, tape = critic(following)
        self.values, last = values.reshape(shape), [x[..., -shape[1] :, :] for x in tape]
        self.by_value = critic.pull_back(np.ones((1, shape[1], 1)), last)[0]

        # The λ-return of each step, and what follows that step in it.
        self.returns, self.rest = np.empty(shape), self.values.copy()
        for t in reversed(range(LENGTH)):
            self.returns[t] = self.rewards[t] + self.discounts[t] * self.rest[t]
            if t:
                self.rest[t - 1] += LAMBDA * (self.returns[t] - self.values[t - 1])

    def gradient(self) -> Array:
        """Of the mean return of a window and its critic's value, by the policy's weights."""
        shape, units = self.rewards.shape, self.units
        by_payoffs = self.pull_back_payoffs(np.ones(self.rest.size), -GAMMA * self.rest.ravel())
        paid_obs, paid_actions = (x.reshape(*shape, -1) for x in by_payoffs)
        gradient, by_obs = 0.0 * self.policy.weights, self.by_value
        cost = _SATURATION_COST * self.model.reward_std
        shares = np.vstack([np.ones(shape[1]), self.discounts[:-1]]).cumprod(axis=0)
        for t in reversed(range(LENGTH)):
            acted, pull_back = self.steps[t]
            by_obs, by_actions = pull_back(paid_obs[t] + self.discounts[t, :, None] * by_obs)
            by_weights, through_policy = self.policy.pull_back(
                by_actions + paid_actions[t], acted, shares[t], cost
            )
            gradient += by_weights
            by_obs += through_policy
            sizes = np.sqrt((by_obs * by_obs) @ (units * units)) + 1e-300
            by_obs *= np.minimum(_LONGEST_GRADIENT * sizes.mean() / sizes, 1)[:, None]
        return gradient / shape[1]

    def teach(self, critic: Trainer, rng: np.random.Generator) -> None:
        """Move the critic towards the λ-returns."""
        x, y = critic.standard(np.concatenate(self.obs[:-1]), self.returns.reshape(-1, 1))
        for rows in rng.integers(len(x), size=(_CRITIC_UPDATES, 1, _CRITIC_BATCH)):
            critic.step(x.take(rows, 0), y.take(rows, 0), _CRITIC_RATE)


def critic_for(model: SmoothModel, earlier: Network | None, rng: np.random.Generator) -> Network:
    """In the units of this model, and with the values of the ``earlier`` critic if there is one."""
    obs = model.logged
    middle = earlier(obs)[0].mean() if earlier else model.mean_reward / (1 - GAMMA)
    values = middle + model.reward_std / (1 - GAMMA) * np.array([[-0.2], [0.2]])
    return earlier.in_units_of(obs, values) if earlier else Network.drawn(1, obs, values, rng)
