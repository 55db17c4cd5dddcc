"""The checks that every estimator must pass, yours included."""

import io
import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as stock

from ._algorithms.npg import NPG
from ._base import all_estimators
from ._evaluation import rollout
from ._experience import resolve
from ._predictor import training_of
from ._running import StandIn, unwrap
from ._training import UnsupportedTask
from .features import RBFFeatures
from .model_selection import make_envs

__all__ = ["check_estimator", "estimator_checks"]

_Check = Callable[[Any, str], None]
_CHECKS: list[_Check] = []
_TASKS = "CartPole-v1", "Pendulum-v1"  # discrete and continuous actions
_STEPS, _STEPS_WITH_A_MODEL, _LENGTH = 2000, 300, 3
_FEWEST_STEPS = 160  # for an update, in episodes of two steps


def check_estimator(estimator: Any) -> None:
    """Check that an estimator keeps the contract of sklpg's own, in a few seconds.

    The checks cover parameters, seeding, budgets, callbacks, pickling, warm starts, Pipelines,
    searches and every form of environment. They do not check that it learns. Later versions may
    add checks.

    Parameters
    ----------
    estimator : estimator
        An instance of a subclass of one of `sklpg.base`, or a `~sklpg.Dyna` or an
        `~sklpg.AutoPolicy`, which take minutes. It is cloned, and given short budgets.

    Raises
    ------
    AssertionError
        From the first check that fails, with its name and what it expects.

    Examples
    --------
    >>> from sklpg import SPSA
    >>> from sklpg.testing import check_estimator
    >>> check_estimator(SPSA())
    """
    for _, check in estimator_checks(estimator):
        check()


def estimator_checks(estimator: Any) -> Iterator[tuple[str, Callable[[], None]]]:
    """Generate the checks of `check_estimator` one by one, for a test runner.

    Parameters
    ----------
    estimator : estimator
        As for `check_estimator`.

    Yields
    ------
    name : str
        The estimator, the check and its task.
    check : callable
        Takes no arguments, and raises AssertionError if it fails.
    """
    if isinstance(estimator, type):
        raise TypeError(f"Pass an instance, such as {estimator.__name__}(), and not the class.")
    for env_id in _TASKS:
        is_served = cache(partial(_serves, estimator, env_id))
        for check in _CHECKS:
            name = f"{type(estimator).__name__}-{check.__name__.lstrip('_')}-{env_id}"
            yield name, partial(_run, name, check, estimator, env_id, is_served)


def _run(name: str, check: _Check, estimator: Any, env_id: str, is_served: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the budgets are far too short
        try:
            if is_served():
                check(estimator, env_id)
        except Exception as error:
            raise AssertionError(f"{name} failed. Expected: {check.__doc__} {error!r}") from error


def _check(function: _Check) -> _Check:
    _CHECKS.append(function)
    return function


def _quick(estimator: Any, **params: Any) -> Any:
    settings = {"total_steps": _STEPS, "max_episode_steps": _LENGTH, "random_state": 0}
    if isinstance(estimator, StandIn):
        settings["total_steps"] = _STEPS_WITH_A_MODEL
    for name, value in params.items():
        if (path := _path(estimator, name.partition("__")[0])) is not None:
            settings[path + name] = value
    return clone(estimator).set_params(**settings)


def _path(estimator: Any, name: str) -> str | None:
    """What comes before a parameter's name: Dyna hands most on, and AutoPolicy sets them itself."""
    return next((x for x in ("", "estimator__") if x + name in estimator.get_params()), None)


def _last_iterate(estimator: Any) -> Any:
    return training_of(unwrap(estimator)[0]).policy


def _observations(env_id: str) -> Any:
    env = gym.make(env_id)
    return np.array([env.reset(seed=seed)[0] for seed in range(8)])


def _same_fit(a: Any, b: Any) -> bool:
    first, second = _last_iterate(a), _last_iterate(b)
    return a.n_steps_ == b.n_steps_ and np.array_equal(first.theta, second.theta)


def _error(kind: type[Exception], function: Callable[..., Any], *args: Any) -> str:
    try:
        function(*args)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function.__name__} did not raise {kind.__name__}")


def _serves(estimator: Any, env: Any) -> bool:
    """Whether the estimator takes this task. A refusal must name an estimator that does."""
    try:
        _quick(estimator, total_steps=10).fit(env)
    except UnsupportedTask as error:
        words = re.findall(r"\w+", str(error))
        others = [cls for name, cls in all_estimators() if name in words[1:]]
        assert any(_serves(cls(), env) for cls in others), f"no way out in: {error}"
        return False
    return True


class _Counter(gym.Wrapper[Any, Any, Any, Any]):
    n_steps = 0

    def step(self, action: Any) -> Any:
        self.n_steps += 1
        return super().step(action)


@_check
def _check_parameters(estimator: Any, env_id: str) -> None:
    """The stock checks that need no data pass, and fitting leaves the parameters alone."""
    name = type(estimator).__name__
    stock.check_no_attributes_set_in_init(name, estimator)
    stock.check_parameters_default_constructible(name, estimator)
    stock.check_get_params_invariance(name, estimator)
    stock.check_set_params(name, estimator)
    estimator = _quick(estimator)
    before = estimator.get_params(deep=False)
    assert estimator.fit(env_id) is estimator, "fit must return self"
    assert all(value is before[key] for key, value in estimator.get_params(deep=False).items())
    assert not hasattr(clone(estimator), "n_steps_"), "a clone must be unfitted"


@_check
def _check_bad_parameters(estimator: Any, env_id: str) -> None:
    """A bad parameter is named, at fit."""
    bad = ("step_size", -1.0), ("step_size", np.nan), ("features", "nope"), ("total_steps", 0)
    for name, value in bad:
        if _path(estimator, name) is not None:
            assert name in _error(ValueError, _quick(estimator, **{name: value}).fit, env_id)


@_check
def _check_unfitted(estimator: Any, env_id: str) -> None:
    """Methods refuse to work before fit."""
    estimator = clone(estimator)
    _error(NotFittedError, estimator.predict, _observations(env_id))
    _error(NotFittedError, estimator.score, env_id)
    assert not hasattr(estimator, "coef_") and not hasattr(estimator, "history_")


@_check
def _check_predictions(estimator: Any, env_id: str) -> None:
    """Actions lie in their space, and a batch predicts as its rows do, with every feature map."""
    obs = _observations(env_id)
    for features in ["linear"] + ["rbf", "fourier"] * (_path(estimator, "features") is not None):
        size = {} if features == "linear" else {"features__n_components": 4}
        fitted = _quick(estimator, features=features, **size).fit(env_id)
        singles = [fitted.predict(row) for row in obs]
        assert all(map(fitted.action_space_.contains, singles))
        assert_allclose(fitted.predict(obs), singles, atol=1e-6)
        assert fitted.n_iter_ > 0, "the budget allows an update"
        assert {len(column) for column in fitted.history_.values()} == {fitted.n_iter_}


@_check
def _check_seeding(estimator: Any, env_id: str) -> None:
    """The seed decides the fit, a refit starts afresh, and global state is left alone."""
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first = _quick(estimator).fit(env_id)
    other = _quick(estimator, random_state=1).fit(env_id)
    a, b = _last_iterate(first).std, _last_iterate(other).std
    assert not (np.array_equal(a, b) and _same_fit(first, other))
    assert _same_fit(first, other.set_params(random_state=0).fit(env_id))
    assert state == pickle.dumps(np.random.get_state())  # noqa: NPY002


@_check
def _check_budget(estimator: Any, env_id: str) -> None:
    """Every step is counted, and even a tiny budget is kept."""
    takes_instances = _serves(estimator, gym.make(env_id))
    for total_steps in 1, 5, 70, 567:
        fitted = _quick(estimator, total_steps=total_steps).fit(env_id)
        assert fitted.n_steps_ <= total_steps
        assert fitted.action_space_.contains(fitted.predict(_observations(env_id)[0]))
        if takes_instances:
            env = _Counter(gym.make(env_id))
            assert fitted.fit(env).n_steps_ == env.n_steps <= total_steps


@_check
def _check_callback(estimator: Any, env_id: str) -> None:
    """The callback runs after each update, may predict, and can stop the fit."""
    obs, seen = _observations(env_id), []

    def callback(fitting: Any) -> bool:
        seen.append((fitting.n_iter_, len(fitting.predict(obs))))
        return len(seen) == 2

    fitted = _quick(estimator, total_steps=10**6).fit(env_id, callback=callback)
    assert seen == [(1, len(obs)), (2, len(obs))] and fitted.n_iter_ == 2
    pickle.dumps(fitted)


class _PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        private = module.startswith("sklpg") and "._" in f"{module}.{name}"
        assert not private and not module.startswith("gymnasium"), f"pickled {module}.{name}"
        return super().find_class(module, name)


@_check
def _check_pickle_and_warm_start(estimator: Any, env_id: str) -> None:
    """A pickle holds all that it takes to predict and to go on, under public names."""
    obs = _observations(env_id)
    fitted = _quick(estimator, features="rbf", features__n_components=4).fit(env_id)
    loaded = _PublicNamesOnly(io.BytesIO(pickle.dumps(fitted))).load()
    assert_array_equal(loaded.predict(obs), fitted.predict(obs))
    fitted.score(env_id)  # which must change nothing
    steps, history = fitted.n_steps_, fitted.history_["steps"]
    for each in fitted, loaded:
        each.set_params(warm_start=True).fit(env_id)
    assert _same_fit(fitted, loaded)
    assert steps < fitted.n_steps_ <= steps + _STEPS
    assert_array_equal(fitted.history_["steps"][: len(history)], history)


@_check
def _check_initial_policy(estimator: Any, env_id: str) -> None:
    """It starts from given weights, or from a clone of logs, and keeps them if it cannot learn."""
    teacher = _quick(NPG() if isinstance(estimator, StandIn) else estimator).fit(env_id)
    obs = _observations(env_id)
    weights = teacher.coef_ + 1, teacher.intercept_
    pupil = _quick(estimator, initial_policy=weights, target_return=-1e9).fit(env_id)
    assert pupil.n_iter_ == 0
    assert_allclose(pupil.coef_, weights[0], atol=1e-8)
    assert_allclose(pupil.intercept_, weights[1], atol=1e-8)
    logs = rollout(teacher, env_id, n_episodes=8)
    pupil = _quick(estimator, initial_policy=logs).fit(env_id)
    assert pupil.n_iter_ > 0
    assert_array_equal(pickle.loads(pickle.dumps(pupil)).predict(obs), pupil.predict(obs))


@_check
def _check_pipeline(estimator: Any, env_id: str) -> None:
    """It is the last step of a stock Pipeline."""
    pipe = make_pipeline(RBFFeatures(4, random_state=0), _quick(estimator)).fit(env_id)
    assert pipe[-1].action_space_.contains(pipe.predict(_observations(env_id)[0]))
    assert np.isfinite(pipe.score(env_id)) and pipe[-1].n_features_in_ == 4


@_check
def _check_grid_search(estimator: Any, env_id: str) -> None:
    """It is tuned by the stock GridSearchCV."""
    name = "step_size" if hasattr(estimator, "step_size") else "total_steps"
    quick = _quick(estimator)
    given = getattr(quick.set_params(total_steps=quick.total_steps // 5), name)
    grid = {name: [given, 0.01 if given == "auto" else given / 2]}
    search = GridSearchCV(quick, grid, cv=2, error_score="raise")
    assert np.isfinite(search.fit(make_envs(env_id, 2)).cv_results_["mean_test_score"]).all()


@_check
def _check_forms_of_env(estimator: Any, env_id: str) -> None:
    """It fits on every form of environment, and scores the same on those that are the same."""
    same = [env_id, gym.spec(env_id), lambda: gym.make(env_id), gym.make(env_id), [env_id] * 2]
    same += [
        gym.make_vec(env_id, 3, "sync", vector_kwargs={"autoreset_mode": mode})
        for mode in gym.vector.AutoresetMode
    ]
    for env in *same, resolve(env_id)[0].source.simulator, make_envs(env_id, 2):
        if _serves(estimator, env):
            fitted = _quick(estimator, max_episode_steps=2)
            fitted.set_params(total_steps=max(fitted.total_steps // 5, _FEWEST_STEPS)).fit(env)
            assert fitted.n_iter_ > 0 and fitted.n_steps_ <= fitted.total_steps
    assert_allclose([fitted.score(env) for env in same], fitted.score(env_id), rtol=1e-6)
