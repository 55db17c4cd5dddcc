import gc

import pytest
from everyone import short_fits
from problems import THREE_STATES


@pytest.fixture(scope="session")
def mdp_batch():
    """Some 50,000 episodes of the three-state problem."""
    return THREE_STATES.sample(200_000)


def pytest_collection_modifyitems(items):
    """The examples in docstrings show how to call something, on small budgets."""
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker(short_fits)


def pytest_collection():
    """Spare the garbage collector from walking through all modules and tests again and again."""
    gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()
