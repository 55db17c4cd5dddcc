"""What a fit claims is so, and it does no harm."""

import pickle
import warnings
from time import perf_counter

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from joblib import Parallel, delayed
from problems import Counted, Toy
from scipy.special import ndtr
from sklearn.exceptions import ConvergenceWarning

from sklpg import (
    CMAES,
    NPG,
    AutoPolicy,
    Dyna,
    LearnedSimulator,
    Simulator,
    evaluate,
    rollout,
)
from sklpg._experience import interface
from sklpg.simulators import LQR
from sklpg.testing import estimator_checks

PLANT = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=30)
NUMBER, PUSH = Box(-np.inf, np.inf, (1,), float), Box(-1, 1, (1,), float)


def lottery(chance, prize=5.0):
    """Whatever the policy, an episode pays 100 prizes with this chance, and otherwise nothing."""
    return Simulator(
        NUMBER,
        PUSH,
        initial=lambda noise: np.column_stack([noise[:, 0], ndtr(noise[:, 1]) < chance]),
        step=lambda x, u, noise: (np.column_stack([noise, x[:, 1]]), prize * x[:, 1], False),
        observe=lambda x: x[:, :1],
        n_initial_noise=2,
        n_step_noise=1,
        max_episode_steps=100,
    )


def speeding(speed, throttle, noise):
    """Speed pays, and above 0.6 risks a crash. No policy has a mean return of 40."""
    speed = 0.7 * speed + 0.3 * throttle + 0.01 * noise[:, :1]
    crashes = ndtr(noise[:, 1]) < (speed[:, 0] - 0.6) / 100
    return speed, speed[:, 0] - 500 * crashes, crashes


CLIFF = Simulator(
    NUMBER,
    Box(0, 1, (1,), float),
    initial=lambda noise: 0.2 + 0.3 * ndtr(noise),
    step=speeding,
    n_step_noise=2,
    max_episode_steps=50,
)


def drifting(x, u, noise):
    x = 0.9 * x + 0.05 * noise + 0.3 * u * (np.arange(x.shape[1]) == 0)
    return x, -(x[:, 0] ** 2) - 0.05 * u[:, 0] ** 2, False


WIDE = Simulator(  # 200 sensors, of which one matters
    Box(-np.inf, np.inf, (200,), float),
    PUSH,
    initial=lambda noise: 4 * ndtr(noise) - 2,
    step=drifting,
    n_step_noise=200,
    max_episode_steps=50,
)


def codes(estimator):
    return [finding.code for finding in estimator.report_.findings]


def quick_dyna(**params):
    """Its simulator keeps to the regression, since the networks take seconds to train."""
    dyna = Dyna(NPG(total_steps=3000), simulator=LearnedSimulator(), total_steps=300)
    return dyna.set_params(**{"random_state": 0} | params)


def quick_auto(**params):
    candidates = [Dyna(NPG(total_steps=3000), simulator=LearnedSimulator()), CMAES()]
    return AutoPolicy(candidates=candidates, total_steps=300, random_state=0).set_params(**params)


@pytest.mark.slow
@short_fits
def test_a_lottery_does_not_pass_for_a_target():
    fits = [NPG(target_return=475, total_steps=30_000, random_state=x) for x in range(20)]
    assert sum(x.fit(lottery(0.9)).report_.target == "met" for x in fits) <= 1


@pytest.mark.parametrize("seed", range(6))
@short_fits
def test_a_policy_that_crashes_now_and_then_never_meets_the_target(seed):
    assert (
        CMAES(target_return=40, total_steps=20_000, random_state=seed).fit(CLIFF).report_.target
        != "met"
    )


@pytest.mark.parametrize("cls", [NPG, CMAES, pytest.param(AutoPolicy, marks=pytest.mark.slow)])
@short_fits
@pytest.mark.parametrize("n_steps, seed", [(60_000, 0), (20_000, 1), (20_000, 3)])
def test_a_safe_start_is_not_given_up_for_such_a_policy(cls, n_steps, seed):
    start = [[0.0]], [0.58]
    fitted = cls(initial_policy=start, total_steps=n_steps, random_state=seed).fit(CLIFF)
    assert evaluate(fitted, CLIFF, n_episodes=4000).mean > 26  # the start scores 28.5


@pytest.mark.parametrize("cls", [NPG, CMAES, AutoPolicy])
@short_fits
def test_the_result_is_no_worse_than_doing_nothing(cls):
    fitted = cls(total_steps=5000, random_state=0).fit(WIDE)
    assert fitted.score(WIDE) >= evaluate(lambda obs: [0.0], WIDE).mean - 1e-9


@pytest.mark.parametrize("space", [Box(2, 5, (2,)), Box(-1, 9, (1,)), Discrete(3, start=-1)])
@pytest.mark.parametrize("make", [NPG, quick_dyna])
@short_fits
@pytest.mark.slow
def test_doing_nothing_is_the_action_nearest_to_zero(space, make):
    nearest = np.clip(0, space.low, space.high) if isinstance(space, Box) else 0
    toy = Toy(None, space, lambda obs, action: -(np.sum(np.abs(action - nearest)) ** 0.1))
    fitted = make(total_steps=300, random_state=0).fit(toy)
    assert np.allclose(fitted.predict([0.3, -0.2]), nearest, atol=1e-6)


@pytest.mark.parametrize("make", [NPG, quick_auto])
@pytest.mark.slow
@short_fits
def test_a_rare_prize_is_within_the_interval(make):
    """Of the many policies, all alike, some win it in their few episodes and most never do."""

    class Unseeded(gym.Wrapper):
        def reset(self, **kwargs):
            return super().reset(seed=int(rng.integers(2**30)))

    rng, task = np.random.default_rng(0), Unseeded(lottery(0.17, 45).as_env())
    fits = [make(total_steps=2500, max_episode_steps=20, random_state=x) for x in range(8)]
    reports = [x.fit(task).report_ for x in fits]
    assert sum(x.interval[0] <= 153 <= x.interval[1] < np.inf for x in reports) >= 7
    # AutoPolicy also counts the episodes that picked its result, which a prize of 900 flatters.
    assert np.mean([x.mean_return for x in reports]) < (260 if make is NPG else 450)


@short_fits
def test_an_imitation_is_judged_on_its_own_episodes():
    def bang(obs):
        return [np.sign(np.cos(4 * obs[0]))]

    task = Toy(Box(-2, 2, (1,)), None, lambda obs, action: -abs(action[0] - bang(obs)[0]), 20)
    dyna = quick_dyna(initial_policy=bang, total_steps=1200).fit(task)
    assert dyna.best_return_ == pytest.approx(dyna.score(task), rel=0.2) and dyna.best_return_ < -10
    assert "worse_than_controller" in codes(dyna)


@pytest.mark.parametrize("make", [NPG, quick_dyna])
@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.slow
def test_there_is_no_claim_on_a_moving_scale(make, is_vector):
    env = gym.wrappers.NormalizeReward(PLANT.as_env())
    env = gym.vector.SyncVectorEnv([lambda: env]) if is_vector else env
    with pytest.warns(ConvergenceWarning, match="NormalizeReward"):
        fitted = make(target_return=-1e6, total_steps=3000).fit(env)
    assert fitted.report_.target == "undecided" and fitted.report_.interval == (-np.inf, np.inf)
    assert codes(fitted)[0] == "moving_rewards" and fitted.n_steps_ > 2900


@pytest.mark.slow
def test_a_checkpoint_holds_the_best_policy_so_far():
    saved, candidates = [], [NPG(step_size=0.1), CMAES(step_size=1e-9), NPG(step_size=1e-9)]
    auto = AutoPolicy(candidates=candidates, total_steps=100_000, random_state=0)
    auto.fit("CartPole-v1", callback=lambda auto: saved.append(pickle.dumps(auto)))
    returns = auto.history_["mean_return"]
    first = np.flatnonzero(returns > 250)[0]
    assert min(returns[first:]) < 200  # so a poor policy was tried after a good one
    for checkpoint in map(pickle.loads, saved[first:]):
        score = checkpoint.score("CartPole-v1")
        assert score > 200 and checkpoint.best_return_ == pytest.approx(score, rel=0.35)


@short_fits
def test_a_callback_of_a_named_estimator_gets_no_claim_about_the_last_iterate():
    seen = []
    NPG(total_steps=20_000).fit(PLANT, callback=lambda npg: seen.append(npg.report_))
    assert all(np.isnan(x.mean_return) and not x.n_episodes for x in seen)


@pytest.mark.parametrize(
    "make", [quick_dyna, quick_auto, lambda **x: AutoPolicy(candidates=[NPG(), CMAES()], **x)]
)
@pytest.mark.parametrize("fails_at", [7, 77, 333, 580])
@short_fits
@pytest.mark.slow
def test_an_exception_loses_no_step_and_a_warm_start_goes_on(make, fails_at):
    fitted, env, calls = make(total_steps=600, warm_start=True), Counted(PLANT.as_env()), []
    env.fails_at = fails_at
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(env)
    assert fitted.episodes_.lengths.sum() == fails_at and fitted.predict([0, 0]).shape == (1,)
    assert b"sklpg._" not in (saved := pickle.dumps(fitted))
    env.fails_at, fitted = None, pickle.loads(saved).set_params(total_steps=200)
    assert fitted.fit(env, callback=calls.append).episodes_.lengths.sum() == env.n > fails_at + 150
    assert calls


@short_fits
def test_a_warm_start_on_a_plant_that_has_changed_does_no_harm():
    rewired = LQR([[1, 0.2], [0, 1]], [[-0.02], [-0.2]], max_action=10, max_episode_steps=30)
    dyna = quick_dyna(total_steps=1200, warm_start=True).fit(PLANT).set_params(total_steps=600)
    assert dyna.fit(rewired).score(rewired) >= evaluate(lambda obs: [0.0], rewired).mean - 1e-9


def test_a_fit_has_several_turns_where_only_the_plant_knows_its_time_limit():
    task = Toy(None, None, lambda obs, action: -((action[0] - obs[0]) ** 2), 60, terminates=False)
    assert quick_dyna(total_steps=500).fit(task).n_iter_ >= 3


@pytest.mark.parametrize("on_logs", [False, True])
@short_fits
def test_a_model_stops_when_the_time_is_up(monkeypatch, on_logs):
    """The clock jumps past the deadline during the first decomposition of the model's fit."""
    eigh, calls, rng = np.linalg.eigh, [], np.random.default_rng(0)
    monkeypatch.setattr(np.linalg, "eigh", lambda x: calls.append(0) or eigh(x))
    monkeypatch.setattr(interface, "perf_counter", lambda: perf_counter() + 1e6 * len(calls))
    logs = rollout(lambda obs: rng.normal(size=1), PLANT)
    fitted = AutoPolicy(max_time=1000).fit(logs) if on_logs else Dyna(max_time=1000).fit(WIDE)
    assert len(calls) == 1 and codes(fitted) == ["untried"]
    assert "max_time" in fitted.report_.findings[0].message


@short_fits
@pytest.mark.slow
def test_fits_in_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    Parallel(4, backend="threading")(delayed(quick_auto().fit)(PLANT) for _ in range(4))
    assert warnings.filters == before


@pytest.mark.parametrize("make", [lambda: NPG(total_steps=20_000), quick_dyna, quick_auto])
@pytest.mark.slow
def test_a_task_that_always_terminates_is_no_failure(make):
    task = Toy(None, None, lambda obs, action: 1 - (action[0] - obs[0]) ** 2, length=20)
    fitted = make().set_params(random_state=0).fit(task)
    assert not codes(fitted) and fitted.score(task) > 17


def test_nested_parameters_are_as_for_an_estimator():
    dyna = Dyna([NPG(), NPG(features="rbf", gamma=0.9)])
    params = dyna.get_params()
    assert params["estimator__step_size"] == "auto" and "estimator__gamma" in Dyna().get_params()
    assert [x.gamma for x in dyna.set_params(**params).estimator] == ["auto", 0.9]
    assert [x.gamma for x in dyna.set_params(estimator__gamma=0.5).estimator] == [0.5, 0.5]
    assert Dyna().set_params(estimator__gamma=0.5).estimator.gamma == 0.5
    for cls in AutoPolicy, LearnedSimulator:
        assert cls(memory="pid").get_params()["memory__sums"]
        memory = cls(memory="pid").set_params(memory__sums=False).memory
        assert memory.differences and not memory.sums
        with pytest.raises(ValueError, match="Set memory to one of"):
            cls().set_params(memory__sums=True)


CHECKS = dict(
    check
    for estimator in (
        Dyna(NPG(total_steps=500)),
        AutoPolicy(candidates=[Dyna(NPG(total_steps=500)), CMAES()]),
    )
    for check in estimator_checks(estimator)
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dyna counts the steps of every sub-environment")
@pytest.mark.parametrize("name", CHECKS)
def test_the_meta_estimators_keep_the_contract(name):
    CHECKS[name]()
