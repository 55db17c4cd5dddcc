"""The methods that judge by whole returns, on the plants that a control engineer brings first."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box

from sklpg import ENAC, NPG, PEGASUS, PGPE, REINFORCE, SPSA, KieferWolfowitz, Simulator
from sklpg._maths.directions import orthogonal_normals, orthogonal_signs
from sklpg._running import own_policy
from sklpg.simulators import LQR

pytestmark = short_fits
SEED = 0


def tracker(low=-1.0, high=1.0, dtype=np.float64, horizon=20):
    """A lag whose set point lasts an episode. The best action is about 0.9 of the set point."""

    def step(x, u, noise):
        level = 0.5 * x[:, 0] + 0.55 * u[:, 0]
        return np.column_stack([level, x[:, 1]]), -((level - x[:, 1]) ** 2), False

    return Simulator(
        Box(-np.inf, np.inf, (2,), np.float64),
        Box(low, high, (1,), dtype),
        initial=lambda noise: 1 + 0.2 * np.tanh(noise),
        step=step,
        max_episode_steps=horizon,
    )


def test_directions_are_orthogonal_and_keep_their_distribution():
    rng = np.random.default_rng(SEED)
    signs = orthogonal_signs(5, rng)
    assert np.array_equal(signs.T @ signs, 8 * np.eye(5))
    sets = np.array([orthogonal_normals(3, rng) for _ in range(3000)])
    products = sets[0] @ sets[0].T
    assert np.allclose(products, np.diag(np.diag(products)))
    assert np.allclose([(sets**k).mean(axis=0) for k in (1, 2)], [[[0]], [[1]]], atol=0.12)


def test_decorrelating_changes_the_coordinates_and_not_the_actions():
    rng = np.random.default_rng(SEED)
    policy = own_policy(PGPE(total_steps=3000, random_state=SEED).fit(tracker())).copy()
    obs = 5 + rng.normal(size=(500, 1)) + 0.3 * rng.normal(size=(500, 2))
    before = policy.actor().outputs(obs)
    for _ in range(40):
        phi = policy.phi(obs, adapt=True)
    assert np.allclose(phi.T @ phi / len(phi), np.eye(3), atol=0.06)
    assert np.allclose(policy.actor().outputs(obs), before)
    assert np.allclose(phi @ policy.theta, before[:, 0])


def test_the_search_starts_at_the_operating_point():
    first = []
    PGPE(step_size=1e-9, total_steps=20_000, random_state=SEED).fit(
        tracker(0.0, 16.0), callback=lambda x: first.append(x.predict([1, 1])) or True
    )
    assert abs(first[0][0] - 0.9) < 0.6  # the middle of the range is 8


@pytest.mark.parametrize("cls", [REINFORCE, ENAC, PGPE, SPSA, KieferWolfowitz, PEGASUS])
def test_a_set_point_whose_best_action_is_near_a_bound(cls):
    plant = tracker(0.0, 10.0, horizon=10)
    assert cls(total_steps=15_000, random_state=SEED).fit(plant).score(plant) > -0.1


def test_reinforce_comes_within_a_tenth_of_riccati():
    A = np.eye(4) + 0.1 * np.array([[0, 1, 0, 0], [-1, 0, 1, 0], [0, 0, 0, 1], [1, 0, -1, 0]])
    plant = LQR(A, [[0], [0.1], [0], [0]], max_action=20, max_episode_steps=50)
    fitted = REINFORCE(total_steps=100_000, random_state=SEED).fit(plant)
    optimum = plant.expected_return(plant.optimal_gain())
    assert plant.expected_return(fitted.coef_, fitted.intercept_) > 1.1 * optimum


def test_episodes_that_share_a_seed_explore_apart_on_one_instance():
    fitted = REINFORCE(total_steps=4000, random_state=SEED).fit(tracker().as_env())
    assert fitted.history_["kl"].min() > 0  # twins would cancel exactly


def test_published_reinforce_steps_by_a_constant_rate():
    """For the reward ``a`` the gradient in the mean is 1, wherever the mean is."""
    bandit = Simulator(
        Box(0, 1, (1,), np.float64),
        Box(-100, 100, (1,), np.float64),
        initial=lambda noise: 0 * noise,
        step=lambda x, u, noise: (x, u[:, 0] / 100, True),
    )
    means, settings = [0.0], {"n_episodes": 4000, "initial_std": 0.1, "random_state": SEED}
    REINFORCE(published=True, step_size=0.02, **settings).fit(
        bandit, callback=lambda x: means.append(x.intercept_[0] / 100) or len(means) > 3
    )
    assert np.allclose(np.diff(means), 0.02, rtol=0.15)


def test_pegasus_finds_gradients_in_any_precision():
    plants = [tracker(-2, 2, dtype, horizon=10) for dtype in (np.float32, np.float64)]
    search = PEGASUS(optimizer="BFGS", n_episodes=4, total_steps=8000, random_state=SEED)
    single, double = (search.fit(plant).score(plant) for plant in plants)
    assert single == pytest.approx(double, abs=0.01) and double > -0.1  # doing nothing has -10


def test_a_search_does_not_learn_to_fail_at_once():
    def step(x, u, noise):
        x = 1.4 * x + u
        failed = np.abs(x[:, 0]) > 3
        return x, -np.abs(x[:, 0]) - 200 * failed, failed

    space = Box(-2, 2, (1,), np.float64)
    plant = Simulator(space, space, initial=np.tanh, step=step, max_episode_steps=30)
    assert SPSA(total_steps=12_000, random_state=SEED).fit(plant).score(plant) > -5


@pytest.mark.parametrize("cls", [NPG, PGPE])
def test_the_kept_policy_suits_the_task_as_it_ends(cls):
    goal, space = [0.5], Box(-1, 1, (1,), np.float64)

    def step(x, u, noise):  # the later goal is harder: no policy scores as well as before
        return noise, -((u[:, 0] - goal[0]) ** 2) - 0.01 * x[:, 0] ** 2 - (goal[0] < 0), False

    def make_it_harder(fitting):
        goal[0] = 0.5 if fitting.n_steps_ < 6000 else -0.5

    plant = Simulator(space, space, initial=np.tanh, step=step, n_step_noise=1, max_episode_steps=5)
    fitted = cls(total_steps=50_000, random_state=SEED).fit(plant, callback=make_it_harder)
    assert fitted.predict([0.0]) == pytest.approx(-0.5, abs=0.1)


def test_episodes_too_long_for_the_budget_give_a_finding_that_names_it():
    fitted = SPSA(total_steps=30_000, random_state=SEED).fit(tracker(horizon=2000))
    assert any("total_steps" in x.message for x in fitted.report_.findings)
