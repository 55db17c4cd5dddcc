"""Inputs in the forms of other libraries, and errors from the user's own code."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from everyone import guessing, quick, short_fits, task_for
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import PassiveEnvChecker, TimeLimit
from scipy import signal

from sklpg import NPG, AutoPolicy, Dyna, make_envs

FAMILIES = [NPG, Dyna, AutoPolicy]


@short_fits
@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_a_table_with_the_shape_of_the_space_is_one_observation(shape):
    task = guessing(Box(-1, 1, (1,)), lambda x, a: a[:, 0] * x[:, 0], None, Box(-1, 1, shape))
    fitted, obs = quick(NPG).fit(task), np.reshape([0.1, -0.2], shape)
    np.testing.assert_array_equal(
        fitted.predict(pd.DataFrame(obs)), fitted.predict(obs), strict=True
    )
    assert fitted.predict(pd.DataFrame(np.zeros((3, 2)))).shape == (3, 1)


class WithCost(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward, 0.0, *rest


@pytest.mark.parametrize("cls", FAMILIES)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: TimeLimit(x, 3),
        PassiveEnvChecker,
        lambda x: SyncVectorEnv([lambda: x]),
    ],
    ids=["bare", "time limit", "checker", "vector"],
)
def test_a_step_with_six_values_is_told_where_the_cost_goes(cls, wrap):
    with pytest.raises(TypeError, match=r'info\["cost"\].*SafetyGymnasium2Gymnasium'):
        cls().fit(wrap(WithCost(task_for(NPG))))


@pytest.mark.parametrize("call", [*(cls().fit for cls in FAMILIES), make_envs])
def test_a_linear_system_is_told_how_to_become_a_task(call):
    control = pytest.importorskip("control")
    systems = control.ss(-1, 1, 1, 0), control.tf(1, [1, 1]), signal.StateSpace(-1, 1, 1, 0)
    for system in *systems, control.nlsys(lambda t, x, u, params: u - x, inputs=1, states=1):
        with pytest.raises(TypeError, match="simulators.LQR.*sklpg.Simulator"):
            call(system)


@pytest.mark.parametrize(
    "method, error",
    [
        ("step", ValueError("not enough values to unpack (expected 5, got 4)")),
        ("reset", TypeError("solve() got an unexpected keyword argument 'tolerance'")),
    ],
)
def test_an_error_in_the_users_code_arrives_as_it_is(method, error):
    def fail(*args, **kwargs):
        raise error

    setattr(env := task_for(NPG), method, fail)
    with pytest.raises(type(error)) as caught:
        NPG().fit(TimeLimit(env, 3))
    assert caught.value is error
