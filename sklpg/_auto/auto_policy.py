"""One line, and no choices."""

from itertools import product
from typing import Any, ClassVar

from sklearn.base import clone
from sklearn.utils import get_tags

from .._algorithms.cmaes import CMAES
from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._parameters import Rule, check_parameters, or_auto
from .._policies.memory import MEMORY, NAMED_MEMORIES
from .dyna import Dyna, checked_estimators
from .meta import MetaSearch
from .on_law import OnLaw
from .on_model import OnAnyModel, OnModel
from .on_task import OnTask
from .portfolio import Row, can_be_modelled, rows_for
from .real_task import RealTask
from .regulator import Regulator
from .scheduler import Proposer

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
        receive the parameters below. The list may include a `Dyna`.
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
    policy : FunctionPolicy, default=None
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
        1 prints a line for each turn.

    Attributes
    ----------
    best_estimator_ : estimator
        An ordinary fitted estimator, which holds the best policy so far.
    report_ : Report
        The mean return of that policy with its confidence interval, whether it meets
        ``target_return``, and any problems that the fit detected. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``.
    tracked_ : list of pairs
        The errors ``(set_point, measurement)`` that your `Memory` names, and then those that the
        reward was found to depend on. See :doc:`/reports`.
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
                "policy=FunctionPolicy(...) cannot be combined with memory='auto' or "
                "initial_policy, because the function defines its own inputs and its own starting "
                "point. Pass the memory that the function expects, and give the starting values "
                "as its theta."
            )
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

    def _rows(self, observations: Any, actions: Any, is_masked: bool) -> list[Row]:
        if self.candidates is not None:
            where = ("model" if isinstance(x, Dyna) else "task" for x in self.candidates)
            rows = [
                Row(place, each) for place, x in zip(where, self.candidates) for each in _inner(x)
            ]
        elif self.policy is not None:
            rows = [Row("model", CMAES()), Row("leader", CMAES())]
        else:
            rows = rows_for(
                observations,
                actions,
                self._chooses_memory,
                self.initial_policy is not None,
                self.cost_limit is None and not is_masked,
            )
        return [row._replace(estimator=self._for_the_task(row.estimator)) for row in rows]

    def _proposers(self, task: RealTask) -> list[Proposer]:
        spaces = task.envs.source, task.envs.actions
        rows = self._rows(*spaces, task.envs.masked)
        for row in rows:  # what would fail later is refused before any step is taken
            if row.where != "model":
                get_tags(row.estimator).task_tags.check(row.estimator, task.envs)
        on_task: list[Proposer] = [
            OnTask(x.estimator, x.where == "leader") for x in rows if x.where != "model"
        ]
        on_model = [x.estimator for x in rows if x.where == "model"]
        has_use = self.candidates or (can_be_modelled(*spaces) and task.width == 1)
        if not (on_model and has_use):
            return on_task
        may_regulate = not (self.candidates or self.policy or spaces[0].fixed_std.any())
        return [self._dyna(on_model), *on_task, *[Regulator()] * may_regulate]

    def _on_a_model(self, log: Any, is_final: bool) -> OnModel:
        is_masked = bool(self.mask_actions) and log.batch.masks is not None
        rows = self._rows(log.observations, log.actions, is_masked)
        if self.candidates is None:
            rows = [x for x in rows if x.where == "model"]
            # Features would exploit the model's errors, and nobody would see that.
            rows = [x for x in rows if not is_final or x.estimator.features == "linear"]
        return self._dyna([x.estimator for x in rows])

    def _dyna(self, recipes: list[Any]) -> OnModel:
        if self.candidates is not None:
            return OnModel(recipes)
        return OnAnyModel(recipes) if self.policy is None else OnLaw(recipes)

    def _simulator(self) -> Any:
        return next((x.simulator for x in self.candidates or () if isinstance(x, Dyna)), None)

    @property
    def best_estimator_(self) -> Any:
        return self._fitted()

    @property
    def leaderboard_(self) -> dict[str, Any]:
        self._fitted()
        return self._recorded().leaderboard()


def _inner(candidate: Any) -> list[Any]:
    if isinstance(candidate, Dyna):
        return checked_estimators(candidate)
    check_parameters(candidate)
    return [candidate]
