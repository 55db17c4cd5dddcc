import pytest

from sklpg import all_estimators
from sklpg._contract import CHECKS, serves

TASKS = [(cls, env_id) for _, cls in all_estimators() for env_id in ("CartPole-v1", "Pendulum-v1")]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("cls, env_id", TASKS)
def test_contract(cls, env_id, check):
    if serves(cls(), env_id):  # which checks a refusal
        check(cls(), env_id)


def test_only_three_estimators_refuse_a_space():
    refusals = [(cls.__name__, env_id) for cls, env_id in TASKS if not serves(cls(), env_id)]
    expected = [
        ("DPG", "CartPole-v1"),
        ("GuidedPolicySearch", "CartPole-v1"),
        ("SARSA", "Pendulum-v1"),
    ]
    assert refusals == expected and len(all_estimators()) == 21
