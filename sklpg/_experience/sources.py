"""Where environments come from: an instance, a function that makes them, or a simulator."""

import contextlib
import difflib
import inspect
import io
import pickle
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from ..simulators import Simulator
from ..simulators._classic import matches, simulator_for
from .interface import Budget

_PROBES = 12
_PROCESS = uuid.uuid4().hex

OLD_API = (
    "sklpg needs the Gymnasium API: reset(seed=...) returns (obs, info), and step returns five "
    "values. Convert an environment for the old Gym API with Shimmy (shimmy.GymV21CompatibilityV0)."
)
SIX_VALUES = (
    "If step returns (obs, reward, cost, terminated, truncated, info), as in Safety-Gymnasium, "
    'wrap the environment so that the cost goes into info["cost"], where cost_limit reads it. '
    "safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium does that."
)
NOT_LOGS = (
    "This needs an environment, but got logged Episodes. To learn from logs, use DPG, OffPAC, "
    "ImportanceSampledPG, Dyna or AutoPolicy. Any estimator can start from logs with "
    "initial_policy=, and evaluate_off_policy estimates a policy's return from them."
)
PASS_A_FUNCTION = "Pass a function that makes a new environment at each call."


@dataclass(eq=False, repr=False)
class Source:
    """One environment. With both ``make`` and ``simulator``, the second stands in for the first."""

    name: str
    make: Callable[[], Any] | None = None
    instance: Any = None
    simulator: Simulator | None = None

    def copyable(self, why: str) -> "Source":
        """This source, able to make further environments."""
        if self.instance is None:
            return self
        if isinstance(self.instance, VectorEnv):
            raise ValueError(
                f"{why} needs copies of the environment, and a VectorEnv cannot be copied. "
                f"{PASS_A_FUNCTION}"
            )
        snapshot = io.BytesIO()
        try:
            _FaithfulPickler(snapshot).dump(self.instance)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"{why} needs copies of {self.name}, which cannot be copied faithfully. "
                + PASS_A_FUNCTION
            ) from error
        return Source(self.name, make=partial(pickle.loads, snapshot.getvalue()))

    def agrees(self, budget: Budget) -> bool:
        """Whether a few real steps leave the stand-in credible: a class may have been changed."""
        if self.make is None or self.simulator is None:
            return True
        n_steps = int(min(_PROBES, budget.left / 20))
        budget.spent += n_steps
        with contextlib.closing(self.make()) as env:
            return matches(self.simulator, env, n_steps)

    def holds(self, env: Any) -> bool:
        """Whether ``make`` refers to this environment, and so hands out the user's own."""
        function = getattr(self.make, "func", None)
        if not inspect.isfunction(function):
            return False
        found = inspect.getclosurevars(function)
        known = [*found.nonlocals.values(), *found.globals.values(), *(function.__defaults__ or ())]
        return any(isinstance(x, gym.Env) and x.unwrapped is env.unwrapped for x in known)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker is a new interpreter, which lacks what the user has registered here.
        return _arrive, (
            cloudpickle.dumps(vars(self)),
            _registrations() if self.make else [],
            _PROCESS,
        )


class _FaithfulPickler(cloudpickle.Pickler):
    def persistent_id(self, obj: Any) -> None:
        if isinstance(obj, EzPickle):
            raise pickle.PicklingError(
                f"a copy of {type(obj).__name__} would drop changes made after its construction"
            )


def _portable(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec


def _registrations() -> list[tuple[str, bytes]]:
    found = []
    for name, spec in gym.registry.items():
        # One that cannot travel matters only if it is used, and then the worker says so.
        with contextlib.suppress(Exception):
            found.append((name, cloudpickle.dumps(_portable(spec))))
    return found


def _arrive(state: bytes, registrations: list[tuple[str, bytes]], home: str) -> Source:
    for name, spec in registrations if home != _PROCESS else ():
        with contextlib.suppress(ImportError):
            gym.registry[name] = pickle.loads(spec)  # a stock id may have been registered again
    return Source(**pickle.loads(state))


def unknown_id(name: str = "") -> ValueError:
    similar = difflib.get_close_matches(name, gym.registry, n=1)
    hint = f" Did you mean {similar[0]!r}?" if similar else ""
    return ValueError(
        f"Unknown environment id{f' {name!r}' if name else ''}.{hint} Register it with "
        "gymnasium.register, or pass the environment itself. In a parallel hyperparameter search, "
        "the worker processes do not know the ids that you have registered, unless you create "
        "the list of environments with sklpg.make_envs."
    )


def _find_spec(name: str) -> EnvSpec:
    if name in gym.registry:
        return gym.registry[name]
    try:  # Gymnasium also takes "module:Name-v0", and a name without its version
        with contextlib.closing(gym.make(name)) as env:
            spec: Any = env.unwrapped.spec
            return gym.spec(spec.id)
    except gym.error.UnregisteredEnv as error:
        raise unknown_id(name) from error


def as_source(env: Any, **make_kwargs: Any) -> Source:
    """Recognise one environment in any of its forms."""
    if isinstance(env, str | EnvSpec):
        spec = _portable(_find_spec(env) if isinstance(env, str) else env)
        kwargs = dict(make_kwargs)
        limit = kwargs.pop("max_episode_steps", None) or spec.max_episode_steps
        kwargs.pop("disable_env_checker", None)
        spec = replace(
            spec, kwargs=spec.kwargs | kwargs, max_episode_steps=None if limit == -1 else limit
        )
        make = partial(gym.make, spec, disable_env_checker=True)
        return Source(spec.id, make=make, simulator=simulator_for(spec))
    if isinstance(env, gym.Env | VectorEnv | Simulator):
        if make_kwargs:
            raise TypeError(
                f"The keywords {sorted(make_kwargs)} cannot apply to an environment that is "
                "already made. Pass an id or a function."
            )
        if isinstance(env, Simulator):
            return Source(type(env).__name__, simulator=env)
        return Source(type(env.unwrapped).__name__, instance=env)
    if callable(env) and not _is_a_system(env):
        return Source(getattr(env, "__name__", "function"), make=partial(env, **make_kwargs))
    raise not_an_env(env)


def _is_a_system(thing: Any) -> bool:
    """Whether it is a model from python-control, which is callable too, or from scipy.signal."""
    names = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(thing).__mro__}
    kinds = {("control", "InputOutputSystem"), ("control", "LTI"), ("scipy", "LinearTimeInvariant")}
    return bool(names & kinds)


def not_an_env(thing: Any) -> TypeError:
    if _is_a_system(thing):
        return TypeError(
            f"A {type(thing).__name__} is not an environment, because it has no reward and no "
            "starting states. For a linear system, sample it in state-space form, as in "
            "d = control.ss(system).sample(dt), and pass sklpg.simulators.LQR(d.A, d.B, Q, R). For "
            "another reward or a nonlinear system, write its step as a sklpg.Simulator."
        )
    if hasattr(thing, "from_dataframe"):
        return TypeError(NOT_LOGS)
    if hasattr(thing, "columns"):
        return TypeError("Got a DataFrame. Read a log with sklpg.Episodes.from_dataframe first.")
    if hasattr(thing, "step") and hasattr(thing, "reset"):
        return TypeError(f"{type(thing).__name__} is not a gymnasium.Env. {OLD_API}")
    return TypeError(
        "Expected an environment: a Gymnasium id, EnvSpec, Env or VectorEnv, a function that "
        f"makes an Env, a sklpg.Simulator, or a list of these; got {type(thing).__name__}."
    )
