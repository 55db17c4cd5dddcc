import numpy as np
import pytest
from everyone import Elite, Momentum, short_fits

from sklpg import all_estimators
from sklpg.testing import _serves, check_estimator, estimator_checks

CLASSES = [*dict(all_estimators()).values(), Elite, Momentum]
CHECKS = {name: check for cls in CLASSES for name, check in estimator_checks(cls())}


@pytest.mark.parametrize("name", CHECKS)
def test_contract(name, monkeypatch):
    monkeypatch.setattr("sklpg.testing._STEPS", 300)  # enough for a few updates of each of ours
    CHECKS[name]()


@short_fits
def test_only_four_estimators_refuse_a_space():
    tasks = [(cls, env_id) for cls in CLASSES for env_id in ("CartPole-v1", "Pendulum-v1")]
    refusals = [(cls.__name__, env_id) for cls, env_id in tasks if not _serves(cls(), env_id)]
    expected = [
        ("DPG", "CartPole-v1"),
        ("GuidedPolicySearch", "CartPole-v1"),
        ("SARSA", "Pendulum-v1"),
        ("SVG", "CartPole-v1"),
    ]
    assert refusals == expected and len(all_estimators()) == 24


@pytest.mark.parametrize("cls", [Elite, Momentum])
def test_an_algorithm_on_the_public_bases_learns(cls):
    assert cls(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") >= 475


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
