"""CMA-ES, with the cma package as its oracle."""

import cma
import numpy as np
import pytest
from everyone import guessing, short_fits
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from sklpg import CMAES
from sklpg._maths.evolution import Evolution

N, SIZE = 10, 10
AXES = ortho_group.rvs(N, random_state=0) * np.geomspace(1, 1e3, N)


def ellipsoid(x):
    return ((x @ AXES) ** 2).sum(axis=-1)


def peer(seed, **options):
    return cma.CMAEvolutionStrategy(np.ones(N), 0.5, {"seed": seed, "verbose": -9, **options})


def test_the_same_samples_give_the_same_distribution():
    theirs = peer(1, CMA_mirrors=0, updatecovwait=0)
    # The package has moved on from the tutorial's constants for the step size.
    mu, rule = theirs.sp.weights.mueff, theirs.adapt_sigma
    rule.initialize(theirs)
    rule.cs = (mu + 2) / (N + mu + 5)
    rule.damps = 1 + rule.cs + 2 * max(0, np.sqrt((mu - 1) / (N + 1)) - 1)
    ours, mean, radius = Evolution(np.eye(N)), np.ones(N), 0.5
    for _ in range(5):
        x = np.array(theirs.ask())
        theirs.tell(list(x), list(ellipsoid(x)))
        step, growth = ours.adapt((x[np.argsort(ellipsoid(x))] - mean) / radius)
        mean, radius = mean + radius * step, radius * growth
        assert_allclose(mean, theirs.mean)
        assert_allclose(radius, theirs.sigma, rtol=1e-3)
        assert_allclose(ours.covariance, theirs.sm.C, atol=1e-3)


def test_a_rotated_ellipsoid_takes_as_many_evaluations_as_with_cma():
    def ours(seed):
        rng, search = np.random.default_rng(seed), Evolution(np.eye(N))
        mean, radius = np.ones(N), 0.5
        while ellipsoid(mean) > 1e-8:
            steps = search.power(0.5, rng.standard_normal((SIZE, N)))
            step, growth = search.adapt(steps[np.argsort(ellipsoid(mean + radius * steps))])
            mean, radius = mean + radius * step, radius * growth
        return SIZE * search.generation

    theirs = [peer(seed, ftarget=1e-8).optimize(ellipsoid).countevals for seed in (1, 2, 3)]
    assert np.mean([ours(seed) for seed in (1, 2, 3)]) < 1.2 * np.mean(theirs)


def test_it_restarts_with_twice_the_population():
    task = guessing(Box(-1, 1, (1,), float), lambda x, a: -((a[:, 0] - 0.3) ** 2), length=32)
    cmaes = CMAES(total_steps=40_000, random_state=0).fit(task)
    history = cmaes.history_
    first = np.argmax(history["radius"][1:] == 0.5) + 1
    assert history["radius"][first - 1] < 0.05
    assert np.diff(history["steps"])[first:].min() >= 2 * np.diff(history["steps"]).min()
    assert cmaes.predict([0, 0]) == pytest.approx(0.3, abs=1e-3)


def test_a_diagonal_learns_the_scales_of_the_axes():
    scales, rng = np.geomspace(1, 1e3, N), np.random.default_rng(0)
    search, mean, radius = Evolution(np.ones(N)), np.ones(N), 0.5
    for _ in range(250):
        steps = search.power(0.5, rng.standard_normal((SIZE, N)))
        costs = np.linalg.norm(scales * (mean + radius * steps), axis=1)
        step, growth = search.adapt(steps[np.argsort(costs)])
        mean, radius = mean + radius * step, radius * growth
    assert np.abs(mean).max() < 1e-4 and np.ptp(np.log10(search.covariance**0.5 * scales)) < 1


@short_fits
def test_many_weights_get_a_diagonal():
    task = guessing(Box(-1, 1, (80,), float), lambda x, a: -((a - 0.5) ** 2).mean(axis=1))
    cmaes = CMAES(total_steps=5000, random_state=0).fit(task)
    assert cmaes._training.state.evolution.covariance.shape == (240,)
