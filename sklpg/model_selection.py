"""Cross-validation over environments."""

from collections.abc import Sequence
from typing import Any

from sklearn import model_selection

from ._evaluation import evaluate
from ._experience import Task, resolve
from ._experience.sources import as_source
from ._parameters import COUNT
from ._running import unwrap
from ._utils import make_rng

__all__ = ["GridSearchCV", "constrained_score", "make_envs"]


def make_envs(env: Any, n: int = 5, *, random_state: Any = 0, **make_kwargs: Any) -> list[Any]:
    """Make a list of independently seeded environments, for scikit-learn to split into folds.

    Parameters
    ----------
    env : str, EnvSpec, callable, Env or Simulator
        The environment. An instance is copied, and an error is raised if a copy would not behave
        like the original.
    n : int, default=5
        The length of the list, which ``cv`` may not exceed.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the items. An item's seed fixes the episodes of ``score``.
    **make_kwargs : dict
        Passed to `gymnasium.make`, or to the function.

    Returns
    -------
    envs : list
        Descriptions of environments, which ``fit`` and ``score`` accept. No environment stays open.
        Concatenate such lists to mix variants of a task.

    Examples
    --------
    >>> from sklpg import make_envs
    >>> len(make_envs("Pendulum-v1", 2, g=9.0) + make_envs("Pendulum-v1", 3, g=11.0))
    5
    """
    COUNT.check("n", n)
    if isinstance(env, list | tuple):
        raise TypeError("make_envs takes one environment. A list can go to fit as it is.")
    task = Task(as_source(env, **make_kwargs)) if make_kwargs else resolve(env)[0]
    source = task.source.copyable("make_envs")
    seeds = make_rng(random_state).integers(2**31, size=n)
    return [Task(source, int(seed), task.steps) for seed in seeds]


def constrained_score(estimator: Any, env: Any, y: None = None) -> float:
    """Score a policy so that one within its ``cost_limit`` beats any outside it.

    Pass it as ``scoring`` to a search. It runs 100 episodes for each environment.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator, Pipeline or search.
    env : environment
        Anything that ``fit`` takes.
    y : None
        Ignored.

    Returns
    -------
    score : float
        The mean return, if the mean cost is within the limit. Otherwise the score is below -1e30,
        and decreases as the cost exceeds the limit by more.
    """
    result, limit = evaluate(estimator, env, n_episodes=100), unwrap(estimator)[0].cost_limit
    if limit is None:
        return result.mean
    if result.costs is None:
        raise ValueError(
            'constrained_score needs info["cost"], and this environment gives none. Put the cost '
            "of each step in the info dict that the environment's step returns."
        )
    excess = float(result.costs.mean() - limit)
    return -1e30 * (1 + excess / (abs(limit) or 1)) if excess > 0 else result.mean


class GridSearchCV(model_selection.GridSearchCV):
    """scikit-learn's `~sklearn.model_selection.GridSearchCV`, which also takes a bare environment.

    A single environment is turned into a list of ``cv`` independently seeded ones, as by
    `make_envs`. For a list, the default ``cv`` is 5 or the list's length, whichever is less. The
    parameters and attributes are those of scikit-learn's class.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.model_selection import GridSearchCV
    >>> npg = NPG(total_steps=2000, random_state=0)
    >>> GridSearchCV(npg, {"step_size": [1e-6, 0.05]}, cv=2).fit("CartPole-v1").n_splits_
    2
    """

    cv: Any

    def fit(self, X: Any, y: Any = None, **params: Any) -> "GridSearchCV":
        """Try every candidate on every fold.

        Parameters
        ----------
        X : environment or list of environments
            Anything that the estimator's ``fit`` takes.
        y : None
            Ignored.
        **params : dict
            Passed to the estimator's ``fit``, the scorer and the splitter.

        Returns
        -------
        self : object
            The fitted search.
        """
        given = self.cv
        if isinstance(X, list | tuple) and len(X) == 1:
            X = X[0]
        if not isinstance(X, Sequence) or isinstance(X, str):
            X = make_envs(X, model_selection.check_cv(given).get_n_splits())
        try:
            self.cv = min(5, len(X)) if given is None else given
            return super().fit(X, y, **params)
        finally:
            self.cv = given
