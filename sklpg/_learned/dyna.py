"""Training on a learned simulator."""

import math
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._base.estimator import extras_of
from .._base.start import clone_with_start, spaces_of_start
from .._evaluation import evaluate
from .._experience import Extras, resolve
from .._logs.episodes import as_log, episodes_of, open_experience
from .._parameters import Rule, check_parameters
from .._running import StandIn
from .._spaces import same_space
from .._storage import Stored
from .._utils import make_rng, one_thread, warn
from .modeller import Modeller
from .real import Campaign
from .rounds import Rounds
from .simulator import LearnedSimulator, check_simulator

_OWN = """total_steps initial_policy target_return max_time max_episode_steps warm_start
random_state verbose"""
_SHARED = """coef_ intercept_ theta_ features_ n_features_in_ feature_names_in_ observation_space_
action_space_"""


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.stands_for() or self.estimator or NPG(), method))


class Dyna(Stored, StandIn, BaseEstimator):
    """Train on a model that is learned from a few real steps (Sutton, 1990).

    It runs a little of the real task, refits a `LearnedSimulator` on all that it has seen, trains a
    clone of ``estimator`` on that, and repeats. It keeps the policy that is best on the real task.
    Where the model keeps misleading it, it gives the rest of the budget to the estimator itself,
    and says so. It predicts, scores, plots and exports as its estimator does.

    Parameters
    ----------
    estimator : estimator, default=None
        What trains on the model; `NPG` by default. ``features``, ``memory``, ``cost_limit`` and
        the like are set here. Its ``total_steps`` only caps a round on the model.
    simulator : LearnedSimulator, default=None
        It is cloned. The default one sees up to eight earlier steps, if that predicts better or
        the estimator has ``memory``.
    total_steps : int, default=5000
        The budget of real steps.
    initial_policy : Episodes, array-like, estimator, callable or None, default=None
        As for an estimator. Exploration then stays near that controller. The model learns from
        Episodes too.
    target_return : float, default=None
        Stop once real episodes and the model agree on this return, and warn if the fit ends below.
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
    history_ : dict of ndarray
        A row per round: real ``steps``, ``seconds``, the real ``mean_return``, and the
        ``expected_return`` that the model gave for the same starts beforehand.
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
    __metadata_request__fit = {"env": UNUSED}
    __metadata_request__score = {"env": UNUSED, "sample_weight": None}
    __metadata_request__predict = __metadata_request__predict_proba = {"obs": UNUSED}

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
        began, estimator = perf_counter(), self._checked_estimator()
        Rule("a function", callable).or_none().check("callback", callback)
        earlier = vars(self).get("_campaign") if self.warm_start else None
        campaign = earlier or Campaign(make_rng(self.random_state))
        like = campaign.log and SimpleNamespace(
            source=campaign.log.observations, actions=campaign.log.actions
        )
        extras = extras_of(estimator)
        extras = Extras(extras.memory, extras.costs or "if there", extras.masks or "if there")
        options = {
            "use_simulator": False,
            "max_episode_steps": self.max_episode_steps,
            "n_envs": 1 if _can_make(env) else None,
        }
        like = like or spaces_of_start(estimator.initial_policy)
        with (
            open_experience(env, like, self.total_steps, extras=extras, **options) as real,
            one_thread(),
        ):
            _check_task(real, campaign)
            real.budget.deadline = began + 0.9 * (self.max_time or math.inf)
            horizon = min(real.horizon, self.max_episode_steps or real.horizon)
            modeller = Modeller(estimator, self.simulator, campaign, horizon)
            rounds = Rounds(
                self, modeller, real, began, lambda: setattr(self, "_campaign", campaign)
            )
            try:
                rounds.on_logs(as_log(env), callback) if real.log else rounds.on_environment(
                    env, callback
                )
            finally:
                self._keep_steps(campaign)
        real.warn_of_ignored_masks()
        if message := rounds.complaint():
            warn(message, ConvergenceWarning)
        return self

    def _keep_steps(self, campaign: Campaign) -> None:
        """If a new fit has failed before it had a policy, the fit with more steps stays."""
        earlier = vars(self).get("_campaign")
        if (
            campaign.log
            and campaign is not earlier
            and campaign.n_steps >= getattr(earlier, "n_steps", 0)
        ):
            self._campaign = campaign
            for name in "estimator_", "simulator_":
                self.__dict__.pop(name, None)

    def _checked_estimator(self) -> Any:
        """A clone, with this object's start."""
        for name, kind in ("estimator", PolicySearch), ("simulator", LearnedSimulator):
            what = "one of sklpg's estimators" if name == "estimator" else "a LearnedSimulator"
            Rule(what, kind.__instancecheck__).or_none().check(name, getattr(self, name))
        check_simulator(self.simulator or LearnedSimulator())
        own = {name: getattr(self, name) for name in _OWN.split()}
        try:
            check_parameters(NPG(**own))
        except ValueError as error:
            raise ValueError(str(error).replace("of NPG", "of Dyna")) from None
        check_parameters(estimator := clone(self.estimator or NPG()))
        for name in "target_return", "max_time", "max_episode_steps", "warm_start", "n_jobs":
            if getattr(estimator, name) not in (None, False):
                warn(f"Dyna: the estimator's {name} has no effect. Set it on Dyna, if it has one.")
                estimator.set_params(**{name: False if name == "warm_start" else None})
        start = estimator.initial_policy if self.initial_policy is None else self.initial_policy
        return estimator.set_params(initial_policy=start, max_episode_steps=self.max_episode_steps)

    def stands_for(self) -> Any:
        return vars(self).get("estimator_")

    def _fitted(self) -> Any:
        if (estimator := self.stands_for()) is None:
            raise NotFittedError("This Dyna is not fitted yet. Call fit with an environment.")
        return estimator

    def predict(self, obs: Any, *, action_mask: Any = None) -> Any:
        """Compute the deterministic action, as `NPG.predict` does."""
        return self._fitted().predict(obs, action_mask=action_mask)

    @_inner_has("sample")
    def sample(self, obs: Any, random_state: Any = None, *, action_mask: Any = None) -> Any:
        """Draw an action, as `NPG.sample` does."""
        return self._fitted().sample(obs, random_state, action_mask=action_mask)

    @_inner_has("predict_proba")
    def predict_proba(self, obs: Any, *, action_mask: Any = None) -> Any:
        """Compute the probability of each action, as `NPG.predict_proba` does."""
        return self._fitted().predict_proba(obs, action_mask=action_mask)

    def score(self, env: Any, y: None = None) -> float:
        """Compute the mean return, as `NPG.score` does. On logs, that needs probabilities."""
        return self._fitted().score(env)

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

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED.split():
            return getattr(self._fitted(), name)
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self.stands_for() is not None

    def __sklearn_clone__(self) -> Any:
        return clone_with_start(self, super().__sklearn_clone__)


def _check_task(real: Any, campaign: Campaign) -> None:
    if log := campaign.log:
        for old, new in (log.observations, real.source), (log.actions, real.actions):
            if not same_space(old.space, new.space):
                raise ValueError(
                    f"A warm start needs the same spaces, but {old.space} is now {new.space}. Fit "
                    "with warm_start=False to start again."
                )
    if not real.log and any((task.lanes.width or 1) > 1 for task in real.tasks):
        warn("Dyna learns from one lane of a VectorEnv, and pays for all. Pass a single Env.")


def _can_make(env: Any) -> bool:
    return not as_log(env) and all(task.source.make for task in resolve(env))
