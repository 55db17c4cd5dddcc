"""One line, and no choices."""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._base.meta import MetaSearch
from .._experience import resolve
from .._learned.dyna import Dyna, estimators_of
from .._learned.opening import is_vectorised, open_real, take_first_steps
from .._learned.real import Campaign
from .._logs.episodes import as_log
from .._parameters import Rule
from .._utils import make_rng, one_thread, seeded_clone, warn
from .complaint import complaint, in_our_words
from .plan import Candidate, candidates_for, on_a_model
from .race import Race
from .report import Report, leaderboard
from .settings import as_result, check_candidates, chooses_memory, name_of, prepared
from .survey import Survey
from .turns import Entry, take_turn

_OWN = """total_steps target_return max_time max_episode_steps initial_policy cost_limit
mask_actions n_jobs random_state verbose"""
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

    It surveys the task for a few hundred steps, and then gives candidates turns for as long as they
    improve. Of two policies that do about as well, it keeps the simpler. It predicts, scores, plots
    and exports as its best estimator does. :doc:`/choosing` has the rules.

    Parameters
    ----------
    candidates : list of estimators, default=None
        To race in this order, in the place of its own plan. They are cloned, and get the
        parameters below. A `Dyna` may be among them.
    total_steps : int, default=300000
        The budget of environment steps, for everything. Up to 50,000 says that steps are dear, so
        it computes more for each. More than that says that seconds are.
    target_return : float, default=None
        Stop once this mean return is reached, and warn if the fit ends below it. With a budget of
        4,000 steps or fewer, that rests on a few episodes and a model, so check with `evaluate`.
    max_time : float, default=None
        The budget in seconds.
    max_episode_steps : int, default=None
        Cut episodes at this length.
    initial_policy : Episodes, array-like, (coef, intercept), estimator or callable, default=None
        Where every candidate starts, as for `NPG`. The survey then runs it, in the place of random
        actions. With ``memory="auto"``, weights have a column for each component of the
        observation.
    memory : "auto", "pid", Memory or None, default=None
        What the policy sees of the past. ``"auto"`` lets it choose, so run the result with a
        `Controller`. With None, ``predict`` always works, and a warning says if the past helps.
    cost_limit : float, default=None
        The most that ``info["cost"]`` may sum to in an episode, on average.
    mask_actions : bool, default=False
        Never send an action that the environment's mask rules out.
    n_jobs : int, default=None
        joblib workers that step the environments, for the candidates that use no model.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fit. No choice depends on the clock, unless ``max_time`` is set.
    verbose : int, default=0
        1 says what it tries, and why.

    Attributes
    ----------
    best_estimator_ : estimator
        An ordinary fitted estimator, which holds the policy that was kept.
    best_return_ : float
        A rough estimate of its mean return, from a few episodes or a model. `evaluate` measures it.
    leaderboard_ : dict
        Columns, with the winner first: each ``candidate``, its ``steps`` and its ``return``.
    history_ : dict
        ``steps``, ``seconds`` and the training ``mean_return``, at each update of each candidate.
    n_steps_ : int
        Environment steps taken, those of the survey and of comparisons included.

    Examples
    --------
    >>> from sklpg import AutoPolicy
    >>> auto = AutoPolicy(target_return=475, random_state=0).fit("CartPole-v1")
    >>> auto.score("CartPole-v1") >= 475
    True
    """

    _kind = "auto"

    def __init__(
        self,
        *,
        candidates: Any = None,
        total_steps: int = 300_000,
        target_return: float | None = None,
        max_time: float | None = None,
        max_episode_steps: int | None = None,
        initial_policy: Any = None,
        memory: Any = None,
        cost_limit: float | None = None,
        mask_actions: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.candidates, self.total_steps, self.max_time = candidates, total_steps, max_time
        self.target_return, self.max_episode_steps = target_return, max_episode_steps
        self.initial_policy, self.memory, self.cost_limit = initial_policy, memory, cost_limit
        self.mask_actions, self.n_jobs = mask_actions, n_jobs
        self.random_state, self.verbose = random_state, verbose

    def fit(self, env: Any, y: None = None, *, callback: Any = None) -> "AutoPolicy":
        """Learn a policy.

        Parameters
        ----------
        env : environment or Episodes
            As for an estimator. On logs, the candidates compete on a learned simulator.
        y : None
            Ignored.
        callback : callable, default=None
            Called with this object after each update of a candidate, which it then stands for. It
            stops the fit by returning True.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        began = perf_counter()
        self._check(callback)
        earlier = {name: x for name, x in vars(self).items() if name.endswith("_")}
        with one_thread():
            survey = self._survey(env, began)
            if as_log(env):
                return self._fit_on_logs(env, survey, callback)
            race = Race(
                self, env, survey, lambda: self._plan(survey), Report(self, callback, began)
            )
            try:
                race.run()
            finally:
                if race.best is None:  # an earlier fit stays, if this one has nothing to show
                    for name in "best_estimator_", "best_return_", "n_steps_":
                        self.__dict__.pop(name, None)
                    self.__dict__.update(earlier)
            if message := complaint(race):
                warn(message, ConvergenceWarning)
        return self

    def _check(self, callback: Any) -> None:
        Rule("a function", callable).or_none().check("callback", callback)
        _CANDIDATES.check("candidates", self.candidates)
        try:
            self._check_as_an_estimator(_OWN + " memory" * (not chooses_memory(self)))
        except ValueError as error:
            raise ValueError(str(error).replace("None or 'pid'", "None, 'auto', 'pid'")) from None

    def _survey(self, env: Any, began: float) -> Survey:
        names = "initial_policy", "cost_limit", "mask_actions", "max_episode_steps"
        start = NPG(**{name: getattr(self, name) for name in names})
        start.set_params(memory=None if chooses_memory(self) else self.memory)
        campaign = Campaign(make_rng(self.random_state))
        with open_real(env, start, self.total_steps) as real:
            check_candidates(self, real)
            real.budget.deadline = began + (self.max_time or math.inf) / 5
            if log := as_log(env):
                campaign.add(log, [True] * len(log.batch.starts))
            else:
                take_first_steps(campaign, real, start)
        if campaign.log is None or campaign.n_steps >= self.total_steps:
            name = "max_time" if real.budget.is_late else "total_steps"
            raise ValueError(f"AutoPolicy's {name} is too small to survey the task and go on.")
        is_batched = not real.log and all(task.source.simulator for task in resolve(env))
        survey = Survey(campaign, real.horizon, is_batched, is_vectorised(real))
        if self.verbose:
            print(survey.describe(), flush=True)
        return survey

    def _plan(self, survey: Survey) -> Iterator[Candidate]:
        if self.candidates is not None:
            return (Candidate(x, "it is among the given candidates") for x in self.candidates)
        return candidates_for(survey, self)

    def _fit_on_logs(self, logs: Any, survey: Survey, callback: Any) -> "AutoPolicy":
        """Nothing can be tried out, so policies stay linear: bumps would exploit the model."""
        dyna = on_a_model(survey, self, bumps=False)
        if self.candidates is not None:
            given = (estimators_of(x) if isinstance(x, Dyna) else [x] for x in self.candidates)
            dyna = Dyna([each for some in given for each in some])
        estimator = seeded_clone(prepared(dyna, self, survey), survey.campaign.rng)
        entry = Entry(estimator.set_params(max_time=self.max_time), name_of(dyna), "")
        take_turn(entry, logs, None, set())
        entry.mean = self.best_return_ = estimator.best_return_
        self.best_estimator_, self.n_steps_ = as_result(entry.fitted, self), 0
        self.leaderboard_, self.history_ = leaderboard(entry, []), estimator.history_
        if callback:
            callback(self)
        if entry.complaint:
            warn(in_our_words(entry.complaint), ConvergenceWarning)
        return self

    def stands_for(self) -> Any:
        return vars(self).get("best_estimator_")
