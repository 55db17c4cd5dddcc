import numpy as np
import pytest
from everyone import short_fits
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import model_selection as stock
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

from sklpg import NPG, evaluate, make_envs
from sklpg.model_selection import GridSearchCV

pytestmark = short_fits

GRID = {"step_size": [1e-9, 0.05]}


def quick(**params):
    return NPG(**{"total_steps": 400, "max_episode_steps": 10, "random_state": 0} | params)


class Push:
    def predict(self, obs):
        return [1.0]


def test_folds_differ_and_candidates_meet_the_same_episodes():
    envs = make_envs("Pendulum-v1", 2)
    a, b = (evaluate(Push(), env, n_episodes=3).returns for env in envs)
    assert not set(a) & set(b)
    assert_array_equal(evaluate(Push(), envs, n_episodes=3).returns, np.r_[a, b])
    npg = quick().fit(envs[0])
    assert npg.score(envs) == npg.set_params(random_state=1).score(envs)
    assert not np.array_equal(*(quick().fit(env).history_["mean_return"] for env in envs))


def test_evaluation():
    result = evaluate(Push(), "Pendulum-v1", n_episodes=5)
    expected = stats.t.interval(0.95, 4, result.returns.mean(), stats.sem(result.returns))
    assert result.confidence_interval == pytest.approx(expected)
    assert_array_equal(result.lengths, 200)
    assert "n_episodes=5" in repr(result)
    npg = quick().fit("Pendulum-v1")
    assert evaluate(npg, "Pendulum-v1", deterministic=False).mean != npg.score("Pendulum-v1")
    with pytest.raises(ValueError, match="fitted for the space"):
        npg.score("CartPole-v1")
    with pytest.raises(TypeError, match="needs a sample method"):
        evaluate(Push(), "Pendulum-v1", deterministic=False)


@pytest.mark.parametrize(
    "env, cv, n_splits",
    [("Pendulum-v1", None, 5), ("Pendulum-v1", 2, 2), (make_envs("Pendulum-v1", 3), None, 3)],
)
def test_our_search_takes_a_bare_environment(env, cv, n_splits):
    search = GridSearchCV(quick(), GRID, cv=cv).fit(env)
    assert search.n_splits_ == n_splits and search.cv == cv
    assert evaluate(search, "Pendulum-v1").mean == search.best_estimator_.score("Pendulum-v1")


def test_a_chopped_id_names_make_envs():
    with pytest.raises(ValueError, match="make_envs"):
        stock.GridSearchCV(quick(), GRID).fit("CartPole-v1")


def test_total_steps_is_a_halving_resource():
    search = stock.HalvingGridSearchCV(
        quick(),
        GRID,
        resource="total_steps",
        min_resources=2000,
        max_resources=4000,
        factor=2,
        cv=2,
    )
    assert search.fit(make_envs("Pendulum-v1", 2)).n_resources_ == [2000, 4000]


def test_cross_validation_over_variants():
    envs = make_envs("Pendulum-v1", 1, g=0.0) + make_envs("Pendulum-v1", 1, g=20.0)
    weightless, heavy = stock.cross_validate(quick(), envs, cv=2, n_jobs=2)["test_score"]
    assert weightless == quick().fit(envs[1]).score(envs[0]) != heavy


def test_evaluate_takes_a_function_and_names_its_mistakes():
    assert evaluate(lambda obs: int(obs[2] + obs[3] > 0), "CartPole-v1").mean > 400
    with pytest.raises(ValueError, match=r"policy gave actions that do not fit Discrete\(2\)"):
        evaluate(lambda obs: 7, "CartPole-v1")
    with pytest.raises(TypeError, match=r"an instance, such as NPG\(\)"):
        evaluate(NPG, "CartPole-v1")
