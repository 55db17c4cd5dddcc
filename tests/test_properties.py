"""Properties that hold for generated spaces, problems and units."""

import numpy as np
import pytest
from everyone import ALL, guessing, quick, short_fits
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import MDP, Toy, central_differences, prepared

from sklpg import ARS, NPG, REINFORCE, SARSA
from sklpg._policies import Fisher

pytestmark = short_fits


def seeded(n):
    return settings(max_examples=n, derandomize=True, database=None, deadline=None)


shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
lows, widths = st.sampled_from([-1e4, -1, 0, 100]), st.sampled_from([0, 0.125, 2, 1e5, np.inf])
leaves = st.one_of(
    st.builds(
        lambda low, width, shape, dtype: spaces.Box(low, low + width, shape, dtype),
        lows,
        widths,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(
        lambda low, width, shape, dtype: spaces.Box(low, low + width, shape, dtype),
        st.integers(0, 5),
        st.integers(0, 120),
        shapes,
        st.sampled_from([np.uint8, np.int8, np.int64]),
    ),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 3), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
any_space = st.recursive(
    leaves,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(spaces.Dict),
    ),
    max_leaves=4,
)


def flat(space, value):
    return spaces.flatten(space, value).astype(float)


@seeded(60)
@given(any_space, any_space, st.sampled_from([NPG, ARS]), st.sampled_from(["linear", "rbf"]))
def test_actions_lie_in_their_space_and_a_batch_predicts_as_its_rows(seen, space, cls, features):
    def reward(obs, action):
        return np.tanh(flat(seen, obs)[0]) + np.tanh(flat(space, action)[-1])

    fitted = quick(cls, total_steps=60, features=features).fit(Toy(seen, space, reward, length=1))
    rows = [seen.sample() for _ in range(4)]
    singles = [fitted.predict(row) for row in rows]
    assert all(map(space.contains, singles))
    for batch in rows, concatenate(seen, rows, create_empty_array(seen, 4)):
        actions = list(iterate(batch_space(space, 4), fitted.predict(batch)))
        assert len(actions) == 4
        for action, single in zip(actions, singles):
            assert_allclose(flat(space, action), flat(space, single), rtol=1e-5, atol=1e-9)


@st.composite
def mdps(draw):
    n, k = draw(st.integers(1, 4)), draw(st.integers(2, 3))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    P = 0.6 * rng.dirichlet(np.ones(n), (n, k))
    gamma = draw(st.sampled_from([0.5, 0.9, 1.0]))
    return MDP(P, rng.uniform(-2, 2, (n, k)), rng.dirichlet(np.full(k, 3), n), gamma)


@seeded(25)
@given(mdps())
def test_the_expected_gradient_is_the_exact_one(mdp):
    n, k = mdp.r.shape
    policy = mdp.policy()
    pi = policy.distribution(np.repeat(np.eye(n), k, axis=0))

    def value(theta):
        return MDP(mdp.P, mdp.r, pi.at(theta).probabilities[::k], mdp.gamma).V[0]

    visits = (mdp.discounted_visits[:, None] * mdp.pi).ravel()
    gradient = pi.gradient(np.tile(np.eye(k), (n, 1)), visits * mdp.Q.ravel())
    assert_allclose(gradient, central_differences(value, policy.theta), atol=1e-7)
    # The natural gradient raises each logit by its advantage, times the state's visits.
    change = pi.split(Fisher(pi, 0).solve(gradient))[0] @ pi.phi[::k].T
    expected = n * mdp.discounted_visits * mdp.Q.T
    assert_allclose(np.diff(change, axis=0), np.diff(expected, axis=0), atol=1e-6)


@seeded(10)
@given(
    mdps(),
    st.sampled_from(["reward_to_go", "gpomdp", "episodic"]),
    st.sampled_from(["value", "optimal", None]),
)
def test_sampled_gradients_average_to_the_exact_one(mdp, form, baseline):
    policy, batch = mdp.policy(), mdp.sample(40_000)
    reinforce = prepared(REINFORCE(form=form, baseline=baseline, gamma=mdp.gamma), policy)
    parts = [
        batch.select(episodes) for episodes in np.array_split(np.arange(len(batch.starts)), 20)
    ]
    gradients = np.array([reinforce.gradient(policy.distribution(b.obs), b) for b in parts])
    gradients = gradients.reshape(20, *policy.weights.shape)[:, :, :-1]
    error = np.abs(gradients.mean(axis=0) - mdp.gradient)
    assert (error <= 5 * gradients.std(axis=0, ddof=1) / 20**0.5 + 1e-3).all()


# Scaling by a power of two is exact, so rounding cannot send two runs different ways.
units = st.integers(-20, 20).map(lambda power: 2.0**power)


@pytest.mark.slow
@pytest.mark.parametrize("cls", ALL)
@seeded(3)
@given(st.tuples(units, units), units, units, st.sampled_from(["linear", "rbf", "fourier"]))
def test_units_do_not_change_what_is_learned(cls, obs_unit, action_unit, reward_unit, features):
    def learned(obs_unit, action_unit, reward_unit):
        space = spaces.Box(-action_unit, 3 * action_unit, (1,), np.float64)
        if cls is SARSA:
            space, action_unit = spaces.Discrete(3), 1

        def reward(x, a):
            return -reward_unit * (a.ravel() / action_unit - 1 - x[:, 0]) ** 2

        fitted = quick(cls, features=features).fit(guessing(space, reward, lambda x: x * obs_unit))
        assert fitted.n_iter_
        obs = np.random.default_rng(0).uniform(-1, 1, (20, 2))
        return fitted.predict(obs * obs_unit) / action_unit

    assert_allclose(learned(obs_unit, action_unit, reward_unit), learned(1, 1, 1), atol=1e-3)
