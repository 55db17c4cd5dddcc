"""What the tests that run on every estimator share."""

from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal
from problems import Toy
from scipy.special import ndtr

from sklpg import DPG, SARSA, SVG, GuidedPolicySearch, Simulator, all_estimators
from sklpg.base import BaseActionSearch, BaseParameterSearch

# For tests of anything but learning, whose fits are too short to get anywhere and rightly say so.
# Everywhere else, a ConvergenceWarning is an error.
short_fits = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ALL = [cls for _, cls in all_estimators()]
ON_ENVIRONMENTS = [cls for cls in ALL if cls not in (GuidedPolicySearch, SVG)]
ON_NUMBERS = [cls for cls in ALL if cls is not SARSA]
ON_CATEGORIES = [cls for cls in ON_ENVIRONMENTS if cls is not DPG]

# Every choice that gives an estimator another update rule.
FORMS = {
    "ActorCritic": [
        {"form": x} for x in ("compatible", "online", "witten", "average_reward", "two_time_scales")
    ],
    "DPG": [{"natural": False}, {"solver": "td"}, {"solver": "td", "natural": False}],
    "GuidedPolicySearch": [{"form": "importance"}],
    "ImportanceSampledPG": [{"optimizer": "lbfgs"}],
    "NAC": [{"form": "incremental"}],
    "NPG": [{"form": "average_reward"}, {"form": "episodic"}],
    "PPO": [{"objective": "penalty"}],
    "PoWER": [{"form": "step"}],
    "REINFORCE": [
        *({"form": x} for x in ("gpomdp", "episodic")),
        *({"form": x, "baseline": "optimal"} for x in ("reward_to_go", "gpomdp", "episodic")),
    ],
    "REPS": [{"form": "step"}],
    "RWR": [{"form": "step"}, {"form": "variational"}],
}


@dataclass(kw_only=True, eq=False, repr=False)
class Elite(BaseParameterSearch):
    n_best: int = 8

    def update(self, theta, objective, radius, rng):
        steps = radius * rng.standard_normal((32, len(theta)))
        best = np.argsort(objective(theta + steps))[-self.n_best :]
        return theta + self.step_size * steps[best].mean(axis=0)


class Momentum(BaseActionSearch):
    def start(self, theta):
        self.velocity_ = np.zeros_like(theta)

    def update(self, theta, sample, rng):
        direction = sample.natural(sample.gradient(theta, sample.advantages))
        step = self.velocity_ = 0.5 * self.velocity_ + 10 * direction
        while sample.kl(theta + step) > self.step_size:
            step = step / 2
        assert sample.log_prob(theta).shape == sample.advantages.shape
        return theta + step


def every_form():
    return [cls(**form) for cls in ALL for form in [{}, *FORMS.get(cls.__name__, [])]]


def quick(cls, **params):
    """An estimator that makes a few updates in few steps."""
    small = {"total_steps": 600, "batch_size": 100, "random_state": 0}
    known = {key: value for key, value in small.items() if key in cls().get_params()}
    return cls(**known).set_params(**params)


def task_for(cls):
    """Three steps that pay whole numbers, with actions that ``cls`` serves."""
    space = Discrete(3) if cls is SARSA else Box(-1, 1, (1,))
    return Toy(None, space, lambda obs, action: float(int(9 * obs[0] * np.sum(action))), length=3)


def guessing(action_space, reward, observe=None, observation_space=None, length=2):
    """A simulator whose state is new uniform noise at each step, and pays ``reward(x, a)``."""
    return Simulator(
        observation_space or Box(-1, 1, (2,), np.float64),
        action_space,
        initial=lambda noise: 2 * ndtr(noise) - 1,
        step=lambda x, a, noise: (2 * ndtr(noise) - 1, reward(x, a), False),
        observe=observe,
        n_initial_noise=2,
        n_step_noise=2,
        max_episode_steps=length,
    )


def guessing_for(cls, scale=1.0, **kwargs):
    """The best action is half of the state's first component, or its sign for SARSA."""
    if cls is SARSA:
        return guessing(Discrete(2), lambda x, a: -scale * (a - 0.5 - x[:, 0]) ** 2, **kwargs)
    space = Box(-1, 1, (1,), np.float64)
    return guessing(space, lambda x, a: -scale * (a[:, 0] - x[:, 0] / 2) ** 2, **kwargs)


def assert_same(a, b):
    assert a.n_iter_ == b.n_iter_ > 0 and a.n_steps_ == b.n_steps_
    assert_array_equal(a._training.policy.theta, b._training.policy.theta)
