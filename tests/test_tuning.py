"""Tuning a PID, or another law, by ask and tell and from logs."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning
from test_pairs import tank

from sklpg import PID, AutoPolicy, Controller, Dyna, Episodes, FunctionPolicy, Memory, rollout
from sklpg._logs.episodes import as_log
from sklpg._models.armax import Noise, posteriors
from sklpg._models.excitation import is_open_loop, lacks_excitation, telling_rows
from sklpg._models.simulator import predicted
from sklpg.export import to_c
from sklpg.simulators import LQR, LearnedSimulator


def pid(kp=1.0, ti=20.0, **others):
    return PID(measurement="y", set_point="r", kp=kp, ti=ti, dt=1, limits=(0, 100), **others)


def trace(law, n_steps=60, seed=0, delay=0, first=0.0, wanted=20.0, signal=0.0, period=1):
    """An oven that rests at ``first``, under a PID that is running already unless that is 0."""
    rng, plc, rows = np.random.default_rng(seed), Controller(law), []
    heater, y, pipe = first, first, [2 * first] * delay
    if first:
        plc.take_over({"y": first, "r": first}, 2 * first)
    for t, r in enumerate(np.resize(wanted, n_steps)):
        row = {"time": pd.Timestamp(2026, 1, 1) + pd.Timedelta(seconds=period * t), "r": r}
        row["y"] = y + rng.normal(0, 0.02)
        pipe.append(u := np.clip(plc({"y": row["y"], "r": r})[0] + signal * rng.normal(), 0, 100))
        rows.append(row | {"u": u})
        heater += (0.5 * pipe.pop(0) - heater) / 3
        y += (heater - y) / 10
    return pd.DataFrame(rows)


def episodes(table, **others):
    return Episodes.from_dataframe(
        table,
        observation=["y", "r"],
        action="u",
        step="time",
        reward=lambda x: -(x["r"] - x["y"]).abs(),
        action_space=Box(0, 100, (1,), float),
        **{"cost": lambda x: (x["y"] - x["r"] - 1).clip(lower=0)} | others,
    )


def run(law, *args, **kwargs):
    return episodes(trace(law, *args, **kwargs))


def tuner_after(*laws, **params):
    tuner = AutoPolicy(policy=laws[0], random_state=0, **params)
    for seed, law in enumerate(laws):
        tuner.tell(run(law, seed=seed), law)
    return tuner


def campaign(law, n_experiments, cost_limit=None, **plant):
    tuner, trials = AutoPolicy(policy=law, cost_limit=cost_limit, random_state=0), []
    for seed in range(n_experiments):
        trials.append(trial := tuner.ask() if seed else law)
        tuner.tell(run(getattr(trial, "law_", law), seed=seed, **plant), trial)
    return tuner, trials[1:]


def test_the_block_of_the_design():
    law, plant = PID(measurement=0, set_point=1, kp=0.5, ti=30.0, dt=1.0, bias=50.0), tank()
    tuner = AutoPolicy(policy=law, total_steps=8 * 60, random_state=0)
    tuner.tell(rollout(law, plant, n_episodes=1, random_state=99), law)
    for seed in range(7):
        trial = tuner.ask().law_
        tuner.tell(rollout(trial, plant, n_episodes=1, random_state=seed), trial)
    assert tuner.law_.kp > 1 and tuner.law_.td == 0 and tuner.tracked_ == [(1, 0)]
    assert f".kp = {tuner.law_.kp}" in to_c(tuner, name="level")


def best_return(**plant):
    laws = (pid(kp, ti) for kp in (1.5, 2, 3, 4, 6, 9) for ti in (8, 12, 17))
    return max(run(x, **plant).returns[0] for x in laws)


@pytest.mark.parametrize("plant", [{}, {"delay": 6}, {"first": 30.0, "wanted": 25.0}])
def test_five_experiments_close_the_gap_and_each_is_foretold(plant):
    tuner, trials = campaign(pid(0.6, 30.0), 5, **plant)
    first, *others = tuner.episodes_.returns
    assert run(tuner.law_, **plant).returns[0] - first > 0.9 * (best_return(**plant) - first)
    assert min(others) > first
    for trial, real in zip(trials, others):
        low, high = trial.report_.interval
        assert low < real < high and low > 4 * real
        assert trial.report_.mean_return == pytest.approx(real, rel=0.15)


def test_the_region_begins_below_a_factor_of_two_and_widens():
    _, trials = campaign(pid(0.05, 30.0), 4)
    factors = np.diff(np.log([0.05, *(x.law_.kp for x in trials)]))
    assert 0.5 < factors[0] < np.log(2) < factors[1] < factors[2]


def test_a_sluggish_start_under_a_limit_gains_steadily_and_keeps_to_it():
    tuner, _ = campaign(pid(0.2, 40.0), 8, cost_limit=0)
    returns, costs = tuner.episodes_.returns, tuner.episodes_.to_dataframe()["cost"]
    assert np.all(np.diff(returns[:4]) > 0) and returns.max() > 0.15 * returns[0]
    assert costs.max() < 0.05 * 20  # the share of the step that a trial may add to the overshoot
    assert not run(tuner.law_).to_dataframe()["cost"].any()


@pytest.mark.parametrize("typed", [{"kp": 50.0}, {"ti": 6.0}, {"kp": -5.0}, {"td": 2.0}])
def test_mistyped_gains_are_refused_with_those_that_fit(typed):
    tuner, good = tuner_after(pid()), pid(5.0, 60.0)
    with pytest.raises(ValueError, match=r"every 1 seconds, fit kp=5, ti=60, td=0\."):
        tuner.tell(run(good, seed=1), pid(**{"kp": 5.0, "ti": 60.0} | typed))
    assert len(tuner.episodes_) == 1
    assert_array_equal(tuner.tell(run(good, seed=1), good).theta_, [5, 60])


def test_so_are_those_of_a_function_and_of_a_matrix():
    memory, trial = Memory(sums=[("r", "y")]), run(pid(4.0, 50.0))
    law = FunctionPolicy(lambda k, x: k[0] * (x[1] - x[0]) + k[1] * x[2], [1, 0.05])
    with pytest.raises(ValueError, match=re.escape("fit theta=[4, 0.08]")):
        AutoPolicy(policy=law, memory=memory).tell(trial, [4, 0.8])
    with pytest.raises(ValueError, match=r"fit the gains \[\[-4, .*, 0.08\]\]"):
        AutoPolicy(memory=memory).tell(trial, [[-4, 4, 0.8]])


@pytest.mark.parametrize(
    "table",
    [
        trace(pid(4.3, 21.0)),
        trace(pid(4.0)).round({"y": 0, "u": 0}),
        trace(pid(4.0), first=30.0, wanted=25.0),
        trace(pid(4.0), signal=5.0),
        trace(pid(4.0), first=30.0, wanted=29.5).round({"u": 0}),
    ],
    ids=["rounded gains", "a rounded trace", "a running sum", "a test signal", "few levels"],
)
def test_what_is_no_mistake_is_accepted(table):
    assert_array_equal(AutoPolicy(policy=pid()).tell(episodes(table), [4, 20]).theta_, [4, 20])


def test_a_running_cascade_is_accepted_although_its_replay_from_0_would_meet_a_limit():
    outer = PID(measurement="y", set_point="r", kp=1.0, ti=20.0, dt=1, limits=(0, 50))
    law, rng = PID(measurement="f", set_point=outer, kp=1.0, ti=3.0, dt=1), np.random.default_rng(0)
    table = pd.DataFrame({"y": 30 - np.linspace(0, 4, 40), "r": 25, "f": 20 + rng.normal(size=40)})
    (plc := Controller(law)).take_over({"y": 30, "r": 30, "f": 20}, 40)
    table["u"] = [plc(row)[0] for row in table.to_dict("records")]
    logs = Episodes.from_dataframe(table, observation=["y", "r", "f"], action="u", reward="f")
    assert len(AutoPolicy(policy=law).tell(logs, law).episodes_) == 1


def test_a_step_of_five_levels_of_a_coarse_sensor_is_enough():
    tuner, law = AutoPolicy(policy=pid(0.5, 40.0), random_state=0), pid(0.5, 40.0)
    for seed in range(6):
        table = trace(law, 120, seed, first=30.0, wanted=35.0).round({"y": 0})
        law = tuner.tell(episodes(table), law).ask().law_
    assert tuner.law_.kp > 1 and tuner.best_return_ > 0.5 * tuner.episodes_.returns[0]


def test_new_limits_keep_the_best_gains():
    tuner = tuner_after(pid(), pid(3.0))
    assert (
        tuner.set_params(policy__limits=(0, 99)).ask().law_.limits == tuner.law_.limits == (0, 99)
    )
    assert tuner.law_.kp == 3


def test_a_log_with_another_period_than_the_pid_is_refused():
    table = trace(pid(), 600, wanted=STEPS, signal=0.5)
    with pytest.warns(match="every 5 seconds.* dt=1"), pytest.raises(ValueError, match="dt=1"):
        AutoPolicy(policy=pid()).fit(episodes(table[::5]))


def test_steps_by_hand_on_a_quiet_plant_give_gains_that_follow_a_set_point():
    u = 40 + np.repeat([0, 4, -4, 0, 4, 0], 100)
    y = 20 + lfilter([0, 0, 0.5 / 30], np.poly([2 / 3, 0.9]), u - 40)
    y += np.random.default_rng(0).normal(0, 0.02, 600)
    logs = Episodes.from_dataframe(
        pd.DataFrame({"y": y, "r": 20.0, "u": u}),
        observation=["y", "r"],
        action="u",
        reward=lambda x: -(x["r"] - x["y"]).abs() - 0.1 * x["u"].diff().abs().fillna(0),
        action_space=Box(0, 100, (1,), float),
    )
    best = AutoPolicy(policy=pid(), random_state=0).fit(logs).law_
    new, old = (run(x, first=20.0, wanted=22.0, delay=1).returns[0] for x in (best, pid()))
    assert new > 0.6 * old
    tracking = Episodes.from_dataframe(
        logs.to_dataframe().assign(r=y), action_space=Box(0, 100, (1,))
    )
    with pytest.warns(ConvergenceWarning, match="always equals its measurement"):
        assert AutoPolicy(policy=pid()).fit(tracking).law_.kp == 1


def test_a_correction_moves_the_episode_to_the_gains_that_ran():
    tuner, trial = tuner_after(pid()), run(pid(4.3), seed=1)
    tuner.tell(trial).tell(trial, pid(4.0)).tell(trial, pid(4.3))
    assert tuner.law_.kp == 4.3 and len(tuner.episodes_) == 2 and tuner.report_.n_episodes == 1


@pytest.mark.parametrize(
    "lengths, kp", [([60, 59], 4), ([60, 54], 4), ([60, 53], 1), ([400, 60, 60], 4)]
)
def test_runs_of_different_lengths_are_compared_unless_one_was_stopped(lengths, kp):
    tuner = AutoPolicy(policy=pid(), random_state=0)
    for seed, (n_steps, law) in enumerate(zip(lengths, [pid(), pid(4.0), pid(2.0)])):
        tuner.tell(run(law, n_steps, seed), law)
    assert tuner.law_.kp == kp and list(tuner.episodes_.lengths) == lengths
    assert tuner.best_return_ == pytest.approx(run(tuner.law_, 57).returns[0], rel=0.1)


def test_another_period_is_refused_by_name():
    tuner = tuner_after(pid())
    with pytest.raises(ValueError, match="every 1 seconds, and others every 10"):
        tuner.tell(run(pid(2.0), period=10), pid(2.0))
    as_text = trace(pid(2.0)).astype({"time": str})
    assert len(tuner.tell(episodes(as_text), pid(2.0)).episodes_) == 2


def test_a_refused_or_stopped_trial_is_followed_by_a_nearer_one():
    for told in None, 20:
        tuner = tuner_after(pid())
        trial = tuner.ask()
        tuner = pickle.loads(pickle.dumps(tuner.tell(told and run(trial.law_, told), trial)))
        assert 1 < tuner.ask().law_.kp < 0.8 * trial.law_.kp and tuner.law_.kp == 1


def test_new_bounds_apply_to_trials_and_to_the_result_and_can_be_lifted():
    tuner = tuner_after(pid(), pid(2.0), pid(5.0))
    assert tuner.ask().law_.kp > 3
    assert tuner.set_params(policy__bounds={"kp": (0, 3)}).ask().law_.kp <= 3
    assert tuner.law_.kp == 2
    assert tuner.set_params(policy__bounds={"kp": (4, 4)}).ask().law_.kp == tuner.law_.kp == 4
    tuner.set_params(policy__bounds=None).ask()
    assert tuner.law_.kp == 5 and len(tuner.episodes_) == 3


def test_a_new_cost_limit_applies_too():
    tuner = tuner_after(pid(), pid(3.0), pid(5.0, 7.0))
    assert tuner.law_.kp == 5
    trial = tuner.set_params(cost_limit=0).ask()
    assert tuner.law_.kp == 3 and not run(trial.law_).to_dataframe()["cost"].any()


def test_a_pi_that_ran_can_become_a_pid():
    tuner = AutoPolicy(policy=pid(td=0.5), random_state=0).tell(run(pid()), pid())
    assert tuner.law_.td == 0 < tuner.ask().law_.td


def test_no_trial_of_a_matrix_of_gains_costs_much_more_than_the_start():
    A, B = [[1, 0.1, 0], [0, 1, 0.1], [0.05, -0.1, 0.98]], [[0.02, 0.1], [0.1, -0.05], [0.03, 0.1]]
    plant, costs = LQR(A, B, max_action=10, max_episode_steps=60), []
    tuner, gains = AutoPolicy(random_state=0), (0.35 * plant.optimal_gain(), np.zeros(2))
    for seed in range(5):
        ran = rollout(lambda x, g=gains: g[0] @ x + g[1], plant, n_episodes=3, random_state=seed)
        trial = tuner.tell(ran, gains).ask()
        costs.append(plant.expected_return(*gains))
        gains = trial.coef_, trial.intercept_
    assert min(costs) > 1.5 * costs[0] and max(costs) > 1.1 * plant.expected_return(
        plant.optimal_gain()
    )


def test_a_fit_on_an_environment_tunes_it():
    law = PID(measurement=0, set_point=1, kp=0.5, ti=30.0, dt=1.0, bias=50.0)
    tuner = AutoPolicy(policy=law, total_steps=1200, random_state=0).fit(tank())
    assert tuner.score(tank()) > 0.2 * rollout(law, tank()).returns.mean()


STEPS = np.repeat([20.0, 25, 15, 22, 18, 24], 100)


@pytest.mark.parametrize("signal, most", [(2.0, 0.45), (0.0, 0.8)])
def test_a_log_gives_a_better_pid_and_an_interval_that_holds(signal, most):
    plant = {"n_steps": 600, "wanted": STEPS, "first": 20.0, "delay": 2}
    tuner = AutoPolicy(policy=pid(0.5), random_state=0).fit(run(pid(0.5), signal=signal, **plant))
    new, old = (run(x, seed=1, **plant).returns[0] for x in (tuner.law_, pid(0.5)))
    assert new > most * old and tuner.report_.interval[0] < new < tuner.report_.interval[1] <= 0
    assert tuner.best_return_ == pytest.approx(new, rel=0.1)
    assert signal or tuner.law_.kp < 1


@short_fits
@pytest.mark.parametrize("wanted", [20.0, STEPS])
def test_a_rounded_log_without_a_test_signal_gives_the_same_pid(wanted):
    table = trace(pid(4.0), 600, wanted=wanted).assign(y=lambda x: (x["y"] * 4).round() / 4)
    tuner = AutoPolicy(policy=pid(4.0)).fit(episodes(table))
    assert_array_equal(tuner.theta_, [4, 20])
    assert [x.code for x in tuner.report_.findings] == ["unsupported_by_logs"]
    assert tuner.best_return_ == pytest.approx(episodes(table).returns.mean())


def test_a_test_signal_shows_through_rounding():
    table = trace(pid(4.0), 600, signal=2.0).assign(y=lambda x: (x["y"] * 4).round() / 4)
    assert not lacks_excitation(as_log(episodes(table)))


def test_the_rows_that_count_are_those_with_the_test_signal_wherever_they_are():
    rng, t = np.random.default_rng(0), np.arange(50_000)
    y = lfilter([1], [1, -0.9], rng.normal(size=len(t)))
    u = -y + rng.normal(size=len(t)) * (abs(t - 20_000) < 4000)
    log = as_log(Episodes(observation=y[:, None], action=u[:, None], reward=0 * y, episode=0 * t))
    assert np.all(abs(telling_rows(log.batch, u[:, None], 5000) - 20_000) <= 4000)
    assert not lacks_excitation(log)


def step_test(noise=0.0, resolution=1e-9, delay=15):
    """A slow heater, by hand. The noise is on the measured input, which the heater feels too."""
    rng = np.random.default_rng(0)
    u = np.repeat([0.0, 60, 60, 20], 400) + noise * rng.normal(size=1600)
    u = lfilter([0.5], [1, -0.5], u)
    y = 20 + lfilter([0] * delay + [0.6 / 1200], np.poly([0.95, 1 - 1 / 60]), u)
    y = np.round((y + 0.05 * rng.normal(size=1600) + 0.1 * (u - u.round(-1))) / resolution)
    table = pd.DataFrame({"y": y * resolution, "u": u + 5})
    return Episodes.from_dataframe(
        table,
        observation="y",
        action="u",
        reward=lambda x: -((x["y"] - 45) ** 2),
        action_space=Box(0, 105, (1,), float),
    )


def steady_error(policy):
    plc, pipe, heater, y, errors = Controller(policy), [0.0] * 14, 0.0, 0.0, []
    for _ in range(1200):
        pipe.append(plc([20 + y])[0] - 5)
        heater += 0.05 * (0.6 * pipe.pop(0) - heater)
        y += (heater - y) / 60
        errors.append(abs(20 + y - 45))
    return max(errors[-300:])


def test_a_measured_input_is_not_taken_for_feedback():
    logs = step_test(noise=0.5, resolution=0.5)
    assert is_open_loop(as_log(logs))
    memory = Memory(sums=[(45.0, 0)], differences=True)
    assert steady_error(AutoPolicy(memory=memory, random_state=0).fit(logs)) < 1


@pytest.mark.slow
def test_dyna_holds_a_heater_with_a_dead_time_from_one_step_test():
    assert steady_error(Dyna(random_state=0).fit(step_test())) < 1


@pytest.mark.parametrize("reward", [lambda x: 0 * x["y"], lambda x: -x["y"]])
def test_a_model_of_a_long_log_runs_free_as_well_as_an_arx_model(reward):
    """Two tanks in a row, which drain by the square root of their levels."""

    def logged(seed):
        rng, upper, lower, rows = np.random.default_rng(seed), 1.0, 1.0, []
        for u in 1 + 0.12 * lfilter([1], [1, -0.95], rng.normal(size=1000)):
            rows.append((lower + 0.002 * rng.normal(), u := max(u, 0)))
            upper, lower = (
                upper + 0.06 * (u - upper**0.5),
                min(lower + 0.06 * (upper**0.5 - lower**0.5), 2),
            )
        return pd.DataFrame(rows, columns=["y", "u"])

    def lagged(y, u, t):
        return np.r_[y[t - 4 : t], u[t - 4 : t], 1]

    first, second = tables = logged(0), logged(1)
    (y, u), guess = first.to_numpy().T, second["y"].to_numpy().copy()
    weights = np.linalg.lstsq([lagged(y, u, t) for t in range(4, 1000)], y[4:], rcond=None)[0]
    for t in range(4, 1000):
        guess[t] = lagged(guess, second["u"].to_numpy(), t) @ weights
    logs = [Episodes.from_dataframe(x, observation="y", action="u", reward=reward) for x in tables]
    own = predicted(LearnedSimulator(memory="auto", random_state=0).fit(logs[0]), logs[1]).batch.obs
    assert np.std(own[:, 0] - second["y"][: len(own)]) < 1.1 * np.std(guess - second["y"])


def test_whitening_undoes_the_covariance_of_the_noise():
    t, noise = np.r_[0:7, 0:5], Noise(2, 0.75, 0.1)
    white, logarithm = noise.whitened(np.eye(12), t)
    covariance = np.zeros((12, 12))
    for rows in slice(0, 7), slice(7, 12):
        own = t[rows]
        average = np.tril(toeplitz(np.pad([1, -1.5, 0.75**2], (0, len(own) - 3))))
        drift = (0.1 * 0.25**2) ** 2 * np.minimum.outer(own, own)
        covariance[rows, rows] = average @ average.T + np.diag(100.0 * (own < 2)) + 1e4 + drift
    assert_allclose(white @ covariance @ white.T, np.eye(12), atol=1e-8)
    assert logarithm == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_a_noisy_sensor_and_a_jump_of_the_load_do_not_hide_the_lag_and_the_dead_time():
    rng, t = np.random.default_rng(0), np.arange(1600)
    u = rng.normal(size=160).repeat(10)
    y = lfilter([0, 0, 0, 0, 0.1], [1, -0.9], u + 2.0 * (t > 800)) + 0.1 * rng.normal(size=1600)
    x = np.column_stack([y, *(np.roll(u, i) * (t >= i) for i in range(8))])[:-1]
    forms = [np.array([0, i]) for i in range(1, 9)]
    best = posteriors(x, np.diff(y), t[:-1], forms, np.zeros(9), 0.0, 4)[0]
    assert list(best.columns) == [0, 4] and best.noise.order
    assert_allclose(best.mean, [-0.1, 0.1], atol=0.02)


def test_a_reward_may_be_a_function_of_each_episode_in_order():
    table = pd.DataFrame(
        {"episode": [1, 0, 1, 0], "Step": [1, 1, 0, 0], " Y": [7, 3, 5, 2], "u": 0.5}
    )
    read = {"observation": "y", "action": "u", "action_space": Box(0, 1, (1,))}
    logs = Episodes.from_dataframe(table, reward=lambda x: x["y"].diff().fillna(0), **read)
    assert list(logs.returns) == [1, 2]
    with pytest.raises(ValueError, match="fillna"):
        Episodes.from_dataframe(table, reward=lambda x: x["y"].diff(), **read)
