"""The kinds of plant on which the defaults have to adapt."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from plants import FourTanks, Motor, Runaway, ServoTerms
from scipy.special import ndtr

from sklpg import ARS, CMAES, NPG, PGPE, PPO, SPSA, TRPO, ActorCritic, KieferWolfowitz, Simulator

SEARCHES = [ARS, PGPE, SPSA, KieferWolfowitz]


def one_context(best):
    """``x`` is drawn once for each episode."""
    return Simulator(
        Box(-1, 1, (1,), float),
        Box(-1, 1, (1,), float),
        initial=lambda noise: 2 * ndtr(noise) - 1,
        step=lambda x, a, noise: (x, -((a - best(x))[:, 0] ** 2), False),
        max_episode_steps=20,
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("best", [lambda x: 0.7 + 0 * x, lambda x: x / 2], ids=["bound", "context"])
@pytest.mark.parametrize("cls", SEARCHES)
@pytest.mark.filterwarnings("ignore:.*still rising")
def test_an_optimum_near_a_bound_or_for_each_context(cls, best, seed):
    fitted, x = cls(total_steps=100_000, random_state=seed), np.array([[-0.8], [0], [0.8]])
    assert fitted.fit(one_context(best)).predict(x) == pytest.approx(best(x), abs=0.05)


@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_a_small_budget(cls):
    plant = FourTanks()
    fits = [cls(total_steps=20_000, random_state=seed).fit(plant) for seed in range(3)]
    assert np.median([plant.mean_return(x.predict) for x in fits]) > -12


@pytest.mark.parametrize("cls, name", [(NPG, "initial_std"), (ARS, "radius")])
def test_a_start_is_explored_on_its_own_scale_unless_a_size_is_given(cls, name):
    def first_noise(**params):
        estimator = cls(initial_policy=ServoTerms.rough, random_state=0, **params)
        history = estimator.fit(ServoTerms(), callback=lambda _: True).history_
        return history["radius"][0] if cls is ARS else np.exp(history["entropy"][0]) / 4.133

    assert first_noise() < 0.25  # the actions of this controller span a fifth of their range
    assert first_noise(**{name: 0.5}) == pytest.approx(0.5, rel=0.25)


@pytest.mark.slow
@short_fits
@pytest.mark.parametrize("cls", [NPG, TRPO, PPO])
def test_noise_lasts_while_nothing_pays(cls):
    """PPO finds the goal too, but on about one seed in ten it does not learn the way there."""
    task = "MountainCarContinuous-v0"
    fits = [cls(features="rbf", target_return=92, random_state=x).fit(task) for x in range(3)]
    assert np.median([x.score(task) for x in fits]) > 90


@pytest.mark.parametrize("cls, plant", [(ActorCritic, Runaway()), (CMAES, Motor())])
def test_wide_bounds_and_set_points(cls, plant):
    assert plant.cost_ratio(cls(total_steps=300_000, random_state=0).fit(plant)) < 1.1
