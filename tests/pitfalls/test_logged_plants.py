"""From a plant's logs to a better controller, or else to the logged one."""

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from sklpg import (
    CMAES,
    AutoPolicy,
    Dyna,
    Episodes,
    FunctionPolicy,
    Simulator,
    evaluate,
    evaluate_off_policy,
    rollout,
)
from sklpg._auto.on_logs import surest_step
from sklpg._experience import Budget
from sklpg._logs.episodes import as_log
from sklpg._models.excitation import is_open_loop, lacks_excitation
from sklpg._models.long_runs import rejoined
from sklpg.simulators import LearnedSimulator

TIMID = [0.1, 0.01, 0.05]


def loop(n_steps=40):
    """Two lags. It sees the error from a set point, and the valve is within [-1, 1]."""

    def step(states, valve, noise):
        y, x, goal = states[:, 1:].T
        x, y = x + (3 * valve[:, 0] - x) / 2, y + (x - y) / 8
        following = np.column_stack([goal - y + 0.005 * noise[:, 0], y, x, goal])
        return following, -((goal - y) ** 2) - 0.1 * valve[:, 0] ** 2, False

    return Simulator(
        Box(-np.inf, np.inf, (1,), float),
        Box(-1, 1, (1,), float),
        initial=lambda noise: np.tanh(noise) * [1, 0, 0, 1],
        step=step,
        observe=lambda states: states[:, :1],
        n_step_noise=1,
        max_episode_steps=n_steps,
    )


class PID:
    def __init__(self, gains=TIMID, noise=0.0, decimals=15):
        self.gains, self.noise, self.decimals = gains, noise, decimals

    def reset(self):
        self.total, self.last = 0.0, None

    def __call__(self, obs):
        if self.last is None:
            self.last, self.rng = obs[0], np.random.default_rng(int(1e9 * abs(obs[0])))
        terms, self.last = [obs[0], self.total + obs[0], obs[0] - self.last], obs[0]
        wanted = np.dot(self.gains, terms) + self.noise * self.rng.normal()
        self.total += obs[0] * (abs(wanted) < 1)
        return [round(wanted, self.decimals)]


def logs_of(controller, seed=0):
    return rollout(controller, loop(), n_episodes=10, random_state=seed)


def step_tests(seed, length):
    """One run of 480 steps, which a historian has cut into episodes of this length."""
    levels = np.random.default_rng(seed).choice([-0.3, 0, 0.3], 40).repeat(12)
    steps = iter(levels)
    frame = rollout(lambda obs: [next(steps)], loop(480), n_episodes=1).to_dataframe()
    table = pd.DataFrame({"error": frame["x0"], "valve": levels, "reward": frame["reward"]})
    table["episode"], table["truncated"] = table.index // length, (table.index + 1) % length == 0
    return Episodes.from_dataframe(
        table, observation="error", action="valve", action_space=loop().action_space
    )


@pytest.mark.parametrize(
    "controller, lacks",
    [
        (PID(), True),
        (PID([3, 0.5, 1]), True),  # which saturates
        (PID([1, 0.1, 0], decimals=1), True),
        (PID(noise=0.02), False),
        (PID([0.1, 0, 0], noise=0.25), False),
        (PID([1, 0.1, 0], noise=0.1, decimals=1), False),
    ],
)
def test_only_noise_counts_as_excitation_under_feedback(controller, lacks):
    log = as_log(logs_of(controller))
    assert lacks_excitation(log) == lacks and not is_open_loop(log) and rejoined(log) is log


@pytest.mark.parametrize("seed", range(3))
def test_step_tests_are_excitation_and_their_episodes_are_one_run(seed):
    log = rejoined(as_log(step_tests(seed, 40)))
    assert log.batch.lengths == [480] and is_open_loop(log) and not lacks_excitation(log)


@pytest.mark.parametrize("memory", ["pid", "auto"])
def test_a_pid_without_noise_is_returned_as_it_is(memory):
    with pytest.warns(ConvergenceWarning, match="step each action"):
        auto = AutoPolicy(memory=memory, random_state=0).fit(logs_of(PID()))
    assert_allclose(auto.coef_, [TIMID], rtol=1e-4)
    assert [x.code for x in auto.report_.findings] == ["unsupported_by_logs"]
    assert auto.report_.n_episodes == 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_pid_with_noise_is_improved_and_the_interval_holds(seed):
    auto = AutoPolicy(memory="pid", random_state=0).fit(logs_of(PID(noise=0.1), seed))
    new, old = (evaluate(x, loop(), n_episodes=300).mean for x in (auto, PID()))
    low, high = auto.report_.interval
    assert new > 0.6 * old and old < low < new < high


@pytest.mark.slow
def test_a_long_run_gives_the_same_stable_controller_however_it_is_cut():
    whole, cut = (AutoPolicy(memory="pid", random_state=0).fit(step_tests(0, n)) for n in (480, 40))
    assert_allclose(cut.coef_, whole.coef_, rtol=0.2, atol=0.01)
    late = rollout(cut, loop(1000), n_episodes=1, deterministic=True).to_dataframe()["x0"][-100:]
    assert late.abs().max() < 0.05


def test_logs_without_probabilities_give_an_estimate_with_an_interval():
    better = PID([0.8, 0.08, 0])
    low, high = evaluate_off_policy(better, logs_of(PID(noise=0.1))).confidence_interval
    truth = evaluate(better, loop(), n_episodes=200).mean
    assert evaluate(PID(), loop()).mean < low < truth < high
    with pytest.warns(UserWarning, match="some noise in the actions"):
        assert evaluate_off_policy(better, logs_of(PID())).confidence_interval[0] == -np.inf


@short_fits
def test_score_takes_such_logs():
    auto = AutoPolicy(memory="pid").fit(logs_of(PID()))
    assert auto.score(logs_of(PID(noise=0.1))) == pytest.approx(auto.best_return_, rel=0.25)


def test_a_learned_model_runs_for_as_long_as_it_is_asked_to():
    model = LearnedSimulator().fit(logs_of(PID(noise=0.1)))
    lengths = [
        rollout(PID(), model, n_episodes=1, max_episode_steps=n).lengths for n in (None, 300)
    ]
    assert lengths == [40, 300]


@pytest.mark.parametrize("n_steps, valve", [(2, None), (200, 0.3)])
def test_a_log_that_is_very_short_or_holds_its_action_gets_a_finding(n_steps, valve):
    controller = PID(noise=0.1) if valve is None else lambda obs: [valve]
    with pytest.warns(ConvergenceWarning, match="kept the start"):
        dyna = Dyna().fit(rollout(controller, loop(n_steps), n_episodes=1))
    assert [x.code for x in dyna.report_.findings] == ["unsupported_by_logs"]


@pytest.mark.slow
@short_fits  # it may say that some state is hidden
@pytest.mark.parametrize("as_a_candidate", [False, True])
def test_a_law_is_tuned_on_logs_from_a_start_far_below_theirs(as_a_candidate):
    law = FunctionPolicy(lambda theta, obs: theta * obs, [0.0], bounds=(0, 4), vectorized=True)
    params = {"candidates": [Dyna(CMAES(policy=law))]} if as_a_candidate else {"policy": law}
    auto = AutoPolicy(random_state=0, **params).fit(logs_of(PID(noise=0.1)))
    assert evaluate(auto, loop()).mean > evaluate(PID(), loop()).mean


def test_a_sure_gain_beats_a_larger_one_that_the_halves_disagree_on():
    signs = np.c_[[0, 1, -1, 1, -1]]
    returns, costs = [0, 10, 5] + signs * [0, 4, 1], [0, 0, 1] + signs * [0, 0, 0.5]
    assert [surest_step(returns, costs, limit) for limit in (None, 3, 2)] == [2, 2, 1]
    assert surest_step([0, 10, 5] + signs * [0, 5, 3], costs, None) == 0


def test_a_price_on_moving_the_valve_is_learned_exactly_and_has_its_slope():
    rng = np.random.default_rng(0)
    frame = rollout(lambda obs: rng.uniform(-1, 1, 1), loop(), n_episodes=5).to_dataframe()
    moves = frame["action"] - frame.groupby("episode")["action"].shift(fill_value=0)
    logs = Episodes.from_dataframe(frame.assign(reward=-(moves**2)), action_space=Box(-1, 1, (1,)))
    model = LearnedSimulator(memory="auto", random_state=0).fit(logs)
    scenarios = model._scenarios(4, 2, rng, Budget())
    scenarios.begin()
    for t, valve in enumerate([0.2, 0.7]):
        scenarios.step(t, np.full((4, 1), valve))
    assert_allclose(scenarios.rewards()[0][:, 0], [-0.04, -0.25], atol=1e-4)
    scenarios.differentiate()
    slopes = [scenarios.pull_back(t, np.zeros((4, 1)))[0, 0] for t in (1, 0)]
    assert_allclose(slopes, [-1.0, 1.0 - 0.4], atol=1e-4)
