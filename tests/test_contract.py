import pytest

from sklpg import all_estimators
from sklpg._contract import CHECKS


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name, cls", all_estimators())
def test_contract(name, cls, check, env_id):
    check(cls(), env_id)
