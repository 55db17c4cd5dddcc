"""Training on a learned simulator."""

import math
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._base.meta import MetaSearch
from .._evaluation import evaluate
from .._logs.episodes import as_log, episodes_of
from .._parameters import Rule, check_parameters
from .._spaces import same_space
from .._utils import make_rng, one_thread, warn
from .complaint import complaint
from .modeller import Modeller
from .opening import is_vectorised, open_real
from .real import Campaign
from .rounds import Rounds
from .simulator import LearnedSimulator, check_simulator

_OWN = """total_steps initial_policy target_return max_time max_episode_steps warm_start
random_state verbose"""


class Dyna(MetaSearch):
    """Train on a model that is learned from a few real steps (Sutton, 1990).

    It runs a little of the real task, refits a `LearnedSimulator` on all that it has seen, trains a
    clone of ``estimator`` on that, and repeats. It keeps the policy that is best on the real task.
    Where the model keeps misleading it, it gives the rest of the budget to the estimator itself,
    and says so. It predicts, scores, plots and exports as its estimator does.

    Parameters
    ----------
    estimator : estimator or list of estimators, default=None
        What trains on the model; `NPG` by default. ``features``, ``memory``, ``cost_limit`` and the
        like are set here. Its ``total_steps`` only caps a round on the model. Those in a list
        compete on the model for the next real steps, and the ones that keep losing train less
        often.
    simulator : LearnedSimulator, default=None
        It is cloned. The default one sees up to eight earlier steps, if that predicts better.
    total_steps : int, default=5000
        The budget of real steps.
    initial_policy : Episodes, array-like, estimator, callable or None, default=None
        As for an estimator. Exploration then stays near that controller. The model learns from
        Episodes too.
    target_return : float, default=None
        Stop once the model has promised this return and held up for three whole real episodes, and
        warn if the fit ends below it.
    max_time : float, default=None
        The budget in seconds.
    max_episode_steps : int, default=None
        Cut real episodes at this length.
    warm_start : bool, default=False
        Go on from the steps and the policies of the previous fit, for another ``total_steps``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fit, and every ``random_state=None`` in the estimator and the simulator.
    verbose : int, default=0
        1 prints a line for each round.

    Attributes
    ----------
    estimator_ : estimator
        It holds the policy that was kept.
    simulator_ : LearnedSimulator
        The model, fitted on ``episodes_``.
    episodes_ : Episodes
        The real steps, also after an exception or Ctrl-C. Those that the estimator takes by itself,
        once the model is given up, are not among them.
    expected_return_ : Evaluation
        Of the policy, on the model.
    best_return_ : float
        That expectation, corrected by the policy's real episodes.
    history_ : dict of ndarray
        A row per round: real ``steps``, ``seconds``, the real ``mean_return``, the
        ``expected_return`` that the model gave for the same starts beforehand, and ``best_return``.
    n_steps_ : int
        Real steps taken.

    References
    ----------
    - Sutton (1990). Integrated architectures for learning, planning, and reacting based on
      approximating dynamic programming.
    - Yu et al. (2020). MOPO: model-based offline policy optimization.

    Examples
    --------
    >>> import gymnasium as gym
    >>> from sklpg import Dyna
    >>> env = gym.make("CartPole-v1")
    >>> Dyna(total_steps=1000, random_state=0).fit(env).score(env) > 475
    True
    """

    _kind = "dyna"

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

    def set_params(self, **params: Any) -> "Dyna":
        """Set parameters. With a list of estimators, ``estimator__x`` sets ``x`` in each."""
        if isinstance(listed := params.get("estimator", self.estimator), list | tuple):
            for name in [x for x in params if x.startswith("estimator__")]:
                value = params.pop(name)
                for estimator in listed:
                    estimator.set_params(**{name.removeprefix("estimator__"): value})
        return super().set_params(**params)

    def fit(self, env: Any, y: None = None, *, callback: Any = None) -> "Dyna":
        """Learn a policy.

        Parameters
        ----------
        env : environment or Episodes
            As for an estimator; it runs one episode at a time. On logs, the model is fitted once,
            and the policy stays where they can vouch for it. They need no probabilities.
        y : None
            Ignored.
        callback : callable, default=None
            Called with this object after each round, and stops the fit by returning True.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        began, estimators = perf_counter(), self._checked_estimators()
        Rule("a function", callable).or_none().check("callback", callback)
        earlier = vars(self).get("_campaign") if self.warm_start else None
        campaign = earlier or Campaign(make_rng(self.random_state))
        with open_real(env, estimators[0], self.total_steps, campaign.log) as real, one_thread():
            _check_task(real, campaign)
            real.budget.deadline = began + 0.9 * (self.max_time or math.inf)
            modeller = Modeller(estimators, self.simulator, campaign, real.horizon, real.budget)
            rounds = Rounds(self, modeller, real, began, lambda: self._adopt(campaign))
            try:
                if real.log:
                    rounds.on_logs(as_log(env), callback)
                else:
                    rounds.on_environment(env, callback)
            finally:
                self._keep_steps(campaign)
        real.warn_of_ignored_masks()
        if message := complaint(rounds):
            warn(message, ConvergenceWarning)
        return self

    def _adopt(self, campaign: Campaign) -> None:
        self._campaign = campaign

    def _keep_steps(self, campaign: Campaign) -> None:
        """If a new fit has failed before it had a policy, the fit with more steps stays."""
        earlier = vars(self).get("_campaign")
        if (
            campaign.log
            and campaign is not earlier
            and campaign.n_steps >= getattr(earlier, "n_steps", 0)
        ):
            self._campaign = campaign
            for name in "estimator_", "simulator_", "best_return_":
                self.__dict__.pop(name, None)

    def _checked_estimators(self) -> list[Any]:
        """Clones, with this object's start."""
        if not (given := estimators_of(self)) or not all(
            isinstance(x, PolicySearch) for x in given
        ):
            raise ValueError(
                "estimator must be None, one of sklpg's estimators or a list of them; got "
                f"{self.estimator!r}."
            )
        is_model = Rule("a LearnedSimulator", lambda x: isinstance(x, LearnedSimulator))
        is_model.or_none().check("simulator", self.simulator)
        check_simulator(self.simulator or LearnedSimulator())
        self._check_as_an_estimator(_OWN)
        if len({(x.cost_limit, x.mask_actions) for x in given}) > 1:
            raise ValueError("Dyna's estimators need the same cost_limit and mask_actions.")
        return [self._prepared(clone(estimator)) for estimator in given]

    def _prepared(self, estimator: Any) -> Any:
        check_parameters(estimator)
        for name in "target_return", "max_time", "max_episode_steps", "warm_start", "n_jobs":
            if getattr(estimator, name) not in (None, False):
                warn(f"Dyna: the estimator's {name} has no effect. Set it on Dyna, if it has one.")
                estimator.set_params(**{name: False if name == "warm_start" else None})
        start = estimator.initial_policy if self.initial_policy is None else self.initial_policy
        return estimator.set_params(initial_policy=start, max_episode_steps=self.max_episode_steps)

    def stands_for(self) -> Any:
        return vars(self).get("estimator_")

    def _may_stand_for(self) -> list[Any]:
        return [self.estimator_] if self.stands_for() else estimators_of(self)

    def _seen(self) -> Campaign:
        if "_campaign" not in vars(self):
            raise NotFittedError("This Dyna has taken no steps yet. Call fit with an environment.")
        return self._campaign

    @property
    def episodes_(self) -> Any:
        return episodes_of(self._seen().log)

    @property
    def n_steps_(self) -> int:
        return self._seen().n_steps

    @property
    def history_(self) -> dict[str, Any]:
        return {name: np.array(column) for name, column in self._seen().history.items()}

    @property
    def expected_return_(self) -> Any:
        return evaluate(self._fitted(), self.simulator_, n_episodes=100)


def estimators_of(dyna: Dyna) -> list[Any]:
    given = NPG() if dyna.estimator is None else dyna.estimator
    return list(given) if isinstance(given, list | tuple) else [given]


def having_seen(dyna: Dyna, campaign: Campaign) -> Dyna:
    """Make its first fit go on from steps that are already taken."""
    dyna._adopt(campaign)
    return dyna.set_params(warm_start=True)


def _check_task(real: Any, campaign: Campaign) -> None:
    if log := campaign.log:
        for old, new in (log.observations, real.source), (log.actions, real.actions):
            if not same_space(old.space, new.space):
                raise ValueError(
                    f"A warm start needs the same spaces, but {old.space} is now {new.space}. Fit "
                    "with warm_start=False to start again."
                )
    if is_vectorised(real):
        warn("Dyna learns from one lane of a VectorEnv, and pays for all. Pass a single Env.")
