"""SVG's gradient is that of its own rollouts, and climbing it finds the best gains."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from test_narx import late_tank, logs_of, model_of
from test_pairs import tank_model

from sklpg import SVG, Memory, Simulator, evaluate
from sklpg._experience import Environments, Extras, resolve
from sklpg._guides.model import Model
from sklpg._pathwise import ByDifferences, ClosedLoop
from sklpg._policies.memory import as_memory
from sklpg.features import RBFFeatures
from sklpg.simulators import LQR

EVERYTHING = Memory(sums=True, differences=True, n_observations=2, n_actions=3, smoothing=0.4)


def assert_it_is_the_slope(simulator, **params):
    """Of a random policy's mean return, along random directions."""
    rng = np.random.default_rng(0)
    svg = SVG(total_steps=60_000, n_episodes=4, step_size=1e-12, published=True, **params)
    policy = svg.set_params(random_state=0).fit(simulator, callback=lambda _: True)._training.policy
    theta = 0.4 * rng.standard_normal(policy.theta.shape)
    with Environments(resolve(simulator), extras=Extras(as_memory(svg.memory))) as envs:
        (task,) = envs.tasks
        if task.scenarios:
            scenarios = task.scenarios(8, envs.horizon, rng, envs.budget)
        else:
            scenarios = ByDifferences(Model(task, envs.actions, envs.budget), 8, rng)

        def run(theta):
            policy.theta = theta
            return ClosedLoop(policy, scenarios)

        gradient = (here := run(theta)).gradient().ravel()
        for direction in 1e-7 * rng.standard_normal((3, len(theta))):
            rise = run(theta + direction).returns.mean() - run(theta - direction).returns.mean()
            assert gradient @ direction == pytest.approx(rise / 2, rel=0.01)
    return here


@short_fits
@pytest.mark.parametrize("memory", [None, EVERYTHING])
@pytest.mark.parametrize("is_learned", [False, True])
def test_the_gradient_passes_through_the_model_the_memory_and_the_bounds(is_learned, memory):
    task = model_of(logs_of(late_tank())) if is_learned else late_tank()
    run = assert_it_is_the_slope(task, memory=memory)
    assert not memory or 0 < run.is_free.mean() < 1


@short_fits
def test_and_through_the_errors_of_pairs():
    memory = Memory(sums=[(1, 0), (50.0, 0)], differences=[(1, 0), (50.0, 1)], smoothing=0.4)
    assert_it_is_the_slope(tank_model(), memory=memory)


@short_fits
def test_and_through_features():
    assert_it_is_the_slope(late_tank(), features=RBFFeatures(5), memory="pid")


@short_fits
def test_and_through_a_dimmed_switch():
    assert_it_is_the_slope(model_of(logs_of(late_tank(on_off=True))), memory=EVERYTHING)


@short_fits
def test_an_episode_that_has_ended_adds_nothing():
    run = assert_it_is_the_slope(late_tank(limit=0.6))
    assert 0 < run.alive[-1].mean() < 1


@short_fits
def test_the_published_step_is_the_gradient_of_the_return():
    # x' = x + u from x = 1, with u = k x + b, and the reward -x'**2 for two steps. At k = b = 0,
    # the return's slope by k is -2 - 2 * 2.
    def step(x, u, noise):
        return x + u, -((x + u)[:, 0] ** 2), False

    spaces = [Box(-1, 1, (1,), float)] * 2
    plant = Simulator(*spaces, initial=lambda z: 1 + 0 * z, step=step, max_episode_steps=2)
    svg, seen = SVG(step_size=0.01, published=True, fit_intercept=False, total_steps=9000), []
    svg.fit(plant, callback=lambda x: seen.append(x.coef_ * x._training.policy.std**2) or True)
    assert_allclose(seen, [[[-0.06]]], rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_it_finds_the_riccati_gain(seed):
    plant = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=30)
    svg = SVG(total_steps=400_000, random_state=seed).fit(plant)
    best = plant.expected_return(plant.optimal_gain())
    assert plant.expected_return(svg.coef_, svg.intercept_) / best < 1.01


@pytest.mark.slow
@short_fits
def test_earlier_actions_make_up_for_a_dead_time():
    plant = late_tank()
    model, memories = model_of(logs_of(plant)), ("pid", Memory(sums=True, n_actions=6))
    fits = [SVG(memory=x, total_steps=200_000, random_state=0).fit(model) for x in memories]
    pid, predictor = (evaluate(x, plant, n_episodes=200).mean for x in fits)
    assert pid < predictor


def test_what_it_cannot_differentiate_is_refused():
    with pytest.raises(ValueError, match="no cost_limit"):
        SVG(cost_limit=1).fit(late_tank())
    with pytest.raises(ValueError, match="needs continuous actions"):
        SVG().fit(late_tank(on_off=True))
