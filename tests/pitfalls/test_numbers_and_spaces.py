"""Awkward spaces and numbers, with every estimator that they apply to."""

import tracemalloc
from copy import deepcopy

import numpy as np
import pytest
from everyone import (
    ALL,
    ON_CATEGORIES,
    ON_ENVIRONMENTS,
    ON_NUMBERS,
    guessing,
    guessing_for,
    quick,
    short_fits,
)
from gymnasium.spaces import Box, Dict, Discrete, Graph, Sequence, Text, Tuple
from numpy.testing import assert_allclose
from problems import Toy, make_policy, one_step_episodes, prepared

from sklpg import ENAC, NAC, NPG, PPO, REINFORCE, SARSA, TRPO, ActorCritic, KieferWolfowitz

pytestmark = short_fits

PROBES = np.array([[-0.8, 0.3], [0.8, -0.3]])


def learner(cls, target):
    """Default settings, but it stops when it has learned."""
    return cls(target_return=target, random_state=0)


@pytest.mark.parametrize("cls", ON_CATEGORIES)
def test_discrete_spaces_that_start_below_zero(cls):
    space = Discrete(3, start=-1)

    def observe(x):
        return np.rint(1.49 * x[:, 0]).astype(int)

    model = guessing(space, lambda x, a: 1.0 * (a == -observe(x)), observe, space)
    estimator = learner(cls, 2)
    if cls.__name__ == "BayesianSearch":  # whose updates are slow, and few in a small budget
        estimator.set_params(total_steps=6000)
    assert list(estimator.fit(model).predict([-1, 0, 1])) == [1, 0, -1]


@pytest.mark.slow
@pytest.mark.parametrize("cls", ON_NUMBERS)
@pytest.mark.parametrize(
    "low, high, centre, unit",
    [
        (-1, 1, 0, 1),
        (100, 200, 150, 50),
        (0, 0.001, 0.0005, 0.0005),
        (-np.inf, np.inf, 0, 300),
        (0, np.inf, 0.02, 0.01),
    ],
)
def test_any_range_of_actions_is_learned(cls, low, high, centre, unit):
    def reward(x, a):
        return -(((a[:, 0] - centre) / unit - x[:, 0] / 2) ** 2)

    fitted = learner(cls, -0.005).fit(guessing(Box(low, high, (1,), np.float64), reward))
    assert_allclose((fitted.predict(PROBES)[:, 0] - centre) / unit, [-0.4, 0.4], atol=0.15)


@pytest.mark.parametrize("cls", ON_NUMBERS)
@pytest.mark.parametrize("space", [Box(-1, 1, (5, 5)), Box(2, 3, ()), Box(-3, 3, (2,), int)])
def test_actions_of_any_shape_and_dtype(cls, space):
    model = guessing(space, lambda x, a: a.reshape(len(x), -1)[:, 0] * x[:, 0])
    if cls in ON_ENVIRONMENTS or space.dtype.kind == "f":
        assert space.contains(quick(cls).fit(model).predict(PROBES[0]))
    else:
        with pytest.raises(ValueError, match="continuous actions.*NPG"):
            quick(cls).fit(model)


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize("bound", [np.inf, 3.4e38])
def test_rbf_centres_come_from_observations(cls, bound):
    model = guessing_for(cls, observation_space=Box(-bound, bound, (2,)))
    rbf = quick(cls, features="rbf", features__n_components=8).fit(model).features_
    centres = rbf.mean_ + rbf.scale_ * rbf.centers_
    assert np.abs(centres).max() <= 1 and np.ptp(centres, axis=0).min() > 1


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.slow
def test_a_component_that_is_constant_and_then_varies(cls):
    spread = [0.0]
    model = guessing_for(cls, observe=lambda x: x * [1, spread[0]] + [0, 7])
    fitted = quick(cls, total_steps=12_000, warm_start=True).fit(model)
    assert np.isfinite(fitted.coef_).all() and not fitted.coef_[:, 1].any()
    outputs = []

    def look(fitting):
        outputs.append(fitting._training.policy.actor().outputs(PROBES * [1, spread[0]] + [0, 7]))
        return True

    for size in 0, 1e-6:  # one more update, without and with the change
        spread[0] = size
        deepcopy(fitted).fit(model, callback=look)
    assert_allclose(*outputs, atol=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("cls", ON_CATEGORIES)
def test_nested_spaces(cls):
    assert quick(cls).fit("Blackjack-v1", callback=lambda fitting: True).predict((14, 10, 0)) in (
        0,
        1,
    )
    seen = Dict(gear=Discrete(2), speed=Box(0, 9, (1,)))
    space = Discrete(2) if cls is SARSA else Tuple([Discrete(2), Box(0, 1, (1,))])
    env = Toy(seen, space, lambda obs, action: obs["speed"][0], length=2)
    assert space.contains(quick(cls, total_steps=1000).fit(env).predict({"speed": [1], "gear": 1}))


@pytest.mark.parametrize("cls", ALL)
def test_spaces_and_sizes_that_are_refused(cls):
    for space in Text(5), Sequence(Discrete(2)), Graph(Discrete(2), None):
        with pytest.raises(TypeError, match=f"observation space {type(space).__name__} is not"):
            cls().fit(Toy(space))
        with pytest.raises(TypeError, match=f"action space {type(space).__name__} is not"):
            cls().fit(Toy(None, space))
    with pytest.raises(ValueError, match="100,800, above the limit of 20,000"):
        cls().fit(Toy(Box(0, 255, (210, 160, 3), np.uint8)))
    with pytest.raises(ValueError, match="1,000,000, above the limit of 20,000"):
        quick(cls, features="rbf", features__n_components=10**6).fit(guessing_for(cls))


@pytest.mark.parametrize(
    "estimator, env, message",
    [
        (NPG(), Toy(Box(0, 1, (10_000,)), Box(0, 1, (200,))), "number of weights"),
        (NPG(batch_size=10**8, total_steps=1e9), Toy(Box(0, 1, (10,))), "a batch's features"),
        (NAC(), Toy(Box(0, 1, (2000,))), "unknowns in LSTD.*NPG"),
        (NPG(critic="lstd", batch_size=16), Toy(Box(0, 1, (3000,))), "unknowns in LSTD.*NPG"),
        (KieferWolfowitz(), Toy(Box(0, 1, (1000,)), Box(0, 1, (20,))), "population.*ARS"),
    ],
)
def test_a_size_past_a_limit_is_refused_early(estimator, env, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(env)
    assert env.n_steps <= 1024


@pytest.mark.slow
@pytest.mark.parametrize("cls", [NPG, TRPO, PPO, ActorCritic, REINFORCE, ENAC])
@pytest.mark.parametrize("space", [Discrete(50), Box(-1, 1, (50,))], ids=str)
def test_large_problems_build_no_fisher_matrix_and_no_scores(cls, space):
    # With 100,000 weights the first would take 80 GB, and the second 400 MB.
    env = Toy(Box(-1, 1, (2000,)), space, lambda obs, action: obs[0] * np.sum(action), length=50)
    size = {"n_episodes": 10} if cls in (REINFORCE, ENAC) else {"batch_size": 500}
    tracemalloc.start()
    fitted = cls(**size).fit(env, callback=lambda fitted: True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitted.coef_.any() and peak < 150e6


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize("reward", [0, -1])
def test_every_return_is_equal(cls, reward):
    space = guessing_for(cls).action_space
    fitted = quick(cls).fit(guessing(space, lambda x, a: reward))
    assert fitted.n_iter_ and np.isfinite(fitted.coef_).all()


@pytest.mark.parametrize("cls", ALL)
def test_batches_of_one(cls):
    sizes = "batch_size", "n_episodes", "n_directions", "population_size", "n_guides"
    least = 3 if cls.__name__ == "CMAES" else 1  # it refuses fewer
    ones = {name: least for name in sizes if name in cls().get_params()}
    fitted = quick(cls, total_steps=60, **ones).fit(guessing_for(cls, length=1))
    assert fitted.n_iter_ and np.isfinite(fitted.coef_).all()


@pytest.mark.parametrize("cls", [REINFORCE, ENAC, NPG, TRPO, PPO, ActorCritic])
def test_a_lone_step_keeps_its_signal(cls):
    policy = make_policy(Box(-1, 1, (1,)), Discrete(2), np.zeros((2, 2)))
    batch = one_step_episodes(np.array([[0.0, 1]]), np.ones(1))
    prepared(cls(), policy).update(policy, policy.distribution(batch.obs), batch)
    assert policy.distribution(batch.obs).probabilities[0, 1] > 0.5


@pytest.mark.parametrize("cls", [NPG, TRPO, ENAC])
@pytest.mark.parametrize("damping", [0, 0.03])
@pytest.mark.parametrize("space", [Discrete(2), Box(-1, 1, (2,))], ids=str)
@pytest.mark.parametrize("sharpness", [0, 30, 3000])
def test_duplicate_features_and_a_deterministic_policy(cls, damping, space, sharpness):
    rng, log_std = np.random.default_rng(0), [np.log(1e-3)] * 2 * isinstance(space, Box)
    policy = make_policy(Box(-9, 9, (2,)), space, [[sharpness, 0, 0], [0, 0, 0]], log_std)
    obs = np.repeat(rng.normal(size=(200, 1)), 2, axis=1)
    outputs = policy.actor(noisy=True).start(200, rng)(obs, None)
    batch = one_step_episodes(policy.actions.taken(outputs), rng.normal(size=200))
    batch.obs, batch.final_obs, pi = obs, obs, policy.distribution(obs)
    prepared(cls(step_size=0.01, damping=damping), policy).update(policy, pi, batch)
    assert pi.kl(pi.at(policy.theta)) <= 0.015


@pytest.mark.slow
@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize("rewards, observations", [(1e6, 1), (1e-6, 1), (1, 1e4)])
def test_extreme_units_are_learned(cls, rewards, observations):
    model = guessing_for(cls, rewards, observe=lambda x: observations * x)
    fitted = learner(cls, -rewards * (0.2 if cls is SARSA else 0.005)).fit(model)
    actions = fitted.predict(observations * PROBES)
    assert_allclose(np.ravel(actions), [0, 1] if cls is SARSA else [-0.4, 0.4], atol=0.15)


@pytest.mark.parametrize("cls", ALL)
def test_predict_names_the_mistake(cls):
    fitted = quick(cls, total_steps=100).fit(guessing_for(cls))
    with pytest.raises(ValueError, match=r"shape \(3,\), where one observation has shape \(2,\)"):
        fitted.predict([1, 2, 3])
    with pytest.raises(ValueError, match=r"\(observation, info\) pair"):
        fitted.predict(Toy().reset())
