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
    """Pick the method, the features and whether to learn a simulator, all within one budget.

    Its candidates take turns, and each new policy is tried against the best so far. Of two that do
    about as well, it keeps the simpler. It predicts, scores, plots and exports as its best
    estimator does. With `ask` and `tell`, you run the episodes. :doc:`/choosing` has the rules.

    Parameters
    ----------
    candidates : list of estimators, default=None
        To take turns in the place of its own portfolio. They are cloned, and get the parameters
        below. A `Dyna` may be among them.
    total_steps : int, default=300000
        The budget of environment steps, for everything.
    target_return : float, default=None
        Stop once 35 or more fresh episodes confirm this mean return, and warn if the fit ends below
        it.
    max_time : float, default=None
        The budget in seconds.
    max_episode_steps : int, default=None
        Cut episodes at this length.
    initial_policy : Episodes, array-like, (coef, intercept), estimator or callable, default=None
        Where every candidate starts, as for `NPG`, and what the result has to beat. With
        ``memory="auto"``, weights have a column for each component of the observation.
    policy : FunctionPolicy, default=None
        A control law of your own, whose numbers are tuned in the place of a linear policy.
    memory : "auto", "pid", Memory or None, default=None
        What the policy sees of the past. ``"auto"`` lets it choose, so run the result with a
        `Controller`. With None, ``predict`` always works, and a warning says if the past helps.
    cost_limit : float, default=None
        The most that ``info["cost"]`` may sum to in an episode, on average.
    mask_actions : "auto" or bool, default="auto"
        Never send an action that the environment's mask rules out. ``"auto"`` applies the masks if
        the task has any, True also requires one in ``predict``, and False ignores them.
    n_jobs : int, default=None
        joblib workers that step the environments, for the candidates that use no model.
    warm_start : bool, default=False
        Go on from the episodes and the policies of the previous fit, for another ``total_steps``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fit. No choice depends on the clock, unless ``max_time`` is set.
    verbose : int, default=0
        1 prints a line for each turn.

    Attributes
    ----------
    best_estimator_ : estimator
        An ordinary fitted estimator, which holds the best policy so far.
    report_ : Report
        That policy's mean return with its interval, whether it meets the target, and what went
        wrong. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``.
    leaderboard_ : dict
        Columns, with the winner first: each ``candidate``, its ``steps`` and its best ``return``.
    episodes_ : Episodes
        The latest 100,000 real steps, also after an exception or Ctrl-C.
    history_ : dict of ndarray
        A row per turn: ``steps``, ``seconds``, the ``mean_return`` of the new policy, the
        ``expected_return`` that a model gave it beforehand, and ``best_return``.
    n_steps_, n_iter_ : int
        Environment steps, those of comparisons included, and turns.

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
                "policy= has its own inputs and its own start, so it takes neither memory='auto' "
                "nor initial_policy. Name the memory that the function expects, and set its theta."
            )
        for candidate in self.candidates or ():
            for each, name in product(
                [candidate, *_inner(candidate)], (*_OF_THE_TASK, "target_return")
            ):
                own = getattr(each, name, None)
                is_set = own is not None and own is not False and own != "auto"
                if is_set and own != getattr(self, name):
                    raise ValueError(
                        f"A candidate has {name}={own}. All must meet the same task, so set that "
                        "on AutoPolicy instead."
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
        return [self._dyna(on_model), *on_task] if on_model and has_use else on_task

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
