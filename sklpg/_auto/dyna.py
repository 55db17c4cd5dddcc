"""Training on a learned simulator."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._evaluation import evaluate
from .._models.simulator import LearnedSimulator, check_simulator
from .._parameters import Rule, check_parameters
from .._training import TaskTags
from .._utils import warn
from .campaign import Campaign
from .designer import Designer
from .meta import MetaSearch
from .on_model import OnModel
from .portfolio import traits_of
from .probes import Probe
from .proposer import Proposer

_OWN = """total_steps initial_policy target_return max_time max_episode_steps warm_start
random_state verbose"""
_NESTED = "estimator__"


class _Each(tuple[Any, ...]):
    """The values of a parameter in which a list's estimators differ."""


class Dyna(MetaSearch):
    """Model-based policy search: train on a model learned from a few real steps (Sutton, 1990).

    In each turn, Dyna fits a `LearnedSimulator` to the real steps collected so far, trains a clone
    of ``estimator`` on that model, and evaluates the resulting policy on the real environment. It
    keeps the best policy, and predicts, scores, plots and exports like ``estimator_``. To run the
    episodes yourself, for example on hardware, use `ask` and `tell` instead of `fit`.

    Parameters
    ----------
    estimator : estimator or list of estimators, default=None
        The estimator that is trained on the model; `NPG` by default. Set ``features``, ``memory``,
        ``cost_limit`` and similar options on this estimator. Its ``total_steps`` is only an upper
        limit on the simulated steps of one turn. With a list, the estimators are compared on the
        model to decide whose policy runs on the real environment next, and those that keep losing
        are trained less often. On logs, a linear policy that is designed on the model competes too.
    simulator : LearnedSimulator, default=None
        The model to learn, which is cloned. The default model also uses earlier steps as inputs, if
        that improves its predictions.
    total_steps : int, default=5000
        The budget of steps in the real environment. Steps on the model do not count.
    initial_policy : Episodes, array-like, estimator, callable or None, default=None
        The policy to start from, as described for `NPG`. The first real steps then explore near
        that controller. If it is given as `Episodes`, the model also learns from them.
    target_return : float, default=None
        Stop early once at least 35 new episodes of the real environment confirm that the policy
        reaches this mean return. If the fit ends below it, a warning is given.
    max_time : float, default=None
        A limit on the duration of the fit, in seconds.
    max_episode_steps : int, default=None
        Truncate the episodes of the real environment after this many steps.
    warm_start : bool, default=False
        If True, ``fit`` continues from the episodes and the policies of the previous fit, for
        another ``total_steps``.
    random_state : int, RandomState, Generator or None, default=None
        Controls the randomness of the fit. It also seeds any part of the estimator and the
        simulator whose own ``random_state`` is None.
    verbose : int, default=0
        1 prints a line for each turn, and the report at the end.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator that holds the best policy so far.
    report_ : Report
        The mean return of that policy with its confidence interval, whether it meets
        ``target_return``, and any problems that the fit detected. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``.
    tracked_ : list of pairs
        The errors ``(set_point, measurement)`` that your `Memory` names, and then those that the
        reward was found to depend on. See :doc:`/reports`.
    simulator_ : LearnedSimulator or None
        The model, fitted on ``episodes_``, or None if the fit ended before one was learned.
    episodes_ : Episodes
        The recorded episodes of the real environment, up to the latest 100,000 steps. They are
        available even if the fit was interrupted by an exception or by Ctrl-C.
    expected_return_ : Evaluation
        An evaluation of the best policy on the learned model. Its interval covers the variation
        between episodes, and not the model's error.
    history_ : dict of ndarray
        The history of the fit, with one entry per turn in each array. The keys are ``steps`` (in
        the real environment), ``seconds``, ``mean_return`` (of that turn's new policy, in the real
        environment), ``expected_return`` (what the model predicted for that policy) and
        ``best_return``.
    n_steps_, n_iter_ : int
        The number of steps in the real environment, and the number of turns.

    Notes
    -----
    Steps on the model are cheap, so the estimator uses larger batches there, unless you set them.
    As long as no reward has told states apart, policies are trained to reach new states, unless
    there is a start or a ``cost_limit``. If the model misses over a fifth of each step's change,
    half of a turn runs with noise on the actions, unless there is a ``cost_limit``.

    Where episodes end by failing, the model adds the cost of a whole episode to each failure, in
    case the task's own penalty is too small. Truncated episodes count as failures if they are
    short, and mostly end outside the range of all other observations.

    A policy that may become the result is run on the model for ten episodes' length, up to 5,000
    steps, and one that stays bounded is preferred. This check is skipped if ``max_time`` ends the
    fit, if episodes last over 2,500 steps or mostly terminate, and for an ``LQR`` or a policy that
    was trained on the environment.

    References
    ----------
    - Sutton (1990). Integrated architectures for learning, planning, and reacting based on
      approximating dynamic programming.
    - Yu et al. (2020). MOPO: model-based offline policy optimization.

    Examples
    --------
    >>> from sklpg import Dyna
    >>> from sklpg.simulators import LQR
    >>> env = LQR([[1.0]], [[1.0]], max_action=3, max_episode_steps=20).as_env()
    >>> Dyna(total_steps=200, random_state=0).fit(env).coef_.round(1)
    array([[-0.6]])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        simulator: Any = None,
        total_steps: int = 5_000,
        initial_policy: Any = None,
        target_return: float | None = None,
        max_time: float | None = None,
        max_episode_steps: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator, self.simulator, self.total_steps = estimator, simulator, total_steps
        self.initial_policy, self.target_return = initial_policy, target_return
        self.max_time, self.max_episode_steps = max_time, max_episode_steps
        self.warm_start, self.random_state, self.verbose = warm_start, random_state, verbose

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get parameters. For a list of estimators, ``estimator__x`` is listed if all have x."""
        params = super().get_params(deep=deep)
        given = estimators_of(self)
        if deep and given and all(isinstance(x, PolicySearch) for x in given):
            first, *others = each = [x.get_params() for x in given]
            for name in filter(lambda name: all(name in x for x in others), first):
                is_same = all(x[name] is first[name] for x in others)
                params[_NESTED + name] = first[name] if is_same else _Each(x[name] for x in each)
        return params

    def set_params(self, **params: Any) -> "Dyna":
        """Set parameters. With a list of estimators, ``estimator__x`` sets ``x`` in each."""
        nested = {
            k.removeprefix(_NESTED): params.pop(k) for k in list(params) if k.startswith(_NESTED)
        }
        super().set_params(**params)
        for i, estimator in enumerate(given := estimators_of(self) if nested else []):
            estimator.set_params(
                **{k: x[i] if isinstance(x, _Each) else x for k, x in nested.items()}
            )
        if self.estimator is None and nested and repr(given[0]) != repr(NPG()):
            self.estimator = given[0]
        return self

    def _recipe(self) -> Any:
        is_model = Rule("a LearnedSimulator", lambda x: isinstance(x, LearnedSimulator))
        is_model.or_none().check("simulator", self.simulator)
        check_simulator(self.simulator or LearnedSimulator())
        self._check_as_an_estimator(_OWN)
        for estimator in checked_estimators(self):
            for name in "target_return", "max_time", "max_episode_steps", "warm_start", "n_jobs":
                if getattr(estimator, name) not in (None, False):
                    warn(
                        f"Dyna: the estimator's {name} has no effect. Remove it from the "
                        "estimator, and set it on Dyna if Dyna has a parameter of that name."
                    )
        first = self._recipes()[0]
        start = (
            estimators_of(self)[0].initial_policy
            if self.initial_policy is None
            else self.initial_policy
        )
        return first.set_params(initial_policy=start)

    def _recipes(self) -> list[Any]:
        own = {"max_episode_steps": self.max_episode_steps, "warm_start": False}
        own |= dict.fromkeys(["target_return", "max_time", "n_jobs"])
        own |= {} if self.initial_policy is None else {"initial_policy": None}
        return [clone(x).set_params(**own) for x in estimators_of(self)]

    def _proposers(self, campaign: Campaign) -> list[Proposer]:
        if campaign.task and campaign.task.width > 1:
            warn(
                "Dyna counts the steps of every sub-environment of a VectorEnv against "
                "total_steps, although it often uses only one of them. Pass a single Env instead."
            )
        return on_the_model(campaign, self._recipes())

    def _task_tags(self) -> TaskTags:
        """Those of its first estimator, less what the model provides."""
        first = next((x for x in estimators_of(self) if isinstance(x, PolicySearch)), NPG())
        provided = dict.fromkeys(["needs_probabilities", "needs_simulator", "needs_seeds"], False)
        return replace(get_tags(first).task_tags, logs=True, **provided)

    def _simulator(self) -> Any:
        return self.simulator

    def _may_stand_for(self) -> list[Any]:
        return [self.estimator_] if self.stands_for() else estimators_of(self)

    @property
    def estimator_(self) -> Any:
        return self._fitted()

    @property
    def expected_return_(self) -> Any:
        if (model := self.simulator_) is None:
            raise AttributeError(
                "No model is available, because the fit ended before one was learned. The "
                "episodes that were collected are in episodes_."
            )
        n_steps = model.max_episode_steps
        return evaluate(self._fitted(), model, n_episodes=100, max_episode_steps=n_steps)


def on_the_model(campaign: Campaign, recipes: list[Any]) -> list[Proposer]:
    """Return the proposers that train the user's own estimators on the model."""
    if not campaign.is_on_logs:
        return [Probe(), OnModel(recipes)]
    # No later turn can mend a poor training, as that of a critic which a dead time misleads.
    traits = traits_of(campaign)
    is_linear = (
        campaign.recipe.features == "linear" and traits["weights"] and traits["unconstrained"]
    )
    return [OnModel(recipes, rivals=[Designer()] * is_linear)]


def estimators_of(dyna: Dyna) -> list[Any]:
    given = NPG() if dyna.estimator is None else dyna.estimator
    return list(given) if isinstance(given, list | tuple) else [given]


def checked_estimators(dyna: Dyna) -> list[Any]:
    if not (given := estimators_of(dyna)) or not all(isinstance(x, PolicySearch) for x in given):
        raise ValueError(
            "estimator must be None, one of sklpg's estimators or a list of them; got "
            f"{dyna.estimator!r}."
        )
    if len({(x.cost_limit, x.mask_actions) for x in given}) > 1:
        raise ValueError("Dyna's estimators need the same cost_limit and mask_actions.")
    for estimator in given:
        check_parameters(estimator)
    return given
