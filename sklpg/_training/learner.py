"""The extension point: an update rule, with the tasks, parameters and state that it declares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box

from .._experience import Experience
from .._experience.sources import NOT_LOGS, PASS_A_FUNCTION
from .._policies.policy import INITIAL_STD
from .._spaces import Actions
from .._utils import Array
from .state import Diagnostics, Training


class UnsupportedTask(ValueError):
    """The method cannot serve this task. The message names one that can."""


def is_real(space: Any) -> bool:
    return isinstance(space, Box) and space.dtype is not None and space.dtype.kind == "f"


def are_switches(actions: Actions) -> bool:
    return not actions.n_numeric and actions.size == 2 * len(actions.groups)


@dataclass(frozen=True)
class TaskTags:
    """``sklearn.utils.get_tags(estimator).task_tags``."""

    actions: Literal["any", "Discrete", "Box", "real"] = "any"  # "real" is one Box of floats
    stochastic: bool = False  # it has `sample`
    logs: bool = False  # it fits on Episodes too
    needs_probabilities: bool = False  # in those Episodes
    needs_simulator: bool = False
    plans_without_memory: bool = False  # on the states of that simulator
    dims_switches: bool = False  # on a model with exact derivatives, it takes on/off actions too
    needs_seeds: bool = False  # one for each episode
    functions: bool = False  # it takes a PID or a FunctionPolicy
    instead: str = "NPG"  # what to use for other actions

    def check(self, estimator: Any, experience: Experience) -> None:
        name, actions, space = (
            type(estimator).__name__,
            experience.actions,
            experience.actions.space,
        )
        if experience.log and not self.logs:
            raise TypeError(NOT_LOGS)
        if experience.log and estimator.target_return is not None:
            raise ValueError(
                "target_return needs an environment to evaluate the policy on, but fit got logged "
                "Episodes. Set target_return=None, or fit on an environment."
            )
        if experience.log and estimator.cost_limit is not None:
            raise ValueError(
                "cost_limit needs an environment to evaluate policies on, but fit got logged "
                "Episodes. Set cost_limit=None, or fit on an environment."
            )
        if estimator.policy is not None and not self.functions:
            raise UnsupportedTask(
                f"{name} cannot take policy=, since it needs the policy's derivatives. Use a "
                "search in parameter space, such as CMAES."
            )
        if self.plans_without_memory and (experience.terms or estimator.cost_limit is not None):
            raise UnsupportedTask(
                f"{name} plans on the simulator's own states and rewards, so it takes neither "
                "memory nor cost_limit. Use NPG."
            )
        if self.needs_simulator and estimator.cost_limit is not None:
            raise UnsupportedTask(
                f"{name} optimises only the rewards, so it accepts no cost_limit. Use NPG instead."
            )
        served = {
            "Discrete": actions.is_discrete,
            "Box": not actions.groups,
            "real": is_real(space),
        }
        is_dimmed = self.dims_switches and experience.has_gradients and are_switches(actions)
        if not (served.get(self.actions, True) or is_dimmed):
            kind = "continuous" if self.actions == "real" else self.actions
            raise UnsupportedTask(f"{name} needs {kind} actions; got {space}. Use {self.instead}.")
        if self.needs_simulator and not experience.has_simulator:
            raise UnsupportedTask(
                f"{name} needs a model of the environment that it can step from any state. Write "
                "the task as a sklpg.Simulator, or use NPG, which needs no model."
            )
        if self.needs_seeds and not experience.takes_seeds:
            raise ValueError(
                f"{name} needs a seed for each episode, and this VectorEnv cannot seed its "
                f"sub-environments individually. {PASS_A_FUNCTION}"
            )
        if self.needs_probabilities and experience.log:
            experience.log.log_prob(name)


class Parameter:
    """Declares that a learner reads one of the estimator's parameters: by default, its namesake.

    ``auto`` is a function of the learner, for the value ``"auto"`` or None. ``first_only`` says
    that it only sets a fit up, so that a warm start cannot change it.
    """

    def __init__(self, name: str = "", *, auto: Any = None, first_only: bool = False) -> None:
        self.name, self.auto, self.first_only = name, auto, first_only

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    def __get__(self, learner: Any, owner: type) -> Any:
        if learner is None:
            return self
        value = getattr(learner.estimator, self.name)
        return self.auto(learner) if self.auto and value in ("auto", None) else value


def unless_published(learner: "Learner") -> bool:
    return not learner.published


def by_budget(small: float, large: float) -> Callable[["Learner"], float]:
    """An ``auto`` that goes geometrically from its value for 20,000 steps to that for 300,000."""

    def value(learner: "Learner") -> float:
        share = np.interp(np.log(learner.total_steps), np.log([20_000, 300_000]), [1, 0])
        return large if learner.published else float(large * (small / large) ** share)

    return value


class State:
    """Declares a value that lasts between updates, and is saved. A function gives it a start."""

    def __init__(self, initial: Any = None) -> None:
        self.initial = initial

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, learner: Any, owner: type) -> Any:
        return self if learner is None else getattr(learner.training.state, self.name)

    def __set__(self, learner: Any, value: Any) -> None:
        setattr(learner.training.state, self.name, value)


class Learner(ABC):
    """One update rule, for one call of ``fit``. What must outlast that is a `State`."""

    tags = TaskTags()
    survey_steps = 0  # to whiten linear features before the first update
    keeps_the_best = False  # whether its iterate is the best policy that it has tried
    takes_a_price = True  # on costs, under a cost limit; or else it holds the limit itself
    step_size, published, total_steps = Parameter(), Parameter(), Parameter()
    experience: Any

    def __init__(self, estimator: Any, training: Training, experience: Experience) -> None:
        self.estimator, self.training, self.experience = estimator, training, experience
        self.policy, self.rng = training.policy, training.rng
        for state in self.declared(State):
            if not hasattr(training.state, state.name):  # a warm start may change the form
                start = state.initial
                state.__set__(self, start(self) if callable(start) else deepcopy(start))

    @classmethod
    def declared(cls, kind: type) -> list[Any]:
        return [x for name in dir(cls) if isinstance(x := getattr(cls, name), kind)]

    def start(self) -> None:  # noqa: B027
        """Prepare the first policy. A warm start skips this."""

    def explore_again(self) -> None:
        """A warm start has met another task, on which noise that has faded would find nothing."""
        if self.policy.log_std is not None:
            self.policy.log_std = np.maximum(self.policy.log_std, np.log(INITIAL_STD / 2))

    @abstractmethod
    def iterate(self) -> Diagnostics | None:
        """Take some experience, and update the policy once."""

    def decayed(self, step_size: float) -> float:
        """Shrink a step size to a tenth over the budget, so that the policy settles."""
        return step_size if self.published else step_size * (1 - 0.9 * self.training.progress)

    def affordable(self, n_updates: float, least: int, most: int) -> int:
        """The episodes per update that leave room for about ``n_updates`` in the budget."""
        if self.published:
            return most
        return int(
            np.clip(self.total_steps / n_updates / self.experience.typical_length, least, most)
        )

    def first_noise(self, usual: float, share: float) -> float:
        """A controller that the user gives is explored at a share of its own actions' spread."""
        spread = self.training.start_spread
        return min(usual, share * spread) if spread and not self.published else usual

    def step_scale(self) -> Array:
        """Factors for a plain gradient step; see `Policy.step_scale`."""
        return np.ones_like(self.policy.theta) if self.published else self.policy.step_scale()

    def unused(self) -> dict[str, str]:
        """The parameters that it declares and will not read in this fit, with the reasons."""
        return {}


class Forms:
    """An estimator's ``_learner``, where a parameter picks among several.

    ``"auto"`` picks the first, or the last with ``published=True``.
    """

    def __init__(self, parameter: str, **learners: type[Learner]) -> None:
        self.parameter, self.learners = parameter, learners

    def __get__(self, estimator: Any, owner: type) -> Any:
        form = str(getattr(estimator or owner, self.parameter))
        if form == "auto" and getattr(estimator, "published", False):
            return list(self.learners.values())[-1]
        return self.learners.get(form, next(iter(self.learners.values())))  # fit refuses others
