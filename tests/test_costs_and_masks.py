"""What ``info`` carries."""

import gymnasium as gym
import numpy as np
import pytest
from everyone import ON_CATEGORIES, ON_ENVIRONMENTS, every_form, quick, short_fits
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from problems import central_differences
from scipy.special import ndtr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

import sklpg
from sklpg import CMAES, NPG, Controller, Episodes, Simulator, evaluate, rollout
from sklpg._policies import Distribution, Fisher
from sklpg._spaces import Actions
from sklpg.model_selection import constrained_score

SEEN = Box(-1, 1, (1,), float)


def disc(reward=1.0, cost=1.0):
    """One step towards (0.8, 0.6), at a cost of the squared length: at 0.25, half the way."""

    def step(x, a, noise):
        return x, -reward * ((a - [0.8, 0.6]) ** 2).sum(axis=1), True, cost * (a**2).sum(axis=1)

    return Simulator(SEEN, Box(-1, 1, (2,), float), initial=lambda noise: 0 * noise, step=step)


@pytest.mark.parametrize("reward, cost", [(1, 1), (1e4, 1e-3), (1e-3, 1e4)])
@pytest.mark.parametrize("cls", [NPG, CMAES])
def test_the_constrained_optimum_in_any_units(cls, reward, cost):
    params = {"total_steps": 40_000, "max_episode_steps": 1, "random_state": 0}
    fitted = cls(cost_limit=0.25 * cost, **params).fit(task := disc(reward, cost))
    assert_allclose(fitted.predict([0]), [0.4, 0.3], atol=0.03)
    assert evaluate(fitted, task).costs.mean() <= 0.25 * cost and "mean_cost" in fitted.history_


class Guarded(gym.Env):
    """Action ``i`` pays ``i`` and costs ``i + 1``. A ruled-out action is an error."""

    observation_space = SEEN

    def __init__(self, space=None, method=False):
        self.action_space, self.method = space or Discrete(3), method
        self.sizes = np.ravel(getattr(self.action_space, "nvec", 3))
        if method:
            self.action_masks = lambda: np.hstack(self.mask) > 0

    def look(self, ended=False):
        draws = [self.np_random.random(n) for n in self.sizes]
        self.mask = tuple((x > x.min() + ended).astype(np.int8) for x in draws)
        info = {} if self.method else {"action_mask": self.mask if self.mask[1:] else self.mask[0]}
        return self.np_random.uniform(-1, 1, 1), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        assert all(mask[i] for mask, i in zip(self.mask, np.ravel(action)))
        obs, info = self.look(ended := self.np_random.random() < 0.3)
        return obs, float(np.sum(action)), ended, False, info | {"cost": np.sum(action) + 1.0}


FORMS = {
    "function": lambda make: make,
    **{
        x.name: lambda make, x=x: SyncVectorEnv([make] * 3, autoreset_mode=x) for x in AutoresetMode
    },
}


@pytest.mark.parametrize("method", [False, True])
@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([2, 3])], ids=str)
@pytest.mark.parametrize("form", FORMS)
@short_fits
def test_every_form_gives_its_masks_and_costs(form, space, method):
    env = FORMS[form](lambda: Guarded(space, method))
    params = {"mask_actions": True, "cost_limit": 99, "max_episode_steps": 4, "total_steps": 400}
    fitted = quick(NPG, features="rbf", features__n_components=3, **params).fit(env)
    result = evaluate(fitted, env, n_episodes=7)
    assert_allclose(result.costs, result.returns + result.lengths)
    batch = rollout(fitted, env, n_episodes=7)._log.batch
    assert_allclose(batch.costs, batch.rewards + 1)
    assert (batch.actions <= batch.masks).all() and not batch.masks.all(axis=1).any()


def takes_categories(estimator):
    return get_tags(estimator).task_tags.actions in ("any", "Discrete")


@pytest.mark.parametrize("estimator", list(filter(takes_categories, every_form())), ids=repr)
@short_fits
def test_no_method_sends_a_masked_action(estimator):
    form = estimator.get_params().items() - type(estimator)().get_params().items()
    fitted = quick(type(estimator), mask_actions=True, max_episode_steps=4, total_steps=400)
    assert fitted.set_params(**dict(form)).fit(Guarded()).n_iter_ and fitted.score(Guarded()) > 0


@pytest.mark.parametrize("cls", [x for x in ON_ENVIRONMENTS if x in ON_CATEGORIES])
@short_fits
@pytest.mark.slow
def test_a_cost_turns_every_method_away_from_what_pays_most(cls):
    def step(x, a, noise):
        return 0 * x, 1.0 * a, False, 1.0 * (a == 2)

    task = Simulator(SEEN, Discrete(3), initial=lambda x: 0 * x, step=step, max_episode_steps=4)
    fitted = quick(cls, cost_limit=0.4, total_steps=20_000).fit(task)
    assert fitted.predict([0]) < 2
    assert np.nanmin(fitted.history_["mean_cost"][1:]) < 1  # at random it is 4 / 3, and then rises


def test_the_distribution_is_over_the_allowed_actions():
    rng, masks = np.random.default_rng(0), np.array([[1, 0, 1], [1, 1, 1], [0, 0, 1]], bool)
    pi = Distribution(Actions(Discrete(3)), rng.normal(size=(3, 2)), rng.normal(size=6), masks)
    odds = np.exp(pi.phi @ pi.theta.reshape(3, 2).T) * masks
    assert_allclose(pi.probabilities, odds / odds.sum(axis=1, keepdims=True))
    taken, step = np.eye(3)[[0, 1, 2]], 1e-4 * rng.normal(size=6)
    numerical = central_differences(lambda theta: pi.at(theta).log_prob(taken), pi.theta)
    assert_allclose(pi.scores(taken), numerical.T, atol=1e-8)
    assert_allclose(pi.kl(pi.at(pi.theta + step)), step @ Fisher(pi, 0).dot(step) / 2, rtol=1e-3)


def test_a_masked_policy_needs_its_mask():
    fitted = quick(NPG, mask_actions=True, max_episode_steps=4, total_steps=1000).fit(Guarded())
    for act in fitted.predict, fitted.sample, fitted.predict_proba, Controller(fitted):
        with pytest.raises(ValueError, match="does not act without a mask"):
            act([0])
    assert Controller(fitted)([0], {"action_mask": [True, False, False]}) == 0
    assert_array_equal(fitted.sample([[0], [0]], action_mask=[[1, 0, 0], [0, 1, 0]]), [0, 1])
    assert fitted.predict_proba([0], action_mask=[1, 1, 0])[2] == 0
    for mask, message in (
        ([0, 0, 0], "allows nothing"),
        ([1, 1], "3 entries"),
        ([0, 1, 2], "0 or 1"),
    ):
        with pytest.raises(ValueError, match=message):
            fitted.predict([0], action_mask=mask)


@short_fits
def test_simulators_and_logs_have_masks_and_costs():
    task = Simulator(
        SEEN,
        Discrete(2),
        initial=lambda noise: 2 * ndtr(noise) - 1,
        step=lambda x, a, noise: (-x, -1.0 * (a != (x[:, 0] > 0)), False, 1.0 * a),
        action_mask=lambda x: np.hstack([x <= 0, x > 0]),
        max_episode_steps=4,
    )
    fitted = quick(NPG, mask_actions=True).fit(task)
    for env in task, task.as_env():
        logs = rollout(fitted, env, n_episodes=40)
        assert not logs.returns.any() and logs.to_dataframe()["cost"].sum() == 80
    again = Episodes.from_dataframe(logs.to_dataframe(), action_space=Discrete(2))
    assert_array_equal(again._log.batch.masks, logs._log.batch.masks)
    assert quick(sklpg.OffPAC, mask_actions=True).fit(again).score(again) == 0
    with pytest.raises(ValueError, match="rules out the logged action"):
        Episodes([[0.0]], [1], [0], terminated=[1], action_mask=[[1, 0]], action_space=Discrete(2))


@short_fits
def test_what_is_missing_is_named():
    with pytest.raises(ValueError, match=r'info\["cost"\]'):
        NPG(cost_limit=1).fit(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="needs a mask, and there is none"):
        NPG(mask_actions=True).fit("CartPole-v1")
    with pytest.raises(ValueError, match="Discrete or MultiDiscrete"):
        NPG(mask_actions=True).fit("Pendulum-v1")
    assert evaluate(lambda obs: 0, "CartPole-v1").costs is None


@short_fits
def test_a_limit_that_cannot_be_met_warns_and_scores_last():
    with pytest.warns(ConvergenceWarning, match="no policy within cost_limit=-1"):
        outside = quick(NPG, cost_limit=-1, max_episode_steps=1).fit(disc())
    inside = quick(NPG, cost_limit=0.5, max_episode_steps=1).fit(disc())
    assert constrained_score(outside, disc()) < -1e30
    assert constrained_score(inside, disc()) == pytest.approx(inside.score(disc()))
