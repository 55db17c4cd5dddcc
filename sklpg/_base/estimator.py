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
from .._experience import Experience, Extras, MaskSamples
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
from .._policies import FunctionPolicy, Policy, TunedFunction
from .._policies.memory import MEMORY, NAMED_MEMORIES, as_memory
from .._predictor import Predictor, masking_of, training_of
from .._storage import Stored
from .._training import Learner, TaskTags, Training
from .._training.diagnosis import findings
from .._training.first_policy import first_policy, spread_of
from .._training.loop import Callback, Fit
from .._training.unused import first_settings, warn_of_unused
from .._utils import make_rng, one_thread
from ..features import FourierFeatures, RBFFeatures
from .start import as_start, clone_with_start, is_controller, obeys_masks, spaces_of_start

_Self = TypeVar("_Self", bound="PolicySearch")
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
_POLICY = Rule("a sklpg.FunctionPolicy", lambda x: isinstance(x, FunctionPolicy)).or_none()


@dataclass
class PolicyTags(Tags):
    task_tags: TaskTags = field(default_factory=TaskTags)


class PolicySearch(Stored, Predictor, Declared, ABC):
    """Base of all estimators.

    Parameters
    ----------
    features : {"linear", "rbf", "fourier"} or transformer
        What the policy is linear in. A transformer is cloned, and fitted on sampled observations.
        ``"rbf"`` and ``"fourier"`` stand for `~sklpg.features.RBFFeatures` and
        `~sklpg.features.FourierFeatures`; ``features__n_components`` works on them too.
    initial_policy : Episodes, array-like, (coef, intercept), estimator, callable or None
        Where to start: a linear controller in the form of ``coef_`` and ``intercept_``, a fitted
        estimator, a stateless function from an observation to an action, or logs. Linear weights
        are kept exactly, with other features beside the observation, and so is an estimator with
        the same features. The rest is imitated. The start is validated like any checkpoint, so a
        fit keeps it unless it finds better.
    memory : "pid", Memory or None
        What the policy sees of the past; ``"pid"`` is the observation, its sum and its change.
        ``features`` act on these terms, and ``coef_`` and ``initial_policy`` have a column for
        each. Run such a policy with a `Controller`.
    policy : FunctionPolicy or None
        A control law of your own to tune, in the place of a linear policy. Only the searches in
        parameter space take one.
    fit_intercept : bool
        False keeps ``intercept_`` at 0.
    cost_limit : float or None
        The most that ``info["cost"]`` may sum to in an episode, on average. It holds for the policy
        that is kept, and not during exploration.
    mask_actions : "auto" or bool
        Never send a ``Discrete`` or ``MultiDiscrete`` action that ``info["action_mask"]``,
        ``obs["action_mask"]`` or ``env.action_masks()`` rules out. ``"auto"`` applies the masks if
        the task has any, and the policy can still act without one. True requires a mask for every
        action, and False ignores masks. See :ref:`action-masks`.
    total_steps : int
        The budget of environment steps, validation and feature fitting included.
    target_return : float or None
        Stop once 35 or more fresh episodes confirm this mean return, and warn if the fit ends
        below it.
    max_time : float or None
        The budget in seconds.
    max_episode_steps : int or None
        Cut episodes at this length, in ``fit`` and ``score``. By default the environment's own
        limit holds, or 1000 steps where it has none.
    n_envs : int or None
        Environments stepped in lockstep. None means one for an instance, ``num_envs`` for a
        ``VectorEnv``, and otherwise a number that suits the batch.
    n_jobs : int or None
        joblib workers that step the environments. None means one, in any joblib context. It pays
        where a step is slow; simulators and vector environments stay in this process.
    use_simulator : bool
        Train a classic-control id on its batched simulator, if a few real steps agree with that.
    published : bool
        Run the rule of the paper, without the additions that the Notes list. Unless the paper
        says otherwise, step sizes then stay constant, and whitening is fixed once it is measured. A
        parameter left at ``"auto"`` takes the paper's meaning. A callback sees the plain iterate.
    random_state : int, RandomState, Generator or None
        Seeds the fit, and every ``random_state=None`` inside ``features`` and ``critic``.
    warm_start : bool
        Go on from the last iterate of the previous fit, for another ``total_steps``.
    verbose : int
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_outputs, n_features)
        With linear features, the action comes from ``z = coef_ @ flatten(obs) + intercept_``:
        the largest entry for a ``Discrete`` space, and ``z`` clipped for a ``Box``.
    intercept_ : ndarray of shape (n_outputs,)
        See ``coef_``.
    theta_ : ndarray of shape (n_parameters,)
        With ``policy``, its fitted numbers.
    features_ : transformer or None
        The fitted feature map.
    history_ : dict of ndarray
        A row per update: ``steps``, ``seconds``, ``mean_return`` of the training episodes,
        ``validation_return`` (NaN between validations), ``mean_cost`` with a
        ``cost_limit``, and the method's diagnostics.
    report_ : Report
        The mean return of the policy that `predict` runs, with its interval, whether it meets
        ``target_return``, and what went wrong. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``. It is NaN on logs, and in a callback.
    n_steps_ : int
        Environment steps taken. In a Pipeline, it includes those that the transformers sampled.
    n_iter_ : int
        Updates made.
    n_features_in_ : int
        The size of a flattened observation.
    feature_names_in_ : ndarray of str
        The names of its components, for a ``Dict`` space or logs from a DataFrame.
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

    _named_parts: ClassVar = {
        "features": {"rbf": RBFFeatures, "fourier": FourierFeatures},
        "memory": NAMED_MEMORIES,
    }
    _learner: ClassVar[Any]  # a Learner, or its Forms
    _kind = "estimator"

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"env": UNUSED}
    __metadata_request__score: ClassVar = {"env": UNUSED, "sample_weight": None}  # Pipeline's
    __metadata_request__predict: ClassVar = {"obs": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"obs": UNUSED}

    def __sklearn_tags__(self) -> Any:
        stock = super().__sklearn_tags__()
        tags = PolicyTags(**{x.name: getattr(stock, x.name) for x in fields(stock)})
        tags.task_tags = self._learner.tags
        tags.input_tags.two_d_array = False
        return tags

    def __sklearn_clone__(self) -> Any:
        return clone_with_start(self, super().__sklearn_clone__)

    def fit(self: _Self, env: Any, y: None = None, *, callback: Callback | None = None) -> _Self:
        """Learn a policy, and leave the best validated one in place.

        Parameters
        ----------
        env : str, EnvSpec, callable, Env, VectorEnv, Simulator, or a list of these
            The task. Instances are stepped as they are and left open. From an id or a function
            we make copies, which is faster. A list gives one policy for all its items. The
            off-policy estimators also take `Episodes`.
        y : None
            Ignored.
        callback : callable, default=None
            Called with the estimator after each update. It sees the last iterate, and stops the
            fit by returning True. Any other value is ignored.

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
            fit = Fit(learner, began)
            fit.run(callback)
        if not experience.supervised:
            self._training.report = replace(self._training.report, findings=tuple(findings(fit)))
            if experience.masked and self._training.best_is_start != "given":
                learn_masks(self, experience.mask_samples())
            warn_of_findings(type(self).__name__, self._training.report)
        return self

    def score(self, env: Any, y: None = None) -> float:
        """Compute the mean undiscounted return of `predict`, over 20 episodes per environment.

        It runs on the environment itself, never on a simulator that stands in for it. The
        episodes do not depend on ``random_state``, so all estimators meet the same ones.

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

    def _features(self) -> Any:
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
            policy = TunedFunction.of(recipe, experience.observations, experience.actions)
        else:
            experience.actions = replace(experience.actions, centred=bool(self.fit_intercept))
            features, survey_steps = self._features(), self._learner.survey_steps
            start = as_start(self.initial_policy, experience, features)
            policy, spread = first_policy(experience, features, start, survey_steps, rng)
        policy.terms, policy.masked = experience.terms, experience.masked
        return policy, spread

    def _resume(self, experience: Experience) -> Learner:
        self._training.check_resumable(
            experience,
            self._features(),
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


def learn_masks(estimator: PolicySearch, samples: MaskSamples) -> None:
    """With ``mask_actions="auto"``, teach the fitted policy to avoid forbidden actions itself."""
    if masking_of(estimator) != "auto":
        return
    training = training_of(estimator)
    with one_thread():
        # The last iterate learns them too, since a warm start may not meet the same states again.
        training.policy = samples.teach(training.policy)
        training.active = samples.teach(training.active)
    training.best = training.best and training.active


def masks_to_apply(estimator: PolicySearch, env: Any = None) -> Any:
    """What ``mask_actions`` asks of ``env``. Logs of a controller that broke them have none."""
    if (setting := vars(estimator).get("mask_actions")) != "auto":  # as in `masking_of`
        return "required" if setting else None
    if log := as_log(env):
        return "required" if obeys_masks(log) else None
    return "auto"


def extras_of(estimator: PolicySearch, env: Any = None, resumed_terms: Any = None) -> Extras:
    memory: Any = as_memory(estimator.memory)
    if resumed_terms and estimator.memory == "pid":  # what was saved without it goes on without it
        memory.anti_windup = resumed_terms.memory.anti_windup
    costs: Any = None if estimator.cost_limit is None else "required"
    return Extras(memory, costs, masks_to_apply(estimator, env))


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
