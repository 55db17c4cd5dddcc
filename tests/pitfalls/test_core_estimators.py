"""The named estimators on tasks and features as users pass them."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from everyone import short_fits
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sklpg
from sklpg import NPG, PGPE, KieferWolfowitz, Simulator, evaluate, make_envs
from sklpg._base import TrustRegionLearner
from sklpg._predictor import policy_of
from sklpg._training.validation import Validator
from sklpg.features import RBFFeatures
from sklpg.plotting import LearningCurveDisplay
from sklpg.simulators import CartPole
from sklpg.wrappers import Perturb

NINE = "REINFORCE", "ENAC", "NPG", "TRPO", "PPO", "PGPE", "SPSA", "KieferWolfowitz", "PEGASUS"


class Tanks(gym.Env):
    """Two tanks that work best far from the middle of their pumps' range. It truncates itself."""

    observation_space, action_space = Box(-50, 50, (2,), float), Box(0, 10, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.age = self.np_random.uniform(0, 4, 2), 0
        return self.levels, {}

    def step(self, action):
        self.levels, self.age = 0.8 * self.levels + 0.2 * action, self.age + 1
        return self.levels, -np.sum((self.levels - 2) ** 2), False, self.age >= 10, {}


@short_fits
@pytest.mark.parametrize("name", NINE)
def test_declaring_the_time_limit_changes_nothing(name):
    fits = [
        getattr(sklpg, name)(total_steps=1500, max_episode_steps=x, random_state=0).fit(Tanks())
        for x in (None, 10)
    ]
    assert_array_equal(fits[0].history_["steps"], fits[1].history_["steps"])
    assert_allclose(fits[0].coef_, fits[1].coef_)


@short_fits
def test_rbfs_are_searched_decorrelated():
    """Without that, the first step adds a constant to the action, and all policies then tie."""
    search = KieferWolfowitz(features="rbf", total_steps=100_000)
    fits = [search.set_params(random_state=x).fit(CartPole()).best_return_ for x in range(3)]
    assert np.median(fits) > 100 and len(search.features_.centers_) == 32


@short_fits
@pytest.mark.parametrize(
    "task, options, is_decorrelated",
    [
        ("Pendulum-v1", {}, True),
        ("CartPole-v1", {}, True),
        ("Pendulum-v1", {"published": True}, False),
        ("MountainCarContinuous-v0", {}, False),
    ],
)
def test_many_rbfs_stay_smooth_where_rewards_are_rare(task, options, is_decorrelated):
    pipe = make_pipeline(
        RBFFeatures(random_state=0), PGPE(total_steps=20_000, random_state=0, **options)
    )
    assert bool(policy_of(pipe.fit(task)[-1]).correlation) == is_decorrelated


@short_fits
def test_a_policy_with_more_rbfs_goes_on_with_them():
    first = PGPE(features=RBFFeatures(100), total_steps=5000, random_state=0).fit("Pendulum-v1")
    centres = first.features_.centers_
    second = PGPE(features="rbf", initial_policy=first, total_steps=5000).fit("Pendulum-v1")
    first.set_params(features="rbf", warm_start=True).fit("Pendulum-v1")
    for fitted in first, second:
        assert_array_equal(fitted.features_.centers_, centres)


@short_fits
@pytest.mark.parametrize("name", NINE)
def test_a_stock_grid_search_of_a_pipeline_survives_a_pickle(name):
    pipe = make_pipeline(RBFFeatures(4, random_state=0), getattr(sklpg, name)(total_steps=400))
    grid = {f"{name.lower()}__step_size": [0.05, 0.5]}
    tasks = make_envs(sklpg.simulators.LQR([[0.9]], [[1.0]], max_action=1, max_episode_steps=5), 2)
    best = GridSearchCV(pipe, grid, cv=2, error_score="raise").fit(tasks).best_estimator_
    obs = np.linspace(-2, 2, 9)[:, None]
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict(obs), best.predict(obs))


def normalised():
    return gym.wrappers.NormalizeReward(Tanks())


@short_fits
def test_moving_rewards_are_seen_in_another_process():
    envs = gym.vector.AsyncVectorEnv([normalised] * 2)
    report = NPG(total_steps=1500, target_return=-1e3, random_state=0).fit(envs).report_
    envs.close()
    assert report.target != "met" and "moving_rewards" in [x.code for x in report.findings]


@short_fits
def test_failing_early_is_reported_although_every_episode_has_failed():
    def step(x, u, noise):
        x = 1.3 * x + 0.3 * u
        return x, -1 - 0.1 * x[:, 0] ** 2, np.abs(x[:, 0]) > 4

    spaces = Box(-9, 9, (1,), float), Box(-0.5, 0.5, (1,), float)
    plant = Simulator(*spaces, initial=lambda z: 1.5 + 0.01 * z, step=step, max_episode_steps=100)
    fitted = NPG(total_steps=5000, random_state=0).fit(plant)
    assert evaluate(fitted, plant).lengths.max() < 10
    assert [x.code for x in fitted.report_.findings] == ["ending_early_pays"]


def test_a_task_of_one_step_does_not_count_as_failing_early():
    def step(x, u, noise):
        return x, -1 - (u[:, 0] - 0.3) ** 2, True

    space = Box(-1, 1, (1,), float)
    task = Simulator(space, space, initial=np.tanh, step=step, max_episode_steps=100)
    assert not NPG(total_steps=5000, random_state=0).fit(task).report_.findings


def test_a_learning_curve_ranks_a_fit_that_met_its_target_first():
    quick = {"steps": [1, 2], "mean_return": [20, 80], "validation_return": [np.nan, 500]}
    slow = {"steps": [1, 9], "mean_return": [20, 300], "validation_return": [np.nan, np.nan]}
    display = LearningCurveDisplay.from_histories([quick, slow])
    assert_array_equal(display.returns[:, -1], [500, 300])
    heights = display.band_.get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (20, 500)


def third_step(env, seed=None):
    env.reset(seed=seed)
    return [env.step(np.ones(2))[0] for _ in range(3)][-1]


def test_the_spec_of_perturb_survives_json():
    plant = gym.make(EnvSpec("Tanks-v0", entry_point=f"{__name__}:Tanks"))
    env = Perturb(plant, gain=(0.8, 1.3), delay=(0, 1), offset=np.array([1.0, 2.0]), about=2)
    twin = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert_array_equal(third_step(twin, 1), third_step(env, 1))


def test_perturb_needs_a_reset_and_follows_np_random():
    envs = [Perturb(Tanks(), gain=(0.8, 1.3), noise=0.1) for _ in range(2)]
    with pytest.raises(gym.error.ResetNeeded):
        envs[0].step(np.ones(2))
    for env in envs:
        env.np_random = np.random.default_rng(3)
    assert_array_equal(*map(third_step, envs))


@short_fits
@pytest.mark.parametrize("features, use_ranks", [("linear", True), (RBFFeatures(4), False)])
def test_kiefer_wolfowitz_ranks_returns_unless_it_has_a_basis(features, use_ranks):
    default, same, other = (
        KieferWolfowitz(features=features, use_ranks=x, total_steps=2000, random_state=0)
        .fit(Tanks())
        .history_["mean_return"]
        for x in ("auto", use_ranks, not use_ranks)
    )
    assert np.array_equal(default, same) and not np.array_equal(default, other)


@short_fits
@pytest.mark.parametrize("task", ["Tanks-v0", ["Tanks-v0"] * 2])
def test_a_cached_pipeline_trains_on_the_plant_that_is_registered_now(task, tmp_path, monkeypatch):
    steps = RBFFeatures(4, random_state=0), NPG(total_steps=500, random_state=0)
    pipe = make_pipeline(*steps, memory=str(tmp_path))

    def paying(reward):
        return lambda: gym.wrappers.TransformReward(Tanks(), lambda _: reward)

    for reward in 1, 2:
        monkeypatch.setitem(gym.registry, "Tanks-v0", EnvSpec("Tanks-v0", paying(reward)))
        assert pipe.fit(task)[-1].best_return_ == 10 * reward


def one_state(step, low=-1.0, high=1.0, start=0.0):
    spaces = Box(-200, 200, (1,), float), Box(low, high, (1,), float)
    options = {"initial": lambda z: start + 0.2 * z, "n_step_noise": 1, "max_episode_steps": 20}
    return Simulator(*spaces, step=step, **options)


@short_fits
def test_the_cost_of_exploring_does_not_count_against_the_limit():
    """At the limit the action is 0.134, where the first noise alone costs 14 times too much."""
    plant = one_state(lambda x, u, noise: (x, u[:, 0] - u[:, 0] ** 2 / 0.6, False, u[:, 0] ** 2))
    fits = [NPG(cost_limit=0.36, total_steps=50_000, random_state=x).fit(plant) for x in range(3)]
    results = [evaluate(x, plant) for x in fits]
    assert np.median([x.mean for x in results]) > 0.85 * 20 * (0.018**0.5 - 0.03)
    assert max(x.costs.mean() for x in results) < 1.1 * 0.36


@short_fits
def test_a_policy_just_over_a_limit_of_zero_is_moved_back_and_not_given_up():
    """Each degree pays up to 80. The policy that is given goes on to 81."""

    def step(x, u, noise):
        return 20 + u + 0.1 * noise, x[:, 0] - 20, False, np.maximum(x[:, 0] - 80, 0)

    class Overheating(NPG):
        class _learner(NPG._learner):
            def update(self, policy, pi, batch):
                policy.weights = np.array([[0.0, 61 / 50 - 1]])

    oven = one_state(step, 0, 100, 20)
    fitted = Overheating(cost_limit=0, total_steps=20_000, random_state=0).fit(oven)
    assert 55 < fitted.predict([80])[0] < 60 and not evaluate(fitted, oven).costs.any()


@short_fits
@pytest.mark.parametrize("cls", [NPG, sklpg.TRPO, sklpg.PPO])
def test_a_large_budget_keeps_a_tenth_of_the_first_fall_in_the_noise(cls, monkeypatch):
    def first_fall():
        plant = one_state(lambda x, u, noise: (x + u, -(x[:, 0] ** 2 + u[:, 0] ** 2), False))
        fitted = cls(random_state=0).fit(plant, callback=lambda _: True)
        return fitted._training.policy.log_std[0] - np.log(0.5)

    kept = first_fall()
    monkeypatch.setattr(TrustRegionLearner, "share_of_fading", lambda self: 1.0)
    assert kept == pytest.approx(first_fall() / 10) and kept < 0


def test_hard_screening_episodes_do_not_keep_a_target_from_being_confirmed(monkeypatch):
    """Those episodes average just over the target and vary widely, and all others pay 5."""
    hard, screen = set(), Validator.screen
    monkeypatch.setattr(Validator, "screen", lambda x, c: hard.update(x.seeds) or screen(x, c))

    class Lottery(Tanks):
        def reset(self, *, seed=None, options=None):
            self.prize = 0.01 + 3 * (-1) ** (seed % 2) if seed in hard else 5.0
            return super().reset(seed=seed)

        def step(self, action):
            return self.levels, self.prize, True, False, {}

    start = np.zeros((2, 2))
    npg = NPG(initial_policy=start, target_return=0, total_steps=20_000, random_state=0)
    assert npg.fit(Lottery()).n_iter_ == 0 and npg.report_.target == "met"


@short_fits
def test_a_few_easy_seeds_are_not_taken_for_a_gain_from_sampling():
    """The return depends on the start, and ENAC's latest episodes share a few starts."""
    plant = sklpg.simulators.LQR([[0.95]], [[0.1]], max_action=1, max_episode_steps=5)
    fits = [sklpg.ENAC(total_steps=8000, random_state=x).fit(plant) for x in range(12)]
    assert "sampling_pays" not in [x.code for fit in fits for x in fit.report_.findings]


@short_fits
def test_cmaes_comes_near_the_best_gains_of_unstable_regulators():
    def cost_ratio(seed):
        rng = np.random.default_rng(seed)
        A, B = np.eye(3) + rng.normal(0, 0.2, (3, 3)), rng.normal(0, 0.4, (3, 2))
        A *= 1.02 / np.abs(np.linalg.eigvals(A)).max()
        plant = sklpg.simulators.LQR(A, B, max_action=5, max_episode_steps=50)
        fitted = sklpg.CMAES(total_steps=20_000, random_state=seed).fit(plant)
        best = plant.expected_return(plant.optimal_gain())
        return plant.expected_return(fitted.coef_, fitted.intercept_) / best

    assert np.median([cost_ratio(x) for x in range(5)]) < 1.5  # with a wide search, it is 2


@short_fits
def test_cmaes_stabilises_a_plant_whose_states_all_diverge_together():
    A, B = [[1, 0.2, 0], [0, 1, 0.2], [0.02, 0, 0.9]], [[0.1, 0], [0.2, 0.3], [0, 0.5]]
    plant = sklpg.simulators.LQR(A, B, max_action=5, max_episode_steps=50)
    fits = [sklpg.CMAES(total_steps=20_000, random_state=x).fit(plant) for x in range(8)]
    best = plant.expected_return(plant.optimal_gain())
    # Doing nothing costs over 1,000 times the best. On decorrelated features, half the seeds fail.
    assert sum(x.score(plant) > 10 * best for x in fits) >= 6


@pytest.mark.slow
@short_fits
@pytest.mark.parametrize("task, target", [("CartPole", 475), ("Pendulum", -200)])
@pytest.mark.parametrize("name", ["KieferWolfowitz", "PEGASUS"])
def test_the_costliest_searches_solve_both_tasks_with_rbfs(name, task, target):
    plant = getattr(sklpg.simulators, task)()
    fits = [getattr(sklpg, name)(features="rbf", random_state=x).fit(plant) for x in range(5)]
    assert np.median([evaluate(x, plant, n_episodes=200).mean for x in fits]) > target


@pytest.mark.slow
@short_fits
def test_npg_balances_the_double_pendulum():
    npg = NPG(total_steps=400_000, random_state=0)
    npg.fit("InvertedDoublePendulum-v5", callback=lambda x: x.history_["mean_return"][-1] > 1000)
    assert npg.history_["mean_return"].max() > 1000  # with noise that fades at once, it is 190
