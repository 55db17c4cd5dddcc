"""The regression with lags and products, its reward, and the choice among the models."""

import pickle

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose
from problems import Counted
from sklearn.linear_model import Ridge

from sklpg import NPG, SVG, AutoPolicy, Dyna, Episodes, Simulator, evaluate, rollout
from sklpg._experience import Budget
from sklpg._models.inputs import Inputs
from sklpg._models.narx import Narx
from sklpg._models.simulator import learned_of
from sklpg._models.tracking import explain_rewards
from sklpg.simulators import LQR, LearnedSimulator
from sklpg.wrappers import Perturb

DEAD_TIME = 6


def late_tank(noise_std=0.01, load=0.0, on_off=False, limit=np.inf, low=-1.0):
    """A lag behind a dead time. Its input is measured from the middle of the action's range."""

    def initial(z):
        return np.column_stack([np.tanh(z[:, 0]), load * z[:, 1], np.zeros((len(z), DEAD_TIME))])

    def step(x, action, z):
        u = 2.0 * action - 1 if on_off else action[:, 0] - low - 1
        level = 0.9 * x[:, 0] + 0.2 * (x[:, 2] + x[:, 1]) + noise_std * z[:, 0]
        following = np.column_stack([level, x[:, 1], x[:, 3:], u])
        return following, -(level**2) - 0.01 * u**2, np.abs(level) > limit

    return Simulator(
        Box(-np.inf, np.inf, (1,), float),
        Discrete(2) if on_off else Box(low, low + 2, (1,), float),
        initial=initial,
        step=step,
        observe=lambda x: x[:, :1],
        n_initial_noise=2,
        n_step_noise=1,
        max_episode_steps=40,
    )


def logs_of(plant, n_episodes=12):
    plant.action_space.seed(0)
    return rollout(lambda obs: plant.action_space.sample(), plant, n_episodes=n_episodes)


def model_of(logs):
    return LearnedSimulator(memory="auto", random_state=0).fit(logs)


def levels(task, action, n_episodes):
    frame = rollout(lambda obs: [action], task, n_episodes=n_episodes).to_dataframe()
    return frame["x0"].to_numpy().reshape(n_episodes, -1)[:, :40]


@pytest.mark.parametrize("low", [-1.0, 50.0])
def test_without_noise_its_step_response_and_dead_time_are_the_plants(low):
    model = model_of(logs_of(late_tank(noise_std=0, low=low)))
    assert learned_of(model).dynamics.moves.dead_time == DEAD_TIME
    (response,), t = levels(model, low + 1.2, 1), np.arange(40)
    forced = 0.4 * (1 - 0.9 ** np.maximum(t - DEAD_TIME, 0))
    assert_allclose(response, response[0] * 0.9**t + forced, atol=1e-3)


def test_its_episodes_meet_loads_like_the_logged_ones():
    plant = late_tank(load=0.2)
    real, modelled = (
        levels(x, 0.0, 200)[:, -1].std() for x in (plant, model_of(logs_of(plant, 30)))
    )
    assert modelled == pytest.approx(real, rel=0.3)


def test_without_noise_a_few_exciting_steps_count_beside_many_under_one_controller():
    plant = LQR(np.diag([0.95, 1.02]), np.diag([1, 0.5]), max_action=4, max_episode_steps=15)
    gain, excited = plant.optimal_gain(), logs_of(plant, 2)
    logs = excited + rollout(lambda obs: gain @ obs, plant, n_episodes=16)
    members = learned_of(model_of(logs)).dynamics.moves.members
    assert_allclose(members.mean(axis=0)[2:4], plant.B.T, atol=0.02)


def test_the_scenarios_for_gradients_are_the_simulators_own_episodes():
    model, rng = model_of(logs_of(late_tank(low=3.0))), np.random.default_rng(0)
    states, scenarios = learned_of(model).starts, model._scenarios(128, 12, rng, Budget())
    scenarios.begin()
    for t, action in enumerate(rng.uniform(3.5, 4.5, 12)):
        states = model.step(states, actions := np.full((128, 1), action), np.zeros((128, 3)))[0]
        assert_allclose(np.sort(scenarios.step(t, actions)[:, 0]), np.sort(states[:, 0]), atol=1e-9)


SHAPES = {
    "quadratic": lambda e, u: -(e**2) - 0.1 * u**2,
    "absolute": lambda e, u: 7 - 30 * np.abs(e) - np.abs(u),
    "bounded": lambda e, u: np.exp(-3 * e**2 - 0.2 * u**2),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_of_a_reward_finds_the_shape_and_the_goal(shape):
    rng = np.random.default_rng(0)
    # A measurement and its set point after a step, the same before it, and the action.
    x, new = rng.normal([100, 100, 100, 100, 0], 1, (2, 400, 5))

    def reward(x):
        return SHAPES[shape](x[:, 0] - x[:, 1] + 0.3, x[:, 4])

    found = explain_rewards(x, reward(x), Inputs(2, 1, 0, 0), np.arange(2) == 1, rng, Budget())
    assert_allclose(found.reward(new)[:, 0], reward(new), atol=0.02 * reward(new).std())


def test_a_plant_that_is_far_from_linear_gets_the_regression():
    def step(x, u, noise):
        return 0.5 * x + np.sin(3 * x) + u * x, -(x[:, 0] ** 2), False

    spaces = Box(-9, 9, (1,), float), Box(-0.3, 0.3, (1,), float)
    plant = Simulator(*spaces, initial=lambda z: z, step=step, max_episode_steps=10)
    model = model_of(logs_of(plant, 60))
    assert not isinstance(learned_of(model).dynamics.moves, Narx)


def test_a_regressor_of_the_users_is_doubted_far_from_its_data():
    logs = logs_of(late_tank())
    dynamics = learned_of(LearnedSimulator(Ridge(), random_state=0).fit(logs)).dynamics
    near, far = dynamics.doubt(np.array([[0.0], [100.0]]), np.zeros((2, 1)))
    assert far > 0.9 > 0.3 > near


@pytest.mark.parametrize("on_off", [False, True])
@pytest.mark.slow
def test_autopolicy_controls_a_dead_time_from_few_steps(on_off):
    plant = late_tank(on_off=on_off)
    auto = AutoPolicy(total_steps=1200, memory="auto", random_state=0).fit(plant.as_env())
    # Nothing can be done about the first steps. After them, the level could be 0.
    unavoidable = -0.394 * np.sum(0.81 ** np.arange(1, DEAD_TIME + 1))
    assert evaluate(auto, plant, n_episodes=2000).mean > 1.2 * unavoidable - on_off
    assert on_off or isinstance(auto.best_estimator_, NPG)  # which needs no simulator to go on


def test_a_plant_that_was_already_running_when_the_log_began():
    plant, rng = late_tank(), np.random.default_rng(0)
    frame = rollout(lambda obs: rng.normal(0, 0.1, 1), plant, n_episodes=16).to_dataframe()
    logs = Episodes.from_dataframe(
        frame.assign(action=frame["action"] + 80), action_space=Box(0, 100, (1,))
    )
    assert model_of(logs[:12]).score(logs[12:]) > 0.9


def test_a_sensor_that_moves_only_in_the_held_out_steps():
    actions = np.random.default_rng(0).normal(size=100)
    logs = Episodes(1.0 * (np.arange(100) >= 45), actions, -(actions**2), episode=[0] * 100)
    assert np.isfinite(model_of(logs).score(logs))


@short_fits
def test_dyna_refuses_at_once_what_no_model_would_allow_and_gets_by_without_gradients():
    env = Counted(late_tank().as_env())
    with pytest.raises(ValueError, match="no cost_limit"):
        Dyna(SVG(cost_limit=1)).fit(env)
    assert env.n == 0
    assert Dyna(SVG(), total_steps=50, random_state=0).fit(late_tank(on_off=True)).n_iter_


def effects_of_an_action(model):
    """For each member, the weights of the present action and of the earlier ones."""
    narx = learned_of(model).dynamics.moves
    return np.delete(narx.members[:, 1:-1, 0], 1 + np.arange(narx.memory.n_observations), 1)


def test_gains_and_delays_that_differ_between_episodes_give_the_corners():
    logs = logs_of(Perturb(late_tank(), gain=(0.5, 1), delay=(0, 1)), n_episodes=60)
    effects = effects_of_an_action(model := model_of(logs))
    narx = learned_of(model).dynamics.moves
    assert np.abs(narx.deviations(np.ones((1, narx.members.shape[1] - 1)))).mean() < 0.01
    assert effects.argmax(axis=1).tolist() == [DEAD_TIME, DEAD_TIME + 1] * 2
    assert_allclose(effects.max(axis=1), 0.2 * np.repeat([0.5 / 1.15, 1.15], 2), rtol=0.15)


def test_a_plant_that_stays_the_same_has_no_corners():
    assert learned_of(model_of(logs_of(late_tank(load=0.3), 40))).dynamics.moves.nominal is None


@short_fits
@pytest.mark.parametrize(
    "wrap",
    [
        lambda **ranges: Perturb(late_tank(), **ranges),
        lambda **ranges: Perturb(late_tank(), **ranges).as_env(),
        lambda **ranges: TimeLimit(Perturb(late_tank().as_env(), **ranges), 40),
    ],
)
def test_the_ranges_of_perturb_reach_the_model_of_a_fit(wrap):
    dyna = Dyna(NPG(total_steps=500), total_steps=160, random_state=0)
    effects = effects_of_an_action(dyna.fit(wrap(gain=(0.8, 1.3), delay=(2, 3))).simulator_)
    assert_allclose(effects[3, 1:].sum() / effects[0].sum(), 1.3 / 0.8 * 1.15**2, rtol=0.25)
    assert not effects[[1, 3], 0].any() and not effects[[0, 2], -1].any()


def test_its_growth_is_the_largest_eigenvalue():
    plant = LQR([[1.1, 0.2], [0, 0.5]], [[0], [1]], max_action=1, max_episode_steps=10)
    assert learned_of(model_of(logs_of(plant))).dynamics.moves.growth() == pytest.approx(
        1.1, abs=2e-3
    )
    assert learned_of(model_of(logs_of(late_tank()))).dynamics.moves.growth() < 1


@short_fits
def test_new_ranges_reach_a_warm_start_and_outlast_a_pickle_and_a_tell():
    env = late_tank().as_env()
    env.unwrapped.actuator_ranges = np.array([[-1, 1]])  # the user's own attribute
    dyna = Dyna(NPG(total_steps=500), total_steps=120, warm_start=True, random_state=0).fit(env)
    assert learned_of(dyna.simulator_).dynamics.moves.nominal is None
    dyna.fit([Perturb(late_tank(), delay=(0, 1)), Perturb(late_tank(), gain=(0.5, 1))])
    dyna = pickle.loads(pickle.dumps(dyna)).tell(logs_of(late_tank(), 1))
    assert dyna._record.actuator_ranges == (0.5, 1, 1, (0,))
