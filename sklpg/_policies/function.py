"""A policy that the user writes, with a few numbers to tune."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._parameters import FLAG, Rule
from .._spaces import Actions, Observations
from .._storage import PublicName, stored
from .._utils import Array
from .actors import Act, Actor
from .law import TunedLaw

_GENEROUS = 50  # times the largest number, beyond which a range says nothing of the scale


class FunctionPolicy(PublicName, BaseEstimator):
    """A control law of your own, whose parameters an estimator tunes.

    Pass it as the ``policy`` of a method that searches in parameter space, such as `CMAES`. Use it
    when the controller must have a given structure: gains that are fixed, shared or restricted in
    sign, rules with thresholds, or a known controller plus a correction. The fitted parameters are
    the estimator's ``theta_``.

    Parameters
    ----------
    function : callable
        ``function(theta, obs)`` returns an action, which is then clipped to the action space. If
        the estimator has ``memory``, ``obs`` is a flat array of the observation and the `Memory`
        terms. The function must not keep any state between calls. It follows Python's usual rules
        for pickling, and cannot be exported to C or ONNX.
    theta : array-like of shape (n_parameters,)
        The initial parameters. The fit keeps them unless it finds better ones.
    bounds : pair, default=None
        The pair ``(lower, upper)``, in which each is a number, an array or None. The function is
        never called with a ``theta`` outside the bounds. Equal bounds fix a parameter.
    scale : float or array-like, default=None
        The initial size of the search in each parameter. By default it is a quarter of the range
        between the parameter's bounds. If there are no finite bounds, or they are far wider than
        the initial parameters, it is half the magnitude of the initial value. An initial value of 0
        without bounds gets 0.5.
    vectorized : bool, default=False
        If True, the function receives batches: ``theta`` and ``obs`` have one row for each episode
        that is running, and it returns one action for each row. This is faster.

    Examples
    --------
    >>> from sklpg import CMAES, FunctionPolicy
    >>> def lean(theta, obs):
    ...     return int(obs[2] + theta[0] * obs[3] + theta[1] * obs[1] > 0)
    >>> policy = FunctionPolicy(lean, [0.0, 0.0], bounds=(0, 1))
    >>> cmaes = CMAES(policy=policy, target_return=475, random_state=0).fit("CartPole-v1")
    >>> cmaes.theta_.shape, cmaes.score("CartPole-v1") >= 475
    ((2,), True)
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        theta: Any,
        *,
        bounds: Any = None,
        scale: Any = None,
        vectorized: bool = False,
    ) -> None:
        self.function, self.theta, self.bounds = function, theta, bounds
        self.scale, self.vectorized = scale, vectorized


def _each(name: str, value: Any, default: Any, n: int) -> Array:
    """A number for each of ``n``, where None stands for the default."""
    try:
        given = np.broadcast_to(np.array(value, float), n)
    except (TypeError, ValueError):
        raise ValueError(
            f"FunctionPolicy's {name} must be one number, or {n} as in theta; got {value!r}."
        ) from None
    return np.where(np.isnan(given), default, given)


@stored("function_policy")
@dataclass(eq=False)
class TunedFunction(TunedLaw):
    """A `FunctionPolicy` in a fit. Its one row of weights is ``(theta - start) / (2 * scale)``."""

    scales_to_the_start: bool = False  # format 2 took the range alone, and its weights rest on that

    def __post_init__(self) -> None:
        super().__post_init__()
        recipe = self.recipe
        Rule("a function", callable).check("FunctionPolicy's function", recipe.function)
        FLAG.check("vectorized", recipe.vectorized)
        self.start = start = np.full(1, np.nan)
        with suppress(TypeError, ValueError):
            self.start = start = np.array(recipe.theta, float, ndmin=1)
        if start.ndim > 1 or not start.size or not np.isfinite(start).all():
            raise ValueError(f"theta must be a list of finite numbers; got {recipe.theta!r}.")
        pair = Rule("a (lower, upper) pair", lambda x: hasattr(x, "__len__") and len(x) == 2)
        pair.or_none().check("bounds", recipe.bounds)
        if (
            len(start) == 2
            and isinstance(recipe.bounds, list)
            and tuple in map(type, recipe.bounds)
        ):
            raise ValueError(
                f"bounds={recipe.bounds} is ambiguous: it may be a (low, high) pair for each "
                "parameter, as in SciPy. Write it as (lower, upper): a tuple of the list of lower "
                "bounds and the list of upper bounds."
            )
        low, high = (None, None) if recipe.bounds is None else recipe.bounds
        self.low = _each("lower bound", low, -np.inf, len(start))
        self.high = _each("upper bound", high, np.inf, len(start))
        if (self.low > self.high).any():
            raise ValueError(f"Write bounds as (lower, upper); got {recipe.bounds!r}.")
        size = np.where(start != 0, np.abs(start), 1.0)
        usual = np.where(np.isfinite(self.high - self.low), (self.high - self.low) / 4, size / 2)
        if self.scales_to_the_start and (largest := np.abs(start).max()):
            is_generous = np.isfinite(width := self.high - self.low) & (width > _GENEROUS * largest)
            usual = np.where(is_generous, np.where(start != 0, size, largest) / 2, usual)
        self.unit = 2 * _each("scale", recipe.scale, usual, len(start))
        if not np.all(np.isfinite(self.unit) & (self.unit >= 0)):
            raise ValueError(f"scale must be finite, and 0 or more; got {recipe.scale!r}.")

    @classmethod
    def of(cls, recipe: Any, observations: Observations, actions: Actions) -> "TunedFunction":
        none, weights = np.empty(0), np.zeros((1, np.size(recipe.theta)))
        return cls(
            observations,
            actions,
            None,
            none,
            none,
            weights,
            None,
            recipe=recipe,
            scales_to_the_start=True,
        )

    def numbers(self, weights: Array) -> Array:
        return np.clip(self.start + self.unit * weights, self.low, self.high)

    def weights_for(self, numbers: Array) -> Array:
        return (numbers - self.start) / np.where(self.unit > 0, self.unit, 1)

    def starting_at(self, numbers: Array) -> FunctionPolicy:
        """The law with other numbers. One that happens to be near 0 keeps its room to move."""
        law = clone(self.recipe).set_params(theta=np.array(numbers, float))
        if np.any(law.theta != law.theta.clip(self.low, self.high)):
            law.set_params(bounds=None)
        units = self.unit, TunedFunction.of(law, self.observations, self.actions).unit
        return law.set_params(scale=np.maximum(*units) / 2)

    def check_start(self) -> None:
        for i in np.flatnonzero((self.start < self.low) | (self.start > self.high)):
            raise ValueError(
                f"The start theta[{i}] = {self.start[i]:g} is outside its bounds, {self.low[i]:g} "
                f"to {self.high[i]:g}. Move it, or widen bounds=(lower, upper)."
            )

    def _is_like(self, other: Any) -> bool:
        return isinstance(other, TunedFunction) and other.start.shape == self.start.shape

    def numbers_like(self, other: Any) -> Array:
        return (other.own_numbers if self._is_like(other) else self.start).clip(self.low, self.high)

    def allows(self, other: Any) -> bool:
        return self._is_like(other) and np.array_equal(self.numbers_like(other), other.own_numbers)

    def population(self, thetas: Array) -> Any:
        return FunctionActor(self.recipe, self.observations, self.actions, self.numbers(thetas))


@dataclass
class FunctionActor(Actor):
    """Calls the user's function, with one ``theta`` for all episodes or with one for each."""

    recipe: FunctionPolicy
    observations: Observations
    actions: Actions
    thetas: Array

    def part(self, episodes: Array) -> "FunctionActor":
        return replace(self, thetas=self.thetas[episodes % len(self.thetas)])

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        return self.outputs

    def outputs(self, obs: Array, episodes: Any = None) -> Array:
        rows = np.zeros(len(obs), int) if episodes is None else episodes % len(self.thetas)
        function, thetas = self.recipe.function, self.thetas[rows]
        if not self.recipe.vectorized:
            return outputs_of(function, self.observations, self.actions, obs, thetas)
        chosen = function(thetas, self.observations.unflatten(obs.copy()))
        return _checked(self.actions, chosen, self.actions.flatten, len(obs))


def outputs_of(
    function: Any, observations: Observations, actions: Actions, obs: Array, *before: Array
) -> Array:
    """Ask a function for one action at a time. Rows of ``before`` are its first arguments."""
    batch = observations.unflatten(obs.copy())
    chosen = [
        function(*(x[row] for x in before), observations.member(batch, row))
        for row in range(len(obs))
    ]
    return _checked(actions, chosen, actions.flatten_list, len(obs))


def _checked(actions: Actions, chosen: Any, flatten: Any, n: int) -> Array:
    try:
        outputs = flatten(chosen)
        if len(outputs) != n:
            raise ValueError(f"Expected {n} of them.")
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(
            f"The policy gave actions that do not fit {actions.space}: {str(chosen)[:200]}."
        ) from error
    if np.isnan(outputs).any():
        raise ValueError(
            "The policy's function gave NaN, or None, as an action. Make it return a number for "
            "every observation, and bound theta if some values break it."
        )
    return outputs
