"""Training on a learned simulator."""

from typing import Any

from sklearn.base import clone

from .._algorithms.npg import NPG
from .._base import PolicySearch
from .._evaluation import evaluate
from .._models.simulator import LearnedSimulator, check_simulator
from .._parameters import Rule, check_parameters
from .._utils import warn
from .meta import MetaSearch
from .on_model import OnModel
from .real_task import RealTask
from .scheduler import Proposer

_OWN = """total_steps initial_policy target_return max_time max_episode_steps warm_start
random_state verbose"""
_NESTED = "estimator__"


class _Each(tuple[Any, ...]):
    """The values of a parameter in which a list's estimators differ."""


class Dyna(MetaSearch):
    """Train on a model that is learned from a few real steps (Sutton, 1990).

    In each turn it fits a `LearnedSimulator` to all the real steps so far, trains a clone of
    ``estimator`` on that, and tries the result on the real task. It keeps the best policy, and
    predicts, scores, plots and exports as that does. With `ask` and `tell`, you run the episodes.

    Parameters
    ----------
    estimator : estimator or list of estimators, default=None
        What trains on the model; `NPG` by default. ``features``, ``memory``, ``cost_limit`` and the
        like are set here. Its ``total_steps`` only caps the training in a turn. Those in a list
        compete on the model for the next real steps, and the ones that keep losing train less
        often.
    simulator : LearnedSimulator, default=None
        It is cloned. The default one sees up to eight earlier steps, if that predicts better.
    total_steps : int, default=5000
        The budget of real steps.
    initial_policy : Episodes, array-like, estimator, callable or None, default=None
        As for an estimator. The first steps then stay near that controller. The model learns from
        Episodes too.
    target_return : float, default=None
        Stop once 35 or more fresh real episodes confirm this mean return, and warn if the fit ends
        below it.
    max_time : float, default=None
        The budget in seconds.
    max_episode_steps : int, default=None
        Cut real episodes at this length.
    warm_start : bool, default=False
        Go on from the steps and the policies of the previous fit, for another ``total_steps``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fit, and every ``random_state=None`` in the estimator and the simulator.
    verbose : int, default=0
        1 prints a line for each turn.

    Attributes
    ----------
    estimator_ : estimator
        It holds the best policy so far.
    report_ : Report
        That policy's mean return with its interval, whether it meets the target, and what went
        wrong. See :doc:`/reports`.
    best_return_ : float
        The same as ``report_.mean_return``.
    simulator_ : LearnedSimulator
        The model, fitted on ``episodes_``.
    episodes_ : Episodes
        The latest 100,000 real steps, also after an exception or Ctrl-C.
    expected_return_ : Evaluation
        Of the policy, on the model.
    history_ : dict of ndarray
        A row per turn: real ``steps``, ``seconds``, the real ``mean_return`` of the new policy, the
        ``expected_return`` that the model gave it beforehand, and ``best_return``.
    n_steps_, n_iter_ : int
        Real steps, and turns.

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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get parameters. A list has ``estimator__x`` for each ``x`` that all its items have."""
        params = super().get_params(deep=deep)
        given = estimators_of(self)
        if deep and given and all(isinstance(x, PolicySearch) for x in given):
            first, *others = each = [x.get_params() for x in given]
            for name in filter(lambda name: all(name in x for x in others), first):
                is_same = all(x[name] is first[name] for x in others)
                params[_NESTED + name] = first[name] if is_same else _Each(x[name] for x in each)
        return params

    def set_params(self, **params: Any) -> "Dyna":
        """Set parameters. With a list of estimators, ``estimator__x`` sets ``x`` in each."""
        nested = {
            k.removeprefix(_NESTED): params.pop(k) for k in list(params) if k.startswith(_NESTED)
        }
        super().set_params(**params)
        for i, estimator in enumerate(given := estimators_of(self) if nested else []):
            estimator.set_params(
                **{k: x[i] if isinstance(x, _Each) else x for k, x in nested.items()}
            )
        if self.estimator is None and nested and repr(given[0]) != repr(NPG()):
            self.estimator = given[0]
        return self

    def _recipe(self) -> Any:
        is_model = Rule("a LearnedSimulator", lambda x: isinstance(x, LearnedSimulator))
        is_model.or_none().check("simulator", self.simulator)
        check_simulator(self.simulator or LearnedSimulator())
        self._check_as_an_estimator(_OWN)
        for estimator in checked_estimators(self):
            for name in "target_return", "max_time", "max_episode_steps", "warm_start", "n_jobs":
                if getattr(estimator, name) not in (None, False):
                    warn(f"Dyna: the estimator's {name} has no effect. Dyna's own, if any, counts.")
        first = self._recipes()[0]
        start = (
            estimators_of(self)[0].initial_policy
            if self.initial_policy is None
            else self.initial_policy
        )
        return first.set_params(initial_policy=start)

    def _recipes(self) -> list[Any]:
        own = {"max_episode_steps": self.max_episode_steps, "warm_start": False}
        own |= dict.fromkeys(["target_return", "max_time", "n_jobs"])
        own |= {} if self.initial_policy is None else {"initial_policy": None}
        return [clone(x).set_params(**own) for x in estimators_of(self)]

    def _proposers(self, task: RealTask) -> list[Proposer]:
        if task.width > 1:
            warn("Dyna pays for all lanes of a VectorEnv, and often uses one. Pass a single Env.")
        return [OnModel(self._recipes())]

    def _on_a_model(self, log: Any, is_final: bool) -> OnModel:
        return OnModel(self._recipes())

    def _simulator(self) -> Any:
        return self.simulator

    def _may_stand_for(self) -> list[Any]:
        return [self.estimator_] if self.stands_for() else estimators_of(self)

    @property
    def estimator_(self) -> Any:
        return self._fitted()

    @property
    def simulator_(self) -> LearnedSimulator:
        if (model := self._recorded().model) is None:
            raise AttributeError("The fit ended before it had a model. See episodes_.")
        return model

    @property
    def expected_return_(self) -> Any:
        model = self.simulator_
        n_steps = model.max_episode_steps
        return evaluate(self._fitted(), model, n_episodes=100, max_episode_steps=n_steps)


def estimators_of(dyna: Dyna) -> list[Any]:
    given = NPG() if dyna.estimator is None else dyna.estimator
    return list(given) if isinstance(given, list | tuple) else [given]


def checked_estimators(dyna: Dyna) -> list[Any]:
    if not (given := estimators_of(dyna)) or not all(isinstance(x, PolicySearch) for x in given):
        raise ValueError(
            "estimator must be None, one of sklpg's estimators or a list of them; got "
            f"{dyna.estimator!r}."
        )
    if len({(x.cost_limit, x.mask_actions) for x in given}) > 1:
        raise ValueError("Dyna's estimators need the same cost_limit and mask_actions.")
    for estimator in given:
        check_parameters(estimator)
    return given
