"""Anti-windup holds a sum that its action cannot answer, and no other."""

import pickle

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal

from sklpg import CMAES, NPG, Controller, FunctionPolicy, Memory, Simulator, rollout
from sklpg._experience import Environments, Extras, resolve
from sklpg._logs.episodes import as_log
from sklpg._policies import AntiWindup, PopulationActor
from sklpg._spaces import Actions

PI = np.hstack([np.eye(2), 0.3 * np.eye(2)])


def two_loops():
    """Two lags that show their errors. The first one's set point is out of reach for 50 steps."""

    def errors(states):
        return np.where(states[:, 2:] < 50, [2.0, 0.5], 0.5) - states[:, :2]

    def step(states, actions, noise):
        new = np.column_stack([0.8 * states[:, :2] + 0.2 * actions, states[:, 2] + 1])
        return new, -np.abs(errors(new)).sum(axis=1), np.zeros(len(new), bool)

    spaces = Box(-9, 9, (2,), float), Box(-1, 1, (2,), float)
    return Simulator(
        *spaces,
        initial=lambda noise: np.zeros((len(noise), 3)),
        step=step,
        observe=errors,
        max_episode_steps=90,
    )


def two_pi_loops(anti_windup=True):
    memory = Memory(sums=True, anti_windup=anti_windup)
    return NPG(memory=memory, initial_policy=PI, target_return=-1e9).fit(two_loops())


def errors_under(policy):
    return as_log(rollout(policy, two_loops(), n_episodes=1, deterministic=True)).batch.obs


def test_the_blocked_loop_recovers_and_the_free_one_is_left_alone():
    held, wound = errors_under(two_pi_loops()), errors_under(two_pi_loops(anti_windup=False))
    assert abs(held[-1, 0]) < 0.01 and wound[-1, 0] < -0.45
    assert_allclose(held[:, 1], wound[:, 1])
    assert abs(held[49, 1]) < 1e-3


def test_training_logs_and_a_controller_agree():
    npg = two_pi_loops()
    policy, controller = npg._training.active, Controller(npg)
    with Environments(resolve(two_loops()), extras=Extras(npg.memory)) as envs:
        whole = envs.episodes(policy.actor(), np.arange(1), record=True).batch
        stream = envs.from_the_start(policy.actor(), 90, np.random.default_rng(0))
    logged = as_log(rollout(npg, two_loops(), n_episodes=1, deterministic=True)).seen_by(policy)
    by_step = [(controller(obs), controller.state[0][0])[1] for obs in whole.obs[:, :2]]
    for terms in stream.obs, logged.obs, by_step:
        assert_allclose(terms, whole.obs)


def test_each_member_of_a_population_goes_by_its_own_gains():
    slopes = np.array([PI, PI * [1, 1, 0, 0]])  # with no gains on them, every sum is held
    actor = PopulationActor(None, slopes, np.zeros((2, 2)), None)
    with Environments(resolve(two_loops()), extras=Extras(Memory(sums=True))) as envs:
        sums = envs.episodes(actor, np.arange(2), record=True).batch.obs[[49, 90 + 49], 2:]
    assert_allclose(sums, [[2, 0.5 / 0.3], [2, 0.5]], atol=1e-3)


@pytest.mark.parametrize(
    ("gain", "total", "step", "output", "expected"),
    [
        (1, 3, 1, 0.9, 4),  # the action is free
        (1, 3, 1, 1.0, 3),
        (1, -3, -1, -5, -3),
        (1, 3, 1, -5, 4),  # growing pulls it back inside
        (-1, 3, 1, 5, 4),
        (1, -3, 1, 5, -2),  # it can always shrink
        (0, 3, 1, -5, 3),  # the gains are not known
        (0, 0, 1, -1, 1),  # and yet a pure integrator gets away from a bound at 0
    ],
)
def test_the_rule(gain, total, step, output, expected):
    rule = AntiWindup.of(Actions(Box(-1, 1, (1,))), np.array([[gain]], float))
    assert rule.summed(*np.reshape([total, step, output], (3, 1, 1))) == expected


def test_sums_of_a_set_point_and_a_measurement_are_held_together():
    rule = AntiWindup.of(Actions(Box(0, 1, (1,))), np.array([[0.1, -0.1]]))
    sums, steps = np.array([[220.0, 180.0]] * 2), np.array([[22.0, 20.0], [22.0, 23.0]])
    assert_array_equal(rule.summed(sums, steps, np.ones((2, 1))), [[220, 180], [242, 203]])


def test_a_law_of_the_users_gets_it_too():
    law = FunctionPolicy(lambda theta, terms: theta * (PI @ terms), [1.0])
    fitted = CMAES(policy=law, memory=Memory(sums=True), target_return=-1e9).fit(two_loops())
    assert abs(errors_under(fitted)[-1, 0]) < 0.01


@short_fits
def test_a_policy_that_was_saved_without_it_goes_on_without_it():
    npg = NPG(memory="pid", total_steps=500, random_state=0).fit(two_loops())
    del npg._training.policy.terms.memory.anti_windup  # as an earlier format has it
    loaded = pickle.loads(pickle.dumps(npg)).set_params(warm_start=True).fit(two_loops())
    assert loaded._training.active.terms.memory.anti_windup is False


def test_a_cooler_at_rest_does_not_hold_the_sum_that_it_shares_with_a_heater():
    rule = AntiWindup.of(Actions(Box(0, 1, (2,))), np.array([[0.03], [-0.06]]))
    outputs = np.array([[0.3, -0.6], [1.2, -2.4]])
    assert_array_equal(rule.summed(np.full((2, 1), 9.0), np.ones((2, 1)), outputs), [[10], [9]])
