"""The base of every estimator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from time import perf_counter
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metadata_routing import UNUSED

from .._evaluation import evaluate
from .._logs.episodes import as_episodes
from .._logs.off_policy import evaluate_off_policy
from .._logs.replay import Replay
from .._parameters import (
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
from .._policies import Policy
from .._sampling import Sampler, resolve
from .._seeding import make_rng
from .._spaces.leaves import same_space
from .._storage import Stored
from .._threads import one_thread
from .._warnings import warn
from ..features import FourierFeatures, RBFFeatures
from .checkpoints import Checkpoints
from .diagnosis import complaint
from .first_policy import first_policy, from_logs
from .fitting import Callback, Fit
from .parts import NamedParts
from .predicting import Predictor

Diagnostics = dict[str, float]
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
    "Episodes, a matrix of weights, or a (coef, intercept) pair",
    lambda x: np.iterable(x) and not isinstance(x, str | dict),
).or_none()


class UnsupportedTask(ValueError):
    """The method cannot serve this task. The message names one that can."""


@dataclass(kw_only=True, eq=False, repr=False)
class PolicySearch(Stored, Predictor, NamedParts, ABC):
    """Base of all estimators.

    Parameters
    ----------
    features : {"linear", "rbf", "fourier"} or transformer
        What the policy is linear in. A transformer is cloned, and fitted on sampled observations.
        ``"rbf"`` and ``"fourier"`` stand for `~sklpg.features.RBFFeatures` and
        `~sklpg.features.FourierFeatures`; ``features__n_components`` works on them too.
    initial_policy : Episodes, array-like, (coef, intercept) or None
        Where to start: a clone of the behaviour in logs, or a linear controller in the form of
        ``coef_`` and ``intercept_``. It is validated like any checkpoint, so a fit keeps it unless
        it finds better.
    total_steps : int
        The budget of environment steps, validation and feature fitting included.
    target_return : float or None
        Stop once a validation reaches this mean return, and warn if none does.
    max_time : float or None
        The budget in seconds.
    max_episode_steps : int or None
        Cut episodes at this length, in ``fit`` and ``score``. By default the environment's own
        limit holds, or 1000 steps where it has none.
    n_envs : int or None
        Environments stepped in lockstep. None means one for an instance, ``num_envs`` for a
        ``VectorEnv``, and otherwise a number that suits the batch.
    n_jobs : int or None
        joblib workers that step the environments. It pays where a step is slow; batched
        simulators and vector environments stay in this process.
    use_simulator : bool
        Train a classic-control id on its batched simulator.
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
    features_ : transformer or None
        The fitted feature map.
    history_ : dict of ndarray
        A row per update: ``steps``, ``seconds``, ``mean_return`` of the training episodes,
        ``validation_return`` (NaN between validations), and the method's diagnostics.
    n_steps_ : int
        Environment steps taken.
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
    total_steps: Steps = 300_000
    target_return: OptionalReal = None
    max_time: OptionalPositive = None
    max_episode_steps: OptionalCount = None
    n_envs: OptionalCount = None
    n_jobs: Jobs = None
    use_simulator: Flag = True
    random_state: Seed = None
    warm_start: Flag = False
    verbose: Verbosity = 0

    _named_parts: ClassVar = {"features": {"rbf": RBFFeatures, "fourier": FourierFeatures}}
    _learns_from_logs: ClassVar = False
    _survey_steps: ClassVar = 0  # to whiten linear features before the first update

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"env": UNUSED}
    __metadata_request__score: ClassVar = {"env": UNUSED, "sample_weight": None}  # Pipeline's
    __metadata_request__predict: ClassVar = {"obs": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"obs": UNUSED}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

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
            fit by returning True.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        began = perf_counter()
        check_parameters(self)
        Rule("a function", callable).or_none().check("callback", callback)
        sampler, seeds = self._open(env)
        with sampler, one_thread():
            self._check_task(sampler)
            if self.warm_start and self.__sklearn_is_fitted__():
                self._check_unchanged(sampler)
            else:
                self._begin(sampler, make_rng(self.random_state, *seeds))
            fit = Fit(self, sampler, began)
            fit.run(callback)
        if message := complaint(fit):
            warn(message, ConvergenceWarning)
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
        logs = as_episodes(env)
        return (evaluate(self, env) if logs is None else evaluate_off_policy(self, logs)).mean

    def _open(self, env: Any) -> tuple[Any, list[int]]:
        """What to sample from, and the seeds that come with it."""
        logs = as_episodes(env)
        if logs is not None and self._learns_from_logs:
            if self.target_return is not None:
                raise ValueError("target_return needs an environment to validate on, and not logs.")
            return Replay(logs), []
        tasks = resolve(env)
        sampler = Sampler(
            tasks,
            n_envs=self.n_envs,
            n_jobs=self.n_jobs,
            use_simulator=self.use_simulator,
            max_episode_steps=self.max_episode_steps,
        )
        return sampler, [task.seed for task in tasks if task.seed is not None]

    def _begin(self, sampler: Any, rng: np.random.Generator) -> None:
        sampler.budget.limit = int(self.total_steps)
        features = self._part("features", self.features)
        features = None if isinstance(features, str) else features
        if isinstance(sampler, Replay):
            policy = from_logs(sampler, features, self.initial_policy, rng)
        else:
            policy = first_policy(sampler, features, self.initial_policy, self._survey_steps, rng)
        self._rng = rng
        self._start(policy, sampler)
        self._policy, self._upstream = policy, sampler.fingerprints
        self._checkpoints = Checkpoints(int(rng.integers(2**30)))
        self._history = {"steps": [], "seconds": [], "mean_return": [], "validation_return": []}
        self.n_steps_ = self.n_iter_ = 0
        self._progress = 0.0

    def _check_unchanged(self, sampler: Sampler) -> None:
        advice = "Fit with warm_start=False to start again."
        policy = self._policy
        for old, new in (
            (policy.observations, sampler.observations),
            (policy.actions, sampler.actions),
        ):
            if not same_space(old.space, new.space):
                raise ValueError(
                    f"A warm start needs the same spaces, but {old.space} is now {new.space}. "
                    + advice
                )
        if len(self._upstream) != len(sampler.fingerprints) or not all(
            map(np.array_equal, self._upstream, sampler.fingerprints)
        ):
            raise ValueError(
                "A warm start needs the same features, but a pipeline step before the estimator "
                f"has changed. Give each step an integer random_state. {advice}"
            )

    def _decayed(self, step_size: float) -> float:
        """Shrink a step size to a tenth over the budget, so that the policy settles."""
        return step_size * (1 - 0.9 * self._progress)

    def _check_task(self, sampler: Sampler) -> None:
        """Refuse what the method cannot serve, before any state is lost."""

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        """Set up the method's own state. A warm start skips this."""

    @abstractmethod
    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics | None:
        """Sample, and update ``policy`` once."""
