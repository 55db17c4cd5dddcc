import pickle

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.testing import assert_allclose, assert_array_equal
from problems import Toy

from sklpg import NPG

pytestmark = short_fits

SPACES = [
    Box(-1, 2, (2, 3)),
    Box(-1, 1, ()),
    Box(-3, 7, (2,), np.int32),
    Box(0, np.inf, (1,), np.float64),
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    MultiBinary([2, 2]),
    Tuple([Discrete(2), Box(-1, 1, (2,))]),
    Dict([("z", Tuple([MultiBinary(2), Discrete(3)])), ("a", Box(0, 1, ()))]),
]


def fitted(observation_space, action_space):
    def reward(obs, action):
        return spaces.flatten(observation_space, obs)[0] * spaces.flatten(action_space, action)[0]

    env = Toy(observation_space, action_space, reward)
    return NPG(total_steps=500, batch_size=128, random_state=0).fit(env)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_any_space_as_observation_and_action(space):
    npg = pickle.loads(pickle.dumps(fitted(space, space)))
    assert npg.observation_space_ == npg.action_space_ == space
    rows = [space.sample() for _ in range(5)]
    singles = [npg.predict(row) for row in rows]
    assert all(space.contains(action) for action in [*singles, npg.sample(rows[0])])
    for batch in rows, concatenate(space, rows, create_empty_array(space, 5)):
        actions = npg.predict(batch)
        assert batch_space(space, 5).contains(actions)
        for action, single in zip(iterate(batch_space(space, 5), actions), singles):
            assert_allclose(spaces.flatten(space, action), spaces.flatten(space, single), atol=1e-6)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_coef_gives_predict(space):
    box, discrete = fitted(space, Box(100, 200, (2,))), fitted(space, Discrete(3, start=5))
    for _ in range(10):
        obs = space.sample()
        x = spaces.flatten(space, obs)
        assert_allclose(box.predict(obs), np.clip(box.coef_ @ x + box.intercept_, 100, 200), 1e-6)
        assert discrete.predict(obs) == 5 + np.argmax(discrete.coef_ @ x + discrete.intercept_)
        assert isinstance(discrete.predict(obs), np.integer)


def test_observations_as_people_write_them():
    npg = fitted(Dict(speed=Box(-1, 1, (1,)), gear=Discrete(3)), Box(-1, 1, (1,)))
    clean = npg.predict([{"gear": 2, "speed": np.float32([0.1])}, {"gear": 0, "speed": [0.7]}])
    table = pd.DataFrame({"speed": [0.1, 0.7], "note": ["a", "b"], "gear": [2.0, 0.0]})
    assert_array_equal(npg.predict(table), clean)
    assert_array_equal(npg.predict({"speed": [[0.1], [0.7]], "gear": [2, 0]}), clean)
    assert_array_equal(npg.predict(table.iloc[0]), clean[0])
    assert_array_equal(npg.predict({"speed": 0.1, "gear": 2}), clean[0])
    assert_array_equal(npg.predict(table.to_dict("records")), clean)
    assert sorted(npg.feature_names_in_) == ["gear=0", "gear=1", "gear=2", "speed"]
    with pytest.raises(ValueError, match=r"lacks the observation columns \['gear'\]"):
        npg.predict(table[["speed"]])

    npg = fitted(Tuple([Discrete(4), Discrete(3)]), Box(-1, 1, (1,)))
    clean = npg.predict((np.array([3, 0]), np.array([1, 2])))
    for batch in [(3, 1), (0, 2)], np.array([[3, 1], [0, 2]]), pd.DataFrame([[3, 1], [0, 2]]):
        assert_array_equal(npg.predict(batch), clean)


@pytest.mark.parametrize(
    "space, obs, message",
    [
        (Box(-1, 1, (2,)), [1, 2, 3], r"shape \(3,\), where one observation has shape \(2,\)"),
        (Box(-1, 1, (2,)), np.zeros((5, 3)), r"shape \(5, 3\)"),
        (Box(-1, 1, (2,)), pd.DataFrame([[1, 2, 3]]), "Expected 2 columns"),
        (Box(-1, 1, (2,)), (np.zeros(2), {}), r"\(observation, info\) pair"),
        (Box(-1, 1, (2,)), [0, np.nan], "component 1 of observation 0 is nan"),
        (Discrete(3), 3, "3 is not in the space"),
        (Discrete(3), 0.5, "0.5 is not in the space"),
        (Dict(a=Discrete(3)), {"b": 1}, r"nothing at \['a'\]"),
        (Dict(a=Discrete(3)), {"a": "Mon"}, r"other than an array of numbers at \['a'\]"),
        (Dict(a=Box(0, 1, (2,))), {"a": 1}, r"shape \(\) at \['a'\], where"),
    ],
)
def test_bad_observations(space, obs, message):
    with pytest.raises(ValueError, match=message):
        fitted(space, Discrete(2)).predict(obs)
