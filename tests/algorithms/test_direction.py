"""Through ``fit``, each form of each estimator moves its last iterate towards the optimum.

The best checkpoint would hide a reversed update, so these tests read the iterate in a callback.
"""

import numpy as np
import pytest
from everyone import every_form, guessing, short_fits
from gymnasium.spaces import Box, Discrete

from sklpg import SARSA

PROBES = np.array([[-0.8, 0], [0.8, 0]])


def last_actions(estimator, space, reward):
    """At the probes, after 40 updates or 60,000 steps."""
    seen = []
    estimator.set_params(total_steps=60_000, random_state=0).fit(
        guessing(space, reward, length=8),
        callback=lambda fitting: seen.append(fitting.predict(PROBES)) or len(seen) == 40,
    )
    return seen[-1].ravel()


@pytest.mark.parametrize("estimator", [x for x in every_form() if type(x) is not SARSA], ids=repr)
@short_fits
@pytest.mark.slow
def test_numbers_move_to_the_best_action(estimator):
    def reward(x, a):
        return -((a[:, 0] - 0.2 - x[:, 0] / 2) ** 2)

    if "radius" in estimator.get_params():
        estimator.set_params(radius=0.2)  # noise that is clipped would move the optimum
    actions = last_actions(estimator, Box(-1, 1, (1,), float), reward)
    assert actions == pytest.approx([-0.2, 0.6], abs=0.3)


@pytest.mark.filterwarnings("ignore:.*still rising")
def test_sarsa_moves_to_the_best_action():
    assert list(last_actions(SARSA(), Discrete(2), lambda x, a: (2 * a - 1) * x[:, 0])) == [0, 1]
