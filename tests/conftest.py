import re

import pytest
from problems import THREE_STATES

from sklpg import all_estimators

# Pitfalls and the contract are met in shared code, so the usual run takes an estimator for each way
# of sampling. The others run with -m slow, and .ci/run gives them the contract too.
ONE_OF_EACH = {"NPG", "REINFORCE", "ARS", "REPS", "SARSA", "DPG", "GuidedPolicySearch"}
FOR_EVERYONE = "test_contract", "test_learning", "test_properties", "test_workers"
OTHERS = {name for name, _ in all_estimators()} - ONE_OF_EACH


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        shared = item.path.parent.name == "pitfalls" or item.path.stem in FOR_EVERYONE
        if shared and OTHERS & set(re.findall(r"\w+", item.name)):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def mdp_batch():
    """Some 50,000 episodes of the three-state problem."""
    return THREE_STATES.sample(200_000)
