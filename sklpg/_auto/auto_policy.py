"""One line, and no choices."""

from itertools import product
from typing import Any, ClassVar

from sklearn.base import clone

from .._algorithms.cmaes import CMAES
from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._base.extras import check_memory_of
from .._declared import differ
from .._parameters import Rule, check_parameters, or_auto
from .._policies.memory import MEMORY, NAMED_MEMORIES
from .._training import TaskTags
from .campaign import Campaign
from .dyna import Dyna, checked_estimators, on_the_model
from .meta import MetaSearch
from .on_task import OnTask
from .portfolio import portfolio, traits_of
from .proposer import Proposer
from .recipes import numbered

_FIRST_TURNS = 0.25  # of the budget, which the user's candidates share before any has shown itself
_OWN = """total_steps target_return max_time max_episode_steps initial_policy policy cost_limit
mask_actions n_jobs warm_start random_state verbose"""
_OF_THE_TASK = "cost_limit", "mask_actions", "max_episode_steps"
_CANDIDATES = Rule(
    "a list of sklpg's estimators",
    lambda x: (
        isinstance(x, list | tuple)
        and bool(x)
        and all(isinstance(each, PolicySearch | Dyna) for each in x)
    ),
).or_none()


class AutoPolicy(MetaSearch):
    """Choose the algorithm, the features and whether to learn a model, within one step budget.

    Several candidate methods share the budget. In each turn one of them trains, and its new policy
    is compared with the best policy so far. If two policies do about equally well, the simpler one
    is kept. After fitting, this object predicts, scores, plots and exports like
    ``best_estimator_``. To run the episodes yourself, for example on hardware, use `ask` and `tell`
    instead of `fit`. :doc:`/choosing` explains how the choices are made.

    Parameters
    ----------
    candidates : list of estimators, default=None
        The estimators to choose among, instead of the built-in selection. They are cloned, and
        receive the parameters below. The list may include several `Dyna`, which share one model.
        If any of them has a ``simulator``, they all use it.
    total_steps : int, default=300000
        The budget of environment steps, shared by all candidates and their comparisons.
    target_return : float, default=None
        Stop early once at least 35 new evaluation episodes confirm that the policy reaches this
        mean return. If the fit ends below it, a warning is given.
    max_time : float, default=None
        A limit on the duration of the fit, in seconds.
    max_episode_steps : int, default=None
        Truncate episodes after this many steps.
    initial_policy : Episodes, array-like, (coef, intercept), estimator or callable, default=None
        The policy that every candidate starts from, as described for `NPG`. It is kept unless a
        better one is found. With ``memory="auto"``, give weights with one column for each component
        of the observation.
    policy : PID, list of PID or FunctionPolicy, default=None
        A control law of your own, whose parameters are tuned instead of the weights of a linear
        policy.
    memory : "auto", "pid", Memory or None, default=None
        Gives the policy inputs that are computed from earlier steps; see `Memory`. With ``"auto"``,
        the fit chooses the terms, such as the sum of each error in ``tracked_``, so run the result
        with a `Controller`. With None, the policy has no memory and ``predict`` always works; a
        warning may then suggest memory, if earlier steps seem to carry information.
    cost_limit : float, default=None
        An upper limit on the mean cost of an episode, which is the sum of ``info["cost"]`` over its
        steps.
    mask_actions : "auto" or bool, default="auto"
        Whether to avoid the actions that the environment's action mask forbids. ``"auto"`` applies
        masks if the environment provides them, True also requires a mask in ``predict``, and False
        ignores masks.
    n_jobs : int, default=None
        The number of joblib workers that step the environments, for the model-free candidates.
    warm_start : bool, default=False
        If True, ``fit`` continues from the episodes and the policies of the previous fit, for
        another ``total_steps``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fit. No choice depends on the clock, unless ``max_time`` is set.
    verbose : int, default=0
        1 prints a line for each turn, and the report at the end.

    Attributes
    ----------
    best_estimator_ : estimator
        An ordinary fitted estimator, which holds the best policy so far.
    report_ : Report
        The mean return of that policy with its confidence interval, whether it meets
        ``target_return``, and any problems that the fit detected. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``.
    coef_, intercept_ : ndarray
        Those of ``best_estimator_``, if it is linear. `~sklpg.plotting.WeightsDisplay` names the
        columns.
    law_ : PID or list of PID
        The tuned controller, if ``policy`` is a `PID` or a list of them.
    tracked_ : list of pairs
        The errors ``(set_point, measurement)`` that your `Memory` or `PID` names, and then those
        that the reward was found to depend on. See :doc:`/reports`.
    simulator_ : LearnedSimulator or None
        The latest model of the environment, or None if the fit has learned none.
    leaderboard_ : dict
        A table of the candidates as a dict of columns, with the winner in the first row. The
        columns are ``candidate``, the ``steps`` that it used, and its best ``return``.
    episodes_ : Episodes
        The recorded episodes of the real environment, up to the latest 100,000 steps. They are
        available even if the fit was interrupted by an exception or by Ctrl-C.
    history_ : dict of ndarray
        The history of the fit, with one entry per turn in each array. The keys are ``steps``,
        ``seconds``, ``mean_return`` (of that turn's new policy), ``expected_return`` (what a
        learned model predicted for that policy) and ``best_return``.
    n_steps_, n_iter_ : int
        The number of environment steps, including those used to compare policies, and the number of
        turns.

    Notes
    -----
    A *design on the model* searches for linear gains in a compiled loop: by their gradient, or by
    CMA-ES if actions are discrete. The search varies the actuators' gains, and penalises nearing a
    limit or leaving the logged range. Sensors that do not matter get no gain, and in a turning
    frame the policy gets `~sklpg.features.RotatingFeatures`. The controller then runs with random
    levels added to its actions, which fade as the budget is spent. From 15% to 45% of the budget is
    kept for trying the last design. A design is handed over inside an `NPG`, which can go on
    learning.

    With discrete observations, `CMAES` and nonlinear features are left out. With over eight
    components, Fourier features take the place of RBFs. Given both a start and a ``cost_limit``,
    learning on the environment is a last resort. The Notes of `Dyna` apply too.

    Examples
    --------
    >>> from sklpg import AutoPolicy
    >>> auto = AutoPolicy(target_return=475, random_state=0).fit("CartPole-v1")
    >>> auto.report_.target
    'met'
    """

    _named_parts: ClassVar = {"memory": NAMED_MEMORIES}

    def __init__(
        self,
        *,
        candidates: Any = None,
        total_steps: int = 300_000,
        target_return: float | None = None,
        max_time: float | None = None,
        max_episode_steps: int | None = None,
        initial_policy: Any = None,
        policy: Any = None,
        memory: Any = None,
        cost_limit: float | None = None,
        mask_actions: bool | str = "auto",
        n_jobs: int | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.candidates, self.total_steps, self.max_time = candidates, total_steps, max_time
        self.target_return, self.max_episode_steps = target_return, max_episode_steps
        self.initial_policy, self.policy, self.memory = initial_policy, policy, memory
        self.cost_limit, self.mask_actions, self.n_jobs = cost_limit, mask_actions, n_jobs
        self.warm_start, self.random_state, self.verbose = warm_start, random_state, verbose

    @property
    def _chooses_memory(self) -> bool:
        return isinstance(self.memory, str) and self.memory == "auto"

    def _recipe(self) -> Any:
        _CANDIDATES.check("candidates", self.candidates)
        or_auto(MEMORY).check("The 'memory' parameter of AutoPolicy", self.memory)
        self._check_as_an_estimator(_OWN)
        if self.policy is not None and (self._chooses_memory or self.initial_policy is not None):
            raise ValueError(
                "policy= cannot be combined with memory='auto' or initial_policy, because your law "
                "defines its own inputs and its own starting point. Give the starting values in "
                "the law, and for a FunctionPolicy pass the memory that its function expects."
            )
        check_memory_of(self)
        for candidate in self.candidates or ():
            for each, name in product(
                [candidate, *_inner(candidate)], (*_OF_THE_TASK, "target_return")
            ):
                own = getattr(each, name, None)
                is_set = own is not None and own is not False and own != "auto"
                if is_set and own != getattr(self, name):
                    raise ValueError(
                        f"A candidate has {name}={own}, but all candidates must be compared on the "
                        f"same task. Remove {name} from the candidate, and set that on AutoPolicy "
                        "instead."
                    )
        recipe = self._for_the_task(NPG() if self.policy is None else CMAES())
        return recipe.set_params(initial_policy=self.initial_policy)

    def _for_the_task(self, estimator: Any) -> Any:
        """A clone with the settings that all candidates share."""
        estimator = clone(estimator).set_params(**{x: getattr(self, x) for x in _OF_THE_TASK})
        if estimator.memory is None and not self._chooses_memory:
            estimator.set_params(memory=self.memory)
        if estimator.policy is None:
            estimator.set_params(policy=self.policy)
        return estimator.set_params(
            target_return=None, warm_start=False, n_jobs=self.n_jobs or estimator.n_jobs
        )

    def _proposers(self, campaign: Campaign) -> list[Proposer]:
        if self.candidates is None:
            return portfolio(traits_of(campaign), self._for_the_task)
        modelled, learners = list[Any](), list[Any]()
        for candidate in self.candidates:
            is_modelled = isinstance(candidate, Dyna) or not campaign.task
            (modelled if is_modelled else learners).extend(
                map(self._for_the_task, _inner(candidate))
            )
        on_task = [OnTask(x, first_share=_FIRST_TURNS / len(self.candidates)) for x in learners]
        for proposer, name in zip(on_task, numbered(x.id for x in on_task)):
            proposer.id = name
        return [*(on_the_model(campaign, modelled) if modelled else ()), *on_task]

    def _simulator(self) -> Any:
        given = [x.simulator for x in self.candidates or () if isinstance(x, Dyna)]
        first, *others = [x for x in given if x is not None] or [None]
        if any(differ(first, x) for x in others):
            raise ValueError(
                "The Dyna candidates have different simulators, but they all train on one model. "
                "Give them the same simulator, or compare the simulators in separate fits."
            )
        return first

    def _task_tags(self) -> TaskTags:
        return TaskTags(logs=True, functions=True, stochastic=hasattr(self, "sample"))

    @property
    def best_estimator_(self) -> Any:
        return self._fitted()

    @property
    def leaderboard_(self) -> dict[str, Any]:
        self._fitted()
        return self._recorded().leaderboard()


def _inner(candidate: Any) -> list[Any]:
    if isinstance(candidate, Dyna):
        own = (
            {} if candidate.initial_policy is None else {"initial_policy": candidate.initial_policy}
        )
        return [clone(x).set_params(**own) for x in checked_estimators(candidate)]
    check_parameters(candidate)
    return [candidate]
