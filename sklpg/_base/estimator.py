"""The base of every estimator."""

from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from time import perf_counter
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._declared import DECLARED, Declared, part_of
from .._evaluation import evaluate
from .._experience import Experience
from .._judge.report import warn_of_findings
from .._logs.episodes import as_log, open_experience
from .._off_policy import evaluate_off_policy
from .._parameters import (
    AutoFlag,
    Flag,
    Jobs,
    OptionalCount,
    OptionalPositive,
    OptionalReal,
    Positive,
    Rule,
    Seed,
    Steps,
    Verbosity,
    check_parameters,
    one_of,
)
from .._policies import FunctionPolicy, Policy, is_pid, tuned
from .._policies.memory import MEMORY, NAMED_MEMORIES
from .._predictor import Predictor
from .._running import own_policy
from .._storage import Stored
from .._training import Learner, TaskTags, Training
from .._training.diagnosis import findings
from .._training.first_policy import first_policy, spread_of
from .._training.loop import Callback, Fit
from .._training.unused import first_settings, warn_of_unused
from .._utils import make_rng, one_thread
from ..features import FourierFeatures, RBFFeatures
from .extras import extras_of, learn_masks
from .on_logs import undo_harm
from .start import as_start, clone_with_start, is_controller, spaces_of_start

_Self = TypeVar("_Self", bound="PolicySearch")
NAMED_PARTS: dict[str, Any] = {
    "features": {"rbf": RBFFeatures, "fourier": FourierFeatures},
    "memory": NAMED_MEMORIES,
}
_NAMES = one_of("linear", "rbf", "fourier")
_FEATURES = Rule(
    f"{_NAMES.text}, or a scikit-learn transformer",
    lambda x: (
        _NAMES.accepts(x)
        or (hasattr(x, "fit") and hasattr(x, "transform") and not isinstance(x, type))
    ),
)
_INITIAL = Rule(
    "Episodes, a matrix of weights, a (coef, intercept) pair, a fitted estimator or a function",
    lambda x: is_controller(x) or (np.iterable(x) and not isinstance(x, str | dict)),
).or_none()
_POLICY = Rule(
    "a sklpg.PID, a list of them, or a sklpg.FunctionPolicy",
    lambda x: is_pid(x) or isinstance(x, FunctionPolicy),
).or_none()


@dataclass
class PolicyTags(Tags):
    task_tags: TaskTags = field(default_factory=TaskTags)


def with_task_tags(stock: Tags, task_tags: TaskTags) -> PolicyTags:
    tags = PolicyTags(**{x.name: getattr(stock, x.name) for x in fields(stock)})
    tags.task_tags, tags.input_tags.two_d_array = task_tags, False
    return tags


class PolicySearch(Stored, Predictor, Declared, ABC):
    """Base of all estimators.

    Parameters
    ----------
    features : {"linear", "rbf", "fourier"} or transformer
        The features of the observation in which the policy is linear. ``"linear"`` uses the
        observation itself. ``"rbf"`` and ``"fourier"`` stand for `~sklpg.features.RBFFeatures` and
        `~sklpg.features.FourierFeatures`, and nested parameters such as ``features__n_components``
        work with these names too. A transformer is cloned, and fitted on observations sampled from
        the environment. ``"rbf"`` has 100 components, or 32 in the searches that cannot afford many
        weights. A fit that goes on from a policy with RBFs keeps their number.
    initial_policy : Episodes, array-like, (coef, intercept), estimator, callable or None
        The policy that training starts from: a linear controller in the form of ``coef_`` and
        ``intercept_``, a fitted estimator, a stateless function from an observation to an action,
        or logged `Episodes`. Linear weights are copied exactly, and any other features are added
        beside the observation. An estimator with the same features is also copied exactly. Anything
        else is approximated by imitating its actions (behaviour cloning). The initial policy is
        validated like every later one, so the fit returns it unless it finds a better policy.
    memory : "pid", Memory or None
        Gives the policy inputs that are computed from earlier steps. With ``"pid"``, the inputs are
        the observation, its running sum and its change since the last step. ``features`` are
        computed from these inputs, and ``coef_`` and ``initial_policy`` have a column for each. Run
        a policy that has memory with a `Controller`.
    policy : PID, list of PID, FunctionPolicy or None
        A control law of your own, whose parameters are tuned instead of the weights of a linear
        policy. Only the methods that search in parameter space, such as `CMAES`, accept one.
    fit_intercept : bool
        Whether to learn a constant term. If False, ``intercept_`` stays at 0.
    cost_limit : float or None
        An upper limit on the mean cost of an episode, which is the sum of ``info["cost"]`` over its
        steps. The limit applies to the final policy, and may be exceeded during training.
    mask_actions : "auto" or bool
        Whether to avoid the ``Discrete`` or ``MultiDiscrete`` actions that the environment forbids
        through ``info["action_mask"]``, ``obs["action_mask"]`` or ``env.action_masks()``.
        ``"auto"`` applies masks if the environment provides them, and the fitted policy can still
        act without one. True requires a mask at every step, and False ignores masks. See
        :ref:`action-masks`.
    total_steps : int
        The training budget, in environment steps. It includes the steps that are used to validate
        policies and to fit the features.
    target_return : float or None
        Stop early once at least 35 new evaluation episodes confirm that the policy reaches this
        mean return. If the fit ends below it, a warning is given.
    max_time : float or None
        A limit on the duration of the fit, in seconds.
    max_episode_steps : int or None
        Truncate episodes after this many steps, in ``fit`` and ``score``. By default the
        environment's own time limit applies, or 1000 steps if its episodes do not end.
    n_envs : int or None
        The number of copies of the environment that are stepped together. None means one if you
        pass an environment instance, ``num_envs`` for a ``VectorEnv``, and otherwise a number
        chosen from the batch size.
    n_jobs : int or None
        The number of joblib workers that step the environments. None means one, even inside a
        joblib context. Workers help when a step of the environment is slow. Simulators and vector
        environments always run in the main process.
    use_simulator : bool
        If the environment is given as the id of a Gymnasium classic-control task, train on sklpg's
        faster, vectorised simulator of that task. A few steps of the real environment are first
        compared with the simulator, which is used only if they agree.
    published : bool
        If True, run the algorithm as its paper describes it, without the additions that are listed
        under Notes. Unless the paper says otherwise, step sizes then stay constant, and the
        whitening (standardisation) of the features is fixed once it has been measured. Parameters
        left at ``"auto"`` follow the paper, and a callback sees the policy exactly as the latest
        update left it.
    random_state : int, RandomState, Generator or None
        Controls the randomness of the fit. It also seeds any part of ``features`` and ``critic``
        whose own ``random_state`` is None.
    warm_start : bool
        If True, ``fit`` continues for another ``total_steps`` from the last policy of the previous
        fit, which need not be its best one.
    verbose : int
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_outputs, n_features)
        The weights of the policy, available with linear features. The policy computes
        ``z = coef_ @ flatten(obs) + intercept_``. For a ``Discrete`` action space it chooses the
        action with the largest entry of ``z``. For a ``Box``, the action is ``z`` clipped to the
        bounds.
    intercept_ : ndarray of shape (n_outputs,)
        See ``coef_``.
    theta_ : ndarray of shape (n_parameters,)
        The fitted parameters, if ``policy`` was given. For a `PID`, they are ``kp``, ``ti`` and
        ``td`` of the terms that are on, loop by loop, with an outer loop before its inner one.
    law_ : PID or list of PID
        The tuned controller, if ``policy`` is a `PID` or a list of them.
    features_ : transformer or None
        The fitted feature map.
    history_ : dict of ndarray
        The training history, with one entry per update in each array. The keys are ``steps``,
        ``seconds``, ``mean_return`` (of the training episodes), ``validation_return`` (NaN for
        updates that were not validated), ``mean_cost`` (if there is a ``cost_limit``), and
        diagnostics that depend on the method.
    report_ : Report
        The mean return of the fitted policy with its confidence interval, whether it meets
        ``target_return``, and any problems that the fit detected. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``. It is NaN after a fit on logged episodes, and inside a
        callback.
    n_steps_ : int
        The number of environment steps taken. In a Pipeline, it includes the steps that the
        transformers sampled.
    n_iter_ : int
        The number of policy updates.
    n_features_in_ : int
        The size of a flattened observation.
    feature_names_in_ : ndarray of str
        The names of the observation's components. Defined only for a ``Dict`` space, or for logs
        that were read from a DataFrame.
    observation_space_, action_space_ : gymnasium.Space
        The spaces seen in ``fit``.
    """

    step_size: Positive = 0.01
    features: Annotated[Any, _FEATURES] = "linear"
    initial_policy: Annotated[Any, _INITIAL] = None
    memory: Annotated[Any, MEMORY] = None
    policy: Annotated[Any, _POLICY] = None
    fit_intercept: Flag = True
    cost_limit: OptionalReal = None
    mask_actions: AutoFlag = "auto"
    total_steps: Steps = 300_000
    target_return: OptionalReal = None
    max_time: OptionalPositive = None
    max_episode_steps: OptionalCount = None
    n_envs: OptionalCount = None
    n_jobs: Jobs = None
    use_simulator: Flag = True
    published: Flag = False
    random_state: Seed = None
    warm_start: Flag = False
    verbose: Verbosity = 0

    _named_parts: ClassVar = NAMED_PARTS
    _learner: ClassVar[Any]  # a Learner, or its Forms
    _kind = "estimator"

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"env": UNUSED}
    __metadata_request__score: ClassVar = {"env": UNUSED, "sample_weight": None}  # Pipeline's
    __metadata_request__predict: ClassVar = {"obs": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"obs": UNUSED}

    def __sklearn_tags__(self) -> Any:
        return with_task_tags(super().__sklearn_tags__(), self._learner.tags)

    def __sklearn_clone__(self) -> Any:
        return clone_with_start(self, super().__sklearn_clone__)

    def fit(self: _Self, env: Any, y: None = None, *, callback: Callback | None = None) -> _Self:
        """Learn a policy, and keep the one that did best in validation.

        Parameters
        ----------
        env : str, EnvSpec, callable, Env, VectorEnv, Simulator, or a list of these
            The environment to learn in. An instance is used directly, and is not closed afterwards.
            From an id or a function, several copies are made and stepped together, which is faster.
            With a list, one policy is trained for all the environments in it. The off-policy
            estimators also accept logged `Episodes`.
        y : None
            Ignored.
        callback : callable, default=None
            Called as ``callback(estimator)`` after each update, when the estimator holds the latest
            policy rather than the best one. If it returns True, the fit stops. Any other return
            value is ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        began = perf_counter()
        check_parameters(self)
        Rule("a function", callable).or_none().check("callback", callback)
        earlier = vars(self).get("_training")
        resumed = earlier if self.warm_start else None
        options = "n_envs", "n_jobs", "use_simulator", "max_episode_steps", "total_steps"
        experience = open_experience(
            env,
            resumed.policy if resumed else spaces_of_start(self.initial_policy),
            extras=extras_of(self, env, resumed and resumed.policy.terms),
            **{name: getattr(self, name) for name in options},
        )
        with experience, one_thread(), self._restoring(earlier):
            self._learner.tags.check(self, experience)
            # The start may take a fifth of the time, as of the steps.
            experience.budget.deadline = began + (self.max_time or np.inf) / 5
            learner = self._resume(experience) if resumed else self._begin(experience)
            self._training.n_steps += experience.steps_before
            warn_of_unused(learner, PolicySearch)
            fit, start = Fit(learner, began), self._training.active.copy()
            fit.run(callback)
        if not experience.supervised:
            self._training.report = replace(self._training.report, findings=tuple(findings(fit)))
            if experience.log:
                undo_harm(fit, start)
            if experience.masked and self._training.best_is_start != "given":
                learn_masks(self, experience.mask_samples())
            warn_of_findings(type(self).__name__, self._training.report)
        return self

    def score(self, env: Any, y: None = None) -> float:
        """Compute the mean undiscounted return of `predict`, over 20 episodes per environment.

        The episodes run on the environment itself, even if training used a simulator of it. Their
        seeds do not depend on ``random_state``, so all estimators are scored on the same episodes.

        Parameters
        ----------
        env : environment or Episodes
            As for `fit`. For logs, the score is the estimate of `evaluate_off_policy`.
        y : None
            Ignored.

        Returns
        -------
        mean_return : float
            Higher is better.
        """
        return (evaluate_off_policy if as_log(env) else evaluate)(self, env).mean

    def _features(self, earlier: Policy | None) -> Any:
        if self.features == "rbf" and earlier and type(earlier.features) is RBFFeatures:
            return RBFFeatures(earlier.features.n_components)
        return None if self.features == "linear" else part_of(self, "features")

    def _begin(self, experience: Experience, as_it_is: bool = False) -> Learner:
        rng = make_rng(self.random_state, *experience.seeds)
        policy, spread = self._first_policy(experience, rng)
        if as_it_is:  # with the noise that an environment would give it, and not the logs'
            policy.log_std, spread = None, spread_of(policy, experience.log.batch.obs)
        policy.frozen = self.published
        self._training = Training(policy, policy, rng, experience.fingerprints, start_spread=spread)
        learner = self._learner(self, self._training, experience)
        self._training.settings = first_settings(learner)
        learner.start()
        return learner

    def _first_policy(self, experience: Experience, rng: Any) -> tuple[Policy, float]:
        policy: Policy
        if self.policy is not None:
            recipe, spread = clone(self.policy), 0.0
            policy = tuned(recipe, experience.observations, experience.actions)
            policy.check_start()
        else:
            experience.actions = replace(experience.actions, centred=bool(self.fit_intercept))
            earlier = (
                own_policy(self.initial_policy) if is_controller(self.initial_policy) else None
            )
            features, survey_steps = self._features(earlier), self._learner.survey_steps
            start = as_start(self.initial_policy, experience, features)
            policy, spread = first_policy(experience, features, start, survey_steps, rng)
        policy.terms, policy.masked = experience.terms, experience.masked
        return policy, spread

    def _resume(self, experience: Experience) -> Learner:
        self._training.check_resumable(
            experience,
            self._features(self._training.policy),
            self._learner.tags.stochastic,
            self.policy,
            self.fit_intercept,
        )
        for policy in filter(None, (self._training.policy, self._training.best)):
            policy.frozen, policy.masked = self.published, experience.masked
        return self._learner(self, self._training, experience)

    @contextmanager
    def _restoring(self, earlier: Training | None) -> Iterator[None]:
        """If a new fit fails before it has anything to show, the earlier one stays."""
        try:
            yield
        except BaseException:
            new = self.__dict__.pop("_training", None)
            shows = new and (np.isfinite(new.best_return) or (new.n_iter and not earlier))
            if kept := new if shows else earlier:
                self._training = kept
            raise


def holding(estimator: _Self, logs: Any) -> _Self:
    """Fit it to its start, with no update. The logs give it spaces and units."""
    extras = extras_of(estimator, logs)
    experience = open_experience(logs, None, estimator.total_steps, extras=extras)
    training = estimator._begin(experience, as_it_is=True).training
    training.best = training.policy.copy()
    return estimator.set_params(initial_policy=None)


def all_estimators() -> list[tuple[str, Any]]:
    """List the estimators.

    Returns
    -------
    estimators : list of tuple
        ``(name, class)`` pairs, sorted by name.

    Examples
    --------
    >>> from sklpg import NPG, all_estimators
    >>> dict(all_estimators())["NPG"] is NPG
    True
    """
    ours = [cls for cls in DECLARED if cls.__module__.startswith("sklpg._algorithms.")]
    return sorted((cls.__name__, cls) for cls in ours)
