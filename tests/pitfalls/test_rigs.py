"""Few experiments, of which none should pass a limit."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

from sklpg import (
    CMAES,
    NPG,
    AutoPolicy,
    FunctionPolicy,
    Memory,
    Simulator,
    evaluate,
    rollout,
)
from sklpg.simulators import LQR, LearnedSimulator

SUMS, TIMID = Memory(sums=True, anti_windup=False), [1.0, 0.05]


def oven(limit=1.0):
    """It should warm up by 20 degrees. Each degree of overshoot beyond the limit costs 1 a step."""

    def step(states, power, noise):
        error, heater = states[:, 1:].T
        heater = heater + (0.5 * power[:, 0] - heater) / 3
        error = error - (heater - (20 - error)) / 10
        following = np.column_stack([error + 0.02 * noise[:, 0], error, heater])
        return following, -np.abs(error), False, np.maximum(-limit - error, 0)

    return Simulator(
        Box(-np.inf, np.inf, (1,), float),
        Box(0, 100, (1,), float),
        initial=lambda noise: [20, 20, 0] + noise * [0.5, 0.5, 0],
        step=step,
        observe=lambda states: states[:, :1],
        n_step_noise=1,
        max_episode_steps=60,
    )


def pi_law(theta=TIMID, bounds=(0, [20, 1])):
    def law(theta, terms):
        return (theta * terms).sum(axis=1)

    return FunctionPolicy(law, theta, bounds=bounds, vectorized=True)


def overshoots(episodes):
    return episodes.to_dataframe().groupby("episode")["cost"].max().to_numpy()


@pytest.mark.slow
@short_fits
@pytest.mark.parametrize("as_a_law", [True, False])
def test_a_campaign_gains_much_and_keeps_to_the_limit(as_a_law):
    start = {"policy": pi_law()} if as_a_law else {"initial_policy": [TIMID]}
    shares, costs = [], []
    for seed in range(5):  # since the best gains are on the limit, and some results graze it
        tuner = AutoPolicy(memory=SUMS, cost_limit=0, total_steps=600, random_state=seed, **start)
        trials, result = overshoots(tuner.fit(oven()).episodes_), evaluate(tuner, oven())
        assert trials.max() < 1 and np.count_nonzero(trials) <= 2
        shares.append(result.mean / tuner.episodes_.returns[0])
        costs.append(result.costs.mean())
    assert max(shares) < 0.7 and np.median(costs) == 0 and max(costs) < 0.5


def tell_a_run(tuner, gains, seed, n_steps=60):
    total = 0.0

    def plc(obs):
        nonlocal total
        total += obs[0]
        return [np.clip(gains[0] * obs[0] + gains[1] * total, 0, 100)]

    run = rollout(plc, oven(), n_episodes=1, max_episode_steps=n_steps, random_state=seed)
    tuner.tell(run, gains)


def careful_tuner():
    return AutoPolicy(policy=pi_law(), memory=SUMS, cost_limit=0, total_steps=600, random_state=0)


def test_gains_whose_only_run_was_stopped_are_not_the_ones_to_install():
    tuner, tried = careful_tuner(), [TIMID, [0.96, 0.043], [1.26, 0.051]]
    for seed, gains in enumerate(tried):
        tell_a_run(tuner, gains, seed)
    tell_a_run(tuner, [3.0, 0.3], 3, n_steps=8)  # before it could overheat
    assert any(np.allclose(tuner.theta_, x) for x in tried) and tuner.n_steps_ == 188


def test_repeating_the_first_experiment_uses_up_no_trials():
    tuner = careful_tuner()
    for seed in range(5):
        tell_a_run(tuner, TIMID, seed)
    assert not np.allclose(tuner.ask().theta_, TIMID, rtol=0.01)


def test_a_model_expects_no_cost_at_all_within_the_limit():
    rng = np.random.default_rng(0)
    logs = rollout(lambda obs: [rng.uniform(0, 100)], oven(), n_episodes=4)
    model = LearnedSimulator(memory="auto", random_state=0).fit(logs)
    assert not evaluate(lambda obs: [30], model).costs.any()
    hot = [evaluate(lambda obs: [48], x).costs.mean() for x in (model, oven())]
    assert hot[0] == pytest.approx(hot[1], rel=0.25) and hot[1] > 0


def test_a_law_is_tuned_on_a_task_of_one_step():
    """The gain is the action, and the reward is a peak."""
    task = Simulator(
        Box(-1, 1, (1,), float),
        Box(-2, 2, (1,), float),
        initial=lambda noise: 0 * noise,
        step=lambda x, a, noise: (x, -((a[:, 0] - 0.7) ** 2), True),
    )
    law = FunctionPolicy(lambda theta, obs: theta, [0.0], bounds=(-1, 1), vectorized=True)
    tuner = AutoPolicy(policy=law, total_steps=12, random_state=0)
    for theta in 0.0, -0.5, 0.2:
        tuner.tell(rollout(lambda obs, x=theta: [x], task, n_episodes=1), [theta])
    for _ in range(8):
        tuner.tell(rollout(trial := tuner.ask(), task, n_episodes=1, deterministic=True), trial)
    assert_allclose(tuner.theta_, 0.7, atol=0.1)


def test_generous_bounds_leave_the_spread_to_the_start():
    plant = LQR([[1.0]], [[1e-3]], R=[[1e-6]], max_episode_steps=10)
    law = FunctionPolicy(
        lambda theta, obs: -theta * obs, [1000.0], bounds=(0, 1e6), vectorized=True
    )
    fitted = CMAES(policy=law, total_steps=10_000, random_state=0).fit(plant)
    assert_allclose(fitted.theta_, -plant.optimal_gain()[0], rtol=0.05)


@short_fits
def test_a_law_that_was_saved_with_the_spread_of_its_range_keeps_its_numbers():
    law = FunctionPolicy(np.dot, [1.0], bounds=(0, 100))
    state = CMAES(policy=law, total_steps=100, max_episode_steps=5).fit(LQR([[1.0]], [[1.0]]))
    state = state.__getstate__()
    saved = state["private"]["training"]["active"]
    saved["weights"] = np.array([[0.1]])
    del saved["scales_to_the_start"]
    (loaded := CMAES()).__setstate__(state)
    assert_allclose(loaded.theta_, [1 + 0.1 * 50])


@pytest.mark.slow
@pytest.mark.parametrize("cls", [NPG, CMAES])
def test_a_limit_of_zero_with_no_start_is_met_and_used(cls):
    fitted = cls(memory="pid", cost_limit=0, total_steps=100_000, random_state=0).fit(oven())
    result, idle = evaluate(fitted, oven()), evaluate(lambda obs: [0], oven())
    assert not result.costs.any() and result.mean > 0.2 * idle.mean
