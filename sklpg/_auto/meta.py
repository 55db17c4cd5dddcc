"""The base of Dyna and AutoPolicy, which differ only in their proposers."""

import math
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from .._base import PolicySearch
from .._base.estimator import with_task_tags
from .._base.extras import learn_masks
from .._base.start import clone_with_start
from .._declared import NamedParts
from .._experience import MaskSamples, OutOfBudget
from .._judge import Report
from .._judge.report import warn_of_findings
from .._logs.episodes import as_log, episodes_of
from .._parameters import Rule, check_parameters
from .._predictor import policy_of
from .._running import StandIn
from .._storage import Stored
from .._training import TaskTags
from .._utils import asks_to_stop, make_rng, one_thread
from .asking import next_trial
from .campaign import Campaign
from .findings import conclude
from .on_logs import fit_on_logs
from .proposer import Proposer
from .real_task import RealTask
from .record import Record
from .settings import follow_settings
from .start import take_first_steps
from .strategy import take_turns
from .telling import tell

_Self = TypeVar("_Self", bound="MetaSearch")
_SHARED = """coef_ intercept_ theta_ law_ features_ n_features_in_ feature_names_in_
observation_space_ action_space_"""


def _inner_has(method: str) -> Any:
    return available_if(lambda self: all(hasattr(x, method) for x in self._may_stand_for()))


class MetaSearch(Stored, StandIn, NamedParts):
    """Keeps a record of real episodes, and predicts and scores as the best policy in it."""

    __metadata_request__fit = {"env": UNUSED}
    __metadata_request__score = {"env": UNUSED, "sample_weight": None}
    __metadata_request__predict = __metadata_request__predict_proba = {"obs": UNUSED}

    _kind = "scheduled"
    initial_policy: Any
    max_time: float | None
    warm_start: bool
    random_state: Any

    def _recipe(self) -> Any:
        """Check the parameters, and give an estimator with the task's settings and the start."""
        raise NotImplementedError

    def _simulator(self) -> Any:
        """The user's own LearnedSimulator, or None."""
        raise NotImplementedError

    def _proposers(self, campaign: Campaign) -> list[Proposer]:
        """Return those that can serve the campaign. Without its task, they must use the model."""
        raise NotImplementedError

    def _task_tags(self) -> TaskTags:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        return with_task_tags(super().__sklearn_tags__(), self._task_tags())

    def fit(self: _Self, env: Any, y: None = None, *, callback: Any = None) -> _Self:
        """Learn a policy.

        Parameters
        ----------
        env : environment or Episodes
            An environment, as for `NPG.fit`, or logged episodes. With logs, a model is fitted once,
            and the policy is changed only as far as the data supports. The logs do not need action
            probabilities.
        y : None
            Ignored.
        callback : callable, default=None
            Called with this object after each turn, when it holds the best policy so far. It stops
            the fit by returning True.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        Rule("a function", callable).or_none().check("callback", callback)
        earlier = vars(self).get("_record")
        campaign = self._campaign(earlier if self.warm_start else None)
        record = campaign.record

        def wants_to_stop() -> bool:
            self._record = record
            return asks_to_stop(callback and callback(self))

        try:
            with one_thread():
                if log := as_log(env):
                    fit_on_logs(campaign, log, self._proposers)
                    wants_to_stop()
                else:
                    self._fit_on_an_environment(campaign, env, wants_to_stop)
        except BaseException:
            # Until its first turn is over, a new fit replaces only one that has fewer steps.
            if record.log and record.n_steps >= getattr(earlier, "n_steps", 0):
                self._record = record
            if record.leader:
                campaign.update_report()
            raise
        self._record = record
        if record.log.batch.masks is not None and record.leader.start != "given":
            policy = policy_of(record.leader.policy)
            seen = record.log.remembered(policy.terms, policy.actor())
            learn_masks(record.leader.policy, MaskSamples.of(seen))
        warn_of_findings(type(self).__name__, record.report)
        return self

    def _fit_on_an_environment(self, campaign: Campaign, env: Any, wants_to_stop: Any) -> None:
        record = campaign.record
        with RealTask(env, campaign) as campaign.task:
            envs = campaign.task.envs
            record.learn_spaces(envs.source, envs.actions)
            campaign.task.check_spaces(record.log)
            for proposer in (proposers := self._proposers(campaign)):
                proposer.check(envs)
            if record.contenders and record.log:
                follow_settings(campaign)
            campaign.resume([x for each in proposers for x in each.recipes], envs.horizon)
            if not (record.log and record.leader and record.history["steps"]):
                take_first_steps(campaign, excite=any(x.uses_the_model for x in proposers))
            budget = "max_time" if campaign.budget.is_late else "total_steps"
            if not record.log:
                raise ValueError(
                    f"{type(self).__name__}'s {budget} is too small for a single step."
                )
            was_stopped = take_turns(campaign, proposers, wants_to_stop)
            if all(x.uses_the_model for x in proposers):
                with suppress(OutOfBudget):
                    campaign.model()  # which the user may go on to use
        budget = "max_time" if campaign.budget.left >= 1 and self.max_time else "total_steps"
        conclude(
            campaign, f"Raise {budget}, or fit again with warm_start=True.", is_over=not was_stopped
        )
        if campaign.verbose:
            print(f"{record.n_steps:,} steps: the fit is over. {record.report}")

    def _campaign(self, record: Record | None) -> Campaign:
        began, recipe = perf_counter(), self._recipe()
        record = record or Record(
            make_rng(self.random_state), time_limit=recipe.max_episode_steps or math.inf
        )
        return Campaign(self, recipe, self._simulator(), record, began)

    def tell(self: _Self, episodes: Any, policy: Any = None) -> _Self:
        """Add episodes that were run elsewhere, and update the best policy.

        Parameters
        ----------
        episodes : Episodes or None
            The episodes that were run. The first call also defines the observation and action
            spaces, and usually passes a run of your present controller. Pass None or ``[]`` to
            report that the policy proposed by `ask` could not be run. An episode that is identical
            to an earlier one is recorded only once.
        policy : estimator, PID, array-like, (coef, intercept), callable or None, default=None
            The policy that produced the episodes: the estimator that `ask` returned, a `PID`, or
            anything that ``initial_policy`` accepts, such as the rounded gains that you actually
            used. With ``policy=``, it may be the numbers in ``theta_``. Gains that clearly did not
            produce the episodes are refused. If the policy is not given, or if the episodes were
            sampled with exploration noise, they are used only to improve the model.

        Returns
        -------
        self : object
            The estimator, updated with all the episodes that it has received.
        """
        log, earlier = as_log(episodes), vars(self).get("_record")
        is_empty = episodes is None or (isinstance(episodes, list | tuple) and not episodes)
        if log is None and not (is_empty and earlier and policy is not None):
            raise TypeError(
                "tell takes sklpg.Episodes, or None if the proposed policy could not be run; got "
                f"{type(episodes).__name__}. Make Episodes with Episodes.from_dataframe or "
                "sklpg.rollout."
            )
        # It works on a copy, so that episodes or a policy that it refuses leave no trace.
        campaign = self._campaign(earlier and earlier.copy())
        with one_thread():
            tell(campaign, log, policy)
        self._record = campaign.record
        return self

    def ask(self) -> Any:
        """Propose the policy to try next.

        Returns
        -------
        trial : estimator
            An ordinary fitted estimator, whose ``law_``, ``theta_`` or ``coef_`` you can copy into
            your controller. Its ``report_`` has the return that the model expects, with an interval
            for that of one experiment. Further calls return the same policy, until you call `tell`
            or change a setting that rules it out.
        """
        record = vars(self).get("_record")
        if not (record and record.log and record.leader):
            raise NotFittedError(
                f"This {type(self).__name__} has no data about the task yet, so it cannot propose "
                "a policy. Call tell with some episodes first, such as a run of your present "
                "controller."
            )
        campaign = self._campaign(record := record.copy())
        campaign.budget.deadline = math.inf  # max_time is for fit: this must give a trial
        with one_thread():
            follow_settings(campaign)
            if record.asked is None:
                record.asked = next_trial(campaign, self._proposers(campaign))
        self._record = record
        return record.asked.policy

    def _check_as_an_estimator(self, names: str) -> None:
        """These parameters mean what an estimator's do."""
        own = {name: getattr(self, name) for name in names.split()}
        check_parameters(PolicySearch(**own), type(self).__name__)

    def stands_for(self) -> Any:
        leader = getattr(vars(self).get("_record"), "leader", None)
        return leader and leader.policy

    def _may_stand_for(self) -> list[Any]:
        return [self.stands_for()]

    def _fitted(self) -> Any:
        if (estimator := self.stands_for()) is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit with an environment."
            )
        return estimator

    def _recorded(self) -> Record:
        if "_record" not in vars(self):
            self._fitted()
        return self._record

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
        """Compute the mean return, as `NPG.score` does."""
        return self._fitted().score(env)

    @property
    def report_(self) -> Report:
        """The `Report` on the fitted policy: its mean return, and any problems detected."""
        return self._recorded().report

    @property
    def best_return_(self) -> float:
        """The estimated mean return of the fitted policy, as given in `report_`."""
        return self.report_.mean_return

    @property
    def simulator_(self) -> Any:
        """The latest `LearnedSimulator`, or None if the fit has learned no model."""
        return self._recorded().model

    @property
    def tracked_(self) -> list[tuple[Any, Any]]:
        """The pairs ``(set_point, measurement)`` that the reward was found to depend on."""
        return list(self.report_.tracked)

    @property
    def episodes_(self) -> Any:
        """The real episodes, as they were read, up to the latest 100,000 steps."""
        if (log := self._recorded().raw_log) is None:
            raise AttributeError("This estimator was saved by a version that kept no episodes.")
        return episodes_of(log)

    @property
    def history_(self) -> dict[str, Any]:
        """Arrays of equal length, with a row per turn."""
        return {name: np.array(column) for name, column in self._recorded().history.items()}

    @property
    def n_steps_(self) -> int:
        """The number of real environment steps, taken by `fit` or passed to `tell`."""
        return self._recorded().n_steps

    @property
    def n_iter_(self) -> int:
        """The number of turns, which is the number of entries in `history_`."""
        return len(self._recorded().history["steps"])

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED.split():
            return getattr(self._fitted(), name)
        return object.__getattribute__(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self.stands_for() is not None

    def __sklearn_clone__(self) -> Any:
        return clone_with_start(self, super().__sklearn_clone__)
