import pytest
from problems import THREE_STATES


@pytest.fixture(scope="session")
def mdp_batch():
    """Some 50,000 episodes of the three-state problem."""
    return THREE_STATES.sample(200_000)
