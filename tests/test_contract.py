from dataclasses import dataclass

import numpy as np
import pytest

from sklpg import all_estimators
from sklpg.base import BaseActionSearch, BaseParameterSearch
from sklpg.testing import _serves, check_estimator, estimator_checks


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


CLASSES = [*dict(all_estimators()).values(), Elite, Momentum]
CHECKS = {name: check for cls in CLASSES for name, check in estimator_checks(cls())}


@pytest.mark.parametrize("name", CHECKS)
def test_contract(name):
    CHECKS[name]()


def test_only_three_estimators_refuse_a_space():
    tasks = [(cls, env_id) for cls in CLASSES for env_id in ("CartPole-v1", "Pendulum-v1")]
    refusals = [(cls.__name__, env_id) for cls, env_id in tasks if not _serves(cls(), env_id)]
    expected = [
        ("DPG", "CartPole-v1"),
        ("GuidedPolicySearch", "CartPole-v1"),
        ("SARSA", "Pendulum-v1"),
    ]
    assert refusals == expected and len(all_estimators()) == 21


@pytest.mark.parametrize("cls", [Elite, Momentum])
def test_an_algorithm_on_the_public_bases_learns(cls):
    assert cls(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") >= 475


def test_the_suite_catches_mistakes():
    class Unseeded(Elite):
        def update(self, theta, objective, radius, rng):
            return super().update(theta, objective, radius, np.random.default_rng())

    class Forgetful(Momentum):
        def update(self, theta, sample, rng):
            theta += 1

    with pytest.raises(AssertionError, match="Unseeded-check_seeding.*The seed decides"):
        check_estimator(Unseeded())
    with pytest.raises(AssertionError, match="must return the new theta"):
        check_estimator(Forgetful())
    with pytest.raises(TypeError, match=r"Pass an instance, such as Elite\(\)"):
        check_estimator(Elite)
